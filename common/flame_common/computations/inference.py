"""What sites are asked for the regression that gives odds ratios."""

from collections.abc import Mapping
from dataclasses import replace

from flame_common.computations.linear import LinearLoss
from flame_common.data.schema import Schema
from flame_common.protocol.requests import Request, require
from flame_common.protocol.sums import Summand, pooled


class PatientLoss(LinearLoss):
    """For odds ratios: the same sums, the Hessian too, over one row of each patient."""

    with_test: bool = False

    @property
    def about(self) -> type[Request]:
        """So that it is over the linear member's sites, and no difference is one site's part."""
        return LinearLoss

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(not self.with_validation)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        summands = {**super().summands(schema), "patients": pooled((len(schema.classes),))}
        return {name: replace(each, by_patient=True) for name, each in summands.items()}
