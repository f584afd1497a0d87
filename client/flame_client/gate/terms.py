"""A study as one site is asked to consent to it, and the words in which its operator reads it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from flame_common.computations.control import Proposal
from flame_common.protocol.masking.keys import digest
from flame_common.study import CohortSettings, Privacy, Settings
from flame_common.study.file import update


def as_asked_of(site: str, cohort: CohortSettings) -> CohortSettings:
    """A held-out site is also greeted with the training sites' split. Both are one study to it."""
    if not cohort.split.holds_out(site):
        return cohort
    return update(cohort, split=update(cohort.split, test=1.0, column=None))


class Terms(Settings):
    cohort: CohortSettings
    proposal: Proposal

    @property
    def digest(self) -> str:
        return digest("FLAME study", self.model_dump_json()).hex()[:32]

    def describe(self, columns: Sequence[str] = (), recorded: str | None = None) -> str:
        """`columns` are those of this site's table that the study would use, if it was read.

        `recorded` is the digest in an old approval, from before FLAME may have gained settings.
        """
        cohort, proposal = self.cohort, self.proposal
        others = cohort.model_dump(
            mode="json", exclude_defaults=True, exclude={"name", "target", "features", "privacy"}
        )
        facts = {
            "Target": cohort.target,
            "Columns": ", ".join(columns or cohort.features) or "every usable column of the table",
            "Cohort": "; ".join(_dotted(others)) or "the default settings",
            "Partners": ", ".join(proposal.partners) or "not named, so any site with a kit",
            "Protections": "; ".join(_protections(cohort.privacy)),
            "Analysis": "; ".join(_dotted(proposal.analysis)) or "the default settings",
            "Digest": recorded or self.digest,
        }
        if cohort.split.only_scores:
            facts["Cohort"] += ". This site is held out, and only scores the finished model"
        lines = [f"  {topic + ':':<13}{_one_line(text)}" for topic, text in facts.items()]
        return "\n".join([f"The study '{_one_line(cohort.name)}' asks for this:", *lines])


def _one_line(text: str) -> str:
    """The coordinator's words must not pass for a line of the site's."""
    return " ".join(text.split())


def _dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key} = {json.dumps(value, ensure_ascii=False)}"


def _protections(privacy: Privacy) -> Iterator[str]:
    yield "sums are masked" if privacy.secure_aggregation else "sums are NOT masked"
    if privacy.epsilon:
        yield f"differential privacy with ε = {privacy.epsilon:g} and δ = {privacy.delta:g}"
        if privacy.noise == "shared":
            yield "this site adds only a SHARE of the noise, and relies on the others for the rest"
    else:
        yield f"cell noise of {privacy.cell_noise:g}" if privacy.cell_noise else "NO noise"
        yield "no differential privacy"
    said = {"secure_aggregation", "cell_noise", "epsilon", "delta", "noise"}
    yield from _dotted(privacy.model_dump(exclude_defaults=True, exclude=said), "privacy.")
