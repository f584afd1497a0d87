"""The runs' figures for Prometheus, read from their files at each scrape."""

from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from flame_server.output.dashboard.view import STATES, RunView

_HELP = {
    "run_state": "1 for the state that the run is in",
    "run_seconds_left": "Seconds left in the current phase, unless it stops early",
    "rounds": "Rounds finished",
    "rounds_planned": "The most rounds that the phase will run",
    "round_seconds": "Duration of the latest round",
    "round_sites": "Sites in the latest round",
    "received_bytes": "Bytes received from all sites",
    "train_loss": "Training loss in the latest round",
    "validation_loss": "Validation loss in the latest round",
    "validation_macro_f1": "Validation macro-F1 in the latest round",
    "test_accuracy": "The finished model's accuracy, cross-validated or on the test rows",
    "test_c_index": "A finished survival model's C-index, cross-validated or on the test rows",
    "test_r2": "A finished continuous model's R-squared, cross-validated or on the test rows",
    "test_macro_f1": "The finished model's macro-F1, cross-validated or on the test rows",
    "epsilon_spent": "Privacy spent",
    "epsilon_limit": "The most privacy that the study may spend",
    "site_up": "1 if the site is connected and taking part",
    "site_last_contact_timestamp_seconds": "When the site was last heard from",
    "site_round_seconds": "Time that the site took in its latest round",
    "site_received_bytes": "Bytes received from the site",
}
Sample = tuple[str, dict[str, str], float | None]


def _samples(view: RunView) -> Iterator[Sample]:
    run = view.run
    for state in STATES:
        yield "run_state", {"state": state}, state == view.state
    yield "run_seconds_left", {}, view.seconds_left
    yield "received_bytes", {}, sum(line["bytes_up"] for line in run.rounds)
    yield "epsilon_spent", {}, view.epsilon_spent
    yield "epsilon_limit", {}, run.setting("privacy.epsilon")
    for step in view.steps:
        phase, last = {"phase": step.phase}, run.by_phase.get(step.phase, [{}])[-1]
        yield "rounds", phase, step.done
        yield "rounds_planned", phase, step.planned
        yield "round_seconds", phase, last.get("seconds")
        yield "round_sites", phase, last.get("sites")
        yield "train_loss", phase, last.get("train_loss")
        for name in ("loss", "macro_f1"):
            yield f"validation_{name}", phase, (last.get("validation") or {}).get(name)
    if test := run.metrics.get("test"):
        for name in ("accuracy", "macro_f1", "c_index", "r2"):
            yield f"test_{name}", {}, test["models"]["fused"].get(name)
    for name, contact in view.sites.items():
        site = {"site": name}
        yield "site_up", site, contact["state"] == "connected"
        yield "site_last_contact_timestamp_seconds", site, contact.get("heard")
        yield "site_round_seconds", site, contact.get("last_seconds")
        yield "site_received_bytes", site, contact.get("bytes_up")


def exposition(views: Sequence[RunView]) -> bytes:
    """All are gauges, since a resume can take even a count of rounds back."""
    registry = CollectorRegistry()
    gauges: dict[str, Gauge] = {}
    for view in views:
        for name, labels, value in _samples(view):
            if value is None:
                continue
            if name not in gauges:
                gauges[name] = Gauge(
                    name, _HELP[name], ["run", *labels], "flame", registry=registry
                )
            gauges[name].labels(run=view.run.name, **labels).set(value)
    return generate_latest(registry)
