"""`flame calculator`: a form for one patient, and `POST /predict` for other programs."""

from pathlib import Path

from flame_common.errors import require_classes
from flame_common.model import load_model
from flame_server.output.calculator.app import build_app
from flame_server.output.serving import PageServer

_PORT = 8060


def serve_calculator(run: Path, listen: str | None) -> None:
    server = PageServer("calculator", listen, _PORT)
    model = load_model(run)
    require_classes(model.manifest.inputs.outcome.kind, "`flame calculator`")
    server.serve(build_app(model, server.token))
