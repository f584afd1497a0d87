"""The form's fields, in a hospital's own names, codes and units."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flame_common.data.eligibility import rules_at_prediction
from flame_common.data.mapping import ColumnMapping
from flame_common.data.schema import Category, Feature
from flame_common.model import Model
from flame_common.tables import column_key, find_column, value_key


@dataclass(frozen=True)
class Field:
    name: str
    hint: str = ""
    options: dict[str, str] = field(default_factory=dict)  # labels by value; none for typed text
    blank: str = "Not known"
    is_time: bool = False


def _local(model: Model, name: str) -> tuple[str, ColumnMapping]:
    for local, column in model.mapping.columns.items():
        if column_key(column.name or local) == column_key(name):
            return local, column
    return name, ColumnMapping()


def local_name(model: Model, name: str) -> str:
    return _local(model, name)[0]


def _field(model: Model, name: str, feature: Feature | None) -> Field:
    local, mapped = _local(model, name)
    hints = [f"The study's {name}"] if local != name else []
    codes = {code: f"{code} ({meaning})" for code, meaning in mapped.values.items()}
    if feature is None:
        return Field(local, ". ".join(hints))
    if isinstance(feature, Category):
        levels, blank = feature.levels, "Not known" if feature.mode is not None else "None"
    else:
        levels, blank = tuple(map(str, feature.two_codes or ())), "Not known"
    if levels and not mapped.converts:
        # A level that is also a local code would be read as that code.
        taken = set(map(value_key, [*mapped.values, *mapped.values.values()]))
        options = codes | {level: level for level in levels if value_key(level) not in taken}
        return Field(local, ". ".join(hints), options, blank)
    if codes:
        hints.append(f"Codes: {', '.join(codes.values())}")
    elif not isinstance(feature, Category):
        median = (feature.median - mapped.offset) / mapped.factor
        hints.append(
            f"Typically {np.format_float_positional(median, 3, fractional=False, trim='-')}"
        )
    return Field(local, ". ".join(hints))


def form_of(model: Model) -> dict[str, Any]:
    schema = model.manifest.inputs
    features = {feature.name: feature for feature in schema.features}
    names, history = schema.source_columns, schema.history
    # The study's rules may rest on columns that the model does not read.
    rules = rules_at_prediction(model.manifest)
    for rule in rules:
        if not find_column([*names, *([schema.time_column] if history else [])], rule.column):
            names.append(rule.column)
    shared = {"history": history, "rules": [rule.text for rule in rules]}
    if not history:
        return {**shared, "fields": [_field(model, name, features.get(name)) for name in names]}
    time, unit = schema.time_column, history.visits.unit
    hint = f"The visit's time, in {unit}" if unit else "The visit's date, like 2020-03-31, or code"
    fields = [Field(local_name(model, time), hint, is_time=True)]
    fields += [_field(model, name, features.get(name)) for name in names if name != time]
    return {**shared, "fields": fields, "id": local_name(model, history.id)}
