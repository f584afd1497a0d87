"""Everything a simulation does before the first message: read, check, split and deal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from flame_common.cohort import PART_COLUMN, Cohort, natural_order
from flame_common.columns import Kind
from flame_common.errors import FlameError
from flame_common.settings_file import update
from flame_common.splits import Part
from flame_common.study import Privacy, Study
from flame_common.tables import column_key, find_column, value_key
from flame_common.terminal import log
from flame_server.defaults import resolve_defaults
from flame_server.reference import read_reference
from flame_server.simulation.dealing import deal

_LONGEST_NAME = 56  # bytes; a certificate's name holds 64


@dataclass(frozen=True)
class Stage:
    study: Study  # with every setting resolved
    tables: dict[str, Path]  # each site's file
    pooled: Path | None
    split: pd.DataFrame  # where each row went; no value of any row


def stage(study: Study, scratch: Path) -> Stage:
    if not study.data:
        raise FlameError("The study names no table. Give one with --data.")
    if not study.target:
        raise FlameError("Name the column to predict with --target.")
    if len(set(study.data)) < len(study.data):
        raise FlameError("The same --data file is given twice. Each file is one hospital.")
    study = resolve_defaults(study, may_pool=True)
    cohorts = [Cohort.read(path, study.cohort) for path in study.data]
    for cohort in cohorts:
        log.info("%s.", cohort.summary())
        cohort.check()
    study = _settle_classes(study, cohorts)

    if len(cohorts) > 1:
        names = _site_names([_stem(path, study.data) for path in study.data])
        tables = dict(zip(names, study.data, strict=True))
        site_of_rows = [np.full(len(c.table), name) for c, name in zip(cohorts, names, strict=True)]
    else:
        sites, names = deal(cohorts[0], study)
        names = _site_names(names)
        study = update(study, sites=None if study.site_column else len(names))
        tables = {name: scratch / f"table-{index + 1}.parquet" for index, name in enumerate(names)}
        whole = _with_parts(cohorts[0])
        for index, path in enumerate(tables.values()):
            whole[sites == index].to_parquet(path, index=False)
        site_of_rows = [np.array(names)[sites]]

    pooled = None
    if study.trees.reference:
        _check_apart(read_reference(study.trees.reference, study), cohorts)
    elif study.trees.mode == "central" or study.network.warm_start_epochs:
        pooled = scratch / "the pooled tables"
        _pool(cohorts).to_parquet(pooled, index=False)
    part_names = np.array([part.name.lower() for part in Part])
    split = pd.concat(
        pd.DataFrame(
            {"file": number, "row": c.table.index + 1, "site": site, "part": part_names[c.parts]}
        )
        for number, (c, site) in enumerate(zip(cohorts, site_of_rows, strict=True), start=1)
    )
    return Stage(study, tables, pooled, split)


def _settle_classes(study: Study, cohorts: Sequence[Cohort]) -> Study:
    """The researcher holds every row, so even a class too rare for a site to name is known."""
    found = natural_order(label for cohort in cohorts for label in cohort.labels.unique())
    if study.privacy.epsilon:  # the sites would pass over labels that are no class, without a word
        for cohort in cohorts:
            _ = Cohort(
                cohort.source, update(cohort.settings, privacy=Privacy()), cohort.table
            ).labels
    if len(found) < 2:
        raise FlameError(
            f"'{study.target}' has only one class, '{found[0]}'. A classifier needs at least two; "
            "check --target."
        )
    return study if study.classes else update(study, classes=tuple(found))


def _stem(path: Path, paths: Sequence[Path]) -> str:
    """What sets a file apart from the others: its name, or else its folder's."""
    name = path.parent.name if len({other.name for other in paths}) == 1 else path.name
    return Path(name.removesuffix(".gz")).stem


def _site_names(names: Sequence[str]) -> list[str]:
    short = [name.encode()[:_LONGEST_NAME].decode(errors="ignore") for name in names]
    return [f"{name} {i}" if short.count(name) > 1 else name for i, name in enumerate(short, 1)]


def _with_parts(cohort: Cohort) -> pd.DataFrame:
    return cohort.table.assign(**{PART_COLUMN: cohort.parts})


def _pool(cohorts: Sequence[Cohort]) -> pd.DataFrame:
    tables = [_with_parts(c)[c.parts != Part.TEST].rename(columns=column_key) for c in cohorts]
    pool: pd.DataFrame = pd.concat(tables, join="inner")
    for name in pool.columns[pool.dtypes == np.dtype(object)]:  # numbers here and text there
        pool[name] = pool[name].map(value_key, na_action="ignore").astype("str")
    return pool


def _check_apart(reference: Cohort, cohorts: Sequence[Cohort]) -> None:
    """Trees that had trained on the sites' test rows would report figures that mean nothing."""
    own = reference.table[reference.parts != Part.TEST]
    for cohort in cohorts:
        features = [name for name, kind in cohort.kinds.items() if kind is not Kind.IDENTIFIER]
        shared = {name: there for name in features if (there := find_column(own.columns, name))}
        if not shared:
            continue
        rows = pd.util.hash_pandas_object(cohort.table[list(shared)], index=False)
        known = rows.isin(pd.util.hash_pandas_object(own[list(shared.values())], index=False))
        copies = known[cohort.parts == Part.TEST]
        # In a table of a few yes-or-no columns, different patients do have equal rows.
        if rows.nunique() > 0.9 * len(rows) and copies.sum() > 0.2 * len(copies):
            raise FlameError(
                f"{reference.source} (trees.reference) holds {copies.sum()} of the test rows of "
                f"{cohort.source}. Give a table of other patients, or none to pool training rows."
            )
