"""The `flame` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flame_common import __version__
from flame_common.terminal import run_command

_STUDY_FLAGS = ("data", "target", "id", "ignore", "sites", "site_column", "seed")


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", nargs="?", type=Path, metavar="STUDY.yaml", help="a study file")
    parser.add_argument("--target", metavar="COL", help="the column to predict")
    parser.add_argument("--id", metavar="COL", help="the patient id; never a feature")
    parser.add_argument(
        "--ignore", action="append", metavar="COL", help="a column to leave out; repeatable"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="seed of splits and training (0)")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="any study setting, such as network.strategy=scaffold; repeatable",
    )


def add_simulation_arguments(parser: argparse.ArgumentParser, *site_aliases: str) -> None:
    add_study_arguments(parser)
    parser.add_argument(
        "--data",
        action="append",
        metavar="FILE",
        help="a table to deal to the sites; repeat it to give each hospital its own",
    )
    sites = parser.add_mutually_exclusive_group()
    sites.add_argument("--sites", *site_aliases, type=int, metavar="N", help="hospitals (5)")
    sites.add_argument("--site-column", metavar="COL", help="the column that names the hospital")
    parser.add_argument("--out", type=Path, metavar="RUN", help="a new folder (runs/DATE-TIME)")


def overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    from flame_common.settings_file import parse_override

    flags = {key: getattr(arguments, key, None) for key in _STUDY_FLAGS}
    given = {key: value for key, value in flags.items() if value is not None}
    return {**dict(map(parse_override, arguments.set)), **given}


def _simulate(arguments: argparse.Namespace) -> None:
    from flame_server.simulation.hospitals import standby

    with standby() as hospitals:
        from flame_server.simulation.launcher import over_the_link, run_simulation

        run_simulation(
            arguments.study,
            overrides(arguments),
            arguments.out,
            hospitals.scratch,
            over_the_link(hospitals),
        )


def _predict(arguments: argparse.Namespace) -> None:
    from flame_server.predict import predict_file

    predict_file(arguments.run, arguments.file, arguments.out)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="flame",
        description="Train one clinical classifier across hospitals, with no patient row shared.",
        epilog="FLAME is research software, not a medical device.",
    )
    parser.add_argument("--version", action="version", version=f"FLAME {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, action: Any, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(action=action)
        return subparser

    add_simulation_arguments(
        command("simulate", _simulate, "run a study on this machine; with no table, the demo")
    )

    predict = command("predict", _predict, "apply a run's model to a table")
    predict.add_argument("run", type=Path, metavar="RUN", help="a run folder or a model folder")
    predict.add_argument("file", type=Path, metavar="FILE", help="the table to predict for")
    predict.add_argument(
        "--out", type=Path, metavar="FILE.csv", help="where to write (FILE-predictions.csv)"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    return run_command(lambda: arguments.action(arguments))
