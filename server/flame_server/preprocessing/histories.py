"""What visit histories add to preprocessing: trends, and the length of a sequence."""

from flame_common.computations.histories import LENGTHS, SPANS, FollowUp
from flame_common.data.histories.trends import trend_names
from flame_common.data.schema import Feature, HistorySchema, Number, Schema
from flame_common.protocol.sums import above_noise
from flame_common.study import Study
from flame_common.study.file import update
from flame_common.study.network_catalogue import recipe_of
from flame_common.tables import column_key
from flame_server.federation.federation import Federation


def _is_at_baseline(study: Study) -> bool:
    """Only the first visit is known then, so nothing can have changed."""
    return bool(study.conversion.years) and not study.conversion.landmark


def with_trends(draft: Schema, study: Study, found_id: str | None) -> Schema:
    if not study.visits.time:
        return draft
    features: list[Feature] = []
    for feature in draft.features:
        features.append(feature)
        if isinstance(feature, Number) and not _is_at_baseline(study):
            change, slope = trend_names(feature.name)
            is_time = column_key(feature.name) == column_key(study.visits.time)
            names = [change] if is_time else [change, slope]
            features += [update(feature, name=name) for name in names]
    id = study.id or found_id or "id"  # a policy may keep even the name of the id at home
    history = HistorySchema(id=id, visits=study.visits, conversion=study.conversion)
    return update(draft, features=tuple(features), history=history)


def fit_sequences(federation: Federation, schema: Schema, study: Study) -> Schema:
    """Make room for all but a few patients' histories, if the network reads visits at all."""
    reads_visits = recipe_of(study.network.model).reads_visits
    if not (schema.history and reads_visits) or _is_at_baseline(study):
        return schema
    totals, limit, setup = federation.sum(FollowUp()), study.visits.limit, federation.setup
    longer = zip(LENGTHS, totals["longer"], strict=True)
    enough = (length for length, count in longer if count < setup.scope.min_rows)
    n_visits = min(next(enough, limit), limit)
    if n_visits == 1:
        return schema
    spans = above_noise(totals["spans"], setup.cell_noise)
    span = float(spans @ SPANS / spans.sum()) if spans[1:].any() else 1
    history = update(schema.history, n_visits=n_visits, span=span)
    return update(schema, history=history)
