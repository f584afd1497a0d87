"""A comparison's tables in the terminal."""

from flame_common.system.terminal import log
from flame_server.compare import text
from flame_server.compare.measures import title_of
from flame_server.compare.results import Leaderboard, Results
from flame_server.output.pages import duration, figure, listed
from flame_server.output.terminal import as_table


def _show_table(table: Leaderboard) -> None:
    main, brief = table.measures.main, table.measures.brief
    header = ["Model", "Training", *map(title_of, (main, *brief)), "Time", "p"]
    close = text.close_to_best(table.scored)
    rows = (
        [
            row["model"],
            row["trained_on"],
            text.spread(row, main),
            *(figure(row[metric]) for metric in brief),
            duration(row["seconds"]),
            text.p_value(row) + (" †" if row["model"] in close else ""),
        ]
        for row in table.scored
    )
    log.info("\n%s%s", text.TITLES[table.name], as_table([header, *rows]))
    log.info("%s", text.verdict(table))


def show_results(results: Results) -> None:
    for table in results.tables.values():
        if table.scored:
            _show_table(table)
    if results.overall and results.overall.name == "all":
        _show_table(results.overall)
    if results.stability:
        header = ["Model", "Fitness", "", "Mean", "Deviation", "Least", "Most"]
        rows = (
            [row["model"], row["fitness"], text.quantity(row["of"])]
            + [figure(row[key], 4) for key in ("mean", "std", "min", "max")]
            for row in results.stability
        )
        log.info("\n%s%s", text.TITLES["stability"], as_table([header, *rows]))
    log.info("\n%s", "\n".join(text.notes(results)))
    for problem, names in results.grouped_problems.items():
        log.warning("%s %s: %s", listed(names), problem.status, problem.reason)
