"""Reading settings from YAML and from KEY=VALUE overrides, with errors that name the key."""

import re
import reprlib
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from flame_common.errors import FlameError, suggest
from flame_common.study import Settings, Study
from flame_common.study.yaml_text import Typed, dump, parse
from flame_common.tables.encoding import decode

S = TypeVar("S", bound=Settings)
Key = tuple[str, ...]

MAX_BYTES = 4_000_000
# In place of pydantic's wording, which speaks of Python's types.
_PLAINER = {
    "string_type": "Write one value, in quotes if it holds a colon or brackets",
    "tuple_type": "Write a list, as in [a, b]",
    "dict_type": "Write names with values, as in {a: 1, b: 2}",
    "bool_parsing": "Write true or false",
    "int_parsing": "Write a whole number, as in 1200",
    "float_parsing": "Write a plain number with a decimal point, as in 0.25",
}


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FlameError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise FlameError(
            f"{path} is larger than the limit of {MAX_BYTES / 1e6:g} MB for settings. "
            "A table is given with --data."
        )
    text = decode(data)
    if text is None or "\0" in text or text.startswith(r"{\rtf"):
        raise FlameError(
            f"{path} is not plain text. Save it as text in UTF-8. A table is given with --data."
        )
    # A policy that was lost in saving must not pass for one that forbids nothing.
    if not text.strip():
        raise FlameError(f"{path} is empty. Write its settings as 'key: value' lines.")
    content = parse(text, str(path)) or {}
    if not isinstance(content, dict):
        raise FlameError(
            f"{path} must hold 'key: value' lines, with a space after each colon. "
            "A table is given with --data."
        )
    return content


