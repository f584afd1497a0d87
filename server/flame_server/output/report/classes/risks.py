"""The report's charts of calibration, decisions and hospitals."""

from flame_server.output.charts import hospitals, results, risks
from flame_server.storage.record import Json


def risk_charts(scored: Json | None, event: str | None) -> Json:
    """For the test figures, or the held-out ones. Those of earlier releases lack some."""
    if not scored:
        return {}
    curves, name = results.shown_curves(scored, event), scored.get("risk_class") or ""
    decision = scored.get("curves", {}).get(name, {}).get("decision")
    return {
        "calibration": risks.calibration({c: own["calibration"] for c, own in curves.items()}),
        "decision": risks.decision_curve(name, decision) if decision else None,
        "hospitals": hospitals.forests(scored["hospitals"]) if "hospitals" in scored else [],
    }
