"""Which subgroups a study reports on, and their figures."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.subgroups import GroupConfusions, Grouping, GroupSizes
from flame_common.data.schema import Category, Feature, Schema
from flame_common.errors import FlameError, suggest
from flame_common.model import Model
from flame_common.numerics.counts import nearest_counts
from flame_common.numerics.metrics import Floats, label_metrics
from flame_common.scoring.figures import Figures, GroupFigures
from flame_common.scoring.uncertainty import wilson_interval
from flame_common.study import Study
from flame_common.tables import find_column
from flame_server.federation.federation import Federation
from flame_server.preprocessing import method_for

_USUAL = re.compile(
    r"(pt|patient|is|baseline)?[ _.]?(sex|gender|(fe)?male|race|ethnicity|ethnic.group|age)"
    r"([ _.(]*(at.?(birth|baseline|entry|enroll?ment)|(in.)?years|yrs|group)\)?)?|pt(eth|rac)cat"
)
_CODES = tuple(map(str, range(10)))
_MARGIN = 2  # standard deviations of noise by which a group must pass the threshold
_COMPLEMENT = "a smaller or more local remainder could otherwise be found by subtraction"
_SITE_LOST = "a site left during scoring, and its figures could be found by subtraction"


def plan_groupings(study: Study, schema: Schema) -> tuple[Grouping, ...]:
    """Raises `FlameError` for a column whose groups cannot be known."""
    settings, features = study.report, {feature.name: feature for feature in schema.features}
    named = settings.subgroups
    if not method_for(study).has_subgroups:
        if named or settings.bands:
            raise FlameError(
                "privacy.epsilon does not cover results by subgroup. "
                "Remove report.subgroups and report.bands."
            )
        return ()
    if named is None:
        named = tuple(name for name in features if _USUAL.fullmatch(name.casefold()))
    groupings = {}
    for name, levels in (named if isinstance(named, dict) else dict.fromkeys(named, ())).items():
        column = find_column(features, name) or name
        if levels:
            groupings[column] = Grouping(column=column, levels=levels)
        elif column in features:
            groupings[column] = _groups_of(features[column])
        elif name not in settings.bands:
            raise FlameError(
                f"report.subgroups names '{name}', which is no feature of the study."
                + (suggest(name, features) or f" List its values: {{{name}: [a, b]}}.")
            )
    for name, cuts in settings.bands.items():
        column = find_column(features, name) or name
        groupings[column] = Grouping(column=column, cuts=tuple(sorted(set(cuts))))
    return tuple(groupings.values())


def _groups_of(feature: Feature) -> Grouping:
    if isinstance(feature, Category):
        return Grouping(column=feature.name, levels=feature.levels)
    # No site lists the values of a numeric column, but codes such as 0 and 1 show in its moments.
    if feature.median % 0.5 == 0 and 0 < feature.mean < 5 and feature.scale < 2:
        return Grouping(column=feature.name, levels=_CODES)
    return Grouping(column=feature.name, cuts=(float(f"{feature.median:.3g}"),))


def _names(grouping: Grouping) -> Sequence[str]:
    cuts = [f"{cut:.12g}" for cut in grouping.cuts]
    if not cuts:
        return grouping.levels or ["any value"]
    between = (f"{low} to under {high}" for low, high in pairwise(cuts))
    return [f"under {cuts[0]}", *between, f"{cuts[-1]} and over"]


@dataclass(frozen=True)
class Threshold:
    """What a subgroup needs, over the whole federation, for its figures to be shown."""

    patients: int
    sites: int
    noise: float = 0  # the standard deviation in a group's count of patients

    def withheld(self, patients: Floats, sites: Floats) -> dict[int, str]:
        """Why groups of one column are withheld. The last count is of the patients in none.

        The overall matrix less the groups shown is the remainder's, so that must pass too.
        """
        occupied = np.flatnonzero(sites > 0).tolist()
        groups = [group for group in occupied if group < len(sites) - 1]
        reasons = {g: why for g in groups if (why := self._fault(patients[[g]], sites[[g]]))}
        for smallest in sorted(set(groups) - reasons.keys(), key=lambda group: patients[group]):
            rest = [each for each in occupied if each in reasons or each not in groups]
            if not rest or not self._fault(patients[rest], sites[rest]):
                break
            reasons[smallest] = _COMPLEMENT
        return reasons

    def _fault(self, patients: Floats, sites: Floats) -> str | None:
        """Of some groups together, which are at no fewer sites than the most widespread of them."""
        if patients.sum() - _MARGIN * self.noise * len(patients) ** 0.5 < self.patients - 0.5:
            doubt = ", or too few more to be sure through the noise" if self.noise else ""
            return f"there are fewer than {self.patients} test patients{doubt}"
        if sites.max() < self.sites:
            return f"the test patients are at fewer than {self.sites} sites"
        return None


def add_subgroups(figures: Figures, federation: Federation, model: Model, study: Study) -> None:
    """A group's figures are None if it is withheld or empty. No matrix is asked for until then."""
    if not (groupings := plan_groupings(study, model.manifest.inputs)):
        return
    scope = federation.setup.scope
    threshold = Threshold(
        patients=max(scope.min_patients, study.report.min_group),
        sites=min(scope.min_sites, figures["sites"]),  # held-out sites may consent to be fewer
        noise=study.privacy.cell_noise,
    )
    sizes = federation.sum(GroupSizes(groupings=groupings))
    ends = np.cumsum([grouping.n_groups + 1 for grouping in groupings])[:-1]
    patients, sites = np.split(sizes["patients"], ends), np.split(np.rint(sizes["sites"]), ends)
    reasons = list(map(threshold.withheld, patients, sites))
    shown = [
        (at, group)
        for at, grouping in enumerate(groupings)
        for group in range(grouping.n_groups)
        if sites[at][group] > 0 and group not in reasons[at]
    ]
    found = {}
    if shown and federation.answered == figures["sites"]:
        request = GroupConfusions.carrying(model, groupings=groupings, shown=shown)
        is_possible = np.array(figures["models"]["fused"]["confusion"]) > 0
        for pair, confusion in zip(shown, federation.sum(request)["confusions"], strict=True):
            noise, size = figures["cell_noise"], patients[pair[0]][pair[1]]
            found[pair] = group_figures(confusion, is_possible, noise, size)
    if federation.answered != figures["sites"]:
        found = {}
        for at, group in shown:
            reasons[at][group] = _SITE_LOST

    figures["subgroups"], figures["withheld_groups"] = {}, {}
    for at, grouping in enumerate(groupings):
        column, names = str(grouping.column), _names(grouping)
        figures["withheld_groups"][column] = {names[g]: reasons[at][g] for g in sorted(reasons[at])}
        figures["subgroups"][column] = {
            name: found.get((at, group))
            for group, name in enumerate(names)
            if sites[at][group] > 0 or grouping.levels != _CODES  # most codes were only guesses
        }


def group_figures(
    noisy: Floats, is_possible: NDArray[np.bool_], noise: float, patients: float
) -> GroupFigures:
    """`is_possible` marks the cells that are not empty in the exact matrix of all rows."""
    # Accuracy comes from the counts as they are, since clipping them at 0 would bias it.
    counts = np.where(is_possible, noisy, 0)
    rows = max(float(counts.sum()), 1)
    accuracy = float(np.clip(np.trace(counts) / rows, 0, 1))
    slopes = (np.eye(len(counts)) - accuracy)[is_possible] / rows
    interval = wilson_interval(accuracy * patients, patients, noise * float(np.linalg.norm(slopes)))
    confusion = nearest_counts(counts.ravel(), rows).round().reshape(len(counts), -1)
    return {
        "rows": round(rows),
        "accuracy": accuracy,
        "accuracy_interval": list(interval),
        "macro_f1": float(label_metrics(confusion)["macro_f1"]),
        "confusion": confusion.astype(np.int64).tolist(),
    }
