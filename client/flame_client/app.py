"""The Flower ClientApp. Its node config holds `kit`, `data`, `state` and optionally `models`."""

import threading
from functools import cache
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from flame_client.gate import Gate
from flame_client.site import Site

app = ClientApp()

# Sites that share a process also share torch's random state, so they take turns.
_turn = threading.Lock()


@cache
def _gate(kit: str, data: str, state: str, models: str = "", policy: str = "") -> Gate:
    site = Site(Path(data), Path(state), Path(models) if models else None)
    return Gate(site, Path(kit), Path(policy) if policy else None)


def site_of(context: Context) -> Site:
    return _gate(**context.node_config).site


@app.query()
@app.train()
@app.evaluate()
def answer(message: Message, context: Context) -> Message:
    with _turn:
        return _gate(**context.node_config).respond(message)
