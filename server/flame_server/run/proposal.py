"""What the sites' operators are told of a study, beyond the cohort's settings."""

from flwr.app import UserConfig

from flame_common.computations.control import Proposal
from flame_common.study import CohortSettings, Study

# These change nothing that is asked of a site, or are the coordinator's own paths.
_UNSAID = {"data", "sites", "partition", "compare", "federation", "format_version"}


def proposal_of(study: Study, config: UserConfig) -> Proposal:
    """The config's `partners` are the names of the federation's sites, with commas between."""
    unsaid = _UNSAID | set(CohortSettings.model_fields)
    analysis = study.model_dump(mode="json", exclude_defaults=True, exclude=unsaid)
    if study.trees.reference:
        analysis["trees"]["reference"] = study.trees.reference.name
    partners = filter(None, str(config.get("partners", "")).split(","))
    return Proposal(partners=tuple(sorted(partners)), analysis=analysis)
