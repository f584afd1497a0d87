"""A hospital's own names, codes and units, turned into the study's as its table is read.

The file and the local names stay at the site: no request or reply holds them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from flame_common.data.columns import first_stray_text, positions
from flame_common.data.exports.dictionary import DICTIONARY, Dictionary, find_dictionary
from flame_common.errors import FlameError, suggest
from flame_common.study import CohortSettings, Settings, TableFormat, Texts
from flame_common.study.file import read_settings, validate
from flame_common.system.terminal import counted
from flame_common.tables import (
    CleanTable,
    Reading,
    clean_frame,
    column_key,
    read_table,
    to_numbers,
    value_key,
)
from flame_common.tables.reading import DecimalMark

MAPPING = "mapping.yaml"  # in a site's kit, and beside each model that it receives


class ColumnMapping(Settings):
    name: str | None = Field(None, min_length=1)
    """The study's name for the column."""
    missing: Texts = ()
    """Codes for a missing value, beyond the study's."""
    values: dict[str, str] = Field({})
    """Each local code, with the study's word or number for it. Other values stay as they are."""
    factor: float = Field(1, gt=0)
    """Multiply by this to get the study's unit."""
    offset: float = 0
    """Then add this."""

    @property
    def converts(self) -> bool:
        return (self.factor, self.offset) != (1, 0)


class _File(Settings):
    format_version: Literal[1] = 1
    missing: Texts = ()
    columns: dict[str, Any] = Field({})
    encoding: str | None = None
    decimal: DecimalMark | None = None


