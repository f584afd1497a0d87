"""How much of a release's noise each site adds.

With `privacy.noise=shared` the honest sites of a masked sum add all of it between them. Those who
collude could subtract their own, so it is shared as if as many colluded as the masks withstand.
"""

import math

from flame_common.protocol.kit import default_min_sites
from flame_common.protocol.requests import Request, Setup
from flame_common.study import CohortSettings


def is_shared(study: CohortSettings) -> bool:
    """Held-out sites are few, and add their own."""
    privacy = study.privacy
    return bool(privacy.epsilon) and privacy.noise == "shared" and not study.split.only_scores


def most_colluders(min_sites: int, sites: int) -> int:
    """Masks hold while `min_sites` is at least the number of colluding sites plus two."""
    return max(min_sites, default_min_sites(sites)) - 2


def site_share(setup: Setup, sites: int) -> float:
    """The standard deviation that each of a sum's sites adds, as a share of the release's."""
    if not is_shared(setup.cohort):
        return 1.0
    return 1 / math.sqrt(max(sites - most_colluders(setup.scope.min_sites, sites), 1))


def spread(setup: Setup, sites: int) -> float:
    """The standard deviation in the total, as a multiple of the release's."""
    return site_share(setup, sites) * math.sqrt(sites)


def noise_in_total(request: Request, setup: Setup, sites: int) -> float:
    """The standard deviation of the noise in each number of the request's total."""
    return request.noise * request.sensitivity(setup.inputs) * spread(setup, sites)
