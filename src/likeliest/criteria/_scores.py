"""What every criterion gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np


class Scores(NamedTuple):
    """Each field is an array of shape (replicates, samples), or None where a criterion has nothing to say."""

    value: np.ndarray
    """Higher is better, and -inf is impossible."""
    pieces: Any = None
    """How many independent pieces the value rests on."""
    error: Any = None
    """Its standard error from sampling the data."""
    skewness: Any = None
    """Of one piece's influence on it."""
    monte_carlo_error: Any = None
    rise: Any = None
    """For a distance, how fast its variance would grow with the true distance. Near 0 it is far from normal."""
    fall: Any = None
    """How fast that variance would shrink if the true distance were less."""
    chances: Any = None
    """The probability of being the best, if the criterion works that out itself."""
    pivot: Any = None
    """What typicality compares with simulated samples, if not the value."""
    pivot_error: Any = None
    plain: Any = None
    """The mean log density of the complete rows, with no allowance for the design."""
    complete: Any = None
    """How many rows that is, if not all the pieces."""
    window: Any = None
    """The two limits within which censored values were compared, on a last axis."""
    impossible: Any = None
    """How many rows the law cannot produce."""
    omitted: Any = None
    is_sound: Any = None
    """False where averaging over the parameters failed."""

    def indexed(self, chosen: Any) -> "Scores":
        fields: list[Any] = [None if field is None else field[chosen] for field in self]
        return Scores(*fields)

    @staticmethod
    def joined(parts: Sequence["Scores"], axis: int) -> "Scores":
        return jax.tree.map(lambda *fields: np.concatenate(fields, axis), *parts)
