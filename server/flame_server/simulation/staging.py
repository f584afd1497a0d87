"""Everything a simulation does before the first message: read, check, split and deal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.cohort import PART_COLUMN, Cohort
from flame_common.data.columns import NEVER_FEATURES, Kind, blank_class_advice, natural_order
from flame_common.data.folds import folds_at, parts_at
from flame_common.data.histories.outcomes import count_outcomes
from flame_common.data.isolation import check_isolation
from flame_common.data.limits import check_classes
from flame_common.data.sentinels import check_sentinels
from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.study import Study
from flame_common.study.defaults import check_outcome, resolve_defaults
from flame_common.study.file import update
from flame_common.system.terminal import log
from flame_common.tables import column_key, find_column, find_columns, value_key
from flame_common.tables.arrays import exact_text
from flame_server.analyses.held_out import name_held_out
from flame_server.preprocessing import require_both_outcomes
from flame_server.run.reference import read_reference
from flame_server.simulation.dealing import deal
from flame_server.simulation.disagreements import compare_hospitals
from flame_server.simulation.left_out import with_left_out

_LONGEST_NAME = 56  # bytes; a certificate's name holds 64


@dataclass(frozen=True)
class Stage:
    study: Study  # with every setting resolved
    tables: dict[str, Path]  # each site's file
    pooled: Path | None
    placed: pd.DataFrame  # where each row went; no value of any row

    def split(self, *, has_folds: bool = True) -> pd.DataFrame:
        """split.csv. Whether a study that may have folds does, only its census shows."""
        table, split = self.placed.copy(), self.study.split
        parts, names = table.pop(PART_COLUMN).to_numpy(), np.array([p.name.lower() for p in Part])
        trains = ~table["site"].isin(split.held_out).to_numpy()
        if not self.study.is_folded:
            table["part"] = names[parts]
        elif not has_folds:
            table["part"] = names[parts_at(parts, split, fold=0)]
        else:
            folds = table["site"] if split.folds == "sites" else (folds_at(parts) + 1).astype(str)
            table = table.assign(part="cross-validated", fold=np.where(trains, folds, ""))
        table.loc[~trains, "part"] = "held out"
        return table


def stage(study: Study, scratch: Path, *, pools: bool = False) -> Stage:
    """With `pools` the training rows are put in one file, even if no member needs that."""
    if not study.data:
        raise FlameError("The study names no table. Give one with --data.")
    if not study.target:
        raise FlameError("Name the column to predict with --target.")
    if len(set(study.data)) < len(study.data):
        raise FlameError("The same --data file is given twice. Each file is one hospital.")
    study = resolve_defaults(study, may_pool=True)
    cohorts = [Cohort.read(path, study.cohort) for path in study.data]
    for cohort, path in zip(cohorts, study.data, strict=True):
        log.info("%s.", cohort.summary())
        cohort.check()
        check_sentinels(cohort, study.real_values)
        check_isolation(cohort, path)
    study, cohorts = _settle_key(*_settle_kind(study, cohorts))
    study, tables, training, placed = (
        _place_files(study, cohorts) if len(cohorts) > 1 else _deal_file(study, cohorts[0], scratch)
    )
    compare_hospitals(study, cohorts)
    _check_statuses(study, cohorts)
    study = _settle_classes(study, training, cohorts)

    pooled = None
    if study.trees.reference:
        _check_apart(read_reference(study.trees.reference, study), cohorts)
    elif pools or study.trees.mode == "central" or study.network.warm_start_epochs:
        pooled = scratch / "the pooled tables"
        _save(_pool(training), pooled, study)
    # A site's secret follows from its position, which those held out must not shift.
    tables = {name: tables[name] for name in sorted(tables, key=study.split.holds_out)}
    return Stage(study, tables, pooled, placed)


def _settle_kind(study: Study, cohorts: list[Cohort]) -> tuple[Study, list[Cohort]]:
    """State that the target is continuous, since a site's share may not show it."""
    if study.outcome.stated_kind or all(cohort.outcome_kind == "classes" for cohort in cohorts):
        return study, cohorts
    check_outcome(study, "continuous")
    study = update(study, outcome=update(study.outcome, kind="continuous"))
    return study, [Cohort.read(path, study.cohort) for path in study.data]


