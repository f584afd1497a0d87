"""The study that waits for the operator's decision, as the client leaves it in the state folder."""

from collections.abc import Sequence
from pathlib import Path

from flame_client.gate.terms import Terms
from flame_common.errors import FlameError
from flame_common.study import Settings
from flame_common.system.files import write_atomically

_FILE = "waiting-study.json"


class Waiting(Settings):
    terms: Terms
    columns: Sequence[str]
    # The digest of what the operator has read. A study that takes its place must be reviewed.
    seen: str

    @classmethod
    def read(cls, state: Path) -> "Waiting | None":
        try:
            return cls.model_validate_json((state / _FILE).read_bytes())
        except (FileNotFoundError, ValueError):  # the next greeting writes a damaged one again
            return None

    @classmethod
    def require(cls, state: Path) -> "Waiting":
        if not (waiting := cls.read(state)):
            raise FlameError(
                f"No study is waiting in {state}. One appears once `flame-client run` has reached "
                "a server, if the policy has `approval: true`."
            )
        return waiting

    def write(self, state: Path) -> None:
        write_atomically(state / _FILE, self.model_dump_json(indent=1).encode())

    @staticmethod
    def clear(state: Path) -> None:
        (state / _FILE).unlink(missing_ok=True)
