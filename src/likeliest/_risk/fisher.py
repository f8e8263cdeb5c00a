"""The exact risk in the paper's Fisher model, where each mean score is a scaled noncentral chi-square."""

import numpy as np
from scipy import stats

from likeliest._numerics.contest import Chance
from likeliest._risk.integral import log_chance_of_upset
from likeliest._simulation.score_laws import FisherModel

_ACCURACY = 1e-6
_CONTOUR = (np.arange(48) + 0.5) / 48


def exact_risk(model: FisherModel, sizes: np.ndarray, is_best: np.ndarray) -> Chance:
    """The winner has the least root mean square distance from the hypothesis's mean, so the statistic is minus that."""
    dimension, distances, _ = model
    n = sizes.astype(float)[:, None]

    def laws(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_density, log_survival = noncentral_chi_square(n * points**2, n * dimension, n * distances[:, None])
        return log_density + np.log(-2 * n * points), log_survival

    value = log_chance_of_upset(laws, -np.sqrt(dimension + distances), sizes**-0.5, is_best, top=0.0)
    return Chance(value, value - _ACCURACY, min(value + _ACCURACY, 0.0))


def noncentral_chi_square(
    x: np.ndarray, degrees: np.ndarray, noncentrality: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log density and log survival function, also where they underflow."""
    x, k, shift = np.broadcast_arrays(x, degrees, noncentrality)
    saddle = (k + np.sqrt(k * k + 4 * shift * x)) / (2 * x)
    depth = -_exponent(x, k, shift, saddle)
    # SciPy's series are slow when they have millions of terms, and inaccurate from a thousand times that.
    is_large = k + shift > 1e5
    by_contour = (depth > 60) | is_large
    log_density, log_survival = np.empty((2, *x.shape))
    near = x[~by_contour], k[~by_contour], shift[~by_contour]
    with np.errstate(divide="ignore"):
        log_density[~by_contour], log_survival[~by_contour] = (
            np.log(stats.ncx2.pdf(*near)),
            np.log(stats.ncx2.sf(*near)),
        )
    if by_contour.any():
        far = (values[by_contour, None] for values in (x, k, shift, saddle, depth))
        log_density[by_contour], log_survival[by_contour] = _by_steepest_descent(*far)
    return log_density, log_survival


def _exponent(x: np.ndarray, k: np.ndarray, shift: np.ndarray, r: np.ndarray) -> np.ndarray:
    """K(s) - s x at 1 - 2 s = r, where K is the cumulant generating function."""
    return ((r - 1) * (x - shift / r) - k * np.log(r)) / 2


def _by_steepest_descent(
    x: np.ndarray, k: np.ndarray, shift: np.ndarray, saddle: np.ndarray, depth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Invert the moment generating function along the path on which the exponent is real."""
    reach = np.minimum(np.pi, 10 / np.sqrt((x * saddle + shift / saddle) / 2))
    angle = reach * _CONTOUR
    sine, versine = np.sin(angle), 2 * np.sin(angle / 2) ** 2
    ratio = k * angle / sine
    root = np.sqrt(ratio**2 + 4 * shift * x)
    radius = (ratio + root) / (2 * x)
    growth = k * (sine - angle + angle * versine) / sine**2 / root  # of the log radius, with the angle
    fall = np.minimum(_exponent(x, k, shift, radius) + depth - versine * (x * radius + shift / radius) / 2, 0)
    weight = np.exp(fall) * reach / (len(_CONTOUR) * np.pi)
    log_density = np.log((weight * radius * (1 - versine + growth * sine)).sum(1) / 2) - depth[:, 0]

    gap = 1 - radius
    factor = radius * (gap - versine + growth * sine) / (gap**2 + 2 * radius * versine)
    tail = (weight * factor).sum(1)
    # The midpoint rule is exact but for the pole at s = 0, whose share is known; it matters near the mean.
    pole = np.sign(1 - saddle[:, 0]) * _pole_angle(k[:, 0], shift[:, 0], x[:, 0], saddle[:, 0])
    from_pole = 1 / (1 + np.exp(np.clip(2 * np.pi * pole * len(_CONTOUR) / reach[:, 0], -700, 700)))
    with np.errstate(divide="ignore", invalid="ignore"):
        near_mean = np.log(tail * np.exp(-depth[:, 0]) + np.where(depth[:, 0] < 60, from_pole, pole < 0))
        return log_density, np.where((depth[:, 0] > 60) & (pole > 0), np.log(tail) - depth[:, 0], near_mean)


def _pole_angle(k: np.ndarray, shift: np.ndarray, x: np.ndarray, saddle: np.ndarray) -> np.ndarray:
    """The imaginary angle at which the path meets s = 0, by iteration; only needed near the mean."""
    angle = np.clip(np.log(saddle), -0.5, 0.5) + 1e-300
    for _ in range(12):
        ratio = k * angle / np.sinh(angle)
        angle = np.clip(np.log((ratio + np.sqrt(ratio**2 + 4 * shift * x)) / (2 * x)), -0.5, 0.5) + 1e-300
    return np.abs(angle)
