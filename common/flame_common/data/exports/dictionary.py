"""REDCap's data dictionary, by which a raw and a labelled export become the same table."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd

from flame_common.data.exports.layout import letters
from flame_common.errors import FlameError
from flame_common.system.files import write_atomically
from flame_common.system.terminal import counted, some
from flame_common.tables import CleanTable, Reading, clean_frame, find_columns, value_key
from flame_common.tables.arrays import cell_text
from flame_common.tables.encoding import decode
from flame_common.tables.missing import Missing
from flame_common.tables.reading import ORDINARY
from flame_common.tables.system_headers import unnumbered

DICTIONARY = "dictionary.csv"  # in a site's kit, and beside a model

# Each heading as the web page's download spells it, and as the API does.
_HEADINGS = {
    "name": ("variablefieldname", "fieldname"),
    "form": ("formname",),
    "type": ("fieldtype",),
    "label": ("fieldlabel",),
    "choices": ("choicescalculationsorsliderlabels", "selectchoicesorcalculations"),
    "validation": ("textvalidationtypeorshowslidernumber",),
    "identifier": ("identifier",),
}
_FLAGS = {
    "yesno": {"0": "No", "1": "Yes"},
    "truefalse": {"0": "False", "1": "True"},
    "checkbox": {"0": "Unchecked", "1": "Checked"},
}
_PERSONAL = ("email", "phone", "ssn", "mrn", "zipcode", "postalcode")


@dataclass(frozen=True)
class Field:
    name: str  # its header in a raw export
    label: str  # and in a labelled one
    choices: dict[str, str] = field(default_factory=dict)  # each code's label
    is_category: bool = False
    is_withheld: bool = False  # an identifier, free text or a file


_REDCAPS_OWN = (
    Field("redcap_event_name", "Event Name"),
    Field("redcap_repeat_instrument", "Repeat Instrument"),
    Field("redcap_repeat_instance", "Repeat Instance"),
    Field("redcap_data_access_group", "Data Access Group"),
)


@dataclass(frozen=True)
class Dictionary:
    path: Path
    file: bytes
    fields: tuple[Field, ...]

    @classmethod
    def read(cls, path: Path) -> "Dictionary":
        fields: list[Field] = []
        entries = _entries(path)
        for entry, following in zip(entries, [*entries[1:], None], strict=True):
            fields += _fields_of(entry)
            if not following or following["form"] != entry["form"]:
                fields.append(Field(f"{entry['form']}_complete", "Complete?"))
        return cls(path, path.read_bytes(), (*fields, *_REDCAPS_OWN))

    def aliases(self, is_meant: Callable[[str], bool]) -> list[str]:
        """The variable name of each field whose label, or whose box's question, is meant."""
        return [
            own.name
            for own in self.fields
            if is_meant(own.label) or is_meant(own.name.partition("___")[0])
        ]

    def headers(self, names: Iterable[str]) -> list[str]:
        """The names, and the headers that they have in a labelled export."""
        names = list(names)
        meant = find_columns((own.name for own in self.fields), names)
        return [*names, *(own.label for own in self.fields if own.name in meant)]

    def apply(
        self,
        frame: pd.DataFrame,
        *,
        missing: Missing,
        as_text: Collection[str],
        ids: Collection[str],
        reading: Reading = ORDINARY,
    ) -> CleanTable:
        """Give the columns their variable names, and categories their labels.

        Identifiers are emptied, but for the record's own and those among `ids`.
        """
        fields, is_labelled = self._match(list(frame.columns))
        frame = frame.copy()
        # Labels go by way of their codes, which the study may list as missing.
        for typed, own in fields.items():
            if own.choices and (is_labelled or not own.is_category):
                frame[typed] = _recoded(frame[typed], {v: k for k, v in own.choices.items()})
        frame = frame.rename(columns={typed: own.name for typed, own in fields.items()})
        clean = partial(clean_frame, missing=missing, as_text=as_text, reading=reading)
        frame = clean(frame).frame
        fields = {own.name: own for own in fields.values() if own.name in frame}
        for name, own in fields.items():
            if own.is_category:
                frame[name] = _recoded(frame[name], own.choices)
        kept = find_columns(frame.columns, ids)
        withheld = [
            name
            for name, own in fields.items()
            if own.is_withheld and own is not self.fields[0] and name not in kept
        ]
        frame[withheld] = float("nan")
        notes = [f"{counted(len(fields), 'column')} described by {self.path.name}"]
        if withheld:
            notes.append(f"emptied as identifiers or free text: {some(withheld)}")
        return CleanTable(clean(frame).frame, tuple(notes))

    def _match(self, headers: list[str]) -> tuple[dict[str, Field], bool]:
        """Each header's field, and whether the headers are labels."""
        by_name = {own.name: own for own in self.fields}
        raw = {typed: by_name[typed.casefold()] for typed in headers if typed.casefold() in by_name}
        by_label = defaultdict(list)
        for own in self.fields:
            by_label[letters(own.label)].append(own)
        asked = defaultdict(list)
        for typed in headers:
            key = letters(typed)
            asked[key if key in by_label else letters(unnumbered(typed))].append(typed)
        labelled = {
            typed: own
            for key, same in asked.items()
            for typed, own in zip(same, by_label.get(key, ()), strict=False)
        }
        if len(raw) > len(labelled) or len(by_name.keys() & headers) == len(labelled):
            return raw, False
        for key, same in asked.items():
            if key != "complete" and len(by_label.get(key, ())) not in (0, len(same)):
                raise FlameError(
                    f"{self.path} has {counted(len(by_label[key]), 'field')} labelled '{same[0]}', "
                    f"and the table has {len(same)}, so they cannot be matched. Use a raw export."
                )
        return labelled, True


