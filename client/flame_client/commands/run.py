"""`flame-client run`: stay with a study through whatever the network and the server do."""

import random
import time
from pathlib import Path

import grpc
from flwr.app import UserConfig

from flame_client.app import gate_of
from flame_client.commands.check import require_writable
from flame_client.link.stream import attend, new_context
from flame_client.link.troubleshooting import diagnose
from flame_client.site.database import discard_snapshot
from flame_common.errors import FlameError
from flame_common.protocol.kit import Kit
from flame_common.system.terminal import log

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 3.0


def take_part(kit: Kit, node_config: UserConfig, *, stay: bool) -> None:
    """Return when the study ends, or never if `stay`."""
    # Found out now, and not when the model arrives at the end of the study.
    require_writable(Path(str(node_config["state"])), "--state")
    require_writable(Path(str(node_config["models"])), "--out")
    context = new_context(node_config)
    site = gate_of(context).site
    if site.database:
        log.info("Database: %s", site.database.check())
    pause, last_news = _FIRST_PAUSE, ""

    def tell(news: str) -> None:
        nonlocal last_news
        if news != last_news:
            log.info("%s", last_news := news)

    def joined() -> None:
        nonlocal pause
        pause = _FIRST_PAUSE
        tell(f"Connected to {kit.settings.address} as {kit.name}.")

    def must_leave() -> bool:
        return bool(site.stopped_by) and not stay

    tell(f"Dialling {kit.settings.address}.")  # a firewall that drops packets takes 20 s to show
    while True:
        site.has_model, site.stopped_by, broken = False, None, None
        try:
            attend(kit, context, joined, must_leave)
        except grpc.RpcError as error:
            broken = error
        if site.stopped_by or not broken:  # only a study that may go on needs the same rows again
            discard_snapshot(site.state)
        if must_leave():
            raise FlameError(f"This site cannot take part. {site.stopped_by}")
        if broken and broken.code() is grpc.StatusCode.PERMISSION_DENIED:
            raise FlameError(f"The server refused this site. {broken.details()}")
        if broken and not site.has_model:
            said_why = broken.code() is grpc.StatusCode.ABORTED
            tell(f"{broken.details() if said_why else diagnose(kit)} Trying again.")
        else:
            tell("The study has ended" + ("." if site.has_model else ", and sent no model here."))
            if not stay:
                return
            pause = _LONGEST_PAUSE
        time.sleep(pause * random.uniform(0.5, 1))  # so that sites do not all redial at once
        pause = min(2 * pause, _LONGEST_PAUSE)
        kit = Kit.open(kit.folder, "site")  # a renewed certificate needs no restart
