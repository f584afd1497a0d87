"""The Flower ClientApp. Its node config holds `kit`, `data`, and perhaps `state` and `models`."""

import json
import logging
import threading
from contextlib import nullcontext
from functools import cache
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from flame_client.gate import Gate
from flame_client.site.database import Database
from flame_client.site.session import Site
from flame_common.errors import FlameError
from flame_common.protocol.kit import Kit
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.system.terminal import log, showing
from flame_common.transport import flower

app = ClientApp()

_KEYS = ("kit", "data", "state", "models", "policy", "query")
# Sites that share a process also share torch's random state, so they take turns.
_turn = threading.Lock()


@cache
def _gate(
    kit: str,
    data: str,
    state: str = "",
    models: str | None = None,
    policy: str = "",
    query: str = "",
) -> Gate:
    """An empty `models` keeps no model. With a `query`, `data` is a database's URL."""
    Kit.open(Path(kit), "site")  # before the gate makes a state folder inside a mistyped one
    folder = Path(state) if state else Path(kit, "state")
    kept = folder / "models" if models is None else Path(models) if models else None
    database = Database.of(data, Path(query) if query else None)
    site = Site(Path(query or data), folder, kept, database)
    return Gate(site, Path(kit), Path(policy) if policy else None)


def _is_simulated(context: Context) -> bool:
    return context.node_config.keys() == {"partition-id", "num-partitions"}


def gate_of(context: Context) -> Gate:
    config = context.node_config
    if _is_simulated(context) and (listing := flower.simulated_sites(context.run_id)).exists():
        config = json.loads(listing.read_text())[int(config["partition-id"])]
    if "kit" not in config or "data" not in config:
        raise FlameError(
            "This node has no kit or no table. A SuperNode needs --node-config \"kit='FOLDER' "
            "data='FILE'\", and a Ray cluster's machine needs the --shared folder."
        )
    # A SuperNode may serve other apps, with keys of their own.
    return _gate(**{key: str(config[key]) for key in _KEYS if key in config})


@app.query()
@app.train()
@app.evaluate()
def answer(message: Message, context: Context) -> Message:
    # Only Flower's runtimes number their nodes, and there no command of ours shows the log.
    level = logging.ERROR if _is_simulated(context) else logging.INFO
    with _turn, showing(level) if context.node_id else nullcontext():
        # Flower would send an exception's text to the server, so none may escape.
        try:
            return gate_of(context).respond(message)
        except FlameError as error:
            log.error("%s", error)
        except Exception:
            log.exception("This site could not answer a request.")
        return Message(RefusalError(Reason.FAILED, "").to_error(), reply_to=message)
