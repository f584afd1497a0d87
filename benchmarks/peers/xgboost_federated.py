"""XGBoost's federated histogram training on the standard shape: a server and five workers.

Its server binds every interface, so this runs only where loopback is the only one.
"""

import argparse
import json
import multiprocessing
import time
from pathlib import Path

import xgboost
import xgboost.federated

from benchmarks import standard_shape as shape
from benchmarks.isolation import require_loopback_only

PORT = 9091
ROUNDS = 30
PARAMETERS = {
    "objective": "multi:softprob",
    "num_class": shape.N_CLASSES,
    "tree_method": "hist",
    "max_depth": 6,
    "max_bin": 256,
    "nthread": 1,
}


def work(site, out):
    features, labels = (rows[: shape.N_TRAIN_ROWS] for rows in shape.site_rows(site))
    with xgboost.collective.CommunicatorContext(
        dmlc_communicator="federated",
        federated_server_address=f"127.0.0.1:{PORT}",
        federated_world_size=shape.N_SITES,
        federated_rank=site,
    ):
        xgboost.collective.broadcast("everyone is here", root=0)
        started = time.perf_counter()
        booster = xgboost.train(PARAMETERS, xgboost.DMatrix(features, labels), ROUNDS)
        seconds = time.perf_counter() - started
    if site == 0:
        features, labels = shape.unseen_rows()
        accuracy = (booster.inplace_predict(features).argmax(axis=1) == labels).mean()
        out.write_text(json.dumps({"seconds": seconds, "accuracy": accuracy}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out
    require_loopback_only()
    context = multiprocessing.get_context("spawn")
    options = {"n_workers": shape.N_SITES, "port": PORT}
    server = context.Process(target=xgboost.federated.run_federated_server, kwargs=options)
    workers = [context.Process(target=work, args=(site, out)) for site in range(shape.N_SITES)]
    for process in (server, *workers):
        process.start()
    for worker in workers:
        worker.join()
    server.kill()
