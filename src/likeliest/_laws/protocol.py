"""What the rest of the library may ask of a distribution or a model."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax

Shape = tuple[int, ...]
Rows = dict[str, Any]
"""Float64 arrays by column name, with observations on the first axis."""

LogDensity = Callable[[Rows], jax.Array]
"""The log density of each row: -inf outside the support, NaN where it is undefined."""

Sampler = Callable[[jax.Array, int, Rows], Rows]
"""From a key, a number of rows and their covariates to whole rows."""


class CannotSimulate(ValueError):
    """The law has a density but no way to draw from it."""


class Law(Protocol):
    """The law of one observation, as it stood when it was read.

    Its log density and sampler are pytrees. A compiled function that takes them as arguments is
    compiled once for each structure, whatever the parameter values.
    """

    @property
    def columns(self) -> Mapping[str, Shape]:
        """The name and shape of everything that one row holds, covariates included."""

    @property
    def covariates(self) -> tuple[str, ...]:
        """The columns that are conditioned on."""

    @property
    def log_density(self) -> LogDensity:
        """The log density."""

    def sampler(self) -> Sampler:
        """The sampler; raises :class:`CannotSimulate`, with the reason, if there is none."""
