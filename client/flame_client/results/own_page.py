"""How the model does on this hospital's patients, and whether joining paid. It never leaves."""

import json
import math
from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from flame_client.answers.alone import OwnComparison
from flame_client.answers.outcome_figures import predicted_rows
from flame_client.answers.own_figures import FEWEST_PATIENTS, Scored, intervals
from flame_client.results.inert import HEAD
from flame_client.results.own_table import own_table
from flame_client.site.session import Session
from flame_common.computations.outcome_figures import CountScored
from flame_common.model import Model
from flame_common.scoring.outcomes import score_sums

_FIGURES = {"roc_auc": "ROC-AUC", "macro_f1": "Macro-F1", "accuracy": "Accuracy"}


def verdict(comparison: OwnComparison) -> str:
    """By ROC-AUC, since a site's own class mix favours its own model on the other figures."""
    if "roc_auc" not in comparison.gains:
        return "There are too few scored patients here to say whether joining paid."
    low, high = comparison.gains["roc_auc"]
    if low > 0:
        return "Joining paid: the federated model ranks this hospital's patients better."
    if high < 0:
        return "Joining did not pay here: this hospital's own model ranks its patients better."
    return "These patients show no clear difference between joining and training alone."


def _comparison_beside(folder: Path) -> OwnComparison | None:
    path = folder.with_name(f"{folder.name}-alone.json")
    if not path.exists():
        return None
    stored = json.loads(path.read_bytes())
    del stored["format_version"]
    return OwnComparison.model_validate(stored)


def own_page(folder: Path, session: Session, model: Model, metrics: bytes | None) -> str:
    test = session.scored_rows.of_known_class()
    outcome, scored, figures = model.manifest.inputs.scored, None, None
    if len(test.labels) and outcome:
        at_hand = replace(predicted_rows(test, model), rows_a_patient=math.inf)
        figures = score_sums(at_hand.ask, CountScored(), outcome, model.manifest.margin)
    elif len(test.labels):
        scored = Scored.of(model, test)
    comparison = _comparison_beside(folder)
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return HEAD + templates.get_template("own_page.html").render(
        study=session.setup.cohort,
        classes=model.manifest.inputs.classes,
        members=[name for name, weight in model.manifest.weights.items() if weight],
        names=_FIGURES,
        fewest=FEWEST_PATIENTS,
        rows=len(test.labels),
        scored=scored,
        outcome=outcome,
        figures=figures,
        patients=len(set(test.patients.tolist())),
        intervals=intervals(scored) if scored else {},
        comparison=comparison,
        is_folded=bool(session.scored_rows.folds),
        is_by_site=bool(session.setup.scope.fold_sites),
        table1=own_table(session, metrics),
        verdict=verdict(comparison) if comparison else "",
    )
