"""The `flame-client` command. Each subcommand imports what it needs, so `--help` is instant."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from flame_common.errors import FlameError
from flame_common.system.terminal import CommandLine, log


def _state(arguments: argparse.Namespace) -> Path:
    return Path(arguments.state or arguments.kit / "state")


def _run(arguments: argparse.Namespace) -> None:
    from flame_common.protocol.kit import Kit

    kit = Kit.open(arguments.kit, "site")
    from flame_client.site.database import Database

    if not (Database.of(arguments.data, arguments.query) or Path(arguments.data).is_file()):
        raise FlameError(f"There is no file {arguments.data}. Check --data.")
    from flame_client.commands.run import take_part
    from flame_client.site.policy import Policy
    from flame_common.data.mapping import SiteMapping

    log.info("Policy: %s.", Policy.read(arguments.kit, arguments.policy).summary())
    if mapping := SiteMapping.read(arguments.kit):
        log.info("Mapping: %s.", mapping.summary())

    paths = {
        "kit": arguments.kit,
        "data": arguments.data,
        "query": arguments.query or "",
        "state": _state(arguments),
        "models": arguments.out or _state(arguments) / "models",
        "policy": arguments.policy or "",
    }
    take_part(kit, {key: str(path) for key, path in paths.items()}, stay=arguments.stay)


def _check(arguments: argparse.Namespace) -> int:
    from flame_client.commands.check import check
    from flame_client.site.database import Database
    from flame_common.study.file import load_study

    study = load_study(arguments.study).cohort if arguments.study else None
    data = Database.of(arguments.data or "", arguments.query)
    table = data or (Path(arguments.data) if arguments.data else None)
    return 0 if check(arguments.kit, table, _state(arguments), arguments.policy, study) else 1


def _audit(arguments: argparse.Namespace) -> None:
    from flame_client.commands.audit import report
    from flame_client.site.policy import Policy

    if not (arguments.kit.is_dir() and (not arguments.state or arguments.state.is_dir())):
        raise FlameError("There is no such folder. Give the --kit and --state that `run` had.")
    report(_state(arguments), Policy.read(arguments.kit, arguments.policy))


def _review(arguments: argparse.Namespace) -> None:
    from flame_client.commands.consent import review

    review(_state(arguments))


def _approve(arguments: argparse.Namespace) -> None:
    from flame_client.commands.consent import approve

    approve(_state(arguments), arguments.digest)


def _request(arguments: argparse.Namespace) -> None:
    from flame_client.commands.request import write_request

    write_request(arguments.name, arguments.kit)


def main(argv: Sequence[str] | None = None) -> int:
    line = CommandLine("flame-client", "Take part in a FLAME study from inside a hospital.")
    run = line.command("run", _run, "take part in the server's study")
    check = line.command("check", _check, "test the kit, the connection and the table")
    review = line.command("review", _review, "read the study that is waiting for approval")
    approve = line.command("approve", _approve, "consent to the study that is waiting")
    audit = line.command("audit", _audit, "verify the audit log, and sum up what has left")
    request = line.command("request", _request, "make a key here, and ask the admin to certify it")

    for command in (run, check, review, approve, audit, request):
        command.add_argument("--kit", type=Path, required=True, help="this hospital's kit folder")
    for command in (run, check):
        command.add_argument(
            "--data", required=command is run, metavar="FILE|URL", help="the table, or a database"
        )
        command.add_argument(
            "--query", type=Path, metavar="FILE.sql", help="the SELECT that gives a database's rows"
        )
    for command in (run, check, audit):
        command.add_argument(
            "--policy", type=Path, metavar="FILE", help="the site's policy (KIT/policy.yaml)"
        )
    for command in (run, check, review, approve, audit):
        command.add_argument(
            "--state", type=Path, metavar="DIR", help="where the site keeps state (KIT/state)"
        )
    run.add_argument("--out", type=Path, metavar="DIR", help="where models go (STATE/models)")
    run.add_argument("--stay", action="store_true", help="stay up for the next study")
    check.add_argument(
        "--study", type=Path, metavar="STUDY.yaml", help="the study, if the server is not up yet"
    )
    approve.add_argument("--digest", help="approve only if the study has this digest")
    request.add_argument("--name", required=True, help="this hospital's name in the federation")
    return line.run(argv)
