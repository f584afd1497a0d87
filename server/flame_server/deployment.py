"""Opening a run for real hospitals, and `flame serve`."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from flame_common.errors import FlameError
from flame_common.kit import Kit
from flame_common.settings_file import load_study, update
from flame_common.study import FederationSettings, Study
from flame_common.terminal import log, some
from flame_server.app import run_on
from flame_server.defaults import resolve_defaults
from flame_server.federation import QuorumError
from flame_server.link.grid import LinkGrid
from flame_server.link.service import open_link
from flame_server.preprocessing import Prepared
from flame_server.reference import read_reference
from flame_server.roster import RosterFile
from flame_server.run_folder import RunFolder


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
    if not study.target:
        raise FlameError("Name the column to predict with --target, or in a study file.")
    study = resolve_defaults(update(study, data=(), sites=None), may_pool=False)
    if stored and (folder.state.exists() or folder.metrics.exists()):
        _check_unchanged(study, load_study(stored), out)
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


def serve(
    study_file: Path | None,
    overrides: Mapping[str, Any],
    kit_folder: Path,
    out: Path,
    *,
    resume: bool,
    listen: str | None,
) -> None:
    kit, roster = Kit.open(kit_folder, "server"), RosterFile(kit_folder)
    folder, study = plan_run(study_file, overrides, out, resume=resume)
    if folder.is_complete:
        log.info("The study in %s has finished already.", out)
        return
    provisioned = len(roster.current().sites)
    if (study.federation.quorum or 1) > provisioned:
        raise FlameError(
            f"The quorum is {study.federation.quorum or 1}, but {kit_folder} lists {provisioned} "
            "sites. Lower federation.quorum, or add sites with `flame provision`."
        )
    address = listen or kit.settings.address
    if not listen and not kit.settings.is_loopback:
        address = f"[::]:{kit.settings.port}"  # the name that hospitals dial may be a firewall's
    welcome = study.cohort.model_dump_json().encode()
    with open_link(kit, address, patient=True, welcome=welcome) as (grid, _):
        folder.create(study, resume=resume)
        log.info("Study '%s' is listening on %s.", study.name, address)
        if saved := folder.read_checkpoint():
            sites = Prepared.model_validate_json(saved[0].facts["prepared"]).sites
            log.info("Resuming from the last finished round.")
            settings = update(
                study.federation, quorum=study.federation.to_go_on(len(sites)), wait=0
            )
            if not folder.metrics.exists():
                _wait_for_sites(grid, roster, settings, sites)
        else:
            _wait_for_sites(grid, roster, study.federation)
        try:
            run_on(grid, {"out": str(out), "sites": len(grid.connected())})
        except QuorumError as error:
            raise FlameError(f"{error}\nWhen that is put right, add --resume to go on.") from None
    log.info("The run is in %s", out)


def _wait_for_sites(
    grid: LinkGrid, roster: RosterFile, settings: FederationSettings, only: Collection[str] = ()
) -> None:
    connected: set[str] = set()
    shown, quorum_since = None, None
    while True:
        expected = set(only or roster.current().sites)
        here, awaited = sorted(connected & expected), sorted(expected - connected)
        if (here, awaited) != shown:
            shown = here, awaited
            log.info("Here: %s. Awaited: %s.", some(here) or "nobody", some(awaited) or "nobody")
        if len(here) < (settings.quorum or len(expected)):
            quorum_since = None
        elif quorum_since is None:
            quorum_since = time.monotonic()
        if quorum_since and (not awaited or time.monotonic() - quorum_since >= settings.wait):
            return
        connected = grid.wait_for_change(connected, timeout=0.2)
