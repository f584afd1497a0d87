"""`flame-client audit`: verify the log, and say in plain words what has left the site."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flame_client.gate.audit import HEAD, LOG, AuditLog, Entry
from flame_client.gate.history import SentHistory
from flame_client.gate.terms import Terms
from flame_client.site.policy import Policy
from flame_common.computations import closed_list
from flame_common.protocol.refusals import explain
from flame_common.system.terminal import log

# What these requests held in the logs that do not state their noise.
_EARLIER = {
    "Census": "counts of rows, classes and categories, and column totals",
    "Spread": "column variances",
    "CountBelow": "counts that locate medians",
    "LinearLoss": "gradients of the linear member",
}
_FIELDS = {
    "id": "the name of the patient key",
    "labels": "class labels",
    "ignored": "which of the ignored columns the table has",
    "min_sites": "the policy's min_sites",
    "min_patients": "the policy's min_patients",
    "has_thin": "that some shared label has few patients here",
    "rows": "the number of test rows",
    "alone": "test figures of this site's own model",
    "federated": "test figures of the federated model",
}


def report(state: Path, policy: Policy) -> None:
    """Raises `FlameError` if the log has been changed."""
    if not (state / LOG).exists() and not (state / HEAD).exists():
        log.info("There is no audit log in %s: nothing has left by this state folder.", state)
        return
    audit, history = AuditLog(state), SentHistory()
    runs: dict[str, list[Entry]] = defaultdict(list)
    approvals: list[Entry] = []
    for entry in audit.catch_up():
        history.note(entry)
        (approvals if entry.sent == "approval" else runs[entry.run]).append(entry)
    log.info("The audit log %s is intact: %s entries.", audit.path, f"{audit.count:,}")
    log.info("Its last entry's hash is %s. Keep that elsewhere to prove it later.", audit.last_hash)
    for entry in approvals:
        log.info("\nApproved by %s at %s:", entry.approver or "an unnamed user", entry.time)
        log.info("%s", Terms.model_validate_json(entry.text or "").describe(recorded=entry.consent))
    for entries in runs.values():
        first = entries[0]
        log.info(
            "\nStudy '%s' (run %s), %s to %s",
            first.study,
            first.run[:8],
            first.time,
            entries[-1].time,
        )
        for line in _describe_run(entries):
            log.info("  %s", line)
    if history.charges or policy.epsilon_budget is not None:
        budget = (
            "" if policy.epsilon_budget is None else f" of a budget of {policy.epsilon_budget:g}"
        )
        log.info(
            "\nPrivacy spent by the studies that state an ε: %.3g%s.",
            history.spent_in_all(),
            budget,
        )


def _describe_run(entries: list[Entry]) -> list[str]:
    digests = dict.fromkeys(entry.consent for entry in entries if entry.consent)
    lines = [f"Joined under the approval with the digest {digest}." for digest in digests]
    cell_noise = min((e.cell_noise for e in entries if e.cell_noise is not None), default=None)
    for sent, title in (("masked sum", "Masked"), ("unmasked sum", "NOT masked")):
        if sums := [entry for entry in entries if entry.sent == sent]:
            megabytes = sum(entry.n_bytes for entry in sums) / 1e6
            lines.append(f"{title}: {len(sums):,} answers to sums, {megabytes:.1f} MB")
            kinds = Counter(_contents(entry, cell_noise) for entry in sums)
            lines += [f"  {count:,} × {contents}" for contents, count in kinds.items()]
    if groups := [len(entry.sites) for entry in entries if entry.sites]:
        lines.append(f"This site helped to unmask only totals of at least {min(groups)} sites.")
    texts = (entry.text for entry in entries if entry.sent == "clear text")
    for text in dict.fromkeys(filter(None, texts)):
        lines += [f"In the clear, {what}" for what in _clear_contents(json.loads(text))]
    if keys := sum(entry.sent == "keys" for entry in entries):
        lines.append(f"Messages with only keys or their shares: {keys:,}")
    refusals = Counter(explain(e.text) for e in entries if e.sent == "refusal")
    lines += [
        f"Refused {n} × with a code that says: this site {why}" for why, n in refusals.items()
    ]
    if charges := [entry.charge for entry in entries if entry.charge]:
        epsilon = max(charge.epsilon for charge in charges)
        lines.append(f"Differential privacy: ε = {epsilon:.3g} at δ = {charges[0].delta:g}")
        if any(charge.circles for charge in charges):
            lines.append("This site added a share of the noise, and the other sites the rest.")
    elif any(entry.sent in ("masked sum", "unmasked sum") for entry in entries):
        lines.append(f"{_on_noise(cell_noise)} The run was not differentially private.")
    return lines


def _contents(entry: Entry, cell_noise: float | None) -> str:
    if cell_noise is None and entry.request in _EARLIER:
        return _EARLIER[entry.request]
    words = (
        closed_list()[entry.request].discloses if entry.request in closed_list() else entry.request
    )
    return words if cell_noise or entry.charge else words.replace("noisy ", "")


def _on_noise(cell_noise: float | None) -> str:
    if cell_noise is None:
        return "The log does not state the noise. At most the histograms had any."
    if not cell_noise:
        return "No answer had noise."
    return f"The noisy answers had this site's share of a privacy.cell_noise of {cell_noise:g}."


def _clear_contents(answer: dict[str, Any]) -> Iterator[str]:
    """All of an answer, in full. A field that has no words here is shown by its name."""
    columns = answer.pop("columns", {})
    if kinds := [f"{name} ({own['kind']})" for name, own in columns.items() if "kind" in own]:
        yield f"column names and kinds: {', '.join(kinds)}"
    labels = {name: own.get("shared") or own.get("levels") for name, own in columns.items()}
    for name, named in (labels | answer.pop("levels", {})).items():
        if named:
            yield f"labels of '{name}': {', '.join(named)}"
    for name, own in columns.items():
        if own.get("kept"):
            yield f"how many common labels of '{name}' stayed here: {own['kept']}"
        if own.get("is_unmatched"):
            yield f"that most rows of '{name}' have labels that are not shared"
        if own.get("is_empty"):
            yield f"that no training row has a value in '{name}'"
    for field, value in answer.items():
        if value:
            shown = ", ".join(value) if isinstance(value, list) else value
            yield f"{_FIELDS.get(field, field)}: {shown}"