def parse_override(assignment: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not equals:
        raise FlameError(f"--set {assignment} has no value. Write it as KEY=VALUE.")
    is_yaml = text in ("", "null") or text.startswith(("[", "{"))
    return key, parse(text, f"--set {key}") if is_yaml else Typed.at(f"--set {key}", text)


def load_study(path: Path | None, overrides: Mapping[str, Any] | None = None) -> Study:
    """Read a study. Paths in the file start from its folder, and others from the current one."""
    source = str(path or "The study")
    settings = _nested(Study, read_settings(path), source) if path else {}
    given = dict(_entries(Study, overrides or {}))
    for key, value in given.items():
        _assign(settings, key, value)
    # The two ways to form sites exclude each other, so a flag for one replaces a file's other.
    for one, other in (("sites", "site_column"), ("site_column", "sites")):
        if (one,) in given and (other,) not in given:
            settings.pop(other, None)
    study = validate(Study, settings, source)

    def absolute(file: Path, *key: str) -> Path:
        return ((path.parent if path and key not in given else Path()) / file).resolve()

    study = update(study, data=tuple(absolute(file, "data") for file in study.data))
    if study.trees.reference:
        reference = absolute(study.trees.reference, "trees", "reference")
        study = update(study, trees=update(study.trees, reference=reference))
    return study


def update(settings: S, **changes: Any) -> S:
    return settings.model_copy(update=changes)


def dump_settings(settings: Settings) -> str:
    return dump(settings.model_dump(mode="json"))


def validate(kind: type[S], settings: Mapping[str, Any], source: str) -> S:
    try:
        return kind.model_validate(_tidy(kind, _nested(kind, settings, source)))
    except ValidationError as invalid:
        raise FlameError(_explain(kind, invalid.errors(), source)) from None


def setting_keys(kind: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield each dotted key with its field, groups included."""
    for name, field in kind.model_fields.items():
        yield prefix + name, field
        if isinstance(field.default, Settings):
            yield from setting_keys(type(field.default), f"{prefix}{name}.")


def choices_of(field: FieldInfo) -> list[object]:
    options = (field.annotation, *get_args(field.annotation))
    return [choice for o in options if get_origin(o) is Literal for choice in get_args(o)]


def _entries(kind: type[Settings], settings: Mapping[str, Any]) -> Iterator[tuple[Key, Any]]:
    """Yield each value under its proper key, whether typed with dots, capitals or hyphens."""
    for typed, value in settings.items():
        first, dot, rest = str(typed).partition(".")
        name = re.sub(r"[\s-]+", "_", first.strip().casefold())
        field = kind.model_fields.get(name)
        if not field:
            # The value of an unknown key is never used, so it can say where the key is.
            yield (str(typed),), typed if isinstance(typed, Typed) else value
        elif isinstance(field.default, Settings) and (dot or isinstance(value, Mapping)):
            group = {_like(typed, rest): value} if dot else value
            for key, inner in _entries(type(field.default), group):
                yield (name, *key), inner
        else:
            yield (name, *(rest.split(".") if dot else ())), value


def _like(typed: str, text: str) -> str:
    return Typed.at(typed.where, text) if isinstance(typed, Typed) else text


def _nested(kind: type[Settings], settings: Mapping[str, Any], source: str) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    seen = set()
    for key, value in _entries(kind, settings):
        if key in seen:
            raise FlameError(f"{_where(value, source)}: '{'.'.join(key)}' is set twice. Keep one.")
        seen.add(key)
        if value is not None or key[0] not in nested or len(key) > 1:
            _assign(nested, key, value)
    return nested


def _assign(settings: dict[str, Any], key: Key, value: Any) -> None:
    *groups, name = key
    for group in groups:
        inner = settings.get(group)
        # A copy, since the mapping may be the caller's, or an alias of another.
        settings[group] = dict(inner) if isinstance(inner, Mapping) else {}
        settings = settings[group]
    if isinstance(value, Mapping) and name != "classes" and isinstance(settings.get(name), Mapping):
        value = {**settings[name], **value}
    settings[name] = value


def _tidy(kind: type[Settings], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Let an empty value mean the default, and accept other spellings that are beyond doubt."""
    tidy = {}
    for key, value in settings.items():
        field = kind.model_fields.get(key)
        if field and isinstance(field.default, Settings) and isinstance(value, Mapping):
            value = _tidy(type(field.default), value)
        elif field and isinstance(value, str):
            value = _respelt(key, field, value)
        if value is not None or not field:
            tidy[key] = value
    return tidy


def _respelt(key: str, field: FieldInfo, text: str) -> object:
    word, types = text.casefold(), {field.annotation, *get_args(field.annotation)}
    choices = {str(choice): choice for choice in choices_of(field)}
    if word in choices:
        return choices[word]
    # Elsewhere these words could be a column's name or a label.
    takes_no_text = choices or types & {int, float, bool}
    if word in ("none", "null", "~") and type(None) in types and takes_no_text:
        return None
    if int in types and re.fullmatch(r"[1-9]\d{0,2}\.000", word):
        raise FlameError(
            f"{_where(text, key)}: '{text}' could be {text[:-4]} or {text.replace('.', '')}. "
            f"Write '{key}' without the point."
        )
    if int in types and re.fullmatch(r"\d{1,9}(\.\d{1,9})?e\+?\d\d?", word, re.ASCII):
        return _like(text, f"{Decimal(word):f}")
    return text


def _where(value: object, source: str) -> str:
    while value and isinstance(value, list | dict):
        value = next(iter(value))
    return value.where if isinstance(value, Typed) else source


def _explain(kind: type[Settings], errors: list[ErrorDetails], source: str) -> str:
    # Of a setting that has several forms, the one that got furthest is the one that was meant.
    rivals = [error for error in errors if error["loc"][:1] == errors[0]["loc"][:1]]
    error = max(rivals, key=lambda error: (error["type"] == "value_error", len(error["loc"])))
    known = dict(setting_keys(kind))
    path, given = [str(step) for step in error["loc"]], error["input"]
    key, where = ".".join(path), _where(given, source)
    problem = error["msg"].removeprefix("Value error, ").removesuffix(".")
    if error["type"] == "extra_forbidden":
        by_last_part = {name.rpartition(".")[2]: name for name in reversed(known)}
        misplaced = by_last_part.get(path[-1].casefold())
        hint = f" Did you mean '{misplaced}'?" if misplaced else suggest(key, known)
        return f"{where} has an unknown key '{key}'.{hint}"
    if not path:
        return f"{problem}."
    if error["type"] == "model_type":
        example = next(name for name in known if name.startswith(f"{key}."))
        return f"{where}: '{key}' is a group of settings, such as '{example}'."
    if error["type"] == "missing":
        return f"{where} lacks the key '{key}'."
    key = next((name for name in (key, ".".join(path[:2]), path[0]) if name in known), key)
    if error["type"] == "value_error" and isinstance(known[key].default, Settings):
        return f"{where}: {problem}."
    if given is None:
        return f"{where}: '{path[-1]}' under '{key}' has no value. Write several values as [a, b]."
    shown = reprlib.repr(given) if isinstance(given, list | dict) else repr(given)[:120]
    return f"{where}: '{key}' cannot be {shown}. {_PLAINER.get(error['type'], problem)}."
