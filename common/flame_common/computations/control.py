"""The first request of a study and its last."""

from flame_common.protocol.requests import ModelRequest, PlainRequest
from flame_common.study import Settings


class Hello(PlainRequest):
    """Who are you? Answered with an `Identity`."""

    discloses = "the site's name and public key"


class Deliver(ModelRequest):
    """Here is the final model. Answered with a `Receipt`."""

    discloses = "a receipt for the model"
    held_out_may_answer = True


class Receipt(Settings):
    pass
