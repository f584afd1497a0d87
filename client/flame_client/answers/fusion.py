"""How a model's members do on a site's validation rows, alone and together."""

from flame_client.answers.predictions import by_member
from flame_client.site import Rows
from flame_common.fusion_answers import answer_fusion
from flame_common.fusion_requests import FusionRequest
from flame_common.requests import Answer


def answer(rows: Rows, request: FusionRequest) -> Answer:
    return answer_fusion(request, by_member(request.model(), rows), rows.labels)
