"""The step of a masked sum that a coordinator asks for, besides the sum itself."""

from flame_common.protocol.requests import PlainRequest


class Unmask(PlainRequest):
    """The whole circle answered the sum. Answered with the keys to a site's shares."""

    discloses = "keys to shares of masks"
    held_out_may_answer = True
