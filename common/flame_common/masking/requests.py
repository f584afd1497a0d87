"""The steps of a masked sum that a coordinator asks for, besides the sum itself."""

from flame_common.requests import PlainRequest


class MakeOffer(PlainRequest):
    """Get ready for a masked sum. Answered with an `Offer`."""

    discloses = "masking keys"
    held_out_may_answer = True


class Unmask(PlainRequest):
    """These sites answered the sum. Answered with an `Unmasking`."""

    discloses = "shares of masking keys"
    held_out_may_answer = True

    survivors: tuple[str, ...]
    next_nonce: str
