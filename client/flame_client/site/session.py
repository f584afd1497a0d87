"""A hospital's rows and state, kept ready between requests."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_client.site import absent, advice
from flame_client.site.database import Database, discard_snapshot
from flame_client.site.pin import pin_rows
from flame_client.site.policy import Policy
from flame_client.site.rows import Rows, SiteTable
from flame_common.computations.alone import Comparison
from flame_common.data.cohort import Cohort
from flame_common.data.columns import MissingColumnError, positions
from flame_common.data.exports.dictionary import DICTIONARY
from flame_common.data.folds import parts_at, without_thin_parts
from flame_common.data.inclusion import IdentifyingRuleError, NobodyIncludedError
from flame_common.data.mapping import MAPPING, SiteMapping
from flame_common.data.patient_key import UncertainKeyError
from flame_common.data.sentinels import SentinelError, check_sentinels
from flame_common.data.splits import NO_PART, Part
from flame_common.errors import FlameError
from flame_common.model import Model
from flame_common.protocol.masking.keys import digest
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import Setup
from flame_common.system.files import write_atomically
from flame_common.system.terminal import log


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except MissingColumnError as error:
        raise RefusalError(Reason.COLUMN, str(error), subject=error.name) from None
    except IdentifyingRuleError as error:
        raise RefusalError(Reason.FORBIDDEN, str(error), subject=error.name) from None
    except NobodyIncludedError as error:  # nobody and a few must look alike from outside
        raise RefusalError(Reason.COHORT, str(error)) from None
    except UncertainKeyError as error:
        raise RefusalError(Reason.KEY, str(error)) from None
    except SentinelError as error:
        raise RefusalError(Reason.SENTINEL, str(error), subject=error.column) from None
    except FlameError as error:
        raise RefusalError(Reason.TABLE, str(error)) from None


@dataclass
class Session:
    """A site as one setup of one run sees it."""

    site: "Site"
    setup: Setup
    cohort: Cohort
    kept: dict[object, Any] = field(default_factory=dict)  # what answers reuse, such as a network
    model: int | None = None  # in the same sums: each fold's, and then the delivered one
    _rows: dict[Part | str, Rows] = field(default_factory=dict)
    _parent: "Session | None" = None  # of a model's session

    @property
    def state_folder(self) -> Path:
        folder = self.site.state / "runs" / self.setup.run
        return folder if self.model is None else folder / f"model-{self.model}"

    @property
    def whole(self) -> "Session":
        """That which all the models share."""
        return self._parent or self

    def for_model(self, model: int) -> "Session":
        """The same table, with parts, caches and state of that model's own."""
        if (key := (Session, model)) not in self.kept:
            self.kept[key] = replace(self, model=model, kept={}, _rows={}, _parent=self)
        return cast(Session, self.kept[key])

    def without_noise(self) -> "Session":
        """For sums that stay here. Only ε changes the rows, so else their inputs serve again."""
        rows = {} if self.setup.cohort.privacy.epsilon else self._rows
        return replace(self, setup=self.setup.without_noise(), kept={}, _rows=rows)

    @cached_property
    def fingerprint(self) -> bytes:
        return digest(pd.util.hash_pandas_object(self.cohort.file_rows).to_numpy().tobytes())

    def pin_rows(self) -> None:
        if pin_rows not in self.kept:
            pin_rows(self.state_folder, self.setup, self.fingerprint, self.cohort.source)
            self.kept[pin_rows] = True

    @cached_property
    def _table(self) -> SiteTable:
        if self._parent and self._parent.setup is self.setup:
            return self._parent._table
        frame = absent.permitted_table(self.cohort, self.setup.inputs, self.site.policy)
        return SiteTable(frame, self.setup, self.cohort.source)

    def present(self, features: Iterable[str]) -> list[str]:
        return absent.present(features, self.cohort, self.setup.inputs, self.site.policy)

    @cached_property
    def parts(self) -> NDArray[np.int8]:
        cohort, scope, split = self.cohort, self.setup.scope, self.setup.cohort.split
        if not self.setup.cohort.is_folded:
            return cohort.parts
        fold = 0 if scope.folds == 1 else self.model
        fold = fold if fold is not None and fold < scope.folds else None
        if split.folds != "sites":
            return parts_at(cohort.places, split, fold)
        if fold is not None and scope.fold_sites[fold] == self.site.name:
            return np.full_like(cohort.parts, Part.TEST)
        labels = positions(cohort.labels, self.setup.inputs.classes)
        parts = without_thin_parts(cohort.parts, labels, cohort.patients, scope.min_patients)
        # Rows that no model learns from are tested in their own hospital's fold alone.
        return parts if fold is None else np.where(parts == Part.TEST, NO_PART, parts)

    def all_rows(self, part: Part) -> Rows:
        cohort, places = self.cohort, np.flatnonzero(self.parts == part)
        classes = positions(cohort.labels.iloc[places], self.setup.inputs.classes)
        patients, values = cohort.patients[places], cohort.values[places]
        return Rows(self._table, places, classes, patients, values)

    def rows(self, part: Part) -> Rows:
        """All test rows, or the training or validation rows that are within the study's scope."""
        if part not in self._rows:
            rows = self.all_rows(part)
            # Under ε each release draws one row of each patient instead.
            is_whole = part is Part.TEST or self.setup.cohort.privacy.epsilon
            self._rows[part] = rows if is_whole else rows.within(self.setup.scope)
        return self._rows[part]

    @cached_property
    def scored_rows(self) -> Rows:
        """Those on which a finished model is judged: the test rows, or every fold's."""
        scope = self.setup.scope
        if scope.folds < 2 or not self.setup.cohort.is_folded:
            return self.rows(Part.TEST)
        folds = [self.for_model(fold).rows(Part.TEST) for fold in range(scope.folds)]
        return replace(reduce(Rows.followed_by, folds), folds=tuple(folds))

    def check_scorable(self) -> None:
        """A held-out site had no say in the classes or the features, and may not fit them."""
        with _refusing():
            rows = self.rows(Part.TEST)
            rows.inputs(standardised=False)
            if (rows.labels < 0).any() and not self.setup.cohort.privacy.epsilon:
                raise FlameError(
                    f"{rows.source} has the label '{self.cohort.labels[rows.labels < 0].iloc[0]}', "
                    "which no training site has. The study must list it under `classes`."
                )

    def compare_units(self) -> None:
        """Once in a run, although a SuperNode starts a process for each request."""
        said = self.state_folder / "warnings.txt"
        if advice.fitted_numbers(self.setup.inputs) and not said.exists():
            warnings = advice.on_units(self.cohort, self.setup.inputs)
            advice.warn(warnings)
            write_atomically(said, "\n".join(warnings).encode())

    @property
    def fitting_rows(self) -> Rows:
        """The training rows, and then the validation rows."""
        if "fitting" not in self._rows:
            self._rows["fitting"] = self.rows(Part.TRAIN).followed_by(self.rows(Part.VALIDATION))
        return self._rows["fitting"]

    @cached_property
    def refit_positions(self) -> NDArray[np.intp]:
        """Which of `fitting_rows` a refit learns from."""
        kept = ~np.isin(self.fitting_rows.labels, self.setup.scope.thin_classes)
        kept[: len(self.rows(Part.TRAIN).labels)] = True
        return np.flatnonzero(kept)

    @cached_property
    def _refit_rows(self) -> Rows:
        rows = self.fitting_rows
        return rows.take(self.refit_positions) if self.setup.scope.thin_classes else rows

    def training_rows(self, refit: bool) -> Rows:
        return self._refit_rows if refit else self.rows(Part.TRAIN)


