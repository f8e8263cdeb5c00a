"""Means over censored values, within a window that every sample has seen. Each row is known to lie between two ends."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import logsumexp, softmax

_AT_RISK = 20
_DEGREE = 4
_RIDGE = 1.0  # a prior on the tilt, which matters only in directions that the intervals cannot see


def common_window(samples: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float]:
    """From each sample's ends and weights. A side on which no row is censored is left open."""
    low = -min(_last_seen(-ends[:, ::-1], weights) for ends, weights in samples)
    high = min(_last_seen(ends, weights) for ends, weights in samples)
    if not low <= high:
        raise ValueError(
            f"The samples have no window in common: one shows nothing below {low:.4g}, and one nothing above "
            f"{high:.4g}. Compare samples whose follow-up or limits of detection overlap."
        )
    return low, high


def _last_seen(ends: np.ndarray, weights: np.ndarray) -> float:
    """Where about 20 rows are still at risk, or where the first row is lost if that is later."""
    known, is_lost = ends[:, 0], ends[:, 1] == np.inf
    if not is_lost.any():
        return np.inf
    wanted = min(_AT_RISK, weights.sum() / 2)
    top = (
        np.argpartition(-known, min(_AT_RISK, len(known) - 1))[: _AT_RISK + 1]
        if weights.min() >= 1
        else np.arange(len(known))
    )
    top = top[np.argsort(-known[top])]
    return max(known[top[weights[top].cumsum().searchsorted(wanted)]], known[is_lost].min())


class Outlook(NamedTuple):
    """Each row's expected value, given its covariates and that it outlasts each of a few times."""

    times: np.ndarray
    values: np.ndarray


def kaplan_meier_mean(
    times: np.ndarray, is_lost: np.ndarray, values: np.ndarray, weights: np.ndarray, outlook: Outlook | None = None
) -> tuple[float, np.ndarray]:
    """The mean of ``values``, with each lost row's weight passed on to those that outlast it; and each row's influence.

    The last row must not be lost. This is Efron's redistribution to the right, with the influence of Stute (1995).
    With an outlook, a lost row keeps what sets it apart from those that outlast it (Robins and Rotnitzky, 1992). The
    mean is then right if either the outlook is right or the losses do not depend on the covariates.
    """
    if not is_lost.any():
        mean = weights @ values / weights.sum()
        return mean, values - mean
    order = np.where(is_lost, np.nextafter(times, np.inf), times).argsort()  # at a tie, the loss comes after
    is_lost, values, weights = is_lost[order], values[order], weights[order]
    later = np.maximum(weights[::-1].cumsum()[::-1] - weights, 1e-300)
    lost = np.where(is_lost, weights, 0)
    growth = (1 + lost / later).cumprod()
    factors = np.where(is_lost, 0, growth)
    mean = (factors * weights) @ values / weights.sum()
    own = factors * (values - mean)
    passed_on = np.where(is_lost, (weights * own)[::-1].cumsum()[::-1] / later, 0)
    kept = np.zeros(len(order))
    for corner, expected in zip(np.eye(len(outlook.times)), outlook.values[:, order]) if outlook else ():
        shares = is_lost * np.interp(times[order], outlook.times, corner) * growth / (1 + lost / later)  # type: ignore[union-attr]
        of_later, steps = (
            ((weights * expected)[::-1].cumsum()[::-1] - weights * expected) / later,
            shares * lost / later,
        )
        kept += (shares + steps) * (expected - of_later) - expected * steps.cumsum() + (steps * of_later).cumsum()
    shift, influence = weights @ kept / weights.sum(), np.empty(len(order))
    influence[order] = own + passed_on - (passed_on * lost / (later + weights)).cumsum() + kept - shift
    return mean + shift, influence


class Nodes(NamedTuple):
    """A law for each row, as arrays of shape (rows, nodes)."""

    log_weights: np.ndarray
    places: np.ndarray
    """Where each node lies in the window, from -1 to 1."""

    @property
    def basis(self) -> np.ndarray:
        return np.polynomial.legendre.legvander(self.places, _DEGREE)[..., 1:]

    def tilted(self, tilt: np.ndarray) -> np.ndarray:
        return softmax(self.log_weights + np.polynomial.legendre.legval(self.places, np.append(0, tilt)), axis=1)


def fit_tilt(
    seen: Nodes, whole: Nodes, weights: np.ndarray, whole_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The smooth factor by which a sample's density differs from a law's, by maximum likelihood; and the information.

    ``seen`` is the law within each row's interval, and ``whole`` is the law without one, for each distinct design.
    """
    sides = [(seen.log_weights, seen.basis, -weights), (whole.log_weights, whole.basis, whole_weights)]

    def derivatives(tilt: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        loss, slope, bend = _RIDGE * tilt @ tilt / 2, _RIDGE * tilt, _RIDGE * np.eye(_DEGREE)
        for log_weights, basis, counts in sides:
            totals = logsumexp(terms := log_weights + basis @ tilt, axis=1)
            weighted = np.exp(terms - totals[:, None])[..., None] * basis
            means = weighted.sum(1)
            second = (counts[:, None, None] * weighted).reshape(-1, _DEGREE).T @ basis.reshape(-1, _DEGREE)
            loss, slope, bend = (
                loss + counts @ totals,
                slope + counts @ means,
                bend + second - (counts * means.T) @ means,
            )
        return loss, slope, bend

    at = functools.lru_cache(maxsize=1)(lambda *tilt: derivatives(np.array(tilt)))
    found = optimize.minimize(
        lambda tilt: at(*tilt)[:2],
        np.zeros(_DEGREE),
        jac=True,
        hess=lambda tilt: at(*tilt)[2],
        method="trust-exact",
        tol=1e-6 * weights.sum(),
    )
    return found.x, at(*found.x)[2]
