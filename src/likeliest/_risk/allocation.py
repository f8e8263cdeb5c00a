"""The split of a total number of observations that has the least risk."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.special import log_ndtr, logsumexp, softmax

from likeliest._data.checks import check_count
from likeliest._jax.seeds import Seed
from likeliest._risk.methods import RiskFinder
from likeliest._simulation.problem import read_sizes
from likeliest._simulation.score_laws import ScoreLaws

_MOST_TRIALS, _MOST_SIMULATED_TRIALS = 160, 24
_WORK = 16_000  # a trial costs about the square of the number of candidates


def allocate(
    hypothesis: Any,
    candidates: Any,
    total: int,
    indifference: float = 0.0,
    seed: Seed = 0,
    *,
    criterion: Any = "predictive",
    rtol: float = 0.05,
    max_draws: float | None = None,
    progress_bar: bool = True,
) -> pd.Series:
    """Split a total number of observations among the candidates so that the risk is least.

    Parameters
    ----------
    hypothesis, candidates, indifference, seed, criterion, rtol, max_draws, progress_bar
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
    finder = RiskFinder(hypothesis, candidates, criterion, indifference, seed, rtol, max_draws, progress_bar)
    problem, count = finder.problem, len(finder.problem.labels)
    total = check_count("total", total, least=count)
    read_sizes(total, problem.labels)
    laws, best = problem.tail_sums, _whole_sizes(np.ones(count), total)
    at = functools.cache(lambda *sizes: finder.find(np.array(sizes)).chance)
    trials = min(_MOST_TRIALS, _WORK // count**2) if laws else _MOST_SIMULATED_TRIALS

    def improve(shares: np.ndarray) -> bool:
        nonlocal best
        sizes = _whole_sizes(shares, total)
        new, old = at(*sizes.tolist()), at(*best.tolist())
        # A simulated gain counts only if it is beyond its error.
        is_better = new.log_value < old.log_value - 1e-6 if laws else new.log_high < old.log_value
        best = sizes if is_better else best
        return is_better

    if at(*best.tolist()).log_value > -np.inf:
        for shares in _starts(laws, problem.is_best(best), total)[: 2 + trials] if laws else []:
            improve(shares)
        step = 1.0
        while step * total > 1 and step > (0.004 if laws else 0.3) and trials > 0:
            moved = False
            for index in np.argsort(-best, kind="stable")[: max(trials // 4, 2)]:
                moved |= any(map(improve, _neighbours(best, index, step)))
                trials -= 2
            step = step if moved else step / 2
    return pd.Series(best, index=pd.Index(problem.labels), name="n")


def _starts(laws: ScoreLaws, is_best: np.ndarray, total: int) -> list[np.ndarray]:
    starts = []
    if np.isfinite(laws.variances).all() and laws.variances.any():
        starts.append(_normal_shares(laws, is_best, total))
    if not laws.fisher and any(law.is_discrete for law in laws.laws):
        starts += _lopsided_shares(is_best, total)
    return starts


def _neighbours(sizes: np.ndarray, index: int, step: float) -> Iterator[np.ndarray]:
    """Shares with more for one candidate, and with less."""
    own = sizes[index]
    for changed in (max(own * (1 + step), own + 1), min(own / (1 + step), own - 1)):
        yield np.where(np.arange(len(sizes)) == index, changed, sizes)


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


def _normal_shares(laws: ScoreLaws, is_best: np.ndarray, total: int) -> np.ndarray:
    """Minimise the sum of each rival's chance of beating the best, if the mean scores are normal."""
    means, variances = laws.means, laws.variances + 1e-12 * laws.variances.max()
    top, spare = means.argmax(), total - len(means)

    def log_bound(logits: np.ndarray) -> tuple[float, np.ndarray]:
        sizes = 1 + spare * (shares := softmax(logits))
        spread = variances / sizes + variances[top] / sizes[top]
        z = (means - means[top]) / np.sqrt(spread)
        bound = logsumexp(log_ndtr(z[~is_best]))
        by_spread = np.exp(np.where(is_best, -np.inf, -(z**2) / 2 - bound)) / np.sqrt(2 * np.pi) * -z / (2 * spread)
        by_spread[top] = by_spread.sum()
        by_share = -by_spread * variances / sizes**2 * spare
        return bound, shares * (by_share - shares @ by_share)

    limits = [(-20, 20)] * len(means)
    return 1 + spare * softmax(optimize.minimize(log_bound, np.zeros(len(means)), jac=True, bounds=limits).x)
