"""A study from start to end: preprocessing, members, fusion, evaluation."""

import uuid
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from flame_common import __version__
from flame_common.model import Manifest, Member, Model, load_model
from flame_common.requests import Deliver, Score, Setup
from flame_common.settings_file import load_study
from flame_common.study import Study, TableFormat
from flame_common.terminal import log
from flame_server import summaries
from flame_server.central_trees import train_trees
from flame_server.federation import DivergedError, Federation
from flame_server.fusion import Fusion, fuse
from flame_server.metrics import summarise
from flame_server.preprocessing import Prepared, prepare
from flame_server.reference import Reference, load_reference
from flame_server.run_folder import Checkpoint, RunFolder


def run_study(grid: Grid, folder: RunFolder, expected_sites: int, pooled: Path | None) -> None:
    """Run the folder's study, or go on from its checkpoint."""
    study, checkpoint = load_study(folder.study), folder.restore()
    run = checkpoint.facts["run"] if checkpoint else uuid.uuid4().hex
    federation = Federation(grid, study.federation, Setup(run=run, cohort=study.cohort))
    try:
        if checkpoint:
            prepared = Prepared.model_validate_json(checkpoint.facts["prepared"])
            federation.setup = federation.setup.with_inputs(prepared.inputs)
            federation.enrol(prepared.sites)
        else:
            federation.gather(expected_sites)
            prepared = prepare(federation, study)
            checkpoint = Checkpoint({"run": run, "prepared": prepared.model_dump_json()})
            folder.end_round("preprocessing", 1, federation.take_traffic(), checkpoint)
        if not folder.metrics.exists():
            summaries.show_cohort(prepared)
            _Phases(federation, study, prepared, folder, pooled).run(checkpoint)
    finally:
        folder.flush()
    received = federation.deliver(Deliver.carrying(load_model(folder.model)))
    if missed := sorted(set(prepared.sites) - set(received)):
        log.warning(
            "The final model did not reach %s. Send them %s.", ", ".join(missed), folder.model
        )
    folder.discard_state()


class _Phases:
    def __init__(
        self,
        federation: Federation,
        study: Study,
        prepared: Prepared,
        folder: RunFolder,
        pooled: Path | None,
    ) -> None:
        self._federation = federation
        self._study = study
        self._prepared = prepared
        self._folder = folder
        self._pooled = pooled
        self._members: dict[Member, bytes] = {}

    def run(self, checkpoint: Checkpoint) -> None:
        study, prepared = self._study, self._prepared
        reference = load_reference(study, prepared.inputs, self._pooled)
        network = None
        if study.network.model != "none":
            network = self._train_network(reference, checkpoint)

        fusion = None
        if reference and study.trees.mode == "central":
            if network:
                self._train_trees(reference, use_held_out=False)
                fusion = self._fuse()
            if not network or reference.held_out.any():
                self._train_trees(reference, use_held_out=True)
        model = self._model(fusion)
        metrics = {
            "flame_version": __version__,
            "synthetic": study.synthetic,
            "pooled_rows": bool(self._pooled),
            "target": study.target,
            "classes": prepared.inputs.classes,
            "features": [feature.name for feature in prepared.inputs.features],
            **prepared.model_dump(exclude={"inputs"}),
            "network": network,
            "fusion": {"weights": model.manifest.weights, **(fusion.record if fusion else {})},
            "test": self._evaluate(model),
        }
        self._folder.flush()
        model.save(self._folder.model)
        self._folder.write_metrics(metrics)
        summaries.show_results(metrics)

    def _train_network(self, reference: Reference | None, checkpoint: Checkpoint) -> dict[str, int]:
        from flame_server.network_training import NetworkTraining  # imports torch

        training = NetworkTraining(self._federation, self._study, self._prepared, checkpoint)
        try:
            training.run(reference, self._folder)
        except DivergedError:
            if training.progress.best_round:
                self._members["network"] = training.member()
                self._model().save(self._folder.model)
                log.warning("The last sound network is kept in %s.", self._folder.model)
            raise
        self._members["network"] = training.member()
        return {"rounds": training.progress.rounds, "kept_round": training.kept_round}

    def _train_trees(self, reference: Reference, *, use_held_out: bool) -> None:
        schema, rows = self._prepared.inputs, ~reference.held_out | use_held_out
        number = 2 if "trees" in self._members else 1
        log.info("Training LightGBM on %s rows of %s.", f"{rows.sum():,}", reference.source)
        self._federation.take_traffic()
        self._members["trees"] = train_trees(
            schema.tree_inputs(reference.table[rows], reference.source),
            reference.labels[rows],
            schema.input_fills,
            len(schema.classes),
            self._study.trees,
            self._study.seed,
        )
        self._folder.end_round("trees", number, self._federation.take_traffic())

    def _fuse(self) -> Fusion:
        fusion = fuse(self._federation, self._model(), self._study.fusion, self._study.seed)
        self._folder.end_round("fusion", 1, self._federation.take_traffic())
        return fusion

    def _model(self, fusion: Fusion | None = None) -> Model:
        study, members = self._study, self._members
        manifest = Manifest(
            target=study.target,
            id=self._prepared.id,
            synthetic=study.synthetic,
            table=TableFormat(sheet=study.sheet, columns=study.columns, missing=study.missing),
            inputs=self._prepared.inputs,
            architecture=study.network.architecture,
            weights=fusion.weights if fusion else dict.fromkeys(members, 1 / len(members)),
        )
        return Model(manifest, members)

    def _evaluate(self, model: Model) -> dict[str, Any] | None:
        if not any(self._prepared.rows["test"]):
            return None
        members = tuple(model.members)
        totals = self._federation.sum(Score.carrying(model, members=members))
        traffic = self._federation.take_traffic()
        self._folder.end_round("evaluation", 1, traffic)
        if not (rows := int(totals["confusion"][0].sum())):
            return None
        scored = zip((*members, "fused"), totals["confusion"], totals["histograms"], strict=True)
        classes, seed = self._prepared.inputs.classes, self._study.seed
        models = {name: summarise(cells, bins, classes, seed) for name, cells, bins in scored}
        return {"rows": rows, "sites": traffic.sites, "models": models}
