"""The one way out of a hospital. `Gate.respond` checks policy, adds noise, masks and logs."""

import secrets
from functools import cached_property
from pathlib import Path

from flwr.app import Message

from flame_client.gate import clear, consent, ledger
from flame_client.gate.audit import AuditLog, Entry, locked
from flame_client.gate.cohorts import check_difference
from flame_client.gate.guard import Guard
from flame_client.gate.history import SentHistory
from flame_client.gate.masker import identify
from flame_client.gate.masking import MaskingSteps
from flame_client.gate.noise import noisy_answer
from flame_client.gate.outgoing import Outgoing, as_keys, outgoing
from flame_client.site.policy import Policy
from flame_client.site.session import Session, Site
from flame_common.computations.control import Hello
from flame_common.data.mapping import SiteMapping
from flame_common.errors import FlameError
from flame_common.protocol.kit import SECRET, Kit
from flame_common.protocol.masking.keys import KEY_BYTES
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import SumRequest
from flame_common.protocol.sums import OutOfRangeError
from flame_common.system.files import write_atomically
from flame_common.system.terminal import log
from flame_common.transport.wire import Order, pack, unpack_order

# After these the site can still answer the next request.
_PASSING = (
    Reason.DIVERGED,
    Reason.RANGE,
    Reason.MASKING,
    Reason.REPEAT,
    Reason.APPROVAL,
    Reason.STATE,
)


class Gate:
    def __init__(self, site: Site, kit: Path, policy_file: Path | None = None) -> None:
        self.site = site
        self._kit_folder, self._policy_file = kit, policy_file
        self._audit, self._history = AuditLog(site.state), SentHistory()
        self._admitted: Session | None = None
        self._run = ""

    def respond(self, message: Message) -> Message:
        if self._audit.has_vanished:
            self.site.stopped_by = lost = self._lost_state()
            return Message(self._refuse(lost).to_error(), reply_to=message)
        try:
            if not self._audit.count:
                self.site.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Flower's runtimes may answer for one site from several processes.
            with locked(self.site.state):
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
        about: dict[str, object] = {}
        try:
            order = unpack_order(message.content)
            setup, kind = order.setup, order.request.about.__name__
            about = {"run": setup.run, "study": setup.cohort.name, "request": kind}
            about["cell_noise"] = setup.cohort.privacy.cell_noise
            about["include"] = setup.cohort.include or None
            payload, entry = self._release_or_explain(order)
            reply = Message(pack(payload), reply_to=message)
        except Exception as failure:
            error = self._refuse(failure).to_error()
            _, entry = outgoing(str(error.reason).encode(), "refusal", text=error.reason)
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
        if not isinstance(refusal, consent.UndecidedError):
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

    def _lost_state(self) -> RefusalError:
        return RefusalError(
            Reason.STATE,
            f"The state folder {self.site.state} has lost what this site kept there during the "
            "study. Restore it from a backup, or give the --state that the client had before.",
        )

    def _release_or_explain(self, order: Order) -> Outgoing:
        try:
            return self._release(order)
        except RefusalError as refusal:
            # The coordinator has a key of this site's for the run, and the log knows of none.
            if refusal.reason is Reason.MASKING and order.setup.run not in self._history.greeted:
                raise self._lost_state() from None
            raise

    def _release(self, order: Order) -> Outgoing:
        request, setup = order.request, order.setup
        if setup.run != self._run or isinstance(request, Hello):
            self._read_kit()
            self._run, self._admitted = setup.run, None
        if isinstance(request, Hello):
            approval = consent.on_greeting(self._guard, self.site, setup, request.proposal)
            return as_keys(identify(self._guard.kit, self._secret, setup.run), consent=approval)

        consent.check_request(self._guard, order)
        session, split = self._admit(order), setup.cohort.split
        if not split.concerns(self._guard.kit.name) or (
            split.only_scores and not request.held_out_may_answer
        ):
            kind = type(request).__name__
            detail = f"A {kind} request does not fit this site's part in the study."
            raise RefusalError(Reason.REQUEST, detail)
        # Before any training, a resume starts afresh and the table may still be corrected.
        if request.about.message_type != "query":
            session.pin_rows()
        policy = self._guard.policy
        if isinstance(request, SumRequest):
            request = request.withholding(lambda name: policy.withholds(session.cohort, name))
        # The study's features were checked on admission.
        others = set(request.columns_read(setup.inputs)).difference(setup.inputs.feature_names)
        policy.check_readable(session.cohort, sorted(others))
        if isinstance(request, SumRequest):
            return self._sum(session, order, request)
        return self._masking.respond(order) or clear.respond(self._guard, session, order)

    def _read_kit(self) -> None:
        """A new policy or a renewed certificate applies from the next study or greeting on."""
        kit, mapping = Kit.open(self._kit_folder, "site"), SiteMapping.read(self._kit_folder)
        mapping = mapping.beside(self.site.data)
        policy = Policy.read(self._kit_folder, self._policy_file).under(mapping)
        self._guard = Guard(kit, policy, self._secret, self._history)
        self._masking = MaskingSteps(self._guard)
        self.site.name = kit.name
        self.site.use(mapping, policy)

    def _admit(self, order: Order) -> Session:
        policy, setup = self._guard.policy, order.setup
        if not self._admitted or self._admitted.setup is not setup:
            policy.check_study(setup.cohort)
            session = self.site.session(setup)
            policy.check_cohort(session.cohort)
            check_difference(session.cohort, self._history.rules, policy.min_difference)
            policy.check_features(session.cohort, session.present(setup.inputs.feature_names))
            self._admitted = session
        ledger.check_budget(self._history, policy, setup)
        return self._admitted

    def _sum(self, session: Session, order: Order, request: SumRequest) -> Outgoing:
        is_masked = order.setup.cohort.privacy.secure_aggregation
        if is_masked:
            self._masking.check(order)
        self._guard.check_sites(order, order.sites)
        layout = order.layout if request is order.request else request.layout(order.setup.inputs)
        values, charge = noisy_answer(self._guard, session, order, request, layout)
        try:
            words = layout.encode(values, order.sites)
        except OutOfRangeError as error:
            reason = Reason.DIVERGED if request.about.message_type == "train" else Reason.RANGE
            raise RefusalError(reason, f"An answer was withheld: {error}.") from None
        if is_masked:
            return self._masking.mask(order, layout, words, charge)
        return outgoing(layout.to_bytes(words), "unmasked sum", charge=charge)
