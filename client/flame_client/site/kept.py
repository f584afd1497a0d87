"""What a site keeps between requests."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")


def latest(kept: dict[object, Any], slot: object, key: object, make: Callable[[], T]) -> T:
    """Only the last key's value stays in the slot, so requests cannot fill the site's memory."""
    if slot not in kept or kept[slot][0] != key:
        kept.pop(slot, None)  # or both would be held at once
        kept[slot] = key, make()
    return cast(T, kept[slot][1])
