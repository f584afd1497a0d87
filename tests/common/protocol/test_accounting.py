from collections import Counter

import pytest

from flame_common.protocol.accounting import Release, epsilon_of, least_noise
from flame_common.study import Privacy
from support.accountants import loss_distribution_epsilon, renyi_epsilon

DELTA = 0.75e-6  # what naming labels leaves of the default


@pytest.mark.parametrize("noises", [[0.7], [20], [30, 9, 9, 14, *[25] * 12], [2, 3, 5]])
def test_gaussian_releases_cost_what_their_privacy_loss_distribution_says(noises):
    ours = epsilon_of(Counter(map(Release, noises)), Privacy())
    assert ours == pytest.approx(loss_distribution_epsilon(noises, DELTA), rel=1e-3)


@pytest.mark.parametrize(
    "releases",
    [{Release(1.5, 0.09): 100, Release(6.0): 3}, {Release(1.0, 0.01): 1000}, {Release(8.0): 60}],
)
def test_sampled_releases_cost_what_numerical_integration_says(releases):
    ours = epsilon_of(Counter(releases), Privacy(batch_size=100))
    assert ours == pytest.approx(renyi_epsilon(releases, DELTA), rel=0.01)


def test_sampling_earns_nothing_in_a_study_that_did_not_announce_it():
    whole, sampled = (epsilon_of(Counter([Release(2, rate)]), Privacy()) for rate in (1, 0.01))
    assert whole == sampled


@pytest.mark.parametrize("epsilon", [0.1, 1, 100])
@pytest.mark.parametrize("delta", [1e-12, 0.01])
def test_the_least_noise_just_fits_at_the_limits_of_the_settings(epsilon, delta):
    privacy = Privacy(epsilon=epsilon, delta=delta)
    noise = least_noise(lambda noise: Counter([Release(noise)]), privacy)
    assert 0.99 * epsilon < epsilon_of(Counter([Release(noise)]), privacy) <= epsilon
