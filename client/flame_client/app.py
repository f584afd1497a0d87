"""The Flower ClientApp. Its node config holds `kit`, `data`, `state` and optionally `models`."""

import threading
from functools import cache
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from flame_client.gate import respond
from flame_client.site import Site
from flame_common.kit import Kit

app = ClientApp()

# Sites that share a process also share torch's random state, so they take turns.
_turn = threading.Lock()


@cache
def _site(kit: str, data: str, state: str, models: str = "") -> Site:
    return Site(
        Kit.open(Path(kit), "site").name, Path(data), Path(state), Path(models) if models else None
    )


def site_of(context: Context) -> Site:
    return _site(**context.node_config)


@app.query()
@app.train()
@app.evaluate()
def answer(message: Message, context: Context) -> Message:
    with _turn:
        return respond(site_of(context), message)
