"""The results that go to every hospital with the model. They hold no site's own figures."""

import json
import re
import tempfile
from pathlib import Path, PurePath

import yaml

from flame_common.computations.control import MAX_RESULT_BYTES, RESULT_FILES
from flame_common.members.registry import MEMBERS
from flame_common.scoring.hospitals import without_own_figures
from flame_common.system.terminal import log
from flame_server.output.report import report_of
from flame_server.preprocessing.agreement import AT_TOO_FEW_SITES
from flame_server.storage.files import RunFiles
from flame_server.storage.record import Json, RunRecord

_NOTICE = (
    "This is the hospitals' copy. It leaves out any site's own figures, warnings about single "
    "sites, and the columns that only some sites have. The admin's report has those."
)
# Each key of metrics.json is in one of these two. One that is in neither stays with the admin.
SHARED = frozenset(
    {
        *("format_version", "flame_version", "begun_by", "synthetic", "pooled_rows", "privacy"),
        *("target", "classes", "outcome", "features", "sites", "id", "scope", "conversion"),
        *("rows", "fold_rows", "exclusions", "flow", "unlabelled", "table1"),
        *MEMBERS,
        *("fusion", "refitted", "importance", "inference", "giveaways"),
        *("test", "held_out", "warnings", "left_out"),  # each less what is about one site
    }
)
ADMIN_ONLY = frozenset({"sites_alone"})
# The same for the keys of `test` and `held_out`.
SHARED_FIGURES = frozenset(
    {
        *("rows", "patients", "sites", "names", "conversion", "event", "risk_class"),
        *("cell_noise", "min_patients", "withheld_classes", "models", "curves", "mcnemar"),
        *("hospitals", "headline_auc", "subgroups", "withheld_groups", "lost_subgroups"),
        *("kind", "withheld", "events", "competing", "horizon", "observed", "withheld_horizons"),
        *("incidence", "deviation", "is_clipped"),
    }
)


def shared_results(path: Path) -> dict[str, bytes]:
    """By file name. The report is drawn afresh from the other files, so it can show no more."""
    run = RunRecord(path).refresh()
    with tempfile.TemporaryDirectory() as scratch:
        copy = RunFiles(Path(scratch))
        copy.metrics.write_text(json.dumps(_metrics(run.metrics), indent=1))
        copy.study.write_text(yaml.safe_dump(_study(run.study), sort_keys=False))
        rounds = (_round(each, run.metrics["sites"]) for each in run.rounds)
        copy.rounds.write_text("".join(f"{json.dumps(each)}\n" for each in rounds))
        files = {file.name: file.read_bytes() for file in copy.path.iterdir()}
        if run.files.report.exists():
            page = report_of(RunRecord(copy.path, run.name).refresh(), model_from=path)
            files[copy.report.name] = page.encode(errors="replace")
    tables = (path / name for name in RESULT_FILES if name.endswith(".csv"))
    files |= {table.name: table.read_bytes() for table in tables if table.exists()}
    for name in [name for name, data in files.items() if len(data) > MAX_RESULT_BYTES]:
        log.warning("%s is too large to send to the sites with the model.", name)
        del files[name]
    return files


def _metrics(metrics: Json) -> Json:
    shared = {key: value for key, value in metrics.items() if key in SHARED}
    if metrics.get("scope", {}).get("fold_sites"):  # each fold's counts are then one hospital's
        shared["fold_rows"] = [{} for _ in metrics["fold_rows"]]
    held_out = metrics.get("held_out")
    fewest = max(metrics.get("scope", {}).get("min_sites", 0), 2)
    if held_out and held_out["sites"] < fewest:
        shared["held_out"] = None
    for key in ("test", "held_out"):
        if shared.get(key):
            figures = without_own_figures(shared[key], fewest).items()
            shared[key] = {name: value for name, value in figures if name in SHARED_FIGURES}
    names_a_site = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, metrics['sites']))})(?!\w)")
    shared["warnings"] = [*(w for w in metrics["warnings"] if not names_a_site.search(w)), _NOTICE]
    shared["left_out"] = {
        name: why for name, why in metrics["left_out"].items() if why != AT_TOO_FEW_SITES
    }
    return shared


def _study(study: Json) -> Json:
    """Without the coordinator's folders."""
    if reference := study["trees"].get("reference"):
        return study | {"trees": study["trees"] | {"reference": PurePath(reference).name}}
    return study


def _round(record: Json, sites: list[str]) -> Json:
    """A site sees who is in each sum, but not why another is missing."""
    missing = {name: "was absent" for name in record.get("missing", ()) if name in sites}
    return record | {"missing": missing}
