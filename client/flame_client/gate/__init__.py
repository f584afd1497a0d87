"""The one way out of a hospital. `Gate.respond` checks policy, adds noise, masks and logs."""

import hashlib
import secrets
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from flwr.app import Message

from flame_client import advice, answers
from flame_client.answers import alone, private
from flame_client.answers.description import describe
from flame_client.gate import held_out, ledger
from flame_client.gate.audit import AuditLog, Charge, Entry, Sent
from flame_client.gate.history import History
from flame_client.gate.masker import Masker, identify
from flame_client.policy import Policy
from flame_client.secret_random import SecretRandom
from flame_client.site import Session, Site
from flame_common import requests
from flame_common.alone_requests import Comparison, TrainAlone
from flame_common.errors import FlameError
from flame_common.evaluation_requests import Score
from flame_common.files import write_atomically
from flame_common.history_requests import CanScore
from flame_common.kit import SECRET, Kit
from flame_common.mapping import SiteMapping
from flame_common.masking.circle import Unmasking
from flame_common.masking.keys import KEY_BYTES, derive, digest
from flame_common.private_requests import NameLevels, Survey
from flame_common.refusals import Reason, RefusalError
from flame_common.splits import Part
from flame_common.study import Settings
from flame_common.sums import OutOfRangeError
from flame_common.terminal import log
from flame_common.wire import Order, pack, unpack_order

Outgoing = tuple[bytes, Entry]
# After these the site can still answer the next request.
_PASSING = (Reason.DIVERGED, Reason.RANGE, Reason.MASKING, Reason.REPEAT)


def _outgoing(payload: bytes, sent: Sent, **details: Any) -> Outgoing:
    sha256 = hashlib.sha256(payload).hexdigest()
    return payload, Entry(sent=sent, n_bytes=len(payload), sha256=sha256, **details)


def _clear(answer: Settings, **details: Any) -> Outgoing:
    text = answer.model_dump_json()
    return _outgoing(text.encode(), "clear text", text=text, **details)


def _keys(answer: Settings, **details: Any) -> Outgoing:
    return _outgoing(answer.model_dump_json().encode(), "keys", **details)


