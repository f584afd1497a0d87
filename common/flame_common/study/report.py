"""Settings of the report."""

from pydantic import Field

from flame_common.study.base import Settings, Texts


class ReportSettings(Settings):
    enabled: bool = True
    """Write report.html as the run ends. Otherwise `flame report` can write it later."""
    subgroups: Texts | dict[str, Texts] | None = None
    """Columns to give results by, or each with its values. Unset: sex, ethnicity and age."""
    bands: dict[str, tuple[float, ...]] = Field({})
    """Numeric columns to give results by, each with its cut points: `{age: [65, 80]}`."""
    adjust_for: Texts = ()
    """The columns of the regression that gives odds ratios, exposure included. Unset: all."""
    adjust_for_site: bool = False
    """Give each hospital its own intercept in that regression. It never leaves the hospital."""
    min_group: int = Field(5, ge=2)
    """A subgroup needs this many test patients over all sites, or more if a policy says so."""
