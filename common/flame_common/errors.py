"""Errors that a user can put right."""

import difflib
from collections.abc import Iterable


class FlameError(Exception):
    """A line or two that name the file, column or key at fault, and the remedy."""


def suggest(wrong: str, choices: Iterable[str], closeness: float = 0.6) -> str:
    """Return " Did you mean 'x'?" for the nearest choice, or nothing if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(wrong.casefold(), by_folded, n=1, cutoff=closeness)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


class QuorumError(FlameError):
    """Too few sites answered. What was finished is on disk."""


class DivergedError(QuorumError):
    """Too few sites answered because training diverged."""


class RepeatError(QuorumError):
    """A sum must be over the same sites as an earlier one, and one of them is away."""
