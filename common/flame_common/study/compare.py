"""Settings of `flame compare`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from flame_common.study.base import Settings, Texts


def _split_at_commas(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


class CompareSettings(Settings):
    models: Annotated[Texts, BeforeValidator(_split_at_commas)] = ()
    """Models and comparisons, as `--models` takes them: see [Comparing](comparing.md)."""
    seeds: int | None = Field(None, ge=1, le=100)
    """How many seeds, counting up from `seed`. Unset: 3, or 1 with `all`."""
    alphas: Annotated[
        tuple[Annotated[float, Field(gt=0)], ...], BeforeValidator(_split_at_commas)
    ] = Field((0.1, 0.5, 1.0, 10.0), min_length=1)
    """The values of Dirichlet α that the `alpha` comparison deals the table with."""
    pool_networks: bool = False
    """Train networks on pooled rows, as both papers do, except in `strategies` and `alpha`."""
    pooled_network: dict[str, str] = Field({})
    """Changes to `network` for pooled rows, as in `{optimiser: adam, local_epochs: 1}`."""
    jobs: int | None = Field(None, ge=1)
    """How many models train at once. Unset: one for each core."""
