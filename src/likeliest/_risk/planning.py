"""Study sizes from the risk."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.special import log_ndtr, logsumexp, ndtri

from likeliest._data.checks import check_count, check_probability
from likeliest._jax.seeds import Seed
from likeliest._numerics.contest import Chance
from likeliest._risk.problem import LARGEST_SIZE, Problem
from likeliest._risk.risk import find_risk

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RTOL = 0.05
_MOST_TRIALS = 160
_LARGEST_SIMULATED_SIZE = 10**6


def _risk_by_size(problem: Problem) -> Callable[..., Chance]:
    @functools.cache
    def at(*sizes: int) -> Chance:
        return find_risk(problem, np.broadcast_to(sizes, len(problem.labels)), rtol=_RTOL, progress_bar=True)[0]

    return at


def sample_size(hypothesis: Any, candidates: Any, risk: float = 0.01, indifference: float = 0.0, seed: Seed = 0) -> int:
    """The smallest common sample size from which the risk stays at or below a target.

    Parameters
    ----------
    hypothesis, candidates, indifference, seed
        As in :func:`risk`.
    risk
        The target.

    Notes
    -----
    The risk need not fall with n: when ties favour the best candidate, or its bad values are rare, it starts
    low and rises first. So the search starts beyond the size that the normal approximation asks for, and
    works down to the last size that misses the target. If the risk has to be simulated, the answer is as
    uncertain as a 5% error in the risk makes it, and a warning says when it is more so.

    Examples
    --------
    >>> import likeliest as lk
    >>> import numpyro.distributions as dist
    >>> lk.sample_size(dist.Bernoulli(0.1), [dist.Bernoulli(0.01), dist.Bernoulli(0.02)], risk=0.01)
    1451
    """
    target = np.log(check_probability("risk", risk))
    problem = Problem(hypothesis, candidates, indifference, seed)
    if not problem.has_priors and problem.is_best.all():
        return 1
    at, limit = _risk_by_size(problem), _LARGEST_SIMULATED_SIZE if problem.has_priors else LARGEST_SIZE

    def excess(n: int) -> float:
        if n > limit:
            raise ValueError(
                f"The risk does not fall to {risk:g} for any n up to {limit:,}, because the best candidates are almost "
                "tied. Pass indifference= to count near ties as right answers, or accept a higher risk."
            )
        return max(at(n).log_value, -1e6) - target

    if problem.has_priors:
        size = _simulated_crossing(excess)
    else:
        size = _last_crossing(excess, _normal_size(problem, risk))
        if not problem.fisher and any(law.is_discrete for law in problem.laws):
            size = _past_the_sawtooth(excess, size)
    if not at(size).is_within(2 * _RTOL) and at(size).log_high > target:
        low, high = np.exp(at(size)[1:])
        warnings.warn(f"At n = {size} the risk is only known to lie between {low:.2g} and {high:.2g}.", stacklevel=2)
    return size


def _normal_size(problem: Problem, risk: float) -> int:
    means, variances, is_best = problem.expected_scores, problem.variances, problem.is_best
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


def _simulated_crossing(excess: Callable[[int], float]) -> int:
    """A Bayes risk falls about as 1 / sqrt(n); each step aims by the slope seen so far."""
    tried = [16]
    for _ in range(8):
        size, gap = tried[-1], excess(tried[-1])
        if abs(gap) < _RTOL / 2 or (size == 1 and gap <= 0):
            break
        misses, meets = (
            max((n for n in tried if excess(n) > 0), default=0),
            min((n for n in tried if excess(n) <= 0), default=0),
        )
        if misses and meets:
            share = np.clip(excess(misses) / (excess(misses) - excess(meets)), 0.1, 0.9)
            following = int(np.ceil(misses * (meets / misses) ** share))
            if meets <= max(1.03 * misses, misses + 1):
                return int(meets)
        else:
            following = int(np.ceil(size * np.exp(np.clip(2 * gap, -2, 4)))) - (gap < 0 and size < 8)
        tried.append(max(following, 1))
    return int(tried[-1])


def allocate(hypothesis: Any, candidates: Any, total: int, indifference: float = 0.0, seed: Seed = 0) -> pd.Series:
    """Split a total number of observations among the candidates so that the risk is least.

    Parameters
    ----------
    hypothesis, candidates, indifference, seed
        As in :func:`risk`.
    total
        The sum of the sizes. Each candidate gets at least one.

    Returns
    -------
    pandas.Series
        The sizes, by label. Their risk is never higher than that of an equal split.

    Notes
    -----
    The search starts from the allocation that is best if the mean scores are normal, which for large totals
    is the large-deviation allocation of Glynn and Juneja for that case, and improves it on the true risk.
    With discrete scores it also tries lopsided splits, which ties can favour. It is a local search.

    Examples
    --------
    The far-off candidate needs few observations.

    >>> import likeliest as lk
    >>> import numpyro.distributions as dist
    >>> candidates = {"near": dist.Normal(0.2), "next": dist.Normal(0.8), "far": dist.Normal(3)}
    >>> sizes = lk.allocate(dist.Normal(0), candidates, total=300)
    >>> int(sizes.sum()), bool(sizes["far"] < 20)
    (300, True)
    """
    problem = Problem(hypothesis, candidates, indifference, seed)
    count = len(problem.labels)
    total = check_count("total", total, least=count)
    problem.read_sizes(total)
    at, best = _risk_by_size(problem), _whole_sizes(np.ones(count), total)

    def improve(sizes: np.ndarray) -> bool:
        nonlocal best
        new, old = at(*sizes.tolist()), at(*best.tolist())
        # A simulated gain counts only if it is beyond its error.
        is_better = new.log_high < old.log_value if problem.has_priors else new.log_value < old.log_value - 1e-6
        best = sizes if is_better else best
        return is_better

    if at(*best.tolist()).log_high > -np.inf:
        if not problem.has_priors and np.isfinite(problem.variances).all() and problem.variances.any():
            improve(_whole_sizes(_normal_shares(problem, total), total))
        if not problem.has_priors and not problem.fisher and any(law.is_discrete for law in problem.laws):
            for shares in _lopsided_shares(problem.is_best, total):
                improve(_whole_sizes(shares, total))
        step, trials = 1.0, 0
        while step * total > 1 and step > (0.3 if problem.has_priors else 0.004) and trials < _MOST_TRIALS:
            moved = False
            for index in np.argsort(-best, kind="stable")[: _MOST_TRIALS // 8]:
                for factor in (1 + step, 1 / (1 + step)):
                    shares = best.astype(float)
                    shares[index] = (
                        max(factor * shares[index], shares[index] + 1)
                        if factor > 1
                        else min(factor * shares[index], shares[index] - 1)
                    )
                    trials += 1
                    if improve(_whole_sizes(shares, total)):
                        moved = True
                        break
            step = step if moved else step / 2
    return pd.Series(best, index=pd.Index(problem.labels), name="n")


def _lopsided_shares(is_best: np.ndarray, total: int) -> Iterator[np.ndarray]:
    """Corners and a coarse grid of splits. Ties between discrete scores can favour these over any smooth optimum."""
    groups = [is_best, *np.eye(len(is_best), dtype=bool)[: _MOST_TRIALS // 20 if len(is_best) > 2 else 0]]
    for group, ratio in itertools.product(groups, [total, total / 2, total / 4, 16, 4, 2]):
        yield np.where(group, ratio, 1.0)
        yield np.where(group, 1.0, ratio)


def _whole_sizes(shares: np.ndarray, total: int) -> np.ndarray:
    """Sizes of at least 1 that sum to ``total``, in about these proportions."""
    spare = np.maximum(shares / shares.sum() * total - 1, 1e-9)
    spare *= (total - len(shares)) / spare.sum()
    sizes = 1 + spare.astype(int)
    sizes[np.argsort(-(spare % 1), kind="stable")[: total - sizes.sum()]] += 1
    return sizes


def _normal_shares(problem: Problem, total: int) -> np.ndarray:
    """Minimise the sum of each rival's chance of beating the best, if the mean scores are normal."""
    means, variances, is_rival = (
        problem.expected_scores,
        problem.variances + 1e-12 * problem.variances.max(),
        ~problem.is_best,
    )
    top = means.argmax()

    def log_bound(logits: np.ndarray) -> float:
        spread = variances / (1 + (total - len(means)) * np.exp(logits - logsumexp(logits)))
        return logsumexp(log_ndtr((means - means[top])[is_rival] / np.sqrt(spread[is_rival] + spread[top])))

    logits = optimize.minimize(log_bound, np.zeros(len(means)), method="L-BFGS-B", bounds=[(-20, 20)] * len(means)).x
    return 1 + (total - len(means)) * np.exp(logits - logsumexp(logits))


