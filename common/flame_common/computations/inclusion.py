"""The counts of a patient flow: whom a study's `include` rules leave out."""

from collections.abc import Mapping

import numpy as np

from flame_common.data.schema import Schema
from flame_common.protocol.requests import PlainRequest, SumRequest, require
from flame_common.protocol.sums import Summand, cells, exact
from flame_common.study.rules import MAX_RULES

# A patient adds one. Rules can be aimed at a patient, so they get four times the usual noise.
BY_RULE_BOUND = 4


class ScreenRules(PlainRequest, SumRequest):
    """Patients by the first rule that one of their rows fails."""

    discloses = "noisy counts of the patients whom each inclusion rule excludes"

    rules: int

    def check(self, schema: Schema) -> None:
        require(not self.arrays and 0 < self.rules <= MAX_RULES)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"patients": cells((self.rules,), BY_RULE_BOUND, by_patient=True)}


class CountExcluded(PlainRequest, SumRequest):
    """Rows that each step excludes. A step is the rules from one of `starts` up to the next."""

    discloses = "counts of the rows that the inclusion rules exclude"

    starts: tuple[int, ...]

    def check(self, schema: Schema) -> None:
        require(not self.arrays and self.starts[:1] == (0,) and max(self.starts) < MAX_RULES)
        require(min(self.starts) == 0 and (np.diff(self.starts) > 0).all())

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"rows": exact((len(self.starts),))}
