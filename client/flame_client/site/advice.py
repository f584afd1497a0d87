"""What a site tells its own operator before training. None of it leaves the site."""

from collections.abc import Iterable, Iterator

from flame_client.site.policy import names_classes
from flame_common.computations.labels import Notify
from flame_common.data.cohort import Cohort
from flame_common.data.columns import Kind, factorize
from flame_common.data.mapping import MAPPING
from flame_common.data.schema import Number, Schema
from flame_common.data.site_checks import unlike_columns
from flame_common.errors import suggest
from flame_common.system.terminal import log, some
from flame_common.tables import column_key
from flame_common.tables.numerals import is_number

_MOST_SUGGESTED = 10


def warn(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        log.warning("%s", sentence)


def fitted_numbers(schema: Schema) -> list[Number]:
    """Those with exact statistics: a draft has none yet, and under ε they are noisy."""
    return [f for f in schema.features if isinstance(f, Number) and f.gaps is not None]


def on_units(cohort: Cohort, schema: Schema) -> list[str]:
    found = unlike_columns(cohort, fitted_numbers(schema), schema.classes)
    remedy = (
        f"The kit's {MAPPING} can convert units and codes. If this site's are at fault, tell the "
        "admin: the study has started with them as they are."
    )
    return [f"At this site, {sentence}" for sentence in found] + ([remedy] if found else [])


def on_disagreements(cohort: Cohort, notice: Notify) -> Iterator[str]:
    own = {column_key(name): name for name in cohort.table.columns}
    lacking = [name for name in notice.unshared if column_key(name) not in own]
    if lacking:
        hints = "".join(suggest(name, own.values(), 0.75) for name in lacking[:_MOST_SUGGESTED])
        yield (
            f"{cohort.source} lacks {some([repr(name) for name in lacking])}, which other sites "
            f"have, so the study goes without it here.{hints} If only the name differs, map it in "
            f"the kit's {MAPPING}, and tell the admin."
        )
    for name, shared in notice.coded_apart.items():
        found = own.get(column_key(name))
        if found and cohort.kinds.get(found) is not Kind.EMPTY:
            # Words come first, since one among numbers is the likeliest fault.
            labels = sorted(factorize(cohort.table[found])[1], key=is_number)
            yield (
                f"The sites write '{name}' in different ways. This site has {some(labels)}"
                + (f", and sites share {some(shared, 12)}. " if shared else ". ")
                + "If they mean the same, agree on one way with the admin; the kit's "
                f"{MAPPING} can recode this site's."
            )


def on_rare_labels(cohort: Cohort, min_patients: int) -> list[str]:
    """The coordinator can only count the rows of a label that no site may name."""
    if not names_classes(cohort.settings):
        return []
    patients = cohort.labels.to_frame("label").assign(patient=cohort.patients).drop_duplicates()
    counts = patients["label"].value_counts()
    rare = [repr(label) for label in counts.index[counts < min_patients]]
    sentence = (
        f"Fewer than {min_patients} patients here have {some(rare)} in '{cohort.settings.target}', "
        "so this site names that class only if other sites have it too. Correct it if it is a "
        "slip. If no other site has it, the admin must list it under `classes`."
    )
    return [sentence] if rare else []
