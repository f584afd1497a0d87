"""Global feature importance: mean absolute SHAP values, from one sum over the sites."""

import numpy as np

from flame_common.computations.importance import EFFORT, Importance
from flame_common.explanation import Explainer
from flame_common.members.base import Task
from flame_common.model import Model
from flame_common.study import Study
from flame_common.system.terminal import log, some
from flame_server.federation.federation import Federation

# Unless the study says how many rows to explain. Seconds are of one core, for all sites together.
_FEWEST_ROWS, _MOST_ROWS = 30, 300
_USUAL_SECONDS, _MOST_SECONDS = 3, 15


def rows_to_explain(model: Model, study: Study, sites: int) -> int:
    if study.importance_rows is not None:
        return study.importance_rows
    explainer = Explainer(model, EFFORT)
    each = explainer.seconds_for(1)
    if _FEWEST_ROWS * each + sites * explainer.seconds_to_start > _MOST_SECONDS:
        log.info("Feature importance is slow for this model. Set importance_rows=100 to have it.")
        return 0
    return min(max(round(_USUAL_SECONDS / each), _FEWEST_ROWS), _MOST_ROWS)


def global_importance(federation: Federation, task: Task, model: Model) -> dict[str, float] | None:
    """By column, largest first, on a share of each site's training rows."""
    share = min(rows_to_explain(model, task.study, task.sites) / sum(task.rows["train"]), 1)
    if not share:
        return None
    totals = federation.sum(Importance.carrying(model, share=share))
    means = task.schema.outcome.unit * totals["absolute"].clip(0) / totals["rows"].clip(1)
    names = model.manifest.inputs.source_columns
    importance = {names[at]: round(float(means[at]), 6) for at in np.argsort(-means, kind="stable")}
    log.info("The most important columns: %s.", some(list(importance)[:5]))
    return importance