class Gate:
    def __init__(self, site: Site, kit: Path, policy_file: Path | None = None) -> None:
        self.site = site
        self._kit_folder, self._policy_file = kit, policy_file
        self._audit, self._history = AuditLog(site.state), History()
        # Flower's runtimes may answer for one site from several processes.
        self._lock = FileLock(site.state / "lock")
        self._masker: Masker | None = None
        self._admitted: Session | None = None
        self._run = ""

    def respond(self, message: Message) -> Message:
        try:
            self.site.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._lock:
                for entry in self._audit.catch_up():
                    self._history.note(entry)
                reply, entry = self._reply(message)
                self._audit.append(entry)
                self._history.note(entry)
                return reply
        except (FlameError, OSError) as error:
            # Nothing that cannot be logged may leave, but for this fixed code.
            refusal = RefusalError(Reason.AUDIT, f"Cannot keep the audit log. {error}")
            return Message(self._refuse(refusal).to_error(), reply_to=message)

    def _reply(self, message: Message) -> tuple[Message, Entry]:
        about = {}
        try:
            order = unpack_order(message.content)
            setup, kind = order.setup, type(order.request).__name__
            about = {"run": setup.run, "study": setup.cohort.name, "request": kind}
            payload, entry = self._release(order)
            reply = Message(pack(payload), reply_to=message)
        except Exception as failure:
            error = self._refuse(failure).to_error()
            _, entry = _outgoing(str(error.reason).encode(), "refusal", text=error.reason)
            reply = Message(error, reply_to=message)
        return reply, entry.model_copy(update=about)

    def _refuse(self, failure: Exception) -> RefusalError:
        """An exception's text can quote a patient's values, so only a code goes out."""
        if not isinstance(failure, FlameError):
            log.error("A request failed.", exc_info=failure)
        refusal = (
            failure
            if isinstance(failure, RefusalError)
            else RefusalError(Reason.FAILED, str(failure))
        )
        log.warning("%s", refusal)
        if refusal.reason not in _PASSING:
            self.site.stopped_by = refusal
        return refusal

    @cached_property
    def _secret(self) -> bytes:
        path = self.site.state / SECRET
        if not path.exists():
            write_atomically(path, secrets.token_bytes(KEY_BYTES), private=True)
        if len(secret := path.read_bytes()) != KEY_BYTES:
            raise FlameError(f"{path} is damaged. Delete it, and a new one is made.")
        return secret

    def _release(self, order: Order) -> Outgoing:
        request, setup = order.request, order.setup
        if setup.run != self._run or isinstance(request, requests.Hello):
            # A new policy or a renewed certificate applies from the next study or greeting on.
            self._kit = Kit.open(self._kit_folder, "site")
            mapping = SiteMapping.read(self._kit_folder)
            self._policy = Policy.read(self._kit_folder, self._policy_file).under(mapping)
            self.site.use(mapping)
            self._run, self._admitted = setup.run, None
        if isinstance(request, requests.Hello):
            return _keys(identify(self._kit, self._secret, setup.run))

        session = self._admit(order)
        held_out.check_role(self._kit.name, setup.cohort.split, request)
        if isinstance(request, requests.ModelRequest) and not request.fits(setup.inputs):
            raise RefusalError(Reason.REQUEST, "A model uses other features than its study.")
        match request:
            case requests.Describe():
                self._check_sites(order, order.sites)
                return _clear(describe(session.cohort, self._policy))
            case requests.Notify():
                advice.warn(advice.on_disagreements(session.cohort, request))
                return _clear(requests.Receipt())
            case CanScore():
                self._check_sites(order, order.sites)
                return _clear(requests.Receipt())
            case requests.MakeOffer() if order.masking:
                return _keys(self._masker_for(order).offer(order.masking.nonce))
            case requests.Unmask():
                return self._unmask(order, request)
            case requests.Deliver():
                self.site.receive(session, request.model())
                return _clear(requests.Receipt())
            case TrainAlone():
                return _clear(self._compare(session, request))
            case NameLevels():
                named = [name for name in request.columns if name != setup.cohort.target]
                self._policy.check_features(session.cohort, named)
                random, charge = self._charge(session, order)
                levels = private.name_levels(session, request, random, self._policy.min_patients)
                return _clear(levels, charge=charge)
            case requests.SumRequest():
                return self._summands(session, order, request)
        raise RefusalError(Reason.REQUEST, "A request lacks its masking keys.")

    def _admit(self, order: Order) -> Session:
        policy, setup = self._policy, order.setup
        if not self._admitted or self._admitted.setup is not setup:
            policy.check_study(setup.cohort)
            session = self.site.session(setup)
            policy.check_cohort(session.cohort)
            policy.check_features(session.cohort, (f.name for f in setup.inputs.features))
            self._admitted = session
        ledger.check_budget(self._history, policy, setup)
        return self._admitted

    def _check_sites(self, order: Order, sites: int) -> None:
        """Figures over too few held-out sites are as good as this site's own."""
        if not (order.setup.cohort.split.only_scores and self._policy.release_metrics):
            self._policy.check_sites(sites)

    def _masker_for(self, order: Order) -> Masker:
        if not order.circle:
            raise RefusalError(Reason.UNMASKED, "The coordinator asked for a sum with no mask.")
        self._check_sites(order, order.sites)
        masker = self._masker
        if not masker or masker.circle is not order.circle or masker.run != order.setup.run:
            masker = self._masker = Masker(self._kit, self._secret, order.setup.run, order.circle)
        return masker

    def _charge(self, session: Session, order: Order) -> tuple[SecretRandom, Charge]:
        # The table is part of the key: the same noise on a changed table would show the change.
        key = derive(self._secret, "noise", order.question, session.fingerprint)
        charge = ledger.charge(self._history, order.setup, order.request, digest(key).hex()[:32])
        return SecretRandom(key), charge

    def _blur(self, order: Order, cells: Any) -> Any:
        """Add this site's share of the noise to every cell, empty ones too: a site cannot know
        which are small in total, and exact large cells would give small ones by subtraction."""
        deviation = order.setup.cohort.privacy.cell_noise / order.sites**0.5
        # The same cells get the same noise, so none averages out; any change gets new noise.
        exact = np.ascontiguousarray(cells, np.float32)
        key = derive(self._secret, "cell noise", order.content, str(deviation), exact.tobytes())
        return exact + deviation * SecretRandom(key).quick_normal("cells", exact.size).reshape(
            exact.shape
        )

    def _compare(self, session: Session, request: TrainAlone) -> Comparison:
        try:
            comparison = alone.compare(session, request)
        except Exception:  # a refusal here would make the site leave just before its model comes
            log.exception("This site's own model could not be trained. The study goes on.")
            return Comparison()
        self.site.note_comparison(session, comparison)
        policy, patients = self._policy, len(np.unique(session.rows(Part.TEST).patients))
        may_release = policy.release_metrics and not session.setup.cohort.privacy.epsilon
        return comparison if may_release and patients >= policy.min_patients else Comparison()

    def _summands(self, session: Session, order: Order, request: requests.SumRequest) -> Outgoing:
        setup, question = order.setup, order.question.hex()
        masker = self._masker_for(order) if setup.cohort.privacy.secure_aggregation else None
        self._check_sites(order, order.sites)
        if masker:
            self._history.check_same_sites(setup.run, question, masker.circle.seats)
        if isinstance(request, Survey):
            self._policy.check_features(session.cohort, request.columns)
        if isinstance(request, Score):
            request = request.withholding(self._policy.forbids)

        charge = None
        values: requests.Answer
        if setup.cohort.privacy.epsilon:
            random, charge = self._charge(session, order)
            scale = request.noise * request.sensitivity(setup.inputs)
            values = {
                name: exact + scale * random.normal(name, np.size(exact)).reshape(np.shape(exact))
                for name, exact in private.summands(session, request, random).items()
            }
        else:
            values = answers.summands(session, request, self._policy.min_patients)
            if request.cells and setup.cohort.privacy.cell_noise:
                values = {
                    **values,
                    request.cells: self._blur(order, values[request.cells]),
                }

        layout = request.layout(setup.inputs)
        try:
            words = layout.encode(values, order.sites)
        except OutOfRangeError as error:
            reason = Reason.DIVERGED if request.message_type == "train" else Reason.RANGE
            raise RefusalError(reason, f"An answer was withheld: {error}.") from None
        if not masker or not order.masking:
            return _outgoing(layout.to_bytes(words), "unmasked sum", charge=charge)
        masker.mask(order.masking, layout, words)
        sum_id = masker.circle.sum_id(setup.run, order.masking.nonce).hex()
        details = {"sum_id": sum_id, "question": question, "charge": charge}
        payload, entry = _outgoing(layout.to_bytes(words), "masked sum", **details)
        self._history.check_mask_is_fresh(entry)
        return payload, entry

    def _unmask(self, order: Order, request: requests.Unmask) -> Outgoing:
        masker, survivors = self._masker_for(order), sorted(set(request.survivors))
        assert order.masking
        sum_id = masker.circle.sum_id(order.setup.run, order.masking.nonce).hex()
        question = self._history.question_of(sum_id)
        self._check_sites(order, len(survivors))
        self._history.check_same_sites(order.setup.run, question, survivors)
        shares = masker.reveal(order.masking, survivors)
        unmasking = Unmasking(shares=shares, next_offer=masker.offer(request.next_nonce))
        return _keys(unmasking, sum_id=sum_id, question=question, sites=survivors)
