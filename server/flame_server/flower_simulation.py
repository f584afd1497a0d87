"""The `flower-simulation` command, which Flower itself no longer ships."""

import argparse
import socket
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from flame_common.errors import FlameError
from flame_common.system.terminal import CommandLine
from flame_server.cli import add_simulation_arguments, overrides
from flame_server.simulation import COMPONENTS


def _check_app(folder: Path) -> None:
    try:
        project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))
        components = project["tool"]["flwr"]["app"]["components"]
    except (OSError, ValueError, KeyError):
        raise FlameError(
            f"{folder.resolve()} holds no Flower app. Give FLAME's folder, or leave --app out."
        ) from None
    if components != COMPONENTS:
        raise FlameError(f"The app in {folder.resolve()} is not FLAME. Start it with `flwr run`.")


def _check_cluster(address: str, shared: Path | None) -> None:
    if not shared:
        raise FlameError(
            "A cluster's workers read the sites' rows from disk. Give --shared, a folder that "
            "every machine has at the same path."
        )
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise FlameError(f"--ray-address cannot be '{address}'. Give the head's HOST:PORT or auto.")
    try:  # Ray itself would keep trying for minutes
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError:
        raise FlameError(f"No Ray cluster answers at {address}. Check --ray-address.") from None


def _simulate(arguments: argparse.Namespace) -> None:
    if sys.platform == "win32":
        raise FlameError("On Windows, run this command in WSL 2, or use `flame simulate`.")
    if not find_spec("ray"):
        raise FlameError(
            "Flower's Simulation Engine needs Ray. Install it with `pip install '.[ray]'` in "
            "FLAME's folder, or use `flame simulate`, which needs none."
        )
    shared = arguments.shared and arguments.shared.resolve()
    if shared and not shared.is_dir():
        raise FlameError(f"There is no folder {shared}. Check --shared.")
    if arguments.app:
        _check_app(arguments.app)
    if arguments.ray_address:
        _check_cluster(arguments.ray_address, shared)

    from flame_server.simulation.engine import on_the_engine
    from flame_server.simulation.launcher import run_simulation

    with tempfile.TemporaryDirectory(prefix="flame-", dir=shared) as scratch:
        runtime = on_the_engine(Path(scratch), arguments.ray_address)
        run_simulation(arguments.study, overrides(arguments), arguments.out, Path(scratch), runtime)


def main(argv: Sequence[str] | None = None) -> int:
    line = CommandLine(
        "flower-simulation", "Run a study on Flower's Simulation Engine; with no table, the demo."
    )
    parser = line.parser
    parser.set_defaults(action=_simulate)
    parser.add_argument("--app", type=Path, metavar="DIR", help="FLAME's folder; optional")
    add_simulation_arguments(parser, "--num-supernodes")
    parser.add_argument(
        "--ray-address", metavar="HOST:PORT", help="a Ray cluster to run on, or auto to find one"
    )
    parser.add_argument(
        "--shared", type=Path, metavar="DIR", help="a folder that all the cluster's machines see"
    )
    return line.run(argv)
