"""The one mechanism that hides a patient in a total: Gaussian noise, sized to what they can add."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_client import answers
from flame_client.answers import private
from flame_client.gate.audit import Charge
from flame_client.gate.guard import Guard
from flame_client.site.secret_random import SecretRandom
from flame_client.site.session import Session
from flame_common.protocol.masking.keys import derive
from flame_common.protocol.requests import Answer, SumRequest
from flame_common.protocol.shared_noise import is_shared, site_share
from flame_common.protocol.sums import Bound, Layout, Measured, Summand
from flame_common.transport.wire import Order

Values = dict[str, NDArray[Any]]


def noisy_answer(
    guard: Guard, session: Session, order: Order, request: SumRequest, layout: Layout
) -> tuple[Values, Charge | None]:
    """Every number gets noise, zeros too: a site cannot know which are small in total, and exact
    large ones would give small ones by subtraction.
    """
    with_noise = _accounted_noise if order.setup.cohort.privacy.epsilon else _cell_noise
    return with_noise(guard, session, order, request, layout)


def _accounted_noise(
    guard: Guard, session: Session, order: Order, request: SumRequest, layout: Layout
) -> tuple[Values, Charge]:
    """Differential privacy: the noise that the accountant set, or this site's share of it."""
    circle = order.circle if is_shared(order.setup.cohort) else None
    share = site_share(order.setup, len(circle.members)) if circle else 1.0
    random, charge = guard.charge(session, order, circle)
    answer = private.summands(session, request, random)
    deviation = share * request.noise * request.sensitivity(order.setup.inputs)
    noisy = {
        name: values + deviation * random.normal(name, values.size).reshape(values.shape)
        for name, _, values, _ in _summands(answer, layout)
    }
    return noisy, charge


def _cell_noise(
    guard: Guard, session: Session, order: Order, request: SumRequest, layout: Layout
) -> tuple[Values, None]:
    """Each site adds its share of `privacy.cell_noise`."""
    setup, answer, noisy = order.setup, answers.summands(request, session), {}
    for name, summand, values, influence in _summands(answer, layout):
        noisy[name] = values
        if unit := summand.noise * setup.cohort.privacy.cell_noise:
            deviation = setup.noise(summand, influence) / math.sqrt(order.sites)
            # The same values get the same noise, so none averages out; any change gets new noise.
            size = f"{unit} {setup.scope.rows_a_patient} {order.sites}"
            key = derive(guard.secret, "cell noise", order.content, size, _bytes_of(values))
            draws = SecretRandom(key).quick_normal(name, values.size)
            noisy[name] = values + deviation * draws.reshape(values.shape)
    return noisy, None


def _bytes_of(values: NDArray[Any]) -> memoryview:
    return values.reshape(-1).view(np.uint8).data


def _summands(answer: Answer, layout: Layout) -> Iterator[tuple[str, Summand, NDArray[Any], Bound]]:
    """Each declared summand, with its exact values and a patient's measured influence on them."""
    for name, summand in layout.summands.items():
        found = answer[name]
        exact, influence = found if isinstance(found, Measured) else (found, 0)
        yield name, summand, np.ascontiguousarray(exact).reshape(summand.shape), influence
