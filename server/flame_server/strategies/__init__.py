"""The coordinator's half of each strategy. The sites' half is `flame_client.answers.training`."""

from flame_common.study import StrategyName
from flame_server.strategies.fedavg import FedAvg, FedProx
from flame_server.strategies.fednova import FedNova
from flame_server.strategies.scaffold import Scaffold

STRATEGIES: dict[StrategyName, type[FedAvg]] = {
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "fednova": FedNova,
    "scaffold": Scaffold,
}
