"""What every group of settings is built on."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from flame_common.study.yaml_text import Typed


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | float | Path) else value


def _listed_names(value: object) -> object:
    """Read as one name, `forbidden_columns: name, address` would forbid nothing."""
    if isinstance(value, Typed) and not value.is_quoted:
        outside_brackets = re.sub(r"\([^()]*\)", "", value)
        if value.spans_lines or re.search("[,;]", outside_brackets):
            raise ValueError('Write several as [a, b], and one that holds a comma as ["a, b"]')
    return _listed(value)


def _usable(path: Path) -> Path:
    if re.search(r"[\x00-\x1f]", str(path)):
        raise ValueError("Put a path with backslashes in single quotes, not double ones")
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"There is no home folder {path.parts[0]}") from None


File = Annotated[Path, AfterValidator(_usable)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_listed_names)]
Paths = Annotated[tuple[File, ...], BeforeValidator(_listed)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )
