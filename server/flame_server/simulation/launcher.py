"""Running a staged study: over the gRPC link here, or through any other `Runtime`."""

import json
import shutil
import time
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from flwr.app import UserConfig
from flwr.serverapp import Grid

from flame_common.data.exports.dictionary import keep_dictionary
from flame_common.errors import FlameError
from flame_common.protocol import kit
from flame_common.protocol.kit import Kit
from flame_common.protocol.masking.keys import digest
from flame_common.study import Study
from flame_common.study.file import dump_settings, load_study, update
from flame_common.system.files import write_atomically
from flame_common.system.terminal import log
from flame_server.federation.authority import SERVER, Authority
from flame_server.federation.link.service import open_link
from flame_server.output.csv import write_csv
from flame_server.simulation import demo
from flame_server.simulation.hospitals import Hospitals
from flame_server.simulation.staging import Stage, stage
from flame_server.storage.folder import RunFolder

# Given the authority, each site's node config and the run config, runs the ServerApp to its end.
Runtime = Callable[[Authority, list[dict[str, str]], UserConfig], None]
_START_SECONDS = 300


def run_simulation(
    study_file: Path | None,
    overrides: Mapping[str, Any],
    out: Path | None,
    scratch: Path,
    runtime: Runtime,
) -> RunFolder:
    folder = RunFolder.choose(out)
    existed = folder.path.exists()
    study = load_study(study_file, overrides)
    is_demo = not (study_file or study.data or study.target)
    if is_demo:
        log.info("Running the demo on a synthetic cohort. Use --data and --target for your own.")
        settings = demo.write_study(scratch / "synthetic")
        study = load_study(None, {**settings, **overrides})
    staged = stage(study, scratch)
    folder.create(staged.study)
    try:
        if is_demo:
            _keep_demo_table(staged, scratch / "synthetic", folder)
        write_csv(folder.path / "split.csv", staged.split())
        authority = Authority.create(scratch / "kits", "127.0.0.1", 0, days=365)
        kits = {name: authority.folder / f"site-{n}" for n, name in enumerate(staged.tables)}
        authority.add(kits)
        sites = [
            {
                "kit": str(kits[name]),
                "data": str(table),
                "state": str(kits[name] / "state"),
                "models": "",
            }
            for name, table in staged.tables.items()
        ]
        _equip(sites, staged.study)
        config = {"out": str(folder.path), "pooled": str(staged.pooled or "")}
        runtime(authority, sites, {**config, "sites": len(sites)})
    except FlameError:
        # Nothing was trained, so let the corrected command use the same --out.
        if len(folder.rounds.read_text().splitlines()) <= 1:
            shutil.rmtree(folder.path)
            if existed:
                folder.path.mkdir()
        raise
    if staged.study.is_folded and folder.metrics.exists():
        has_folds = bool(json.loads(folder.metrics.read_bytes())["fold_rows"])
        write_csv(folder.path / "split.csv", staged.split(has_folds=has_folds))
    keep_dictionary(study.data, folder.model)
    if staged.study.privacy.epsilon and staged.study.privacy.seeded_noise:
        log.warning("With privacy.seeded_noise the noise is known, so this run protects nobody.")
    log.info("The run is in %s", folder.path)
    return folder


def _equip(sites: list[dict[str, str]], study: Study) -> None:
    """Give each site a policy that lets any study run, and a secret that follows the seed.

    Under ε a site draws its own secret instead, as a real one always does.
    """
    policy = (
        b"{min_sites: 1, min_cohort: 1, require_masking: false, max_delta: 0.5, "
        b"min_cell_noise: 0, release_metrics: true, allow_site_folds: true, "
        b"allow_shared_noise: true}"
    )
    for number, site in enumerate(sites):
        Path(site["kit"], kit.POLICY).write_bytes(policy)
        if study.privacy.seeded_noise or not study.privacy.epsilon:
            secret = digest(f"simulation {study.seed} {number}")
            write_atomically(Path(site["state"], kit.SECRET), secret)


def _keep_demo_table(staged: Stage, tables: Path, folder: RunFolder) -> None:
    """Copy it into the run, so that `flame predict` has a file to try and study.yaml reruns."""
    shutil.copytree(tables, folder.path / tables.name)
    (cohort,) = staged.study.data
    folder.write_study(update(staged.study, data=(Path(tables.name, cohort.name),)))


def over_the_link(hospitals: Hospitals, coordinate: Callable[[Grid, UserConfig], None]) -> Runtime:
    def run(authority: Authority, sites: list[dict[str, str]], run_config: UserConfig) -> None:
        server = Kit.open(authority.folder / SERVER, "server")
        with open_link(server, "127.0.0.1:0", patient=False) as (grid, port):
            settings = dump_settings(update(server.settings, role="site", port=port)).encode()
            for site in sites:
                write_atomically(Path(site["kit"], kit.SETTINGS), settings)
            hospitals.start(sites)
            import_module("flame_common.networks")  # torch, while the hospitals are starting
            connected: set[str] = set()
            deadline = time.monotonic() + _START_SECONDS
            while len(connected) < len(sites):
                if hospitals.process.poll() is not None or time.monotonic() > deadline:
                    raise FlameError("The hospital processes did not start.")
                connected = grid.wait_for_change(connected, timeout=0.5)
            coordinate(grid, run_config)

    return run
