"""Telling from draws whether a law puts its mass on separate points."""

import numpy as np


def are_whole(draws: np.ndarray) -> np.ndarray:
    """For each column, whether it holds counts. Beyond 2**50 all floats are whole."""
    return (draws == np.round(draws)).all(0) & (np.median(np.abs(draws), axis=0) < 2**50)


def are_discrete(draws: np.ndarray) -> np.ndarray:
    """For each column, whether it holds counts or nearly every value recurs."""
    with np.errstate(invalid="ignore"):
        repeats = np.diff(np.sort(draws, axis=0), axis=0, prepend=np.nan) == 0
    return are_whole(draws) | ((repeats | np.roll(repeats, -1, axis=0)).mean(0) > 0.98)
