"""`flame-client check`: would the kit, the connection and the table do? It sends no data."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import grpc
import pandas as pd

from flame_client.commands.leaving import could_leave
from flame_client.link.stream import open_channel
from flame_client.link.troubleshooting import diagnose
from flame_client.site import advice
from flame_client.site.database import Database
from flame_client.site.policy import Policy
from flame_common.data.cohort import Cohort
from flame_common.data.columns import NEVER_FEATURES, Kind
from flame_common.data.isolation import check_isolation
from flame_common.data.mapping import MAPPING, SiteMapping
from flame_common.data.sentinels import check_sentinels
from flame_common.errors import FlameError
from flame_common.protocol.kit import KEY, Kit
from flame_common.study import CohortSettings, TableFormat
from flame_common.system.files import safer_mode
from flame_common.system.terminal import log, some
from flame_common.tables import find_columns
from flame_common.transport.link import CHECK, SERVICE, VERSION

T = TypeVar("T")


def check(
    kit_folder: Path,
    data: Path | Database | None,
    state: Path,
    policy_file: Path | None,
    study: CohortSettings | None,
) -> bool:
    """Report on each part, and return whether all is well."""
    problems = []

    def attempt(part: str, test: Callable[[], tuple[T, str]]) -> T | None:
        try:
            result, finding = test()
        except FlameError as error:
            problems.append(part)
            log.info("PROBLEM  %s: %s", part, error)
            return None
        log.info("OK       %s: %s", part, finding)
        return result

    if kit := attempt("Kit", lambda: _kit(kit_folder)):
        attempt("State folder", lambda: _state(state))
        study = attempt("Connection", lambda: _connection(kit)) or study
    file = data.file if isinstance(data, Database) else data
    mapping = attempt("Mapping", lambda: _mapping(kit_folder, file)) or SiteMapping()
    policy = attempt("Policy", lambda: _policy(kit_folder, policy_file, study, mapping))
    if data:
        table = None
        if isinstance(data, Path):
            table = attempt("Table", lambda: _table(data, study, mapping, policy))
        elif attempt("Database", lambda: (True, data.check())):
            table = attempt("Table", lambda: _queried(data, state, study, mapping, policy))
        if policy and table is not None:
            _show_what_could_leave(table, policy)
    else:
        log.info("No table was checked; give it with --data.")
    return not problems


def _kit(folder: Path) -> tuple[Kit, str]:
    kit = Kit.open(folder, "site")
    finding = f"{kit.name}, valid until {kit.certificate.not_valid_after_utc:%Y-%m-%d}."
    # Mail and zip files drop the modes that the kit was written with.
    if mode := safer_mode(folder / KEY):
        finding += f" Other users may be able to read its key: run `chmod {mode} {folder / KEY}`."
    return kit, finding


def require_writable(folder: Path, flag: str) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FlameError(f"Cannot write in {folder}: {error.strerror}. Use {flag}.") from None


def _state(folder: Path) -> tuple[None, str]:
    require_writable(folder, "--state")
    return None, f"{folder} can be written."


def _connection(kit: Kit) -> tuple[CohortSettings, str]:
    with open_channel(kit) as channel:
        ask: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{SERVICE}/{CHECK}")
        try:
            welcome = ask(b"", timeout=10, metadata=VERSION)
        except grpc.RpcError as error:
            refused = error.code() is grpc.StatusCode.PERMISSION_DENIED
            raise FlameError(error.details() if refused else diagnose(kit)) from None
    study = CohortSettings.model_validate_json(welcome)
    return study, f"{kit.settings.address} runs '{study.name}', which predicts '{study.target}'."


def _mapping(kit: Path, data: Path | None) -> tuple[SiteMapping, str]:
    mapping = SiteMapping.read(kit).beside(data) if data else SiteMapping.read(kit)
    return mapping, f"{mapping.summary()}." if mapping else f"{kit / MAPPING} maps nothing."


def _policy(
    kit: Path, file: Path | None, study: CohortSettings | None, mapping: SiteMapping
) -> tuple[Policy, str]:
    policy = Policy.read(kit, file).under(mapping)
    if study:
        policy.check_study(study)
    return policy, f"{policy.summary()}."


def _queried(
    database: Database,
    state: Path,
    study: CohortSettings | None,
    mapping: SiteMapping,
    policy: Policy | None,
) -> tuple[Cohort | pd.DataFrame, str]:
    """The rows stay in the state folder, but apart from those of a study that is running."""
    require_writable(state, "--state")
    with tempfile.TemporaryDirectory(dir=state) as folder:
        return _table(database.snapshot(Path(folder), "check"), study, mapping, policy)


def _table(
    data: Path, study: CohortSettings | None, mapping: SiteMapping, policy: Policy | None
) -> tuple[Cohort | pd.DataFrame, str]:
    if not data.is_file():
        raise FlameError(f"There is no file {data}. Check --data.")
    if not study:
        later = "try again when the server is up, or give the study's file with --study."
        try:
            frame = mapping.read_table(data, TableFormat(), as_text=(), expect=()).frame
        except FlameError as error:  # a study can name the sheet, or the columns of a bare file
            raise FlameError(f"{error} The study may settle this: {later}") from None
        rows, columns = frame.shape
        return frame, f"{rows:,} rows and {columns} columns can be read. For a full check, {later}"
    cohort = Cohort.read(data, study, mapping)
    cohort.check()
    check_sentinels(cohort, study.real_values, (policy or Policy()).forbids)
    check_isolation(cohort, data, mapping, (policy or Policy()).forbids)
    if policy:
        policy.check_cohort(cohort)
    classes = ", ".join(f"{name} ({n:,})" for name, n in cohort.labels.value_counts().items())
    unused = (*NEVER_FEATURES, Kind.EMPTY)
    left_out = [f"{name} ({kind})" for name, kind in cohort.kinds.items() if kind in unused]
    left_out += [f"{n} (ignored)" for n in sorted(find_columns(cohort.table.columns, study.ignore))]
    finding = (
        f"{cohort.summary()}. Classes: {classes}. Left out: {some(left_out, 30) or 'nothing'}."
    )
    return cohort, finding


def _show_what_could_leave(table: Cohort | pd.DataFrame, policy: Policy) -> None:
    if isinstance(table, Cohort):
        advice.warn(advice.on_rare_labels(table, policy.min_patients))
        lines = list(could_leave(table, policy))
    else:
        names = ", ".join(name for name in table.columns if not policy.forbids(name))
        lines = [f"Column names: {names}", "Which labels could leave depends on the study."]
    log.info("\nWhat could leave in the clear (the policy's forbidden_columns keeps one at home):")
    for line in lines:
        log.info("  %s", line)
