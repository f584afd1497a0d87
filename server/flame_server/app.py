"""The Flower ServerApp.

`flwr run` gives it the run config of pyproject.toml, from which it first makes the run folder.
FLAME's commands have made theirs, and call `run_on`.
"""

import re
import shlex
from pathlib import Path
from typing import Any

from flwr.app import Context, RecordDict, UserConfig
from flwr.serverapp import Grid, ServerApp

from flame_common.errors import FlameError, QuorumError
from flame_common.study.file import parse_override
from flame_common.system.terminal import log, showing
from flame_common.transport import flower
from flame_server.run.coordinator import run_study
from flame_server.run.planning import plan_run
from flame_server.simulation.engine import simulate_on
from flame_server.storage.folder import RunFolder

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    if config.get("planned"):
        return run_study(grid, config)
    try:
        with showing():
            _plan_and_run(grid, config)
    except FlameError as error:
        # Only an exception marks the run as failed. This one is short, and names keys for flags.
        text = re.sub(r"--(out|target|data|set)\b", r"`\1`", str(error))
        raise FlameError(text.replace("--resume", "resume=true")) from None


def run_on(grid: Grid, run_config: UserConfig) -> None:
    """Run the app with a config that `run_study` takes."""
    app(grid, Context(grid.run.run_id, 0, {}, RecordDict(), {**run_config, "planned": True}))


def _words(config: UserConfig, key: str) -> list[str]:
    try:
        return shlex.split(str(config[key]))
    except ValueError:
        raise FlameError(f"`{key}` in the run config has a quote that is not closed.") from None


def _plan_and_run(grid: Grid, config: UserConfig) -> None:
    sites, resume = config["sites"], config["resume"]
    if type(sites) is not int or sites < 0 or not isinstance(resume, bool):
        raise FlameError("`sites` is a count and `resume` is true or false, both without quotes.")
    study_file = Path(str(config["study"])).expanduser() if config["study"] else None
    # The SuperLink's working folder may not be the user's, so messages give the whole path.
    out = Path(str(config["out"] or RunFolder.choose(None).path)).expanduser().resolve()
    given = {"target": config["target"], "data": _words(config, "data"), "sites": sites}
    overrides: dict[str, Any] = dict(map(parse_override, _words(config, "set")))
    overrides |= {key: value for key, value in given.items() if value}
    if flower.is_engine(grid):
        if resume:
            raise FlameError("A simulation cannot be resumed. Run it again with another `out`.")
        return simulate_on(grid, study_file, overrides, out)

    if given["data"]:
        raise FlameError("`data` is for simulations. A SuperNode names its table in --node-config.")
    if resume and not config["out"]:
        raise FlameError("Name the run to resume with `out`.")
    folder, study = plan_run(study_file, overrides, out, resume=resume)
    if folder.is_complete:
        return log.info("The study in %s has finished already.", out)
    if not (sites := sites or len(list(grid.get_node_ids()))):
        raise FlameError("No SuperNode is connected. Start them, or set `sites` to wait for them.")
    folder.create(study, resume=resume)
    log.info("Study '%s' expects %d sites.", study.name, sites)
    try:
        run_on(grid, {"out": str(out), "sites": sites})
    except QuorumError as error:
        raise FlameError(
            f"{error}\nWhen that is put right, go on with out='{out}' resume=true."
        ) from None
    log.info("The run is in %s", out)
