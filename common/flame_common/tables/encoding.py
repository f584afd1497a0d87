"""Turning the bytes of a table or a settings file into text."""

import codecs

import charset_normalizer

from flame_common.errors import FlameError

_UNICODE = ["utf_8", "utf_16", "utf_32"]
_MOST_CHAOS = 0.2  # the library's own limit, past which it takes a decoding for mojibake


def decode(data: bytes) -> str | None:
    """Return the text of a file in UTF-8, UTF-16 or Windows-1252, or None if it is no such text."""
    match = _match(data, "cp1252")
    return None if match is None else str(match)


def decode_table(source: str, data: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """Return a table's text, and a note unless it is Unicode.

    `encoding` is only for text that is not Unicode, so one study suits hospitals that differ.
    """
    match = _match(data, _codec(encoding or "cp1252"))
    if match is not None and _is_unicode(match):
        return str(match), []
    if match is not None and encoding:
        return str(match), [f"text read as {encoding}"]
    if match is not None and match.chaos < _MOST_CHAOS:
        return str(match), ["text read as Windows-1252 (set `encoding` if it is in another)"]
    raise FlameError(
        f"{source} is not a table in UTF-8 or UTF-16, and does not read as "
        f"{encoding or 'Windows-1252'}. Save it as CSV in UTF-8, or name its encoding with the "
        "key `encoding`, such as gbk, shift_jis, windows-1250 or windows-1252."
    )


def decode_by_line(data: bytes, encoding: str | None) -> str:
    """Decode so that no line's bytes affect another line, and none is an error.

    A byte-order mark counts first, and then `encoding`. Failing both, a line is UTF-8 if it can be,
    and Windows-1252 if not.
    """
    for codec in ("utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be"):
        first = data[:4].decode(codec, "replace")[:1]
        if first == "\ufeff" or " " <= first <= "~":
            return data.decode(codec, "replace")
    named = "utf_8" if data.startswith(codecs.BOM_UTF8) else encoding and _codec(encoding)

    def decoded(line: bytes) -> str:
        try:
            return line.decode(named or "utf_8")
        except UnicodeError:
            text = line.rstrip(b"\r\n")  # a broken character must not take the line's end with it
            return text.decode(named or "cp1252", "replace") + line[len(text) :].decode()

    return "".join(map(decoded, data.splitlines(keepends=True)))


def _match(data: bytes, other: str) -> charset_normalizer.CharsetMatch | None:
    # Tables do not look like prose, and the library takes "Aβ42" for mojibake even in UTF-8. So it
    # is to rule out nothing that decodes, and Unicode comes first.
    matches = charset_normalizer.from_bytes(
        data, threshold=1000, cp_isolation=[*_UNICODE, other], preemptive_behaviour=False
    )
    return max(matches, key=_is_unicode, default=None)


def _is_unicode(match: charset_normalizer.CharsetMatch) -> bool:
    return any(name in _UNICODE for name in match.could_be_from_charset)


def _codec(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise FlameError(
            f"`encoding` is '{encoding}', which is no encoding's name. "
            "Give one such as gbk, shift_jis or windows-1250."
        ) from None
