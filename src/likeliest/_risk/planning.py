"""The sample size from which the risk stays low."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from likeliest._data.checks import check_probability
from likeliest._jax.seeds import Seed
from likeliest._risk.methods import RiskFinder
from likeliest._simulation.problem import LARGEST_SIZE, Problem

_LARGEST_SIMULATED_SIZE = 10**6


def sample_size(
    hypothesis: Any,
    candidates: Any,
    risk: float = 0.01,
    indifference: float = 0.0,
    seed: Seed = 0,
    *,
    criterion: Any = "predictive",
    rtol: float = 0.05,
    max_draws: float | None = None,
    progress_bar: bool = True,
) -> int:
    """The smallest common sample size from which the risk stays at or below a target.

    Parameters
    ----------
    hypothesis, candidates, indifference, seed, criterion, rtol, max_draws, progress_bar
        As in :func:`risk`.
    risk
        The target.

    Notes
    -----
    The risk need not fall with n: when ties favour the best candidate, or its bad values are rare, it starts
    low and rises first. So the search starts beyond the size that the normal approximation asks for, and
    works down to the last size that misses the target. If the risk has to be simulated, the answer is as
    uncertain as an error of ``rtol`` in the risk makes it, and a warning says when it is more so.

    Examples
    --------
    >>> import likeliest as lk
    >>> import numpyro.distributions as dist
    >>> lk.sample_size(dist.Bernoulli(0.1), [dist.Bernoulli(0.01), dist.Bernoulli(0.02)], risk=0.01)
    1451
    """
    target = np.log(check_probability("risk", risk))
    finder = RiskFinder(hypothesis, candidates, criterion, indifference, seed, rtol, max_draws, progress_bar)
    problem, ones = finder.problem, np.ones(len(finder.problem.labels), int)
    if (
        problem.is_fixed
        and not (problem.criterion.depends_on_size and problem.law.parameters)
        and problem.is_best(ones).all()
    ):
        return 1
    laws = problem.tail_sums
    at = functools.cache(lambda n: finder.find(n * ones, log_target=target).chance)
    limit = LARGEST_SIZE if laws else _LARGEST_SIMULATED_SIZE

    def excess(n: int) -> float:
        if n > limit:
            raise ValueError(
                f"The risk does not fall to {risk:g} for any n up to {limit:,}, because the best candidates are almost "
                "tied. Pass indifference= to count near ties as right answers, or accept a higher risk."
            )
        return max(at(n).log_value, -1e6 if laws else at(n).log_high - 1, -1e6) - target

    if laws:
        size = _last_crossing(excess, normal_size(problem, risk))
        if not laws.fisher and any(law.is_discrete for law in laws.laws):
            size = _past_the_sawtooth(excess, size)
    else:
        size = _simulated_crossing(excess, finder.effort.rtol)
    if not at(size).is_within(min(2 * finder.effort.rtol, 0.99)) and at(size).log_high > target:
        low, high = np.exp(at(size)[1:])
        warnings.warn(f"At n = {size} the risk is only known to lie between {low:.2g} and {high:.2g}.", stacklevel=2)
    return size


def normal_size(problem: Problem, risk: float) -> int:
    """The size that the normal approximation asks for, where the tail sums apply."""
    assert problem.tail_sums is not None
    means, variances = problem.tail_sums.means, problem.tail_sums.variances
    is_best = problem.is_best(np.ones(len(means), int))
    usable = ~is_best & np.isfinite(means) & np.isfinite(variances + variances[means.argmax()])
    sizes = (variances[usable] + variances[means.argmax()]) * (
        ndtri(min(risk, 0.1)) / (means.max() - means[usable])
    ) ** 2
    return int(min(sizes.max(initial=0), 2 * LARGEST_SIZE)) + 1


def _last_crossing(excess: Callable[[int], float], start: int) -> int:
    """Go up until the risk is below the target and falling, then down until it is above, then between."""
    high = start
    while excess(high) > 0 or any(
        excess(later) > excess(high) + 1e-3 for later in (2 * high, 4 * high) if later <= LARGEST_SIZE
    ):
        high *= 2
    low = high
    while excess(low) <= 0:
        if low == 1:
            return 1
        high, low = low, int(low / 1.2)
    return _between(excess, low, high)


def _between(excess: Callable[[int], float], low: int, high: int) -> int:
    """A size that meets the target right after one that does not. The log risk is nearly linear in n."""
    interpolate = True
    while high - low > 1:
        share = excess(low) / (excess(low) - excess(high)) if interpolate else 0.5
        middle = int(np.clip(low + share * (high - low), low + 1, high - 1))
        width = high - low
        low, high = (middle, high) if excess(middle) > 0 else (low, middle)
        if high - low > 1 and interpolate:  # the neighbour often settles it
            neighbour = low + 1 if low == middle else high - 1
            low, high = (neighbour, high) if excess(neighbour) > 0 else (low, neighbour)
        interpolate = 2 * (high - low) <= width or not interpolate
    return high


def _past_the_sawtooth(excess: Callable[[int], float], size: int) -> int:
    """With discrete scores the risk can jump back over the target, so look at the sizes that follow."""
    while True:
        following = np.unique(np.append(size + np.arange(1, 9), np.geomspace(size, 1.5 * size + 8, 32).astype(int)))
        values = [excess(int(n)) for n in following[following <= LARGEST_SIZE]]
        if (np.diff(values) > 1e-3).any():  # jagged, so every size counts
            following = np.unique(np.linspace(size, 1.5 * size + 8, 1000).astype(int))
        misses = next((int(n) for n in following[::-1] if n <= LARGEST_SIZE and excess(int(n)) > 0), None)
        if misses is None:
            return size
        met = int(following[following > misses].min(initial=2 * misses))
        size = _between(excess, misses, met) if excess(met) <= 0 else _last_crossing(excess, met)


def _simulated_crossing(excess: Callable[[int], float], rtol: float) -> int:
    """Find a size on each side of the target, then close in, taking the log risk to be linear in between."""
    misses, meets = 0, 16
    while excess(meets) > 0:
        misses, meets = meets, int(meets * np.clip(np.exp(excess(meets)), 1.5, 4))
    while not misses:
        if meets == 1:
            return 1
        misses, meets = (meets // 2, meets) if excess(meets // 2) > 0 else (0, meets // 2)
    while meets > max((1 + rtol / 2) * misses, misses + 1) and excess(meets) < -rtol / 2:
        share = np.clip(excess(misses) / (excess(misses) - excess(meets)), 0.1, 0.9)
        middle = min(int(np.ceil(misses + share * (meets - misses))), meets - 1)
        if abs(excess(middle)) < rtol / 2:
            return middle + int(excess(middle) > 0)
        misses, meets = (middle, meets) if excess(middle) > 0 else (misses, middle)
    return meets
