"""The standard round as an ordinary NVFlare FedAvg job on its simulator.

This file is both the job and, through `--site-log`, the script that each site runs.
"""

import json
import os
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import nvflare.client as flare
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.app_opt.pt.job_config.model import PTModel
from nvflare.job_config.api import FedJob
from nvflare.job_config.script_runner import ScriptRunner
from nvflare.recipe import SimEnv

from benchmarks import standard_shape, workload
from benchmarks.isolation import require_loopback_only

# By default sites ask for work every 2 s and the server looks for results every 0.5 s.
POLL_SECONDS = 0.05
IS_TUNED = "--default-polling" not in sys.argv


def run_site(log: Path) -> None:
    """Evaluate and train each global model. The first site logs when each one arrives."""
    flare.init()
    site = int(flare.get_site_name().removeprefix("site-")) - 1
    training, validation = workload.site_loaders(site)
    model = workload.Network()
    while flare.is_running():
        received = flare.receive()
        arrival = time.perf_counter()
        model.load_state_dict(received.params)
        scores = workload.evaluate(model, validation)
        workload.train(model, training)
        if site == 0:
            with log.open("a") as lines:
                lines.write(json.dumps({"arrival": arrival, **scores}) + "\n")
        steps = {"NUM_STEPS_CURRENT_ROUND": workload.LOCAL_EPOCHS * len(training)}
        flare.send(flare.FLModel(params=model.state_dict(), metrics=scores, meta=steps))


def time_rounds(n_rounds: int, workspace: Path) -> list[float]:
    log = workspace / "arrivals.jsonl"
    log.touch()
    job = FedJob(name="standard_round", min_clients=standard_shape.N_SITES)
    # NVFlare's sites evaluate a round's model when the next round brings it, saving a round trip.
    # So the last timed round needs one more after it.
    job.to_server(
        FedAvg(
            num_clients=standard_shape.N_SITES,
            num_rounds=n_rounds + 1,
            persistor_id=job.to_server(PTModel(workload.Network()))["persistor_id"],
            **({"task_check_period": POLL_SECONDS} if IS_TUNED else {}),
        )
    )
    if IS_TUNED:
        job.to_server({"server": {"task_request_interval": POLL_SECONDS}})
    job.to_clients(ScriptRunner(script=__file__, script_args=f"--site-log {log}"))
    # With fewer threads than sites, the simulator restarts a site's process for every task.
    SimEnv(
        num_clients=standard_shape.N_SITES,
        num_threads=standard_shape.N_SITES,
        workspace_root=str(workspace),
    ).deploy(job)

    entries = [json.loads(line) for line in log.read_text().splitlines()]
    if len(entries) != n_rounds + 1:
        raise RuntimeError(f"The job stopped early: {len(entries)} of {n_rounds + 1} models came.")
    print(f"Validation accuracy at the first site: {entries[-1]['accuracy']:.3f}")
    return [end["arrival"] - start["arrival"] for start, end in pairwise(entries)]


def main() -> None:
    arguments = workload.peer_arguments(__doc__)
    require_loopback_only()
    os.environ["OMP_NUM_THREADS"] = "1"
    # The simulator's processes run in its workspace, and must still find this package.
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    with tempfile.TemporaryDirectory() as workspace:
        arguments.out.write_text(json.dumps(time_rounds(arguments.rounds, Path(workspace))))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--site-log"]:
        run_site(Path(sys.argv[2]))
    else:
        main()
