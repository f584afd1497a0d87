"""What the site has sent before, and what that rules out."""

from collections import Counter, defaultdict
from collections.abc import Collection

from flame_client.gate.audit import Charge, Entry
from flame_common.computations.control import Hello
from flame_common.data.splits import Part
from flame_common.protocol.accounting import Release
from flame_common.protocol.refusals import Reason, RefusalError


class SentHistory:
    def __init__(self) -> None:
        self._inputs: dict[str, Entry] = {}
        self._latest: dict[tuple[str, str | None], Entry] = {}  # by run and question
        self._unmasked: dict[tuple[str, str | None], tuple[str, ...]] = {}
        self.charges: dict[str, dict[str, Charge]] = defaultdict(dict)  # by account and release
        self.accounts: dict[str, int] = {}  # each one's number, in the order of first charges
        self.rules: set[tuple[str, ...]] = set()  # of each study without ε that got a sum
        self.greeted: set[str] = set()  # the runs in which the site has given its key
        self.approvals: dict[str, str] = {}  # the terms, by their digest
        self.consents: dict[str, str] = {}  # by run, the digest under which it was let in
        self.shown: set[str] = set()  # the digests that this process has put to its operator

    def note(self, entry: Entry) -> None:
        if entry.request == Hello.__name__ and entry.sent == "keys":
            self.greeted.add(entry.run)
        if entry.consent and entry.sent == "approval":
            self.approvals[entry.consent] = entry.text or ""
        elif entry.consent:
            self.consents[entry.run] = entry.consent
        if entry.sum_id and entry.sent == "masked sum":
            self._inputs[entry.sum_id] = self._latest[entry.run, entry.question] = entry
        if entry.sites:
            self._unmasked[entry.run, entry.question] = entry.sites
        if entry.sent in ("masked sum", "unmasked sum") and not entry.charge:
            self.rules.add(entry.include or ())
        if entry.charge:
            self.accounts.setdefault(entry.charge.account, len(self.accounts))
            self.charges[entry.charge.account][entry.charge.release] = entry.charge

    def check_mask_is_fresh(self, entry: Entry) -> None:
        """Two answers under one mask would give away their difference."""
        earlier = self._inputs.get(entry.sum_id or "")
        if earlier and (earlier.sha256, earlier.question) != (entry.sha256, entry.question):
            raise RefusalError(Reason.MASKING, "A request would have used a mask a second time.")

    def check_order(self, run: str, question: str, sum_id: str, serial: int) -> None:
        """All sites must agree which of two sums came last, or each could get enough helpers."""
        latest = self._latest.get((run, question))
        if latest and latest.sum_id != sum_id and serial <= (latest.serial or 0):
            detail = "A sum is older than one that replaced it. Was the server's clock set back?"
            raise RefusalError(Reason.MASKING, detail)

    def question_to_unmask(self, sum_id: str) -> str | None:
        """A sum that was asked again stays masked for ever, with any late reply to it."""
        if not (given := self._inputs.get(sum_id)):
            raise RefusalError(Reason.MASKING, "This site gave nothing to the sum being unmasked.")
        if self._latest[given.run, given.question].sum_id != sum_id:
            raise RefusalError(Reason.MASKING, "The sum being unmasked was replaced by another.")
        return given.question

    def check_same_sites(self, run: str, question: str | None, sites: Collection[str]) -> None:
        """Totals of one question over two groups of sites would give away those in between."""
        earlier = self._unmasked.get((run, question))
        if earlier and set(earlier) != set(sites):
            raise RefusalError(
                Reason.REPEAT,
                "A request that was already summed came again with other sites.",
                subject="\0".join(earlier),
            )

    def releases(self, account: str, part: Part) -> Counter[Release]:
        charges = self.charges[account].values()
        return Counter(Release(c.noise, c.sample_rate) for c in charges if c.part is part)

    def spent(self, account: str) -> float:
        return max((charge.epsilon for charge in self.charges[account].values()), default=0.0)

    def spent_in_all(self, except_account: str = "") -> float:
        return sum(self.spent(account) for account in self.charges if account != except_account)
