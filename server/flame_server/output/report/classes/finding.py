"""The report's opening in plain words: how good, how sure, and which class is missed."""

from dataclasses import dataclass, field

from flame_common.scoring.uncertainty import wilson_interval
from flame_common.system.terminal import counted
from flame_server.output.pages import count, figure, listed, named, percent
from flame_server.output.readings import (
    headline_auc,
    on_calibration,
    on_hospitals,
    on_net_benefit,
    pools_unseen,
)
from flame_server.output.validation import Validation
from flame_server.storage.record import Json

_FEW_ROWS = 30
_SIGNIFICANT = 0.05


@dataclass
class ClassRow:
    name: str
    rows: int
    found: int
    recall: float | None
    recall_interval: tuple[float, float] | None
    specificity: float | None
    precision: float | None
    f1: float | None
    roc_auc: float | None
    mistaken_for: str | None
    mistakes: int


@dataclass
class Finding:
    headline: str
    points: dict[str, str] = field(default_factory=dict)
    weakest: ClassRow | None = None
    event: ClassRow | None = None  # of two classes, with the other
    other: ClassRow | None = None
    auc: Json | None = None  # the `HeadlineAuc`


def patient_interval(
    scored: Json, right: float, rows: float, noise: float = 0
) -> tuple[float, float]:
    """Of a share of scored rows, counting patients. Earlier releases stored no count."""
    each = scored["rows"] / scored["patients"] if scored.get("patients") else 1
    return wilson_interval(right / each, rows / each, noise)


def class_rows(scored: Json, *, is_noisy: bool) -> list[ClassRow]:
    """A share of no rows is None. So is an interval that would leave the protective noise out."""
    model = scored["models"]["fused"]
    confusion, names = model["confusion"], list(model["per_class"])
    everyone, rows = sum(map(sum, confusion)), []
    for index, (name, figures) in enumerate(model["per_class"].items()):
        own, found = sum(confusion[index]), confusion[index][index]
        flagged = sum(row[index] for row in confusion)
        mistakes = {n: wrong for n, wrong in zip(names, confusion[index], strict=True) if n != name}
        commonest = max(mistakes, key=mistakes.__getitem__)
        if is_noisy:  # earlier releases stored none
            interval = model.get("risks", {}).get(name, {}).get("intervals", {}).get("sensitivity")
        else:
            interval = patient_interval(scored, found, own) if own else None
        rows.append(
            ClassRow(
                name=name,
                rows=own,
                found=found,
                recall=figures["recall"] if own else None,
                recall_interval=interval,
                specificity=1 - (flagged - found) / (everyone - own) if everyone > own else None,
                precision=figures["precision"] if flagged else None,
                f1=figures["f1"] if own or flagged else None,
                roc_auc=figures["roc_auc"],
                mistaken_for=commonest if mistakes[commonest] else None,
                mistakes=mistakes[commonest],
            )
        )
    return rows


def question(metrics: Json) -> str:
    if conversion := metrics.get("conversion"):
        years = conversion["years"]
        return f"conversion within {years:g} {'year' if years == 1 else 'years'}"
    return f"“{metrics['target']}”"


def find(metrics: Json, event: str | None, validation: Validation) -> Finding:
    """With an `event`, discrimination leads: accuracy says little about a rare outcome."""
    if not (test := metrics["test"]):
        return Finding(
            f"A model of {question(metrics)} was trained, but not tested.",
            {"How good": "Unknown: the study scored no rows. Test it on other patients first."},
        )
    fused, is_noisy = test["models"]["fused"], bool(metrics["privacy"]["epsilon"])
    classes = class_rows(test, is_noisy=is_noisy)
    present = [each for each in classes if each.rows]
    weakest = min(present, key=lambda each: each.recall or 0, default=None)
    basis = validation.basis(test, is_noisy=is_noisy)
    case = next((each for each in classes if each.name == event), None)
    other = next((each for each in classes if case and each is not case), None)
    auc = headline_auc(test)
    if case and auc:
        what = (
            question(metrics) if metrics.get("conversion") else f"“{metrics['target']} = {event}”"
        )
        headline = f"The model predicts {what} with {_auc(auc, test)}, {basis}."
        if auc["interval"][0] <= 0.5:
            headline += " That may be no better than chance."
        where = " at one hospital" if auc["within_hospitals"] else ""
        points = {
            "Discrimination": f"Of two patients{where}, only one of them “{event}”, it gives "
            f"that one the higher risk {percent(auc['value'])} of the time. Chance gives 50%.",
        }
    else:
        headline = (
            f"The model gets {question(metrics)} right {percent(fused['accuracy'])} of "
            f"the time, {basis}{_against_guessing(present)}."
        )
        points = {"How good": _how_good(fused, present)}
    points |= {
        "Calibration": on_calibration(test),
        "Net benefit": on_net_benefit(test),
        "Between hospitals": on_hospitals(test),
        "Its answers": f"They are right for {percent(fused['accuracy'])} of the rows. "
        + _how_good(fused, present)
        if case and auc
        else "",
        "How sure": _how_sure(fused, classes, is_noisy),
        "What it misses": _both_mistakes(case, other)
        if case and other and case.rows and other.rows and (case.mistakes or other.mistakes)
        else _missed(weakest),
        "The fusion": _fusion(
            test, metrics["fusion"]["weights"], compares_answers=not (case and auc)
        ),
        "At other hospitals": _elsewhere(metrics.get("held_out"), validation),
    }
    said = {topic: text for topic, text in points.items() if text}
    return Finding(headline, said, weakest, case, other, auc)


