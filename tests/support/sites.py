"""Real gates with real kits, driven in one process, for tests of what leaves a site."""

import json
from pathlib import Path

import yaml

from flame_common.protocol.kit import SECRET
from flame_common.protocol.masking.keys import digest
from flame_common.protocol.requests import Setup
from flame_common.study import CohortSettings, FederationSettings
from flame_common.study.defaults import resolve_defaults
from flame_common.study.file import load_study, validate
from flame_common.system.files import write_atomically
from flame_server.app import run_on
from flame_server.federation.authority import Authority
from flame_server.federation.federation import Federation
from flame_server.storage.folder import RunFolder
from support.local import LocalGrid
from support.tables import QUICK, save


def make_sites(folder, tables, **policy):
    """Node configs of deployed sites, with the default policy but for `policy`."""
    authority = Authority.create(folder / "kits", "127.0.0.1", 1, days=1)
    kits = {f"site-{n:03}": authority.folder / f"site-{n}" for n in range(1, len(tables) + 1)}
    authority.add(kits)
    sites = [
        {"kit": str(kit), "data": str(path), "state": str(kit / "state")}
        for kit, path in zip(kits.values(), save(folder, *tables), strict=True)
    ]
    give_secrets(Path(site["state"]) for site in sites)
    for site in sites if policy else ():
        set_policy(site, **policy)
    return sites


def give_secrets(states, seed=0):
    """Those of a simulation's sites, so that the noise, and with it each test, repeats."""
    for number, state in enumerate(states):
        write_atomically(state / SECRET, digest(f"simulation {seed} {number}"), private=True)


def set_policy(site, **policy):
    Path(site["kit"], "policy.yaml").write_text(yaml.safe_dump(policy))


def federate(sites, intercept=None, run="0" * 32, quorum=None, **cohort):
    setup = Setup(run=run, cohort=validate(CohortSettings, {"target": "stage", **cohort}, ""))
    settings = FederationSettings(quorum=quorum, wait=0)
    federation = Federation(LocalGrid(sites, intercept), settings, setup)
    federation.gather(len(sites))
    federation.enrol([federation.grid.name_of(n) for n in federation.grid.get_node_ids()], 1)
    return federation


def audit_entries(site):
    return [
        json.loads(line) for line in Path(site["state"], "audit.jsonl").read_text().splitlines()
    ]


def deploy(folder, sites, intercept=None, **settings):
    """Run or resume a quick study over `sites`. Write `network.rounds` as `network__rounds`."""
    settings = {**QUICK, **{key.replace("__", "."): value for key, value in settings.items()}}
    study = resolve_defaults(load_study(None, settings), may_pool=False)
    RunFolder(folder).create(study, resume=True)
    run_on(LocalGrid(sites, intercept), {"out": str(folder), "sites": len(sites)})
    return json.loads((folder / "metrics.json").read_text())
