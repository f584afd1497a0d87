"""The coordinator's half of each strategy. The sites' half is `flame_client.answers.network`."""

from flame_common.members.network.strategies.fedavg import FedAvg, FedProx
from flame_common.members.network.strategies.fednova import FedNova
from flame_common.members.network.strategies.scaffold import Scaffold
from flame_common.study import StrategyName

STRATEGIES: dict[StrategyName, type[FedAvg]] = {
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "fednova": FedNova,
    "scaffold": Scaffold,
}
