"""Training each of a study's members, and keeping them in its checkpoint."""

from functools import cached_property
from pathlib import Path

import numpy as np

from flame_common.members.linear import fitting as linear_fitting
from flame_common.members.trees.central import train_trees
from flame_common.members.trees.federated import GROWER_ARRAYS, TreeTraining
from flame_common.model import MEMBER_FILES, Manifest, Member, Model
from flame_common.study import TableFormat
from flame_common.system.terminal import log
from flame_server.federation.federation import DivergedError
from flame_server.run.context import OngoingRun
from flame_server.run.reference import Reference, load_reference
from flame_server.storage.folder import Checkpoint


class Members:
    def __init__(self, run: OngoingRun) -> None:
        study, prepared, checkpoint = run.study, run.prepared, run.resumed
        self._run, self._study, self._prepared = run, study, prepared
        self.facts = dict(checkpoint.facts)
        self._files: dict[Member, bytes] = {
            name: checkpoint.arrays[name].tobytes()
            for name in MEMBER_FILES
            if name in checkpoint.arrays
        }
        self._grower_arrays = {
            n: a for n, a in checkpoint.arrays.items() if n.startswith(GROWER_ARRAYS)
        }
        self._reference: Reference | None = None
        self._refits = study.fusion.refit and prepared.can_refit

    def model(self) -> Model:
        study, files = self._study, self._files
        fusion = self.facts.get("fusion", {"weights": dict.fromkeys(files, 1 / len(files))})
        manifest = Manifest(
            target=study.target,
            id=self._prepared.id,
            synthetic=study.synthetic,
            table=TableFormat(sheet=study.sheet, columns=study.columns, missing=study.missing),
            inputs=self._prepared.inputs,
            architecture=study.network.architecture,
            **{key: value for key, value in fusion.items() if key != "record"},
        )
        return Model(manifest, files)

    def train(self, pooled: Path | None) -> None:
        study, files = self._study, self._files
        self._reference = load_reference(study, self._prepared.inputs, pooled)
        if study.network.model != "none" and "network" not in files:
            self._train_network()
        if study.trees.mode == "central" and "trees" not in files:
            self._train_central_trees(use_held_out=False)
        if study.trees.mode == "federated" and "trees" not in files:
            files["trees"], facts = self._trees.run()
            self.facts["trees"] = {
                "mode": "federated",
                "cell_noise": study.privacy.cell_noise,
                **facts,
            }
            self._run.folder.save(self._checkpoint())
        if study.linear.enabled and "linear" not in files:
            linear, penalty = linear_fitting.search_penalty(
                self._run.federation.sum,
                self._run.federation.setup,
                self._prepared.class_counts(),
                study.linear.penalty,
            )
            files["linear"], self.facts["linear"] = linear.to_bytes(), {"penalty": penalty}
            self.end_phase("linear")

    def refit(self) -> None:
        """Validation rows have made their choices, so they can now be learnt from."""
        steps = {
            "network": self._refit_network,
            "trees": self._refit_trees,
            "linear": self._refit_linear,
        }
        for member in self._files:
            if member not in (done := self.facts.get("refitted", [])):
                steps[member]()
                self.facts["refitted"] = [*done, member]
                self._run.folder.save(self._checkpoint())

    def end_phase(self, phase: str, number: int = 1) -> None:
        self._run.end_round(phase, number, self._checkpoint())

    def _checkpoint(self, grower: Checkpoint | None = None) -> Checkpoint:
        if grower:
            self.facts |= grower.facts
            self._grower_arrays = grower.arrays
        files = {str(name): np.frombuffer(data, np.uint8) for name, data in self._files.items()}
        return Checkpoint(dict(self.facts), files | self._grower_arrays)

    @cached_property
    def _trees(self) -> TreeTraining:
        return TreeTraining(self._run, self._checkpoint)

    def _train_network(self) -> None:
        # These import torch, which a study without a network need not wait for.
        from flame_common.members.network.dp_sgd import PrivateTraining
        from flame_common.members.network.training import NetworkTraining

        kind = PrivateTraining if self._study.privacy.epsilon else NetworkTraining
        training = kind(self._run)
        try:
            training.run(self._reference)
        except DivergedError:
            if training.kept_round:
                self._files["network"] = training.member()
                self.model().save(self._run.folder.model)
                log.warning("The last sound network is kept in %s.", self._run.folder.model)
            raise
        self._files["network"] = training.member()
        self.facts["network"] = {"rounds": training.rounds, "kept_round": training.kept_round}
        self._run.folder.save(self._checkpoint())

    def _train_central_trees(self, *, use_held_out: bool) -> None:
        reference, schema = self._reference, self._prepared.inputs
        assert reference
        rows = ~reference.held_out | use_held_out
        log.info("Training LightGBM on %s rows of %s.", f"{rows.sum():,}", reference.source)
        self._run.federation.take_traffic()
        self._files["trees"] = train_trees(
            schema.tree_inputs(reference.table[rows], reference.source),
            reference.labels[rows],
            schema.input_fills,
            len(schema.classes),
            self._study.trees,
            self._study.seed,
        )
        self.facts["trees"] = {"mode": "central"}
        self.end_phase("trees", 1 + use_held_out)

    def _refit_network(self) -> None:
        if self._refits:
            from flame_common.members.network.refit import refit_network

            self._files["network"] = refit_network(self._run, self._files["network"])

    def _refit_trees(self) -> None:
        if self._study.trees.mode == "federated" and self._refits:
            self._files["trees"] = self._trees.refit(self.facts["trees"])
        elif (
            self._study.trees.mode == "central"
            and self._reference
            and self._reference.held_out.any()
        ):
            self._train_central_trees(use_held_out=True)

    def _refit_linear(self) -> None:
        self._files["linear"] = linear_fitting.converge(
            self._run.federation.sum,
            self._run.federation.setup,
            self.model().linear,
            self.facts["linear"]["penalty"],
            self._prepared.class_counts(),
            refit=self._refits,
        ).to_bytes()
        self._run.end_round("refit", member="linear")
