"""The best set, the paper's D0. It is decided here and nowhere else."""

from typing import NamedTuple

import numpy as np

from likeliest._numerics.ties import rounding

CLEAR = 4.5
"""The number of standard errors by which two population values are told apart."""

_EXACT = 1e-5  # a tie to within this share of the values is no assumption


class BestSet(NamedTuple):
    """Arrays of shape (replicates, candidates)."""

    members: np.ndarray
    doubt: np.ndarray
    """How far a value may be misplaced, where that is too far to tell whether it belongs; otherwise 0."""


def best_set(values: np.ndarray, gap_errors: np.ndarray, indifference: float) -> BestSet:
    """The candidates within ``indifference`` of the highest population value, or too close to that to be told apart."""
    top = values.max(1, keepdims=True)
    if np.isneginf(top).any():
        raise ValueError(
            "Every candidate has an expected score of -inf, so none is best: the paper's condition (5) fails. "
            "Each can fall outside the hypothesis's support, or has tails too heavy for it. "
            "Use a hypothesis with a wider support or heavier tails, or the criterion 'energy'."
        )
    behind, margins = top - values - indifference, CLEAR * gap_errors
    is_rival = np.arange(values.shape[1]) != values.argmax(1)[:, None]
    is_unsure = is_rival & (np.abs(behind) <= margins) & (margins > _EXACT * np.maximum(np.abs(top), 1))
    return BestSet(behind <= margins + rounding(top), np.where(is_unsure, margins, 0))
