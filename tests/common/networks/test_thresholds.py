import copy

import numpy as np
import torch

from flame_common.networks import build_network
from flame_common.networks.trainer import train
from support.networks import numbers, training_settings

RNG = np.random.default_rng(0)
INPUTS = RNG.uniform(-1.7, 1.7, (1500, 2)).astype(np.float32)
LABELS = ((INPUTS[:, 0] > 0.5) ^ (RNG.random(1500) < 0.05)).astype(np.intp)


def misplaced(settings):
    network = build_network(settings, numbers(2, 2))
    steps = network.module.sequencer.features.encoding
    thresholds = np.full(steps.thresholds.shape, np.nan)
    thresholds[0, 0] = 0.43
    steps.place(thresholds)
    return network, steps


def test_under_adam_a_threshold_takes_plain_steps_and_the_rest_adams():
    settings = training_settings(model="lstm", batch_size=1500, clip_norm=0, class_weights="none")
    network, steps = misplaced(settings)
    module = copy.deepcopy(network.module).cpu()
    shifts = module.sequencer.features.encoding.shifts
    others = [parameter for parameter in module.parameters() if parameter is not shifts]
    optimisers = torch.optim.SGD([shifts], 0.01), torch.optim.Adam(others, weight_decay=1e-4)
    for _ in range(3):
        module.zero_grad()
        torch.nn.functional.cross_entropy(
            module(torch.tensor(INPUTS)), torch.tensor(LABELS)
        ).backward()
        for optimiser in optimisers:
            optimiser.step()
    train(network, INPUTS, LABELS, [1, 1], settings, epochs=3, rng=np.random.default_rng(0))
    assert shifts[0, 0] != 0
    torch.testing.assert_close(steps.shifts.cpu(), shifts, rtol=0.01, atol=0)
    torch.testing.assert_close(network.module.head.weight.cpu(), module.head.weight)


def test_a_misplaced_threshold_moves_to_where_the_labels_change():
    """In rounds of a few steps, each of which starts Adam afresh, as a small site's do."""
    settings, rng = training_settings(model="lstm"), np.random.default_rng(0)
    network, steps = misplaced(settings)
    for _ in range(60):
        rows = rng.choice(1500, 256, replace=False)
        train(network, INPUTS[rows], LABELS[rows], np.bincount(LABELS), settings, epochs=1, rng=rng)
    assert abs((steps.thresholds + steps.shifts)[0, 0].item() - 0.5) < 0.02