def _auc(auc: Json, scored: Json) -> str:
    low, high = (figure(end, 2) for end in auc["interval"])
    where = " within a hospital" if auc["within_hospitals"] else ""
    if pools_unseen(scored):
        where = " over the hospitals pooled"
    return f"a ROC-AUC of {figure(auc['value'], 2)} ({low} to {high}){where}"


def _best_guess(classes: list[ClassRow]) -> tuple[str, float]:
    """The commonest class, and its share of the rows."""
    commonest = max(classes, key=lambda each: each.rows)
    return commonest.name, commonest.rows / sum(each.rows for each in classes)


def _against_guessing(present: list[ClassRow]) -> str:
    if not present:  # noise can leave no count above 0
        return ""
    name, guess = _best_guess(present)
    return f"; always answering “{name}” gets {percent(guess)}"


def _how_good(fused: Json, present: list[ClassRow]) -> str:
    if len(present) < 2:
        return (
            "The scored rows hold only one class, so they cannot show how well it tells them apart."
        )
    name, guess = _best_guess(present)
    text = f"Always answering “{name}” would be right for {percent(guess)}"
    if fused["intervals"]["accuracy"][0] > guess:
        return f"{text}, so the model is clearly better than guessing."
    if fused["intervals"]["balanced_accuracy"][0] > 1 / len(present):
        return (
            f"{text}, so its accuracy is no gain. It does tell the classes apart: it finds "
            f"{percent(fused['balanced_accuracy'])} of each on average, and a guess finds "
            f"{percent(1 / len(present))}."
        )
    return f"{text}, and these rows do not show that its answers are better than guessing."


def _how_sure(fused: Json, classes: list[ClassRow], is_noisy: bool) -> str:
    low, high = map(percent, fused["intervals"]["accuracy"])
    text = (
        f"On more patients like these, expect an accuracy between {low} and {high} (95% interval)."
    )
    if not is_noisy and fused["accuracy"] == 1:
        rows = sum(each.rows for each in classes)
        if fused["intervals"]["accuracy"][0] == 1:  # as earlier releases stored it
            low = percent(wilson_interval(rows, rows)[0])
        text = f"On more patients like these, expect at least {low} (95% interval)."
    if is_noisy:
        text += " That allows for the noise which protects the patients."
    if few := [f"“{each.name}”" for each in classes if each.rows < _FEW_ROWS]:
        which = listed(few) if len(few) <= 4 else f"{len(few)} classes"
        verb, whose = ("has", "its") if len(few) == 1 else ("have", "their")
        text += f" {which} {verb} under {_FEW_ROWS} scored rows, so {whose} figures are rough."
    return text


def _both_mistakes(case: ClassRow, other: ClassRow) -> str:
    return (
        f"It finds {count(case.found)} of {count(case.rows)} “{case.name}” "
        f"({percent(case.recall)}) and misses {count(case.mistakes)}. It wrongly flags "
        f"{count(other.mistakes)} of {count(other.rows)} “{other.name}” "
        f"({percent(other.mistakes / other.rows)})."
    )


def _missed(weakest: ClassRow | None) -> str:
    if not weakest or weakest.found == weakest.rows:
        return "Nothing, in these rows. Check that no column gives the answer away."
    return (
        f"“{weakest.name}” most of all: it finds {count(weakest.found)} of {count(weakest.rows)} "
        f"({percent(weakest.recall)}), and takes {count(weakest.mistakes)} "
        f"for “{weakest.mistaken_for}”."
    )


def _fusion(test: Json, weights: dict[str, float], *, compares_answers: bool) -> str:
    """Accuracy is no way to compare models of a risk, whose thresholds differ."""
    if len(weights) > 1 and len(used := [name for name in weights if weights[name]]) == 1:
        return f"It uses the {named(used[0]).lower()} alone, as validation rows favoured no mix."
    if not compares_answers or not (pairs := test.get("mcnemar")):
        return ""
    best = max(pairs, key=lambda member: test["models"][member]["accuracy"])
    pair, member = pairs[best], f"its most accurate member, the {named(best).lower()}"
    if pair["p"] >= _SIGNIFICANT:
        return f"Its accuracy is not clearly different from that of {member}."
    verdict = "more" if pair["only_fused"] > pair["only_member"] else "less"
    text = f"The fused model is right {verdict} often than {member}, by more than chance."
    fused, alone = (test["models"][name]["balanced_accuracy"] for name in ("fused", best))
    if verdict == "less" and fused > alone:
        text += f" In return it finds {percent(fused)} of the average class, not {percent(alone)}."
    return text


def _elsewhere(held_out: Json | None, validation: Validation) -> str:
    if validation.kind == "held out":
        return "All these rows are from sites that took no part in training."
    if not held_out:
        return validation.promise if validation.kind == "sites" else ""
    fused = held_out["models"]["fused"]
    low, high = map(percent, fused["intervals"]["accuracy"])
    present = [each for each in class_rows(held_out, is_noisy=True) if each.rows]
    has_auc = f"has {_auc(auc, held_out)}, and " if (auc := headline_auc(held_out)) else ""
    overall = (
        f"On {counted(held_out['rows'], 'row')} from {counted(held_out['sites'], 'site')} that "
        f"took no part in training, it {has_auc}is right for {percent(fused['accuracy'])} "
        f"({low} to {high}){_against_guessing(present)}."
    )
    return " ".join(filter(None, [overall, on_calibration(held_out), on_hospitals(held_out)]))
