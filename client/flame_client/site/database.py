"""Rows from a hospital's database: one query, which the operator alone chooses, and only reads.

The URL may hold a password. No message, log line or exception may quote any part of it.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, quote_plus

import pyarrow as pa
import pyarrow.parquet as pq

from flame_client.site.sql import read_query, require_no_writes
from flame_common.errors import FlameError
from flame_common.system.files import write_atomically
from flame_common.tables.arrays import text_array
from flame_common.tables.limits import check_shape

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

T = TypeVar("T")

PASSWORD = "FLAME_DATABASE_PASSWORD"
_ROWS_AT_ONCE = 10_000
_READ_ONLY = {
    "postgresql": "SET TRANSACTION READ ONLY",
    "sqlite": "PRAGMA query_only = ON",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
    "oracle": "SET TRANSACTION READ ONLY",
}


@dataclass(frozen=True)
class Database:
    url: "URL" = field(repr=False)
    file: Path
    query: str
    has_typed_password: bool

    @classmethod
    def of(cls, data: str, file: Path | None) -> "Database | None":
        """What `--data` and `--query` name, or None for a table's file."""
        if not file:
            if "://" in data:
                raise FlameError("A database's URL needs --query FILE.sql, which gives the rows.")
            return None
        url = _parse(data)
        query, is_typed = read_query(file), bool(url.password or "password" in url.query)
        if url.get_backend_name() not in _READ_ONLY:
            require_no_writes(query, file)
        if url.get_backend_name() == "sqlite":
            # Otherwise a mistyped path would be created as an empty database.
            path = Path((url.database or "").removeprefix("file:")).resolve()
            url = url.set(database=path.as_uri(), query={"mode": "ro", "uri": "true"})
        elif os.environ.get(PASSWORD) and not is_typed:
            url = url.set(password=os.environ[PASSWORD])
        return cls(url, file, query, is_typed)

    def check(self) -> str:
        """Connect, but run no query. Return what the operator should know."""
        self._connected(lambda _: None)
        backend = self.url.get_backend_name()
        said = f"{backend}, by {self.file.name}, "
        if backend in _READ_ONLY:
            said += "read-only."
        else:
            said += "which cannot be made read-only from here. Use an account that may only read."
        if self.has_typed_password:
            said += f" Other users can see a password on the command line: put it in {PASSWORD}."
        return said

    def snapshot(self, state: Path, run: str) -> Path:
        """A file with the query's rows, which stay the same for a run even if the site restarts."""
        which = hashlib.sha256(f"{run} {self.query}".encode()).hexdigest()[:32]
        path = state / "query" / which / self.file.name
        if not path.exists():
            discard_snapshot(state)
            table, packed = self._connected(self._fetch), pa.BufferOutputStream()
            pq.write_table(table, packed, compression="none")
            write_atomically(path, packed.getvalue().to_pybytes(), private=True)
        return path

    def _fetch(self, connection: "Connection") -> pa.Table:
        """Cells are spelt as an export would spell them, so both are read alike."""
        # With no parameters, a % or a :name in the query is left as it is.
        connection.execution_options(stream_results=True, no_parameters=True)
        batches, n_rows = [], 0
        with connection.exec_driver_sql(self.query) as result:
            names = list(result.keys())
            for rows in result.partitions(_ROWS_AT_ONCE):
                n_rows += len(rows)
                check_shape(f"The result of {self.file}", n_rows, len(names))
                columns = [text_array(cells, exact=True) for cells in zip(*rows, strict=True)]
                batches.append(pa.RecordBatch.from_arrays(columns, names))
        if not batches:
            raise FlameError(f"{self.file} gives no rows. Try it in the database's own client.")
        return pa.Table.from_batches(batches)

    def _connected(self, work: Callable[["Connection"], T]) -> T:
        """Work in a transaction that is never committed."""
        from sqlalchemy import NullPool, create_engine

        problem = "Cannot connect to the database ({}). Check the URL in --data, and the password."
        try:
            with create_engine(self.url, poolclass=NullPool).connect() as connection:
                if statement := _READ_ONLY.get(self.url.get_backend_name()):
                    connection.exec_driver_sql(statement)
                problem = "The database did not run the query ({}). Correct the file in --query."
                return work(connection)
        except FlameError:
            raise
        except ImportError as error:
            message = f"The database's driver is not installed ({error.name}). Install it with pip."
        except Exception as error:
            message = problem.format(self._without_url(getattr(error, "orig", None) or error))
        # Raised out here, it has no context for a traceback to show.
        raise FlameError(message)

    def _without_url(self, error: BaseException) -> str:
        url, text = self.url, str(error).strip()
        password = str(url.password or "")
        secrets = [password, quote(password, safe=""), quote_plus(password)]
        if url.get_backend_name() != "sqlite":
            secrets += [value for values in url.normalized_query.values() for value in values]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "…")
        text = re.sub(r"\S*://\S*|\b\d+(\.\d+){3}\b", "…", text)
        for part in filter(None, (url.host, url.port, url.username, url.database)):
            text = re.sub(rf"(?<!\w){re.escape(str(part))}(?!\w)", "…", text)
        return text.partition("\n")[0][:300] or type(error).__name__


def discard_snapshot(state: Path) -> None:
    shutil.rmtree(state / "query", ignore_errors=True)


def _parse(data: str) -> "URL":
    try:
        from sqlalchemy import make_url
    except ImportError:
        raise FlameError("--query needs SQLAlchemy: pip install 'flame-fl[database]'") from None
    try:
        url = make_url(data)
    except Exception:  # its text would quote the URL
        url = None
    # After an @ in a password, the rest of it would be looked up as the host's name.
    if url is None or (url.get_backend_name() != "sqlite" and _has_stray_at(url)):
        raise FlameError(
            "With --query, --data must be a URL such as postgresql://user@host/database or "
            f"sqlite:///file.db. Put the password in {PASSWORD}, where it needs no escaping."
        )
    return url


def _has_stray_at(url: "URL") -> bool:
    return "@" in f"{url.host}{url.database}"
