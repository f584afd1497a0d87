"""`flame-client audit`: verify the log, and say in plain words what has left the site."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from flame_client.gate.audit import HEAD, LOG, AuditLog, Entry
from flame_client.gate.history import History
from flame_client.policy import Policy
from flame_common.refusals import explain
from flame_common.terminal import log, some
from flame_common.wire import REQUESTS

# Logs of earlier releases also name requests that are no longer made.
_CONTENTS = {
    "Spread": "column variances",
    "CountBelow": "counts that locate medians",
    **{name: kind.discloses for name, kind in REQUESTS.items()},
}


def report(state: Path, policy: Policy) -> None:
    """Raises `FlameError` if the log has been changed."""
    if not (state / LOG).exists() and not (state / HEAD).exists():
        log.info("There is no audit log in %s: nothing has left by this state folder.", state)
        return
    audit, history = AuditLog(state), History()
    runs: dict[str, list[Entry]] = defaultdict(list)
    for entry in audit.catch_up():
        history.note(entry)
        runs[entry.run].append(entry)
    log.info("The audit log %s is intact: %s entries.", audit.path, f"{audit.count:,}")
    log.info("Its last entry's hash is %s. Keep that elsewhere to prove it later.", audit.last_hash)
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
    lines = []
    for sent, title in (("masked sum", "Masked"), ("unmasked sum", "NOT masked")):
        if sums := [entry for entry in entries if entry.sent == sent]:
            megabytes = sum(entry.n_bytes for entry in sums) / 1e6
            lines.append(f"{title}: {len(sums):,} answers to sums, {megabytes:.1f} MB")
            kinds = Counter(_CONTENTS.get(entry.request, entry.request) for entry in sums)
            lines += [f"  {count:,} × {contents}" for contents, count in kinds.items()]
    if groups := [len(entry.sites) for entry in entries if entry.sites]:
        lines.append(f"Each was revealed only within a total of at least {min(groups)} sites.")
    texts = (entry.text for entry in entries if entry.sent == "clear text")
    for text in dict.fromkeys(filter(None, texts)):
        lines += _describe_clear_text(json.loads(text))
    if keys := sum(entry.sent == "keys" for entry in entries):
        lines.append(f"Messages with only masking keys or their shares: {keys:,}")
    refusals = Counter(explain(e.text) for e in entries if e.sent == "refusal")
    lines += [
        f"Refused {n} × with a code that says: this site {why}" for why, n in refusals.items()
    ]
    if charges := [entry.charge for entry in entries if entry.charge]:
        epsilon = max(charge.epsilon for charge in charges)
        lines.append(f"Differential privacy: ε = {epsilon:.3g} at δ = {charges[0].delta:g}")
    return lines


def _describe_clear_text(answer: dict[str, Any]) -> list[str]:
    columns = answer.get("columns", {})
    named = {
        "column names and kinds": list(columns),
        "class labels": answer.get("labels"),
        **{f"labels of '{name}'": column["levels"] for name, column in columns.items()},
        **{f"labels of '{name}'": levels for name, levels in answer.get("levels", {}).items()},
    }
    return [
        f"In the clear, {what}: {some(values, 100)}" for what, values in named.items() if values
    ]
