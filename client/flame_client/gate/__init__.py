"""The one way out of a hospital. Every reply, errors included, is made by `respond`."""

import re
import shutil

from flwr.app import Message

from flame_client import answers
from flame_client.answers.description import describe
from flame_client.site import Session, Site
from flame_common.errors import FlameError
from flame_common.model import Model
from flame_common.refusals import Reason, RefusalError
from flame_common.requests import Deliver, Describe, Greeting, Hello, Receipt, SumRequest, Train
from flame_common.sums import OutOfRangeError
from flame_common.terminal import log
from flame_common.wire import Order, pack, unpack_order

_MIN_PATIENTS = 5  # behind any category or class label that is named to the coordinator


def respond(site: Site, message: Message) -> Message:
    try:
        return Message(pack(_release(site, unpack_order(message.content))), reply_to=message)
    except RefusalError as error:
        refusal = error
    except FlameError as error:
        refusal = RefusalError(Reason.FAILED, str(error))
    except Exception:
        # An exception's text can quote a patient's values, so it stays here.
        log.exception("%s could not answer a request.", site.name)
        refusal = RefusalError(Reason.FAILED, "The request failed.")
    log.warning("%s: %s", site.name, refusal)
    if refusal.reason not in (Reason.DIVERGED, Reason.RANGE):
        site.stopped_by = refusal
    return Message(refusal.to_error(), reply_to=message)


def _release(site: Site, order: Order) -> bytes:
    request = order.request
    if isinstance(request, Hello):
        return Greeting(name=site.name).model_dump_json().encode()
    session = site.session(order.setup)
    if isinstance(request, Describe):
        return describe(session.cohort, _MIN_PATIENTS).model_dump_json().encode()
    if isinstance(request, Deliver):
        _receive(session, request.model())
        return Receipt().model_dump_json().encode()
    assert isinstance(request, SumRequest)
    layout = request.layout(order.setup.inputs)
    try:
        return layout.to_bytes(layout.encode(answers.summands(session, request), order.sites))
    except OutOfRangeError as error:
        reason = Reason.DIVERGED if isinstance(request, Train) else Reason.RANGE
        raise RefusalError(reason, f"An answer was withheld: {error}.") from None


def _receive(session: Session, model: Model) -> None:
    if session.site.models:
        study = re.sub(r"[^\w-]+", "-", session.setup.cohort.name)[:60]
        folder = session.site.models / f"{study}-{session.setup.run[:8]}"
        model.save(folder)
        log.info("Received the final model: %s", folder)
    session.site.has_model = True
    shutil.rmtree(session.state_folder, ignore_errors=True)
