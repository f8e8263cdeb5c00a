"""The compiled parts of a law. Each is a pytree, so code that takes one compiles once for each structure."""

from collections.abc import Callable
from typing import Any

import jax

from likeliest._data.rows import Columns

Parameters = dict[str, Any]
"""The values of a model's parameters, by site."""

LogDensity = Callable[[Columns], jax.Array]
"""The log density of each row: -inf outside the support, NaN where it is undefined."""

Sampler = Callable[[jax.Array, int, Columns], Columns]
"""From a key, a number of rows and their covariates to whole rows."""


class CannotSimulate(ValueError):
    """The law has a density but no way to draw from it."""
