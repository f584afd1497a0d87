"""How training went, in one run or several."""

from collections.abc import Sequence
from itertools import accumulate

from flame_server.output.charts.drawing import Chart, Key, Series, colour, lines, triangle
from flame_server.output.charts.style import BLUE, ORANGE
from flame_server.output.pages import named
from flame_server.storage.record import Json, RunRecord

_MOST_POINTS = 1000


def _series(key: Key, points: Sequence[tuple[int, float]]) -> list[Series]:
    """Of a long run, the lowest and highest point of each stretch, so that no spike is lost."""
    if (stride := 2 * len(points) // _MOST_POINTS) > 2:
        stretches = (points[at : at + stride] for at in range(0, len(points), stride))
        extremes = {pick(s, key=lambda point: point[1]) for s in stretches for pick in (min, max)}
        points = sorted({*extremes, points[0], points[-1]})
    return [Series(key, *zip(*points, strict=True))] if points else []


def _validation(rounds: Sequence[Json], figure: str) -> list[tuple[int, float]]:
    """A network's round validates the weights of the round before, and says so."""
    return [
        (found.get("of_round", line["round"]), found[figure])
        for line in rounds
        if (found := line.get("validation")) and found.get(figure) is not None
    ]


def convergence(runs: Sequence[RunRecord]) -> list[Chart]:
    """Loss and validation macro-F1 of each phase that logs them. Several runs are overlaid."""
    charts, is_alone = [], len(runs) == 1
    for phase in dict.fromkeys(phase for run in runs for phase in run.by_phase if phase != "refit"):
        losses, scores = [], []
        for index, run in enumerate(runs):
            rounds = run.by_phase.get(phase, [])
            training = [(r["round"], r["train_loss"]) for r in rounds if r.get("train_loss")]
            key = Key("validation" if is_alone else run.name, colour(index))
            dashed = (
                Key("training", ORANGE, "dashed") if is_alone else Key("", key.colour, "dashed")
            )
            losses += _series(key, _validation(rounds, "loss")) + _series(dashed, training)
            scores += _series(Key("", BLUE) if is_alone else key, _validation(rounds, "macro_f1"))
        kept = (runs[0].metrics.get(phase) or {}).get("kept_round") if is_alone else None
        note = f"The dotted line is round {kept:,}, which was kept." if kept else ""
        if losses:
            is_mixed = not is_alone and any(each.key.style == "dashed" for each in losses)
            hint = "Solid: validation rows. Dashed: training rows." if is_mixed else ""
            charts.append(
                lines(f"{named(phase)}: loss", losses, "Round", "Loss", note=hint, marked_x=kept)
            )
        if scores:
            title = f"{named(phase)}: validation macro-F1"
            charts.append(lines(title, scores, "Round", "Macro-F1", note=note, marked_x=kept))
    return charts


def pace(runs: Sequence[RunRecord]) -> list[Chart]:
    seconds, traffic = [], []
    for index, run in enumerate(runs):
        key = Key(run.name if len(runs) > 1 else "", colour(index))
        seconds += _series(key, list(enumerate((r["seconds"] for r in run.rounds), 1)))
        sent = accumulate(r["bytes_up"] / 1e6 for r in run.rounds)
        traffic += _series(key, list(enumerate(sent, 1)))
    if not seconds:
        return []
    return [
        lines("Time of each round", seconds, "Round, over all phases", "Seconds", from_zero=True),
        lines(
            "Received from the sites",
            traffic,
            "Round, over all phases",
            "MB in all",
            from_zero=True,
        ),
    ]


def fusion_search(fusion: Json) -> list[Chart]:
    """The genetic algorithm's progress, and every mix of the members on the validation rows."""
    charts, rows = [], "out-of-fold" if fusion.get("out_of_fold") else "validation"
    errors = fusion.get("sweep", {}).get("validation_error")  # of a time or a number
    if history := fusion.get("best_fitness_by_generation"):
        is_brier = fusion.get("fitness") == "brier"
        fitness = "Penalised squared error" if is_brier else "Macro-F1"
        if "sweep" not in fusion:  # under ε, where the number of rows is not known
            fitness, history = "Brier total, above the best", [h - min(history) for h in history]
        best = _series(Key("", BLUE), list(enumerate(history, 1)))
        better = "Lower" if is_brier else "Higher"
        note = f"The best mix so far, on {rows} rows. {better} is better."
        charts.append(lines("The genetic algorithm", best, "Generation", fitness, note=note))
    if not (sweep := fusion.get("sweep")):
        return charts
    measure = "macro-F1" if "validation_macro_f1" in sweep else "Brier skill score"
    scores = sweep.get("validation_macro_f1") or sweep.get("validation_brier_skill")
    if errors:
        measure, scores = "relative fit", [1 - error / (max(errors) or 1) for error in errors]
    title, chosen = f"{rows.capitalize()} {measure} of each mix", list(fusion["weights"].values())
    y_label = measure[0].upper() + measure[1:]
    members = [named(member) for member in fusion["weights"]]
    if len(members) == 3:
        note = "Each corner is one member alone, and darker is better."
        return [*charts, triangle(title, members, sweep["weights"], scores, chosen, note=note)]
    if len(members) > 3:
        curves = []
        for position, own in enumerate(zip(*sweep["weights"], strict=True)):
            highest = dict(sorted(zip(own, scores, strict=True)))  # of each weight, the last stays
            key = Key(members[position], colour(position))
            curves.append(Series(key, list(highest), list(highest.values())))
        note = "For each weight of one member, the best mix of the others."
        return [*charts, lines(title, curves, "The member’s weight", y_label, note=note)]
    points = sorted(zip((float(mix[0]) for mix in sweep["weights"]), scores, strict=True))
    curve = Series(Key("", BLUE), *zip(*points, strict=True))
    x_label = f"Weight of the {members[0].lower()}"
    note = f"The rest goes to the {members[1].lower()}. The dotted line is the chosen mix."
    return [*charts, lines(title, [curve], x_label, y_label, note=note, marked_x=chosen[0])]
