"""YAML as people type it, read as lists, mappings and text.

YAML's own guesses would turn the label `no` into False, the code `010` into 8 and the time `12:30`
into 750. So every value stays text, for its setting to read by its own type.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import yaml

from flame_common.errors import FlameError

MAX_VALUES = 200_000
MAX_DEPTH = 20

_CURLY_QUOTES = tuple("“”‘„«»")
_FENCE = "Remove the Markdown fence (```)."
_BACKSLASHES = "Put text with backslashes in single quotes, not double ones."
_QUOTE_IT = "Put quotes around a value that starts with a sign, as in '>8', '?', '-' or '*'."
# What a line that cannot be read may hold, and the remedy.
_REMEDIES = (
    (r"^\s*```", _FENCE),
    (r"\t", "Use spaces in place of the tab."),
    (r'"[^"]*\\', _BACKSLASHES),
    (r"^\s*[\w.]+ *=", "Write 'key: value', not 'key = value'."),
    (r"^\s*[\w.]+[:：][^\s]", "Put a space after the colon."),
    (r"(^\s*|[:\[{,-] *)([>|*&!%@`?]|(?<=: )-\s*$)", _QUOTE_IT),
    (r"^[^{]*: .*: ", "Put quotes around a value that holds a colon."),
)


class Typed(str):
    """A value, with where and how it was typed."""

    where: str
    is_quoted: bool = False
    spans_lines: bool = False

    @classmethod
    def at(cls, where: str, text: str, *, is_quoted: bool = False) -> "Typed":
        # Read with its quotes, a policy's “name” would match no column, and so forbid nothing.
        if not is_quoted and text.startswith(_CURLY_QUOTES):
            raise FlameError(f'{where}: {text[:80]} has a curly quote. Use straight ones (").')
        if not is_quoted and "```" in text:
            raise FlameError(f"{where}: the value runs into backticks. {_FENCE}")
        typed = cls(text)
        typed.where, typed.is_quoted = where, is_quoted
        return typed


class _Reader:
    """Builds values from the parser's events, which nest and repeat only as far as the limits."""

    def __init__(self, text: str, source: str) -> None:
        self.source, self.lines = source, text.splitlines()
        self.events = yaml.parse(text, yaml.BaseLoader)
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.count = 0

    def document(self) -> Any:
        contents: list[Any] = []
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                contents += filter(None, [self._value(next(self.events), 0)])
                if len(contents) > 1:
                    raise self._error(event, "a second set of settings starts. Remove the '---'.")
        return contents[0] if contents else None

    def where(self, mark: Any) -> str:
        is_flag = self.source.startswith("--")
        return self.source if is_flag else f"{self.source}, line {mark.line + 1}"

    def _error(self, event: Any, problem: str) -> FlameError:
        return FlameError(f"{self.where(event.start_mark)}: {problem}")

    def _value(self, event: Any, depth: int, *, may_be_unset: bool = True) -> Any:
        before = self.count
        if depth > MAX_DEPTH:
            raise self._error(event, f"lists and groups nest deeper than the limit of {MAX_DEPTH}.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self._error(event, f"'*{event.anchor}' repeats nothing above. {_QUOTE_IT}")
            value, size = self.anchors[event.anchor]
            self._count(event, size)
            return value
        if event.tag and not event.tag.startswith("tag:yaml.org"):
            raise self._error(event, f"YAML takes '{event.tag}' for a tag. {_QUOTE_IT}")
        self._count(event, 1)
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, len(event.value) // 100)  # an alias repeats long text too
            value = self._scalar(event, may_be_unset)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = self._until(yaml.SequenceEndEvent)
            value = [self._value(item, depth + 1, may_be_unset=False) for item in items]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value, self.count - before
        return value

    def _count(self, event: Any, values: int) -> None:
        self.count += values
        if self.count > MAX_VALUES:
            raise self._error(event, f"there are more values than the limit of {MAX_VALUES:,}.")

    def _until(self, end: type) -> Iterator[Any]:
        return takewhile(lambda event: not isinstance(event, end), self.events)

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping = {}
        for event in self._until(yaml.MappingEndEvent):
            key = self._value(event, depth, may_be_unset=False)
            if not isinstance(key, str):
                raise self._error(event, "a key must be a name. Put quotes around it.")
            if key in mapping:
                raise self._error(event, f"'{key}' is set twice. Keep one.")
            mapping[key] = self._value(next(self.events), depth)
        return mapping

    def _scalar(self, event: Any, may_be_unset: bool) -> Typed | None:
        text, where = event.value, self.where(event.start_mark)
        if may_be_unset and not (event.style or event.anchor) and text in ("", "~", "null"):
            return None
        is_quoted = event.style in ("'", '"')
        if not text and not is_quoted:
            raise self._error(event, f"a value is missing. {_QUOTE_IT}")
        typed = Typed.at(where, text, is_quoted=is_quoted)
        typed.spans_lines = event.end_mark.line > event.start_mark.line
        return typed


def parse(text: str, source: str) -> Any:
    """Return the content of a file or a flag, with `Typed` text and None for what is unset."""
    # A no-break space looks like any other, so an error about one would not help.
    text = re.sub(
        r"(?m)^([\xa0 ]*[\w.]+:\xa0+|[\xa0 -]+)", lambda gap: gap[0].replace("\xa0", " "), text
    )
    reader = _Reader(text, source)
    try:
        return reader.document()
    except yaml.MarkedYAMLError as error:
        raise _explained(error, reader) from None
    except yaml.reader.ReaderError as error:
        line = len((text[: error.position] + ".").splitlines())
        raise FlameError(
            f"{source}, line {line}, holds the control character U+{error.character:04X}. "
            "Remove it."
        ) from None
    except (ValueError, OverflowError):  # from an escape such as \UFFFFFFFF
        raise FlameError(f"{source} is not valid YAML. {_BACKSLASHES}") from None


def _explained(error: yaml.MarkedYAMLError, reader: _Reader) -> FlameError:
    """The parser often stumbles only on the line after the mistake, so that is looked at too."""
    mark: Any = error.problem_mark
    opened: Any = error.context_mark
    # An unclosed bracket or quote is at fault where it opens.
    if opened and re.search("flow|quoted|simple key", error.context or ""):
        mark = opened
    for line in reversed(range(max(mark.line - 1, 0), min(mark.line + 1, len(reader.lines)))):
        for pattern, remedy in _REMEDIES:
            if re.search(pattern, reader.lines[line][:1000]):
                mark.line = line
                return FlameError(f"{reader.where(mark)} is not valid YAML. {remedy}")
    return FlameError(
        f"{reader.where(mark)} is not valid YAML: {error.problem}. "
        "Check the colons, brackets, quotes and indentation there and just above."
    )


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        needs_quotes = data.startswith(_CURLY_QUOTES) or re.search(r"[\xa0\x85`\n]", data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, '"' if needs_quotes else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def dump(content: object) -> str:
    """Return text that both `parse` and any other YAML reader read back as `content`."""
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
