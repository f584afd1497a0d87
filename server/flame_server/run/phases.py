"""From agreed features to a scored model: members, fusion, refit, evaluation."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from flame_common import __version__
from flame_common.fitting.fusion import fuse
from flame_common.fitting.fusion.decisions import check_decisions
from flame_common.model import MEMBER_FILES
from flame_common.protocol.privacy_plan import PrivacyPlan
from flame_server.analyses.evaluation import evaluate
from flame_server.analyses.held_out import HeldOut
from flame_server.analyses.importance import global_importance, share_to_explain
from flame_server.analyses.odds_ratios import odds_ratios, write_odds_ratios
from flame_server.analyses.sites_alone import compare_with_sites_alone
from flame_server.output import terminal as summaries
from flame_server.run.context import OngoingRun
from flame_server.run.members import Members


class Phases:
    """Each phase's result is saved as it ends, so a resumed study asks for nothing twice."""

    def __init__(self, run: OngoingRun) -> None:
        self._run, self._members = run, Members(run)
        self._facts = self._members.facts
        privacy = run.study.privacy
        self._noise = PrivacyPlan(privacy).whole if privacy.epsilon else 0.0

    def run(self, pooled: Path | None) -> None:
        study, prepared, folder = self._run.study, self._run.prepared, self._run.folder
        federation, facts = self._run.federation, self._facts
        check_decisions(study, prepared)
        self._members.train(pooled)
        fusion = self._once("fusion", "fusion", self._fuse)
        self._members.refit()

        model = self._members.model()
        metrics = {
            "flame_version": __version__,
            "synthetic": study.synthetic,
            "pooled_rows": bool(pooled),
            "privacy": study.privacy.model_dump(),
            "target": study.target,
            "classes": prepared.inputs.classes,
            "features": [feature.name for feature in prepared.inputs.features],
            **prepared.model_dump(exclude={"inputs", "min_sites"}),
            **{str(member): facts.get(member) for member in MEMBER_FILES},
            "fusion": {"weights": model.manifest.weights, **fusion["record"]},
            "test": None,
            "importance": None,
        }
        if "linear" in model.members:
            ratios = odds_ratios(model.linear, prepared.inputs)
            metrics["linear"] = {**facts["linear"], "odds_ratios": ratios}
            write_odds_ratios(folder.path, ratios)
        if study.split.test or study.split.column:
            metrics["test"] = self._once(
                "test", "evaluation", lambda: evaluate(federation, model, study, self._noise)
            )
        if share := share_to_explain(model, study, prepared.rows["train"], len(prepared.sites)):
            metrics["importance"] = self._once(
                "importance",
                "importance",
                lambda: global_importance(federation, model, share),
            )
        # After the last sum, so that a site which is slow at this cannot cost the study its quorum.
        if study.sites_alone and metrics["test"]:
            metrics["sites_alone"] = self._once(
                "sites_alone", "sites alone", lambda: compare_with_sites_alone(self._run, model)
            )
        held_out = HeldOut(federation, study)
        if held_out.names:
            metrics["held_out"] = self._once(
                "held_out", "held out", lambda: held_out.evaluate(model, self._noise)
            )
        folder.flush()
        model.save(folder.model)
        folder.write_metrics(metrics)
        summaries.show_results(metrics)
        held_out.deliver(model)

    def _once(self, fact: str, phase: str, find: Callable[[], Any]) -> Any:
        if fact not in self._facts:
            self._facts[fact] = find()
            self._members.end_phase(phase)
        return self._facts[fact]

    def _fuse(self) -> dict[str, Any]:
        run, model = self._run, self._members.model()
        model, record = fuse(run.federation.sum, model, run.study, run.prepared, self._noise)
        chosen = model.manifest.model_dump(include={"weights", "calibrations", "decision_weights"})
        return {**chosen, "record": record}