def _settle_key(study: Study, cohorts: list[Cohort]) -> tuple[Study, list[Cohort]]:
    """Name a key that was found, since a site's share, or a smaller file, may not show it."""
    found = {cohort.key.name for cohort in cohorts if cohort.key.is_found}
    if len(found) != 1 or not (name := found.pop()):
        return study, cohorts
    if not all(find_column(cohort.table.columns, name) for cohort in cohorts):
        return study, cohorts
    study = update(study, id=name)
    return study, [Cohort.read(path, study.cohort) for path in study.data]


# The study with its sites settled, each site's file, the cohorts that train, and each row's place.
Placement = tuple[Study, dict[str, Path], list[Cohort], pd.DataFrame]


def _place_files(study: Study, cohorts: Sequence[Cohort]) -> Placement:
    names = _site_names([_stem(path, study.data) for path in study.data])
    study = name_held_out(study, names)
    training, placed = [], []
    for number, (name, cohort) in enumerate(zip(names, cohorts, strict=True), start=1):
        if not study.split.holds_out(name):
            training.append(cohort)
        placed.append(_places(cohort, _with_parts(cohort), name, number))
    return study, dict(zip(names, study.data, strict=True)), training, pd.concat(placed)


def _deal_file(study: Study, cohort: Cohort, scratch: Path) -> Placement:
    training = cohort
    sites, names = deal(cohort, study)
    names = _site_names(names)
    study = name_held_out(study, names)
    # A site's share of the dates may not show whether the day or the month comes first.
    study = update(
        study, sites=None if study.site_column else len(names), visits=cohort.settings.visits
    )
    # A table of visits may have shown the id, and a small site's few ids could pass for a code.
    repeats = cohort.patients.max() + 1 < len(cohort.table)
    study = update(study, id=cohort.settings.id or (cohort.key.name if repeats else None))
    rows = _with_parts(cohort, is_everyone=True)
    trains = ~np.isin(names, study.split.held_out)[sites]
    if study.split.held_out:  # the others are split as if those rows were not in the file
        training = Cohort.of(cohort.source, cohort.settings, cohort.file_rows[trains])
        rows.loc[trains, PART_COLUMN] = _with_parts(training, is_everyone=True)[PART_COLUMN]
    tables = {name: scratch / f"table-{index + 1}.parquet" for index, name in enumerate(names)}
    for index, path in enumerate(tables.values()):
        _save(with_left_out(rows[sites == index], index, names, cohort, study), path, study)
    largest = rows[sites == np.bincount(sites[trains]).argmax()]
    study = update(study, ignore=(*study.ignore, *_hidden_by_dealing(cohort, largest)))
    return study, tables, [training], _places(cohort, rows, np.array(names)[sites], 1)


def _save(rows: pd.DataFrame, path: Path, study: Study) -> None:
    """The study's blanks are filled already, so what is still missing must not pass for one."""
    filled = find_columns(rows.columns, study.blank)
    texts = {name: rows[name].map(exact_text).astype("str").replace("", "NA") for name in filled}
    rows = rows.assign(**texts)
    rows.to_parquet(path, index=False)


def _hidden_by_dealing(cohort: Cohort, share: pd.DataFrame) -> list[str]:
    """Identifiers and dates that show in the whole table, but not in a site's share of it."""
    unusable = [name for name, kind in cohort.kinds.items() if kind in NEVER_FEATURES]
    unusable = [name for name in unusable if cohort.kinds[name] is not Kind.BOOKKEEPING]
    if not unusable or cohort.settings.isolates_patients:
        return []
    seen = Cohort.of(cohort.source, update(cohort.settings, features=unusable), share).kinds
    hidden = [name for name in unusable if seen[name] not in NEVER_FEATURES]
    for name in hidden:
        log.info("Ignoring '%s' (%s).", name, NEVER_FEATURES[cohort.kinds[name]])
    return hidden


def _places(
    cohort: Cohort, rows: pd.DataFrame, sites: str | NDArray[np.str_], file: int
) -> pd.DataFrame:
    parts = rows[PART_COLUMN].to_numpy()
    places = pd.DataFrame({"file": file, "row": rows.index + 1, "site": sites, PART_COLUMN: parts})
    return places[cohort.by_file_row(np.ones(len(cohort.table), bool), 0)].sort_values("row")


