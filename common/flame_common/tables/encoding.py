"""Turning the bytes of a table or a settings file into text."""

import charset_normalizer


def decode(data: bytes) -> str | None:
    """Return the text of a file in UTF-8, UTF-16 or Windows-1252, or None if it is no such text."""
    # Tables do not look like prose, and on a fair sample the library takes "Aβ42" for mojibake.
    # A sample of one character leaves it to judge only by what decodes.
    match = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=10,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    return None if match is None else str(match)