def plot_risk(
    hypothesis: Any, candidates: Any, n: Any = None, indifference: float = 0.0, seed: Seed = 0, ax: "Axes | None" = None
) -> "Axes":
    """Plot the risk against the common sample size, on a log axis, beside the paper's approximation.

    Parameters
    ----------
    hypothesis, candidates, indifference, seed
        As in :func:`risk`.
    n
        The sizes to plot. By default they reach to where the approximation is about 1e-9.
    ax
        The Matplotlib axes to draw on, which are returned. By default those of a new figure.
    """
    from likeliest._plots.risk import plot_risk_curve

    problem = Problem(hypothesis, candidates, indifference, seed)
    if not problem.has_priors and problem.is_best.all():
        raise ValueError("All the candidates are tied for best, so the risk is 0 at every size and has no logarithm.")
    if n is None:
        last = 200 if problem.has_priors else min(max(_normal_size(problem, 1e-9), 20), LARGEST_SIZE)
        n = np.linspace(1, last, 6 if problem.has_priors else 30).round()
    sizes = np.unique([check_count("n", size) for size in np.atleast_1d(n)])
    true = np.exp([_risk_by_size(problem)(int(size)) for size in sizes])
    if not true.any():
        raise ValueError("The risk is 0 at every one of these sizes, so it has no logarithm to plot.")
    try:
        paper = np.exp([find_risk(problem, problem.read_sizes(size), "asymptotic")[0].log_value for size in sizes])
    except ValueError:  # the paper's conditions fail
        paper = None
    return plot_risk_curve(sizes, true, paper, ax)