def _check_statuses(study: Study, cohorts: Sequence[Cohort]) -> None:
    """Any value that is not listed counts as censored, so a misspelt one would be silent."""
    if not study.outcome.time or study.conversion.years:  # whose target is read as stages
        return
    held = {
        value_key(v) for each in cohorts for v in each.column(study.target, "the target").unique()
    }
    for value in (*study.outcome.event, *study.outcome.competing):
        if value_key(value) not in held:
            log.warning(
                "No row has '%s' in '%s'. Check its spelling under `outcome`, since every value "
                "that is not listed counts as censored.",
                value,
                study.target,
            )


def _settle_classes(study: Study, training: Sequence[Cohort], everyone: Sequence[Cohort]) -> Study:
    """The researcher holds every row, so even a class too rare for a site to name is known."""
    if study.conversion.years:
        outcomes = [cohort.histories.outcomes for cohort in training if cohort.histories]
        require_both_outcomes(count_outcomes(np.sum(np.array(outcomes), axis=0)), study)
    if study.outcome.stated_kind not in (None, "classes"):
        return study
    found = _labels(training)
    if len(found) < 2:
        raise FlameError(
            f"'{study.target}' has only one class, '{found[0]}'. A classifier needs at least two; "
            f"check --target. {blank_class_advice(study.target)}"
        )
    check_classes(len(found), study.target)
    if study.classes:
        return study
    known = set(map(value_key, found))
    if unlearnt := [label for label in _labels(everyone) if value_key(label) not in known]:
        raise FlameError(
            f"Only held-out sites have '{unlearnt[0]}' in '{study.target}', so it cannot be "
            "learnt. Hold out others, or list every label under `classes` to score it as missed."
        )
    return update(study, classes=tuple(found))


def _labels(cohorts: Sequence[Cohort]) -> list[str]:
    return natural_order(label for cohort in cohorts for label in cohort.labels.unique())


def _stem(path: Path, paths: Sequence[Path]) -> str:
    """What sets a file apart from the others: its name, or else its folder's."""
    name = path.parent.name if len({other.name for other in paths}) == 1 else path.name
    return Path(name.removesuffix(".gz")).stem


def _site_names(names: Sequence[str]) -> list[str]:
    short = [name.encode()[:_LONGEST_NAME].decode(errors="ignore") for name in names]
    return [f"{name} {i}" if short.count(name) > 1 else name for i, name in enumerate(short, 1)]


def _with_parts(cohort: Cohort, *, is_everyone: bool = False) -> pd.DataFrame:
    parts: NDArray[np.integer] = cohort.parts
    if cohort.settings.is_folded:
        parts = cohort.even_places if is_everyone else cohort.places
    return cohort.file_rows.assign(**{PART_COLUMN: cohort.by_file_row(parts, Part.TRAIN)})


def _pool(cohorts: Sequence[Cohort]) -> pd.DataFrame:
    tables = []
    for number, cohort in enumerate(cohorts):
        rows = _with_parts(cohort)
        if cohort.histories:  # each hospital numbers its patients in its own way
            rows[cohort.id_column] = f"{number} " + rows[cohort.id_column]
        tables.append(rows[rows[PART_COLUMN] != Part.TEST].rename(columns=column_key))
    pool: pd.DataFrame = pd.concat(tables)
    for name in pool.columns[pool.dtypes == np.dtype(object)]:  # numbers here and text there
        pool[name] = pool[name].map(exact_text, na_action="ignore").astype("str")
    return pool


def _check_apart(reference: Cohort, cohorts: Sequence[Cohort]) -> None:
    """Guard against test-set leakage: the reference table must not hold the sites' test rows."""
    own = reference.table[reference.parts != Part.TEST]
    for cohort in cohorts:
        features = [name for name, kind in cohort.kinds.items() if kind is not Kind.IDENTIFIER]
        shared = {name: there for name in features if (there := find_column(own.columns, name))}
        if not shared:
            continue
        rows = pd.util.hash_pandas_object(cohort.table[list(shared)], index=False)
        known = rows.isin(pd.util.hash_pandas_object(own[list(shared.values())], index=False))
        copies = known[cohort.parts == Part.TEST]
        # In a table of a few binary columns, different patients do have equal rows.
        if rows.nunique() > 0.9 * len(rows) and copies.sum() > 0.2 * len(copies):
            raise FlameError(
                f"{reference.source} (trees.reference) holds {copies.sum()} of the test rows of "
                f"{cohort.source}. Give a table of other patients, or none to pool training rows."
            )
