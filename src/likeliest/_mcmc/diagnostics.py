"""Whether chains have converged."""

from typing import NamedTuple

import numpy as np

_JUDGED = 3  # by each of three screens
_HIGHEST_R_HAT = 1.01
_LEAST_ESS_FOR_EACH_CHAIN = 100
_MOST_DIVERGING = 0.005


class ConvergenceWarning(UserWarning):
    """The draws may not represent the posterior."""


class Diagnosis(NamedTuple):
    """The worst values over all coordinates."""

    r_hat: float
    ess: float
    problems: list[str]


def _lag_one(series: np.ndarray) -> np.ndarray:
    """The autocorrelation of each coordinate of centred (draw, chain, coordinate) values."""
    return np.einsum("tcd,tcd->d", series[1:], series[:-1]) / np.maximum(
        np.einsum("tcd,tcd->d", series, series), 1e-300
    )


def _screens(points: np.ndarray) -> np.ndarray:
    """Cheap signs of trouble in each coordinate: autocorrelation, that of squares, and disagreement between halves."""
    centred = points - points.mean((0, 1))
    halves = np.concatenate([half.mean(0) for half in np.array_split(centred, 2)])
    of_values = _lag_one(centred)
    squares = np.square(centred, out=centred)
    variance = squares.mean((0, 1))
    squares -= variance
    return np.where(variance > 0, [of_values, _lag_one(squares), halves.var(0) / np.maximum(variance, 1e-300)], 1.0)


def stickiness(points: np.ndarray) -> float:
    """The highest lag-one autocorrelation of a coordinate or its square, less what chance alone would give."""
    draws, chains, size = points.shape
    return float(_screens(points)[:2].max() - np.sqrt(1.5 * np.log(2 * size) / (draws * chains)))


def repeats_for(autocorrelation: float, wanted: float, most: int) -> int:
    """How many transitions bring an autocorrelation down to the one wanted."""
    return int(np.clip(np.round(np.log(wanted) / np.log(np.clip(autocorrelation, 0.01, 0.999))), 1, most))


def diagnose(points: np.ndarray, diverging: np.ndarray) -> Diagnosis:
    """ArviZ's R-hat and effective sample sizes, of the coordinates that the screens find worst."""
    from arviz_stats.base import array_stats

    draws, chains, size = points.shape
    if draws < 8:
        return Diagnosis(np.nan, np.nan, [f"{draws} draws a chain are too few to judge"])
    worst = np.arange(size) if size <= _JUDGED else np.unique(np.argsort(-_screens(points), axis=1)[:, :_JUDGED])
    values = np.ascontiguousarray(points[..., worst].T)
    with np.errstate(all="ignore"):
        pieces = values if chains > 1 else values[..., : draws // 2 * 2].reshape(len(worst), 2, -1)
        r_hat = float(np.max(array_stats.rhat(pieces)))
        ess = float(np.min([array_stats.ess(values), array_stats.ess(values, method="tail", prob=(0.05, 0.95))]))
    problems = []
    # Among many coordinates the highest R-hat is above 1.01 by chance, unless the chains are long.
    if not r_hat <= max(_HIGHEST_R_HAT, 1 + min(chains * (3 + np.log(size)) / max(ess, 1), 0.05)):
        problems.append(f"R-hat is {r_hat:.3f}")
    if not ess >= _LEAST_ESS_FOR_EACH_CHAIN * chains:
        problems.append(f"the effective sample size is {ess:.0f}")
    if diverging.mean() > _MOST_DIVERGING:
        problems.append(f"{diverging.sum()} draws followed a divergent transition")
    return Diagnosis(r_hat, ess, problems)
