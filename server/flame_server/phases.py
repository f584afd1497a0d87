"""From agreed features to a scored model: network, trees, fusion, evaluation."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from flame_common import __version__
from flame_common.model import MEMBER_FILES, Manifest, Member, Model
from flame_common.study import Study, TableFormat
from flame_common.terminal import log
from flame_server import summaries
from flame_server.central_trees import train_trees
from flame_server.evaluation import evaluate
from flame_server.federation import DivergedError, Federation
from flame_server.fusion import fuse
from flame_server.preprocessing import Prepared
from flame_server.privacy_plan import PrivacyPlan
from flame_server.reference import Reference, load_reference
from flame_server.run_folder import Checkpoint, RunFolder


class Phases:
    """Each phase's result is saved as it ends, so a resumed study asks for nothing twice."""

    def __init__(
        self,
        federation: Federation,
        study: Study,
        prepared: Prepared,
        folder: RunFolder,
        checkpoint: Checkpoint,
    ) -> None:
        self._federation, self._study, self._prepared = federation, study, prepared
        self._folder, self._resumed = folder, checkpoint
        self._facts = dict(checkpoint.facts)
        self._members: dict[Member, bytes] = {
            name: checkpoint.arrays[name].tobytes()
            for name in MEMBER_FILES
            if name in checkpoint.arrays
        }
        self._noise = PrivacyPlan(study.privacy).whole if study.privacy.epsilon else 0.0

    def run(self, pooled: Path | None) -> None:
        study, prepared, facts = self._study, self._prepared, self._facts
        reference = load_reference(study, prepared.inputs, pooled)
        has_network = study.network.model != "none"
        if has_network and "network" not in self._members:
            self._train_network(reference)
        if reference and study.trees.mode == "central":
            if "trees" not in self._members:
                self._train_trees(reference, use_held_out=not has_network)
            if has_network and "fusion" not in facts:
                self._fuse()
            if has_network and reference.held_out.any():
                self._train_trees(reference, use_held_out=True)

        model = self._model()
        metrics = {
            "flame_version": __version__,
            "synthetic": study.synthetic,
            "pooled_rows": bool(pooled),
            "privacy": study.privacy.model_dump(),
            "target": study.target,
            "classes": prepared.inputs.classes,
            "features": [feature.name for feature in prepared.inputs.features],
            **prepared.model_dump(exclude={"inputs", "min_sites"}),
            "network": facts.get("network"),
            "fusion": {
                "weights": model.manifest.weights,
                **facts.get("fusion", {}).get("record", {}),
            },
            "test": facts["test"] if "test" in facts else self._evaluate(model),
        }
        self._folder.flush()
        model.save(self._folder.model)
        self._folder.write_metrics(metrics)
        summaries.show_results(metrics)

    def _checkpoint(self) -> Checkpoint:
        files = {str(name): np.frombuffer(data, np.uint8) for name, data in self._members.items()}
        return Checkpoint(dict(self._facts), files)

    def _train_network(self, reference: Reference | None) -> None:
        # These import torch, which a study of trees alone need not wait for.
        from flame_server.network_training import NetworkTraining
        from flame_server.private_training import PrivateTraining

        kind = PrivateTraining if self._noise else NetworkTraining
        training = kind(self._federation, self._study, self._prepared, self._resumed)
        try:
            training.run(reference, self._folder)
        except DivergedError:
            if training.kept_round:
                self._members["network"] = training.member()
                self._model().save(self._folder.model)
                log.warning("The last sound network is kept in %s.", self._folder.model)
            raise
        self._members["network"] = training.member()
        self._facts["network"] = {"rounds": training.rounds, "kept_round": training.kept_round}
        self._folder.save(self._checkpoint())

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
        self._folder.end_round("trees", number, self._federation.take_traffic(), self._checkpoint())

    def _fuse(self) -> None:
        self._facts["fusion"] = asdict(
            fuse(self._federation, self._model(), self._study, self._noise)
        )
        self._folder.end_round("fusion", 1, self._federation.take_traffic(), self._checkpoint())

    def _model(self) -> Model:
        study, members, fusion = self._study, self._members, self._facts.get("fusion")
        manifest = Manifest(
            target=study.target,
            id=self._prepared.id,
            synthetic=study.synthetic,
            table=TableFormat(sheet=study.sheet, columns=study.columns, missing=study.missing),
            inputs=self._prepared.inputs,
            architecture=study.network.architecture,
            weights=fusion["weights"] if fusion else dict.fromkeys(members, 1 / len(members)),
        )
        return Model(manifest, members)

    def _evaluate(self, model: Model) -> dict[str, Any] | None:
        if not (self._study.split.test or self._study.split.column):
            return None
        test = self._facts["test"] = evaluate(self._federation, model, self._study, self._noise)
        self._folder.end_round("evaluation", 1, self._federation.take_traffic(), self._checkpoint())
        return test
