"""What the rest of the library may ask of a distribution or a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax

Shape = tuple[int, ...]
Rows = dict[str, Any]
"""Float64 arrays by column name, with observations on the first axis."""

Parameters = dict[str, Any]
"""The values of a model's parameters, by site."""

LogDensity = Callable[[Rows], jax.Array]
"""The log density of each row: -inf outside the support, NaN where it is undefined."""

Sampler = Callable[[jax.Array, int, Rows], Rows]
"""From a key, a number of rows and their covariates to whole rows."""


class CannotSimulate(ValueError):
    """The law has a density but no way to draw from it."""


@dataclass(frozen=True)
class Law:
    """The law of one observation, as it stood when it was read.

    Its log density and sampler are pytrees. A compiled function that takes them as arguments is
    compiled once for each structure, whatever the parameter values.
    """

    columns: Mapping[str, Shape]
    """The name and shape of everything that one row holds, covariates included."""
    log_density: LogDensity
    sampler: Callable[[], Sampler]
    """Gives the sampler, or raises :class:`CannotSimulate` with the reason."""
    covariates: tuple[str, ...] = ()
    """The columns that are conditioned on."""
    distribution: Any = None
    """The NumPyro distribution that the law amounts to, if that is known, for methods that need its form."""
    lacks_constant: bool = False
    """Whether the density may not integrate to 1."""
    versions: Callable[[Rows], Any] | None = None
    """If the density is a Monte Carlo average: each row's log density in all, again, and without each batch."""
