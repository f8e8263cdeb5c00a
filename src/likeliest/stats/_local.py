"""Local asymptotic normality: the log likelihood ratio of a nearby alternative, beside its normal limit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax.tree_util import Partial

from likeliest._data.checks import check_count
from likeliest._data.rows import Columns
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import Seed, key_bits, read_seed
from likeliest._laws.evaluate import block_sizes, draw_scores, row_width
from likeliest.stats._information import NUM_DRAWS, information_of
from likeliest.stats._parametric import Parametric
from likeliest.stats._regularity import require_regular

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_OBSERVATIONS, _MOST_REPLICATES = 10**11, 10**8


@dataclass(frozen=True, eq=False, repr=False)
class LocalLogRatio:
    """Draws of Z_n(h), the log likelihood ratio of theta + h / sqrt(n) to theta in a sample of n from theta.

    Attributes
    ----------
    draws
        One value for each replicate.
    limit
        Their law as n grows: the NumPyro ``Normal`` with mean -h'Ih / 2 and variance h'Ih.
    information
        I, as :func:`fisher_information` gives it, with its Monte Carlo error if it has any.
    h, n
        The direction, labelled like ``information``, and the size of each sample.
    """

    draws: np.ndarray
    limit: dist.Normal
    information: pd.DataFrame
    h: pd.Series
    n: int

    def __repr__(self) -> str:
        count, mean = len(self.draws), self.draws.mean()
        squares = (self.draws - mean) ** 2
        mean_error, variance_error = np.sqrt(np.array([squares.mean(), squares.var()]) / (count - 1))
        return (
            f"Z_n(h) at n = {self.n:,}, from {count:,} replicates (± one standard error)\n"
            f"mean      {mean:.4g} ± {mean_error:.2g}, limit {self.limit.loc:.4g}\n"
            f"variance  {squares.sum() / (count - 1):.4g} ± {variance_error:.2g}, limit {self.limit.scale**2:.4g}"
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a histogram of the draws under the density of their limit, and return the axes."""
        from likeliest._plots.local_ratio import plot_local_ratio

        return plot_local_ratio(self.draws, float(self.limit.loc), float(self.limit.scale), self.n, ax)


def local_log_ratio(
    model: Any,
    params: Mapping[str, Any],
    h: Any,
    n: int,
    num_replicates: int = 2000,
    seed: Seed = 0,
    *,
    example: Any = None,
) -> LocalLogRatio:
    """Simulate the log likelihood ratio of a local alternative, to see how near it is to its normal limit.

    Parameters
    ----------
    model, params, example
        As in :func:`fisher_information`. The samples are drawn at ``params``, with covariates resampled from
        ``example``.
    h
        The alternative is ``params + h / sqrt(n)``. A dict by site, in which sites that are left out stay still; a
        vector in the order of the information's labels; or a number, if there is one parameter.
    n
        The number of observations in each sample.
    num_replicates
        The number of samples: up to 1e8, with ``n * num_replicates`` up to 1e11. Memory does not grow with ``n``.
    seed
        An int or a JAX key.

    Returns
    -------
    LocalLogRatio
        With ``draws``, ``limit`` and ``plot()``.

    Raises
    ------
    ValueError
        If the alternative is outside the parameter space, the information is singular or the model is not regular.

    Examples
    --------
    >>> import likeliest as lk
    >>> import numpyro, numpyro.distributions as dist
    >>> def lifetime(x=None):
    ...     numpyro.sample("x", dist.Exponential(numpyro.sample("rate", dist.Gamma(2.0, 1.0))), obs=x)
    >>> result = lk.stats.local_log_ratio(lifetime, {"rate": 2.0}, h=2.0, n=500)
    >>> round(result.limit.loc, 6), round(result.limit.scale, 6)
    (-0.5, 1.0)
    >>> bool(abs(result.draws.mean() + 0.5) < 0.1)
    True
    """
    require_float64()
    n, count = check_count("n", n), check_count("num_replicates", num_replicates, 2)
    if n * count > _MOST_OBSERVATIONS or count > _MOST_REPLICATES:
        raise ValueError(
            f"num_replicates must be at most {_MOST_REPLICATES:.0e}, and n * num_replicates at most "
            f"{_MOST_OBSERVATIONS:.0e}, not {count:,} and {n * count:,}. Lower n or num_replicates."
        )
    draws_rng, information_rng = np.random.default_rng(read_seed(seed)).spawn(2)
    parametric = Parametric(model, params, example)
    direction = parametric.coordinates.read_step(h)
    alternative = parametric.theta + direction / math.sqrt(n)

    require_regular(parametric, alternative)
    information = information_of(parametric, NUM_DRAWS, information_rng)
    variance = _variance(information.to_numpy(), direction, (alternative - parametric.theta) * math.sqrt(n), n)
    limit = dist.Normal(0.0 - variance / 2, math.sqrt(variance), validate_args=None if variance else False)
    draws = _simulate(parametric, alternative, n, count, draws_rng)
    return LocalLogRatio(draws, limit, information, pd.Series(direction, information.index, name="h"), n)


def _variance(information: np.ndarray, h: np.ndarray, rounded: np.ndarray, n: int) -> float:
    """h'Ih, provided that floats can resolve the step, and the change in an observation's log density."""
    with np.errstate(all="ignore"):
        variance, lost = (float(step @ information @ step) for step in (h, rounded - h))
    if h.any() and not (1e-24 * n < variance < 1e300 and lost < 1e-6 * variance):
        raise ValueError(
            f"h is too extreme: h'Ih is {variance:.3g}, and the step h / sqrt(n) would overflow or be lost to "
            "rounding. Choose an h for which h'Ih is nearer 1, and centre any parameter that is far from 0."
        )
    return variance


def _log_ratio(log_density: Any, alternative: jax.Array, theta: jax.Array, rows: Columns) -> jax.Array:
    return log_density(alternative, rows) - log_density(theta, rows)


def _simulate(model: Parametric, alternative: np.ndarray, n: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """One stream of observations in blocks of a fixed size, cut into samples of ``n``."""
    ratio, sampler = Partial(_log_ratio, model.log_density, alternative, model.theta), model.law.sampler()
    size, totals = block_sizes(row_width(model.law.columns))[-1], np.zeros(count)
    for start in range(0, n * count, size):
        terms = np.asarray(draw_scores(ratio, sampler, key_bits(rng), {}, size=size))[: n * count - start]
        cuts = np.arange(-(start % n), len(terms), n).clip(0)
        totals[start // n : start // n + len(cuts)] += np.add.reduceat(terms, cuts)
    if not (totals < np.inf).all():
        raise ValueError(
            "The likelihood ratio is undefined at some of the model's own draws, as when rounding puts one on a pole "
            "of the density. Use less extreme params."
        )
    if np.isinf(totals).any():
        raise ValueError(
            "params + h / sqrt(n) is on the boundary of the parameter space, or moves the support: some samples are "
            "impossible there. Shrink h or raise n."
        )
    return totals