@dataclass(frozen=True)
class SiteMapping:
    source: str = MAPPING
    missing: tuple[str, ...] = ()  # in every column
    columns: dict[str, ColumnMapping] = field(default_factory=dict)  # by local name
    file: bytes = b""
    # A table for a finished model may lack the target, and any column that was left out.
    is_for_model: bool = False
    encoding: str | None = None  # in place of the study's
    decimal: DecimalMark | None = None  # likewise
    dictionary: Dictionary | None = None  # REDCap's, which is applied first

    @classmethod
    def read(cls, folder: Path, *, is_for_model: bool = False) -> "SiteMapping":
        """A kit's or a model's mapping; without the file, one that changes nothing."""
        dictionary = Dictionary.read(own) if (own := folder / DICTIONARY).exists() else None
        if not (path := folder / MAPPING).exists():
            return cls(dictionary=dictionary)
        file, columns = validate(_File, read_settings(path), str(path)), {}
        for local, entry in file.columns.items():
            where = f"{path}, under '{local}'"
            columns[local] = validate(
                ColumnMapping, entry if isinstance(entry, dict) else {"name": entry}, where
            )
            _refuse_repeats(where, {code: value_key(code) for code in columns[local].values})
        _refuse_repeats(str(path), {local: column_key(local) for local in columns})
        mapping = cls(str(path), file.missing, columns, path.read_bytes(), is_for_model)
        return replace(mapping, encoding=file.encoding, decimal=file.decimal, dictionary=dictionary)

    def beside(self, table: Path) -> "SiteMapping":
        """With the data dictionary that lies beside a table, if one does."""
        path = find_dictionary(table)
        return replace(self, dictionary=Dictionary.read(path)) if path else self

    def __bool__(self) -> bool:
        return self._maps or bool(self.dictionary)

    @property
    def _maps(self) -> bool:
        return bool(self.missing or self.columns or self.encoding or self.decimal)

    def summary(self) -> str:
        columns = self.columns.values()
        changes = {
            "renamed": sum(bool(column.name) for column in columns),
            "recoded": sum(bool(column.values) for column in columns),
            "converted": sum(column.converts for column in columns),
        }
        said = [f"{counted(count, 'column')} {what}" for what, count in changes.items() if count]
        if codes := len(self.missing) + sum(len(column.missing) for column in columns):
            said.append(counted(codes, "local missing code"))
        if self.encoding:
            said.append(f"encoding {self.encoding}")
        if self.decimal:
            said.append(f"decimal mark: {self.decimal}")
        if self.dictionary:
            said.append(f"fields as in {self.dictionary.path.name}")
        return ", ".join(said) or "nothing is mapped"

    @property
    def renamed(self) -> dict[str, str]:
        """The study's name for each local one that differs."""
        return {local: column.name for local, column in self.columns.items() if column.name}

    def read_table(
        self,
        path: Path,
        study: TableFormat,
        *,
        as_text: Sequence[str],
        expect: Sequence[str],
        as_codes: Sequence[str] = (),
        id: str | None = None,
    ) -> CleanTable:
        """Read a table as if it had been saved with the study's names, codes and units."""
        dictionary = self.beside(path).dictionary
        headers = dictionary.headers if dictionary else list
        reading = self._reading(study, headers(self._local([id or ""])))
        table = read_table(
            path,
            sheet=study.sheet,
            names=self._local(study.columns),
            missing=self._missing(study),
            as_text=headers(self._local(as_text)),
            expect=headers([*filter(None, self._local(expect)), *self.columns]),
            as_codes=self._local(as_codes),
            encoding=self.encoding or study.encoding,
            blank={h: v for name, v in self._blank(study).items() for h in headers([name])},
            reading=reading,
        )
        table = self._described(table, dictionary, study, as_text, reading.again)
        if not self._maps:
            return table
        frame = self._apply(table.frame, path.name, study, as_text, reading.again)
        return CleanTable(frame, (*table.notes, f"by {MAPPING}, {self.summary()}"))

    def clean_frame(
        self, frame: pd.DataFrame, study: TableFormat, as_text: Sequence[str], id: str | None = None
    ) -> pd.DataFrame:
        reading = self._reading(study, self._local([id or ""]))
        table = clean_frame(
            frame,
            missing=self._missing(study),
            as_text=self._local(as_text),
            blank=self._blank(study),
            reading=reading,
        )
        frame = self._described(table, self.dictionary, study, as_text, reading.again).frame
        if not self.columns:
            return frame
        return self._apply(frame, "the data frame", study, as_text, reading.again)

    def _reading(self, study: TableFormat, ids: Sequence[str]) -> Reading:
        isolating = isinstance(study, CohortSettings) and study.isolates_patients
        return Reading(self.decimal or study.decimal, isolating, tuple(ids))

    def _described(
        self,
        table: CleanTable,
        dictionary: Dictionary | None,
        study: TableFormat,
        as_text: Sequence[str],
        reading: Reading,
    ) -> CleanTable:
        if not dictionary:
            return table
        # A study may read an identifier only as its id. A finished model's user reads at home.
        ids = [study.id or ""] if isinstance(study, CohortSettings) else as_text
        new = dictionary.apply(
            table.frame,
            missing=self._missing(study),
            as_text=self._local(as_text),
            ids=self._local(ids),
            reading=reading,
        )
        return CleanTable(new.frame, (*table.notes, *new.notes))

    def _local(self, names: Iterable[str]) -> list[str]:
        local_names = {column_key(name): local for local, name in self.renamed.items()}
        return [local_names.get(column_key(name), name) for name in names]

    def _blank(self, study: TableFormat) -> dict[str, str]:
        return dict(zip(self._local(study.blank), study.blank.values(), strict=True))

    def _missing(self, study: TableFormat) -> dict[str, tuple[str, ...]]:
        shared = study.missing if isinstance(study.missing, dict) else {"*": study.missing}
        own = dict(zip(map(column_key, self._local(shared)), shared.values(), strict=True))
        rest = own.pop("*", ())
        for name, column in self.columns.items():
            own[column_key(name)] = (*own.get(column_key(name), rest), *column.missing)
        return {name: (*codes, *self.missing) for name, codes in {**own, "*": rest}.items()}

    def _apply(
        self,
        frame: pd.DataFrame,
        table: str,
        study: TableFormat,
        as_text: Sequence[str],
        reading: Reading,
    ) -> pd.DataFrame:
        typed = {column_key(name): name for name in frame.columns}
        names, changed = {}, {}
        for local, mapping in self.columns.items():
            if not (found := typed.get(column_key(local))):
                if self.is_for_model:
                    continue
                # Not a MissingColumnError, whose column is named to the coordinator.
                hint = suggest(local, frame.columns) or " Give your table's own name first."
                raise FlameError(f"{self.source} maps '{local}', which {table} lacks.{hint}")
            names[found] = mapping.name or found
            if mapping.values or mapping.converts:
                column = _recoded(frame[found], mapping.values)
                is_strict = mapping.converts and not reading.isolating
                if is_strict and (stray := first_stray_text(column)):
                    raise FlameError(
                        f"{self.source} converts '{local}', but {table} has {stray} there. "
                        "Correct it, or list that text under the column's `missing`."
                    )
                changed[names[found]] = _converted(column, mapping, reading)

        renamed = [names.get(name, name) for name in frame.columns]
        first: dict[str, str] = {}
        for local, name in zip(frame.columns, renamed, strict=True):
            if (other := first.setdefault(column_key(name), local)) != local:
                raise FlameError(
                    f"By {self.source}, '{other}' and '{local}' in {table} would both be '{name}'. "
                    "Give one of them another name there."
                )
        frame = frame.set_axis(renamed, axis=1)
        # Codes may have become words, words numbers, and either a code for missing.
        cleaned = clean_frame(
            pd.DataFrame(changed), missing=study.missing, as_text=as_text, reading=reading
        ).frame
        for name, (_, column) in zip(changed, cleaned.items(), strict=True):
            frame[name] = column.array
        return frame


def _refuse_repeats(where: str, keys: dict[str, str]) -> None:
    first: dict[str, str] = {}
    for text, key in keys.items():
        if (other := first.setdefault(key, text)) != text:
            raise FlameError(f"{where}: '{other}' and '{text}' mean the same. Keep one.")


def _recoded(column: pd.Series, values: dict[str, str]) -> pd.Series:
    if not values:
        return column
    codes, distinct = pd.factorize(column)
    found, new = positions(pd.Series(distinct), values), list(values.values())
    texts = [
        new[at] if at >= 0 else old if isinstance(old, str) else value_key(old)
        for at, old in zip(found, distinct, strict=True)
    ]
    return pd.Series(pd.array(texts, "str").take(codes, allow_fill=True), column.index)


def _converted(column: pd.Series, mapping: ColumnMapping, reading: Reading) -> pd.Series:
    if not mapping.converts:
        return column
    if reading.mark:  # or the column's other cells would settle a value such as 1.250
        settled = clean_frame(column.to_frame(), reading=reading).frame
        column = settled.iloc[:, 0].set_axis(column.index)
    with np.errstate(over="ignore"):
        return pd.Series(to_numbers(column) * mapping.factor + mapping.offset, column.index)
