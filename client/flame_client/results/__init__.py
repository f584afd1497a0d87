"""What a hospital keeps beside the final model: the study's results, and a page of its own."""

from pathlib import Path

from flame_client.results.inert import inert_page, inert_table
from flame_client.results.own_page import own_page
from flame_client.site.session import Session
from flame_common.computations.control import Deliver
from flame_common.errors import FlameError
from flame_common.model import Model
from flame_common.system.files import write_atomically
from flame_common.system.terminal import log

OWN_PAGE = "this-hospital.html"
_MADE_INERT = {".html": inert_page, ".csv": inert_table}


def keep_results(folder: Path, session: Session, request: Deliver, model: Model) -> None:
    """The model is saved by now, and no fault here may take its receipt back."""
    try:
        page = own_page(folder, session, model, request.results.get("metrics.json"))
        write_atomically(folder / OWN_PAGE, page.encode())
        log.info("How it does on this hospital's patients: %s", folder / OWN_PAGE)
    except Exception as error:
        trace = None if isinstance(error, FlameError) else error
        log.error("This hospital's own page could not be written. %s", error, exc_info=trace)
    for name, data in request.results.items():
        try:
            if make_inert := _MADE_INERT.get(Path(name).suffix):
                data = make_inert(data.decode(errors="replace")).encode()
            write_atomically(folder / name, data)
        except Exception as error:
            log.warning("The study's %s was not kept (%s). Ask the admin for it.", name, error)
