"""Requests about how the finished model's figures differ between hospitals."""

from collections.abc import Mapping
from typing import Literal, get_args

from pydantic import Field, FiniteFloat

from flame_common.data.schema import Schema
from flame_common.protocol.requests import ModelRequest, SumRequest, require
from flame_common.protocol.sums import Summand, measured, pooled
from flame_common.study import Settings

Name = Literal["roc_auc", "observed_expected", "calibration_slope"]
NAMES: tuple[Name, ...] = get_args(Name)


class _OfHospitals(ModelRequest):
    message_type = "evaluate"
    held_out_may_answer = True

    risk_class: int = Field(ge=0)  # whose calibration is meant
    horizon: int = Field(0, ge=0)  # and at which of a survival outcome's horizons

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(self.risk_class < len(schema.classes) and self.horizon < len(schema.outcome.names))
        require(schema.outcome.kind != "continuous")


class HospitalTerms(_OfHospitals, SumRequest):
    """Each site's terms of a meta-analysis. With no `centres`, only how many sites have any.

    With a site's weight a, its figure's distance d from the centre, and its variance v, the
    terms of a mean are a, a·d and a²·v. Those of a spread are a², a·d² and a·v.
    """

    discloses = "weighted terms of the site's own AUC and calibration"
    same_sites = "HospitalTerms"  # the first sum shows whether the second hides each site

    sites: int = Field(ge=1)  # that share the noise
    centres: dict[Name, FiniteFloat] = Field({})  # the figures whose mean is wanted
    spreads: tuple[Name, ...] = Field((), max_length=len(NAMES))

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(set(self.spreads) <= self.centres.keys())

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {
            # For each figure, the sites that keep theirs [0] and those that release it [1].
            "sites": pooled((len(NAMES), 2), by_patient=True),
            **{f"mean {name}": measured((3,)) for name in self.centres},
            **{f"spread {name}": measured((3,)) for name in self.spreads},
        }


class OwnFigures(_OfHospitals):
    """Answered with `Released`."""

    discloses = "the site's own AUC and calibration, if its policy releases them"


class Released(Settings):
    """Empty, unless the site's policy releases its figures. O/E is on the log scale."""

    estimates: dict[Name, tuple[FiniteFloat, FiniteFloat]] = Field({})  # with the standard error
