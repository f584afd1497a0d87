"""`flame-client check`: would the kit, the connection and the table do? It sends no data."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import grpc

from flame_client.diagnosis import diagnose
from flame_client.link import open_channel
from flame_common import __version__
from flame_common.cohort import Cohort
from flame_common.columns import Kind
from flame_common.errors import FlameError
from flame_common.kit import Kit
from flame_common.link import CHECK, SERVICE
from flame_common.study import CohortSettings
from flame_common.tables import read_table
from flame_common.terminal import log

T = TypeVar("T")


def check(kit_folder: Path, data: Path | None, state: Path, study: CohortSettings | None) -> bool:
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
    if data:
        attempt("Table", lambda: _table(data, study))
    else:
        log.info("No table was checked; give it with --data.")
    return not problems


def _kit(folder: Path) -> tuple[Kit, str]:
    kit = Kit.open(folder, "site")
    return kit, f"{kit.name}, valid until {kit.certificate.not_valid_after_utc:%Y-%m-%d}."


def _state(folder: Path) -> tuple[None, str]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FlameError(f"Cannot write in {folder}: {error.strerror}. Use --state.") from None
    return None, f"{folder} can be written."


def _connection(kit: Kit) -> tuple[CohortSettings, str]:
    with open_channel(kit) as channel:
        ask: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{SERVICE}/{CHECK}")
        try:
            welcome, call = ask.with_call(b"", timeout=10)
        except grpc.RpcError as error:
            refused = error.code() is grpc.StatusCode.PERMISSION_DENIED
            raise FlameError(error.details() if refused else diagnose(kit)) from None
    version = dict(call.initial_metadata())["version"]
    if version != __version__:
        raise FlameError(
            f"The server runs FLAME {version!r} and this site {__version__!r}. "
            "Install the server's version."
        )
    study = CohortSettings.model_validate_json(welcome)
    return study, f"{kit.settings.address} runs '{study.name}', which predicts '{study.target}'."


def _table(data: Path, study: CohortSettings | None) -> tuple[None, str]:
    if not study:
        rows, columns = read_table(data).frame.shape
        return None, (
            f"{rows:,} rows and {columns} columns can be read. To check them against the study, "
            "try again when the server is up, or give its file with --study."
        )
    cohort = Cohort.read(data, study)
    cohort.check()
    classes = ", ".join(f"{name} ({n:,})" for name, n in cohort.labels.value_counts().items())
    unused = (Kind.IDENTIFIER, Kind.DATE, Kind.EMPTY)
    left_out = ", ".join(
        f"{name} ({kind})" for name, kind in cohort.kinds.items() if kind in unused
    )
    return None, f"{cohort.summary()}. Classes: {classes}. Left out: {left_out or 'nothing'}."
