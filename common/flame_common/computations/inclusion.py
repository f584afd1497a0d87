"""The counts of a patient flow: who was read, who was left out, and who was analysed."""

from collections.abc import Mapping

import numpy as np

from flame_common.computations.table1 import n_strata
from flame_common.data.schema import Schema
from flame_common.data.splits import Part
from flame_common.protocol.requests import PlainRequest, SumRequest, require
from flame_common.protocol.sums import Summand, cells, exact
from flame_common.study.rules import MAX_RULES

# A patient adds one. Rules can be aimed at a patient, so they get four times the usual noise.
BY_RULE_BOUND = 4


class ScreenRules(PlainRequest, SumRequest):
    """Patients by the rule that takes the last of their rows."""

    discloses = "noisy counts of the patients whom each inclusion rule excludes"

    rules: int

    def check(self, schema: Schema) -> None:
        require(not self.arrays and 0 < self.rules <= MAX_RULES)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"patients": cells((self.rules,), BY_RULE_BOUND, by_patient=True)}


class CountExcluded(PlainRequest, SumRequest):
    """Patients whom each step excludes. A step is the rules from one of `starts` up to the next."""

    discloses = "counts of the patients whom the inclusion rules exclude"

    starts: tuple[int, ...]

    def check(self, schema: Schema) -> None:
        require(not self.arrays and self.starts[:1] == (0,) and max(self.starts) < MAX_RULES)
        require(min(self.starts) == 0 and (np.diff(self.starts) > 0).all())

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"patients": exact((len(self.starts),))}


class CountFlow(PlainRequest, SumRequest):
    """The patients who meet the rules: those with no outcome, and the others by part and class."""

    discloses = "counts of the rows read, and of patients by class"

    # Less the rows that were analysed, the rows read would count a few excluded patients exactly.
    with_rows: bool

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        summands = {"patients": exact((len(Part), n_strata(schema))), "unlabelled": exact()}
        return summands | ({"rows": exact()} if self.with_rows else {})
