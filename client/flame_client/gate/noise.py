"""The one mechanism that hides a patient in a total: Gaussian noise, sized to what they can add."""

import math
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
from flame_common.protocol.requests import SumRequest
from flame_common.protocol.sums import Bound, Measured
from flame_common.transport.wire import Order


def noisy_answer(
    guard: Guard, session: Session, order: Order, request: SumRequest
) -> tuple[dict[str, NDArray[Any]], Charge | None]:
    """Every number gets noise, zeros too: a site cannot know which are small in total, and exact
    large ones would give small ones by subtraction.

    Under ε each site adds all the noise that the accountant set. Otherwise it adds its share.
    """
    setup, random, charge = order.setup, None, None
    if setup.cohort.privacy.epsilon:
        random, charge = guard.charge(session, order)
        answer = private.summands(session, request, random)
    else:
        answer = answers.summands(request, session)

    noisy = {}
    for name, summand in request.summands(setup.inputs).items():
        found = answer[name]
        exact, influence = found if isinstance(found, Measured) else (found, 0)
        values = np.ascontiguousarray(exact).reshape(summand.shape)
        deviation: Bound
        draws: NDArray[Any] | None = None
        if random:
            deviation = request.noise * request.sensitivity(setup.inputs)
            draws = random.normal(name, values.size)
        elif unit := summand.noise * setup.cohort.privacy.cell_noise:
            deviation = setup.noise(summand, influence) / math.sqrt(order.sites)
            # The same values get the same noise, so none averages out; any change gets new noise.
            size = f"{unit} {setup.scope.rows_a_patient} {order.sites}"
            key = derive(guard.secret, "cell noise", order.content, size, values.tobytes())
            draws = SecretRandom(key).quick_normal(name, values.size)
        noisy[name] = values if draws is None else values + deviation * draws.reshape(values.shape)
    return noisy, charge
