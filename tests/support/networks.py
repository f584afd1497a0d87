"""Schemas and settings for tests that build a network with no study around it."""

from flame_common.data.schema import Number, Schema
from flame_common.members.network.defaults import resolve_network
from flame_common.study import NetworkSettings


def numbers(n_features, n_classes):
    features = [Number(name=f"x{n}", median=0, mean=0, scale=1) for n in range(n_features)]
    return Schema(classes=tuple(map(str, range(n_classes))), features=tuple(features))


def training_settings(**settings):
    return resolve_network(NetworkSettings(**settings), training_rows=100)
