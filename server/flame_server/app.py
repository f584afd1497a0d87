"""The Flower ServerApp.

Its run config holds `out` (a run folder with its study.yaml), `sites` (how many to wait for) and,
in a simulation, `pooled` (the sites' pooled training rows).
"""

from pathlib import Path

from flwr.app import Context, RecordDict, UserConfig
from flwr.serverapp import Grid, ServerApp

from flame_server.coordinator import run_study
from flame_server.run_folder import RunFolder

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    pooled = Path(str(config["pooled"])) if config.get("pooled") else None
    run_study(grid, RunFolder(Path(str(config["out"]))), int(config["sites"]), pooled)


def run_on(grid: Grid, run_config: UserConfig) -> None:
    app(grid, Context(grid.run.run_id, 0, {}, RecordDict(), run_config))
