"""A finished model on rows that its study's rules would have excluded."""

import numpy as np
import pandas as pd

from flame_common.data.inclusion import meets
from flame_common.data.manifest import Manifest
from flame_common.data.row_warnings import RowWarnings
from flame_common.study.rules import Rule, parse_rules
from flame_common.system.terminal import counted, some
from flame_common.tables import column_key, find_column


def rules_at_prediction(manifest: Manifest) -> list[Rule]:
    """A rule on the target needs the label, unless it is about a forecast's starting stage."""
    return [
        rule
        for rule in parse_rules(manifest.include)
        if manifest.inputs.is_conversion or column_key(rule.column) != column_key(manifest.target)
    ]


def rule_columns(manifest: Manifest) -> list[str]:
    return [rule.column for rule in rules_at_prediction(manifest)]


def unchecked(rule: Rule, source: str) -> str:
    return (
        f"The model is for patients with '{rule.text}', which is not checked: {source} has no "
        f"column '{rule.column}'."
    )


def with_eligibility(
    warnings: RowWarnings, manifest: Manifest, table: pd.DataFrame, source: str
) -> RowWarnings:
    """Such rows are still scored, so that every row has an answer, but each is marked."""
    texts, summary, failed = np.full(len(table), "", object), [], []
    for rule in rules_at_prediction(manifest):
        if not (name := find_column(table.columns, rule.column)):
            summary.append(unchecked(rule, source))
        elif (fails := ~meets(rule, table[name])).any():
            texts[fails] += f"Does not meet the study's rule '{rule.text}'. "
            failed.append(f"{rule.text} ({fails.sum():,})")
    if failed:
        rows = counted(int((texts != "").sum()), "row")
        summary.append(f"In {rows} a rule of the study's cohort is not met: {some(failed)}.")
    marked = (pd.Series(texts, table.index, "str") + warnings.texts).str.rstrip()
    return RowWarnings(marked.rename("warnings"), [*summary, *warnings.summary])
