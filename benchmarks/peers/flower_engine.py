"""The standard round as an ordinary Flower app on Flower's Simulation Engine."""

import json
import os
import time
from itertools import pairwise

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords
from flwr.simulation import run_simulation

from benchmarks import standard_shape, workload
from benchmarks.isolation import require_loopback_only

client_app = ClientApp()


def received_model(message: Message) -> workload.Network:
    model = workload.Network()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    return model


@client_app.train()
def train(message: Message, context: Context) -> Message:
    model = received_model(message)
    batches, _ = workload.site_loaders(int(context.node_config["partition-id"]))
    workload.train(model, batches)
    metrics = MetricRecord({"num-examples": standard_shape.N_TRAIN_ROWS})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@client_app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    _, batches = workload.site_loaders(int(context.node_config["partition-id"]))
    scores = workload.evaluate(received_model(message), batches)
    metrics = MetricRecord({"num-examples": standard_shape.N_VALIDATION_ROWS, **scores})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def mean_of_all_sites(replies: list[RecordDict], weight_key: str) -> MetricRecord:
    # FedAvg carries on without the sites that fail, which would pass for a fast round.
    if len(replies) != standard_shape.N_SITES:
        raise RuntimeError(f"Only {len(replies)} of {standard_shape.N_SITES} sites replied.")
    return aggregate_metricrecords(replies, weight_key)


def time_rounds(n_rounds: int) -> list[float]:
    server_app = ServerApp()
    boundaries: list[float] = []

    @server_app.main()
    def coordinate(grid: Grid, _: Context) -> None:
        strategy = FedAvg(
            min_train_nodes=standard_shape.N_SITES,
            min_evaluate_nodes=standard_shape.N_SITES,
            min_available_nodes=standard_shape.N_SITES,
            train_metrics_aggr_fn=mean_of_all_sites,
            evaluate_metrics_aggr_fn=mean_of_all_sites,
        )
        result = strategy.start(
            grid,
            ArrayRecord(workload.Network().state_dict()),
            n_rounds,
            # Flower calls this before the first round and after every round.
            evaluate_fn=lambda *_: boundaries.append(time.perf_counter()),
        )
        trained, scores = result.train_metrics_clientapp, result.evaluate_metrics_clientapp
        if min(len(trained), len(scores)) < n_rounds:
            raise RuntimeError("Every site failed in at least one round.")
        print(f"Validation accuracy: {scores[n_rounds]['accuracy']:.3f}")

    # `flwr run` starts the same engine, but behind a detached SuperLink.
    run_simulation(
        server_app,
        client_app,
        standard_shape.N_SITES,
        backend_config={
            "client_resources": {"num_cpus": 1, "num_gpus": 0},
            "init_args": {"num_cpus": len(os.sched_getaffinity(0))},
        },
    )
    return [end - start for start, end in pairwise(boundaries)]


if __name__ == "__main__":
    arguments = workload.peer_arguments(__doc__)
    require_loopback_only()
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    arguments.out.write_text(json.dumps(time_rounds(arguments.rounds)))
