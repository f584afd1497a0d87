"""The `flame` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flame_common.system.memory import importing
from flame_common.system.terminal import CommandLine

_STUDY_FLAGS = ("data", "target", "id", "ignore", "sites", "site_column", "seed")


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", nargs="?", type=Path, metavar="STUDY.yaml", help="a study file")
    parser.add_argument("--target", metavar="COL", help="the column to predict")
    parser.add_argument(
        "--time", metavar="COL", help="the time to the event, which --target then names"
    )
    parser.add_argument(
        "--id", metavar="COL", help="the patient id, or none if every row is its own patient"
    )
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


def add_simulation_arguments(
    parser: argparse.ArgumentParser,
    *site_aliases: str,
    out: tuple[str, str] = ("RUN", "a new folder (runs/DATE-TIME)"),
) -> None:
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
    parser.add_argument("--out", type=Path, metavar=out[0], help=out[1])


def overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    from flame_common.study.file import parse_override

    flags = {key: getattr(arguments, key, None) for key in _STUDY_FLAGS}
    flags["outcome.time"] = getattr(arguments, "time", None)
    given = {key: value for key, value in flags.items() if value is not None}
    return {**dict(map(parse_override, arguments.set)), **given}


def _simulate(arguments: argparse.Namespace) -> None:
    from flame_server.simulation.hospitals import standby

    with standby() as hospitals:
        with importing():
            from flame_server.app import run_on
            from flame_server.simulation.launcher import over_the_link, run_simulation

        run_simulation(
            arguments.study,
            overrides(arguments),
            arguments.out,
            hospitals.scratch,
            over_the_link(hospitals, run_on),
        )


def _compare(arguments: argparse.Namespace) -> None:
    from flame_server.compare.comparison import compare

    flags = {f"compare.{key}": getattr(arguments, key) for key in ("models", "seeds")}
    given = {key: value for key, value in flags.items() if value is not None}
    compare(arguments.study, overrides(arguments) | given, arguments.out)


def _predict(arguments: argparse.Namespace) -> None:
    from flame_server.commands.predict import Explaining, predict_file

    options = {key: getattr(arguments, key) for key in ("reasons", "effort", "values", "plots")}
    given = {key: value for key, value in options.items() if value is not None}
    explaining = Explaining(**given) if arguments.explain or given else None
    predict_file(arguments.run, arguments.file, arguments.out, explaining, force=arguments.force)


def _report(arguments: argparse.Namespace) -> None:
    from flame_server.output.report import write_report

    write_report(arguments.run)


def _dashboard(arguments: argparse.Namespace) -> None:
    from flame_server.output.dashboard import serve_dashboard

    serve_dashboard(arguments.runs, arguments.listen, arguments.tensorboard)


def _evaluate(arguments: argparse.Namespace) -> None:
    from flame_server.commands.evaluate import evaluate_file

    evaluate_file(arguments.run, arguments.file, arguments.out, arguments.recalibrate)


def _calculator(arguments: argparse.Namespace) -> None:
    from flame_server.output.calculator import serve_calculator

    serve_calculator(arguments.run, arguments.listen)


def _provision(arguments: argparse.Namespace) -> None:
    from flame_server.commands.provision import provision

    options = ("host", "port", "sites", "sign", "renew", "revoke", "days")
    provision(arguments.out, **{key: getattr(arguments, key) for key in options})


def _serve(arguments: argparse.Namespace) -> None:
    from flame_server.commands.serve import serve

    serve(
        arguments.study,
        overrides(arguments),
        arguments.kit,
        arguments.out,
        resume=arguments.resume,
        listen=arguments.listen,
    )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def main(argv: Sequence[str] | None = None) -> int:
    line = CommandLine("flame", "Train one clinical classifier across hospitals, sharing no rows.")
    add_simulation_arguments(
        line.command("simulate", _simulate, "run a study on this machine; with no table, the demo")
    )

    compare = line.command("compare", _compare, "compare models and strategies on your table")
    add_simulation_arguments(compare, out=("DIR", "where to write or resume (comparisons/TABLE)"))
    compare.add_argument(
        "--models",
        type=_names,
        action="extend",
        metavar="NAME,...",
        help="models such as lightgbm and tabm; or quick (the default), classical, networks, "
        "strategies, hybrids, ablation, stability, alpha, all",
    )
    compare.add_argument("--seeds", type=int, metavar="N", help="how many (3; 1 with all)")

    predict = line.command("predict", _predict, "apply a run's model to a table")
    predict.add_argument("run", type=Path, metavar="RUN", help="a run folder or a model folder")
    predict.add_argument("file", type=Path, metavar="FILE", help="the table to predict for")
    predict.add_argument(
        "--out", type=Path, metavar="FILE.csv", help="where to write (FILE-predictions.csv)"
    )
    predict.add_argument(
        "--force", action="store_true", help="predict although a column is blank or in another unit"
    )
    explain = predict.add_argument_group("explanations (each option implies --explain)")
    explain.add_argument("--explain", action="store_true", help="add each patient's main reasons")
    explain.add_argument("--reasons", type=int, metavar="N", help="how many (3)")
    explain.add_argument("--values", type=Path, metavar="FILE.csv", help="write every SHAP value")
    explain.add_argument("--plots", type=Path, metavar="DIR", help="draw waterfalls and beeswarms")
    explain.add_argument("--effort", type=float, metavar="N", help="N times the samples (1)")

    report = line.command("report", _report, "write a finished run's report.html again")
    report.add_argument("run", type=Path, metavar="RUN", help="a run folder")

    dashboard = line.command("dashboard", _dashboard, "watch live or finished runs in a browser")
    dashboard.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="run folders, or a folder of them"
    )
    dashboard.add_argument(
        "--listen", metavar="ADDRESS:PORT", help="where (127.0.0.1:8050); any other needs a token"
    )
    dashboard.add_argument(
        "--tensorboard", type=Path, metavar="DIR", help="also write TensorBoard logs there"
    )

    evaluate = line.command("evaluate", _evaluate, "score a run's model on a new, labelled table")
    evaluate.add_argument("run", type=Path, metavar="RUN", help="a run folder or a model folder")
    evaluate.add_argument("file", type=Path, metavar="FILE", help="the table to score on")
    evaluate.add_argument(
        "--out", type=Path, metavar="FILE.json", help="where to write (FILE-evaluation.json)"
    )
    evaluate.add_argument(
        "--recalibrate", type=Path, metavar="DIR", help="also write a copy, recalibrated to FILE"
    )

    calculator = line.command("calculator", _calculator, "serve a form for one patient's risk")
    calculator.add_argument("run", type=Path, metavar="RUN", help="a run folder or a model folder")
    calculator.add_argument(
        "--listen", metavar="ADDRESS:PORT", help="where (127.0.0.1:8060); any other needs a token"
    )

    provision = line.command("provision", _provision, "issue, renew and revoke the kits")
    provision.add_argument("--out", type=Path, required=True, metavar="KITS", help="their folder")
    provision.add_argument("--host", help="the name or address that hospitals dial")
    provision.add_argument("--port", type=int, help="the port that they dial")
    for flag, purpose in (
        ("--sites", "hospitals to issue kits for, now or later"),
        ("--renew", "sites, or server, to give a new certificate"),
        ("--revoke", "sites to shut out"),
    ):
        provision.add_argument(
            flag, type=_names, action="extend", default=[], metavar="NAME,...", help=purpose
        )
    provision.add_argument(
        "--sign",
        type=Path,
        action="append",
        default=[],
        metavar="NAME.csr",
        help="a request from a site that keeps its own key; repeatable",
    )
    provision.add_argument("--days", type=float, default=730, help="a certificate's life (730)")

    serve = line.command("serve", _serve, "coordinate a study across real hospitals")
    add_study_arguments(serve)
    serve.add_argument("--kit", type=Path, required=True, help="the server's kit, KITS/server")
    serve.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run's folder")
    serve.add_argument("--resume", action="store_true", help="go on from the last finished round")
    serve.add_argument(
        "--listen", metavar="ADDRESS:PORT", help="where to listen, if not on the kit's port"
    )
    return line.run(argv)