@dataclass
class Site:
    data: Path
    state: Path
    models: Path | None = None  # where delivered models go; a simulated site keeps none
    database: Database | None = None  # if set, its query gives the rows
    name: str = ""
    has_model: bool = False
    stopped_by: RefusalError | None = None
    policy: Policy = field(default_factory=Policy)
    _mapping: SiteMapping = field(default_factory=SiteMapping)
    _session: Session | None = None

    def use(self, mapping: SiteMapping, policy: Policy) -> None:
        if (mapping, policy) != (self._mapping, self.policy):
            self._mapping, self.policy, self._session = mapping, policy, None

    def session(self, setup: Setup) -> Session:
        last = self._session
        if last and last.setup is setup:
            return last
        same_rows = last and (last.setup.run, last.setup.reading) == (setup.run, setup.reading)
        session = Session(self, setup, last.cohort if last and same_rows else self._read(setup))
        if setup.cohort.split.only_scores and setup.inputs.classes:
            session.check_scorable()
        session.compare_units()
        self._session = session
        return session

    def model_folder(self, setup: Setup) -> Path | None:
        study = re.sub(r"[^\w-]+", "-", setup.cohort.name)[:60]
        return self.models / f"{study}-{setup.run[:8]}" if self.models else None

    def note_comparison(self, session: Session, comparison: Comparison) -> None:
        if not (comparison.alone and comparison.federated):
            return
        kind = "rows in the first fold" if session.scored_rows.folds else "test rows"
        log.info("On this site's %s %s:", f"{comparison.rows:,}", kind)
        for name, figures in (("federated", comparison.federated), ("alone", comparison.alone)):
            auc = "–" if figures.roc_auc is None else f"{figures.roc_auc:.3f}"
            shown = "  %-9s  macro-F1 %.3f  accuracy %.3f  ROC-AUC %s"
            log.info(shown, name, figures.macro_f1, figures.accuracy, auc)
        if folder := self.model_folder(session.setup):
            stored = json.dumps({"format_version": 1, **comparison.model_dump()}, indent=1)
            write_atomically(folder.with_name(f"{folder.name}-alone.json"), stored.encode())

    def receive(self, session: Session, model: Model) -> None:
        if folder := self.model_folder(session.setup):
            # Or the hospital's own tables would be scored in the wrong units.
            if self._mapping.file:
                write_atomically(folder / MAPPING, self._mapping.file)
            if dictionary := self._mapping.dictionary:
                write_atomically(folder / DICTIONARY, dictionary.file)
            model.save(folder)
            log.info("Received the final model: %s", folder)
        self.has_model = True
        shutil.rmtree(session.state_folder, ignore_errors=True)
        discard_snapshot(self.state)

    def _read(self, setup: Setup) -> Cohort:
        with _refusing():
            path = self.database.snapshot(self.state, setup.run) if self.database else self.data
            cohort = Cohort.read(path, setup.reading, self._mapping)
            cohort.check(stray_text=False)
            check_sentinels(cohort, setup.cohort.real_values, self.policy.forbids)
        log.info("Study '%s' predicts '%s'.", setup.cohort.name, setup.cohort.target)
        log.info("%s.", cohort.summary())
        return cohort
