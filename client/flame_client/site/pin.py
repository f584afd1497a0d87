"""A site's rows stay the same from a study's first training to its end.

Other rows would be split afresh, and the model would then be tested on patients it has learnt.
"""

from pathlib import Path

from flame_common.protocol.masking.keys import digest
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import Setup
from flame_common.system.files import write_atomically


def pin_rows(folder: Path, setup: Setup, fingerprint: bytes, source: str) -> None:
    # The runs of a comparison read one table under several settings.
    pin = folder / f"rows-{digest(setup.cohort.model_dump_json()).hex()[:16]}"
    if not pin.exists():
        write_atomically(pin, fingerprint, private=True)
    elif pin.read_bytes() != fingerprint:
        raise RefusalError(
            Reason.CHANGED,
            f"{source}, or its mapping, has changed since this study began. Put back the one that "
            "it began with, or ask the admin to start a new run.",
        )
