"""`flame serve`."""

import re
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from flame_common.errors import DivergedError, FlameError, QuorumError
from flame_common.protocol.kit import Kit
from flame_common.study import FederationSettings
from flame_common.study.file import update
from flame_common.system.terminal import log, some
from flame_server.analyses.held_out import name_held_out
from flame_server.app import run_on
from flame_server.federation.link.grid import LinkGrid
from flame_server.federation.link.service import open_link
from flame_server.federation.roster import RosterFile
from flame_server.federation.spending import Spending
from flame_server.run.checkpoint import Checkpoint
from flame_server.run.phases import phases_of
from flame_server.run.planning import plan_run
from flame_server.run.status import Status
from flame_server.storage.folder import WriteError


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
    saved, settings = folder.read_checkpoint(), study.federation
    enrolled = Checkpoint.unpack(saved[0]).prepared.sites if saved else ()
    study = study if enrolled else name_held_out(study, roster.current().sites)
    held_out = () if enrolled else study.split.held_out
    if enrolled:  # the study itself then waits for the rest
        quorum = settings.to_go_on(len(enrolled))
        settings = update(settings, quorum=quorum, wait=0)
    must_gather = not folder.metrics.exists()  # else only the model's delivery is left
    if must_gather and (settings.quorum or 1) > (known := len(_expected(roster, enrolled))):
        raise FlameError(
            f"The study needs {settings.quorum or 1} sites, but only {known} of those in "
            f"{kit_folder} can take part. Lower federation.quorum, or see `flame provision`."
        )
    address = _listening_address(kit, listen)
    welcome = study.cohort.model_dump_json().encode()
    with open_link(kit, address, patient=True, welcome=welcome) as (grid, _):
        folder.create(study, resume=resume)
        log.info("Study '%s' is listening on %s.", study.name, address)
        if enrolled:
            log.info(
                "Resuming %s. Missing sites get %g s more once enough are here.",
                "from the last finished round" if must_gather else "to send the model out",
                study.federation.wait,
            )
        try:
            status = Status(folder, grid.statuses, Spending(study.privacy), phases_of(study))
            with status.publishing("waiting", "running", lambda: _expected(roster, enrolled)):
                sites = (
                    _wait_for_sites(grid, roster, settings, enrolled, held_out)
                    if must_gather
                    else 0
                )
            partners = ",".join(roster.current().sites)
            run_on(grid, {"out": str(out), "sites": sites, "partners": partners})
        except DivergedError as error:  # a started run cannot change its learning rate
            raise FlameError(f"{error}\nThen start again with another --out.") from None
        except (QuorumError, WriteError) as error:
            raise FlameError(f"{error}\nWhen that is put right, add --resume to go on.") from None
        except KeyboardInterrupt:
            log.info("Every finished round is saved. Add --resume to go on.")
            raise
    log.info("The run is in %s", out)


def _listening_address(kit: Kit, listen: str | None) -> str:
    if not listen:
        # Every interface, since the name that hospitals dial may be a firewall's.
        return kit.settings.address if kit.settings.is_loopback else f"[::]:{kit.settings.port}"
    parts = re.fullmatch(r"(\[.+\]|[\w.-]+):(\d+)", listen)
    if not parts or not 0 < int(parts[2]) < 65536:
        raise FlameError(f"--listen '{listen}' must be an address and a port, like 0.0.0.0:8443.")
    return listen


def _expected(roster: RosterFile, enrolled: Collection[str]) -> set[str]:
    return {name for name in roster.current().sites if name in enrolled or not enrolled}


def _wait_for_sites(
    grid: LinkGrid,
    roster: RosterFile,
    settings: FederationSettings,
    enrolled: Collection[str],
    held_out: Collection[str],
) -> int:
    """Show who is there until the study can start, and return how many that is."""
    connected: set[str] = set()
    shown, quorum_since = None, None
    while True:
        expected = _expected(roster, enrolled)
        here, awaited = sorted(connected & expected), sorted(expected - connected)
        if (here, awaited) != shown:
            shown = here, awaited
            log.info("Here: %s. Awaited: %s.", some(here) or "nobody", some(awaited) or "nobody")
        needed = settings.quorum + len(held_out) if settings.quorum else len(expected) or 1
        if len(here) < needed or not connected.issuperset(held_out):
            quorum_since = None
            grid.statuses.count_down(None)
        elif quorum_since is None:
            quorum_since = time.monotonic()
            grid.statuses.count_down(settings.wait)
            if awaited and settings.wait:
                log.info("That is a quorum. The others have %g s to join.", settings.wait)
        if quorum_since and (not awaited or time.monotonic() - quorum_since >= settings.wait):
            return len(here)
        connected = grid.wait_for_change(connected, timeout=0.2)
