"""Reading settings from YAML and from KEY=VALUE overrides, with errors that name the key."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from flame_common.errors import FlameError, suggest
from flame_common.study import Settings, Study

S = TypeVar("S", bound=Settings)


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text, for each setting to read by its own type.

    YAML's guesses would turn the label `no` into False and the code `010` into 8.
    """

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [str(key.value) for key, _ in node.value]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key}' is set twice", problem_mark=node.start_mark
                )
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FlameError(f"{source}, line {line}, is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise FlameError(f"{source} is not YAML text. Save it as UTF-8.") from None


def read_settings(path: Path) -> dict[str, Any]:
    try:
        content = _parse(path.read_bytes(), str(path)) or {}
    except OSError as error:
        raise FlameError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if not isinstance(content, dict):
        raise FlameError(f"{path} must hold 'key: value' lines. A table is given with --data.")
    settings: dict[str, Any] = {}
    for key, value in content.items():
        _assign(settings, str(key), value)
    return settings


def parse_override(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise FlameError(f"--set {assignment} has no value. Write it as KEY=VALUE.")
    text = text.strip()
    is_yaml = text in ("", "null") or text.startswith(("[", "{"))
    return key.strip(), _parse(text, f"--set {key}") if is_yaml else text


def _assign(settings: dict[str, Any], dotted_key: str, value: Any) -> None:
    key, dot, rest = dotted_key.partition(".")
    if dot:
        if not isinstance(settings.get(key), dict):
            settings[key] = {}
        _assign(settings[key], rest, value)
    elif isinstance(value, Mapping) and key != "classes" and isinstance(settings.get(key), dict):
        settings[key].update(value)
    else:
        settings[key] = dict(value) if isinstance(value, Mapping) else value


def load_study(path: Path | None, overrides: Mapping[str, Any] | None = None) -> Study:
    """Read a study. Paths in the file start from its folder, and others from the current one."""
    overrides = overrides or {}
    settings = read_settings(path) if path else {}
    for key, value in overrides.items():
        _assign(settings, key, value)
    # The two ways to form sites exclude each other, so a flag for one replaces a file's other.
    for given, other in (("sites", "site_column"), ("site_column", "sites")):
        if given in overrides and other not in overrides:
            settings.pop(other, None)
    study = validate(Study, settings, str(path or "The study"))

    def absolute(file: Path, overridden: bool) -> Path:
        base = path.parent if path and not overridden else Path()
        return (base / file.expanduser()).resolve()

    study = update(study, data=tuple(absolute(file, "data" in overrides) for file in study.data))
    if study.trees.reference:
        overridden = "trees.reference" in overrides or "reference" in overrides.get("trees", {})
        reference = absolute(study.trees.reference, overridden)
        study = update(study, trees=update(study.trees, reference=reference))
    return study


def update(settings: S, **changes: Any) -> S:
    return settings.model_copy(update=changes)


def dump_settings(settings: Settings) -> str:
    return yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def validate(kind: type[S], settings: Mapping[str, Any], source: str) -> S:
    try:
        return kind.model_validate(_tidy(kind, settings))
    except ValidationError as invalid:
        error = invalid.errors()[0]
    known = dict(setting_keys(kind))
    path = [str(step) for step in error["loc"]]
    key = ".".join(path)
    if error["type"] == "extra_forbidden":
        by_last_part = {name.rpartition(".")[2]: name for name in reversed(known)}
        misplaced = by_last_part.get(path[-1])
        hint = f" Did you mean '{misplaced}'?" if misplaced else suggest(key, known)
        raise FlameError(f"{source} has an unknown key '{key}'.{hint}")
    if not path:
        raise FlameError(error["msg"].removeprefix("Value error, "))
    if error["type"] == "model_type":
        example = next(name for name in known if name.startswith(f"{key}."))
        raise FlameError(f"{source}: '{key}' is a group of settings, such as '{example}'.")
    key = next((name for name in (key, path[0]) if name in known), key)
    raise FlameError(f"{source}: '{key}' cannot be {error['input']!r}. {error['msg']}.")


def setting_keys(kind: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield each dotted key with its field, groups included."""
    for name, field in kind.model_fields.items():
        yield prefix + name, field
        if isinstance(field.default, Settings):
            yield from setting_keys(type(field.default), f"{prefix}{name}.")


def choices_of(field: FieldInfo) -> list[object]:
    options = (field.annotation, *get_args(field.annotation))
    return [choice for o in options if get_origin(o) is Literal for choice in get_args(o)]


def _tidy(kind: type[Settings], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Let an empty value mean the default, and accept choices in any letter case."""
    tidy = {}
    for key, value in settings.items():
        field = kind.model_fields.get(key)
        if field and value is None:
            continue
        if field and isinstance(field.default, Settings) and isinstance(value, Mapping):
            value = _tidy(type(field.default), value)
        elif field:
            value = next((c for c in choices_of(field) if str(c) == str(value).casefold()), value)
        tidy[key] = value
    return tidy
