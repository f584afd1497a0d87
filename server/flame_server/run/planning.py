"""Checking a new or resumed run of real hospitals, before anything is written."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flame_common.errors import FlameError
from flame_common.study import Study
from flame_common.study.defaults import resolve_defaults
from flame_common.study.file import load_study, update
from flame_server.run.reference import read_reference
from flame_server.storage.folder import RunFolder


def plan_run(
    study_file: Path | None, overrides: Mapping[str, Any], out: Path, *, resume: bool
) -> tuple[RunFolder, Study]:
    """Check a new or resumed run without writing anything."""
    folder = RunFolder(out)
    started = folder.rounds.exists()
    if started and not resume:
        raise FlameError(
            f"{out} holds a run. Add --resume to go on with it, or give another --out."
        )
    if not started:
        RunFolder.choose(out)
    stored = folder.study if folder.study.exists() else None
    study = load_study(study_file or stored, overrides)
    if not study.target and resume and not stored:
        raise FlameError(f"{out} holds no run to resume. Check --out.")
    if not study.target:
        raise FlameError("Name the column to predict with --target, or in a study file.")
    if study.privacy.seeded_noise:
        raise FlameError("Real sites draw their own noise. Leave privacy.seeded_noise unset.")
    study = resolve_defaults(update(study, data=(), sites=None), may_pool=False)
    if stored and (folder.state.exists() or folder.metrics.exists()):
        started_as = resolve_defaults(load_study(stored), may_pool=False)
        given = study.network.model_dump(exclude_none=True)
        study = update(study, network=update(started_as.network, **given))
        _check_unchanged(study, started_as, out)
    if study.trees.reference:
        read_reference(study.trees.reference, study).check()
    return folder, study


def _check_unchanged(study: Study, stored: Study, out: Path) -> None:
    for key, value in study:
        if key != "federation" and value != getattr(stored, key):
            raise FlameError(
                f"'{key}' differs from {out / 'study.yaml'}, and only federation.* can change in a "
                "started run. Resume with --kit and --out alone, or give another --out."
            )
