"""What the terminal and the page both say about a comparison."""

from flame_common.system.terminal import counted
from flame_server.compare.fusing import GA_SEEDS
from flame_server.compare.results import Leaderboard, Record, Results
from flame_server.compare.significance import LEVEL
from flame_server.output.pages import figure, listed, named

TITLES = {
    "all": "All models",
    "models": "Models",
    "strategies": "Strategies, alone and fused",
    "hybrids": "Hybrids of trees and a network",
    "ablation": "The KELM-LSTM-Transformer and its ablations",
    "alpha": "Unequal sites: Dirichlet α",
    "stability": f"The genetic algorithm over {GA_SEEDS} seeds",
}
_MOST_NAMED = 4


def spread(row: Record, metric: str) -> str:
    deviation = row[f"{metric}_sd"]
    return figure(row[metric]) + ("" if deviation is None else f" ± {figure(deviation)}")


def p_value(row: Record) -> str:
    p = row["p_vs_best"]
    return "best" if p is None else "<0.001" if p < 0.001 else figure(p)


def quantity(key: str) -> str:
    member = key.removeprefix("weight_")
    return "Test macro-F1" if member == key else f"Weight of the {named(member).lower()}"


def close_to_best(rows: list[Record]) -> list[str]:
    """The models that the test cannot tell from the first."""
    return [row["model"] for row in rows[1:] if row["p_vs_best"] >= LEVEL]


def verdict(table: Leaderboard) -> str:
    best, *others = table.scored
    main, words = table.measures.main, table.measures.in_words
    if not others:
        return f"The {words} of {best['model']} is {figure(best[main])}."
    lead = f"{best['model']} has the highest {words}, {figure(best[main])}."
    rival = next((row for row in table.scored if row["trained_on"] != "pooled"), best)
    if rival is not best:
        lead += f" The best without pooling is {rival['model']}, {figure(rival[main])}."
    close = close_to_best(table.scored)
    if not close:
        return f"{lead} Every other model differs from {best['model']} by more than chance."
    if len(close) == len(others) > 1:
        return f"{lead} These test rows cannot tell any other model from {best['model']}."
    names = listed(close) if len(close) <= _MOST_NAMED else f"the {len(close)} models marked †"
    return f"{lead} These test rows cannot tell {names} from {best['model']}."


def notes(results: Results) -> list[str]:
    seeds, needs = len(results.seeds), {row["trained_on"] for row in results.rows}
    rows = counted(results.test_rows, "row")
    if held_out := results.study.split.held_out:
        rows += f" held out at {listed(held_out)}"
    said = [
        f"Figures are the mean ± standard deviation of {seeds} seeds, each tested on about {rows}."
        if seeds > 1
        else f"Figures come from one seed, tested on {rows}. Add --seeds 3 to see their spread.",
        f"p is {results.measures.test} against the table's best model, with Holm's correction for "
        f"all of the table's pairs. Under {LEVEL}, their {results.measures.tested} differ by more "
        "than chance; † marks the others.",
    ]
    scored = next(iter(results.scores.values()))
    if horizons := sorted(
        {h for score in scored if (h := score.figures.get("horizon"))}, key=float
    ):
        said.append(
            f"The C-index covers all follow-up. The other figures are at {' or '.join(horizons)}: "
            "the last horizon to which enough test patients are followed."
        )
    if "pooled" in needs:
        said.append(
            "Models marked pooled need every hospital's rows in one place, so a federation "
            "cannot train them."
        )
    if "reference" in needs:
        said.append("Models marked reference also need the coordinator's own table.")
    if results.study.synthetic:
        said.append("The data are synthetic, so these figures say nothing about real patients.")
    return said
