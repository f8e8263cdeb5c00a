"""When two scores count as equal."""

from typing import Any

import numpy as np

_ROUNDING = 1e-12


def rounding(score: Any) -> Any:
    """How far apart rounding can put two scores of this size that are equal in truth."""
    return _ROUNDING * np.maximum(np.abs(score), 1.0)


def first_highest(scores: np.ndarray) -> Any:
    """The rule: along the last axis, the index of the first score that equals the highest."""
    top = scores.max(-1, keepdims=True)
    return (scores >= top - rounding(top)).argmax(-1)