def find_dictionary(table: Path) -> Path | None:
    """The dictionary beside a table: NAME.dictionary.csv, or the one that REDCap named to match."""
    stem = Path(table.name.removesuffix(".gz")).stem
    if (own := table.with_name(f"{stem}.{DICTIONARY}")).is_file():
        return own
    project, is_export, _ = stem.rpartition("_DATA_")
    others = table.parent.glob("*_DataDictionary_*.csv") if is_export else ()
    # The names end with the date, so the last is the newest.
    return max((p for p in others if p.name.startswith(f"{project}_DataDictionary_")), default=None)


def keep_dictionary(tables: Iterable[Path], model: Path) -> None:
    """Leave a model the dictionary that all its tables were read by, for raw exports to come."""
    found = {path and path.read_bytes() for path in map(find_dictionary, tables)}
    if len(found) == 1 and (data := found.pop()):
        write_atomically(model / DICTIONARY, data)


def _entries(path: Path) -> list[dict[str, str]]:
    remedy = "Download the data dictionary from REDCap again."
    try:
        text = (decode(path.read_bytes()) or "").lstrip("\ufeff")
        separator = max(",;\t", key=text.partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        header, rows = next(reader, []), list(reader)
    except (OSError, csv.Error) as error:
        raise FlameError(f"{path} cannot be read ({error}). {remedy}") from None
    meanings = {heading: key for key, headings in _HEADINGS.items() for heading in headings}
    keys = [meanings.get(letters(heading), "") for heading in header]
    # Without its column of identifiers, a dictionary would pass for one that flags none.
    if lacking := [key for key in _HEADINGS if key not in keys and key != "validation"]:
        raise FlameError(f"{path} has no column for each field's {lacking[0]}. {remedy}")
    blank = dict.fromkeys(_HEADINGS, "")
    entries = [blank | dict(zip(keys, map(str.strip, row), strict=False)) for row in rows]
    if not (entries := [entry for entry in entries if entry["name"]]):
        raise FlameError(f"{path} describes no field. {remedy}")
    return entries


def _fields_of(entry: dict[str, str]) -> Iterator[Field]:
    name, kind, label = entry["name"].casefold(), entry["type"], _plain(entry["label"])
    # A date is never a feature, and it is needed to put a patient's rows in order.
    is_withheld = not entry["validation"].startswith("date") and (
        entry["identifier"].casefold() in ("y", "yes", "1")
        or kind in ("notes", "file")
        or entry["validation"].startswith(_PERSONAL)
    )
    listed = (choice.partition(",") for choice in re.split(r"\||\n", entry["choices"]))
    choices = {code.strip(): _plain(text) for code, _, text in listed if text.strip()}
    if kind == "checkbox":
        for code, text in choices.items():
            suffix = re.sub(r"\W", "_", code.casefold())
            header = f"{label} (choice={text})"
            yield Field(f"{name}___{suffix}", header, _FLAGS[kind], is_withheld=is_withheld)
    elif kind in ("radio", "dropdown"):
        yield Field(name, label, choices, is_category=True, is_withheld=is_withheld)
    elif kind != "descriptive":
        yield Field(name, label, _FLAGS.get(kind, {}), is_withheld=is_withheld)


def _plain(label: str) -> str:
    return " ".join(re.sub(r"</?[a-zA-Z][^<>]*>", "", label).split())


def _recoded(column: pd.Series, values: dict[str, str]) -> pd.Series:
    by_key = {value_key(old): new for old, new in values.items()}
    codes, distinct = pd.factorize(column)
    texts = [by_key.get(value_key(old), cell_text(old)) for old in distinct]
    return pd.Series(pd.array(texts, "str").take(codes, allow_fill=True), column.index)
