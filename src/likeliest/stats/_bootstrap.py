"""Bootstrap confidence intervals for any statistic."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from likeliest._data.checks import check_choice, check_count, check_probability
from likeliest._data.foreign import familiar
from likeliest._data.samples import is_table
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import Seed, read_seed
from likeliest.stats import _ends
from likeliest.stats._data import read_data
from likeliest.stats._resampling import NUM_INNER, bootstrap, inner_errors, jackknife
from likeliest.stats._statistic import OfEach, read_statistic, require_within_floats

_MOST_RESAMPLES, _MOST_NUMBERS = 10**7, 10**12


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapInterval:
    """A confidence interval. It unpacks as ``low, high``.

    Attributes
    ----------
    low, high
        The ends. One is infinite if the interval is one-sided.
    low_error, high_error
        The Monte Carlo standard error of each end: how much it varies with the seed. It is infinite if
        ``num_resamples`` is too small to reach the end.
    estimate, standard_error
        The statistic of the sample, and the standard deviation of ``replicates``.
    replicates
        The statistic of each resample.
    level, alternative, method
        What was asked for.
    """

    low: float
    high: float
    low_error: float
    high_error: float
    estimate: float
    standard_error: float
    replicates: np.ndarray
    level: float
    alternative: str
    method: str

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))

    def __repr__(self) -> str:
        ratio = abs(self.estimate) / self.standard_error if self.standard_error else 1
        digits = min(3 + math.ceil(math.log10(max(ratio, 10))), 17)
        estimate, low, high = (f"{value:.{digits}g}" for value in (self.estimate, self.low, self.high))
        advice = " Raise num_resamples." if math.inf in (self.low_error, self.high_error) else ""
        return (
            f"Estimate {estimate}, {100 * self.level:g}% interval {low} to {high}, by method {self.method!r}.\n"
            f"Monte Carlo error of the ends: {self.low_error:.2g} and {self.high_error:.2g}, "
            f"from {len(self.replicates):,} resamples.{advice}"
        )


def bootstrap_interval(
    x: Any,
    statistic: Callable[..., Any] = jnp.mean,
    level: float = 0.95,
    alternative: str = "two-sided",
    method: str = "bca",
    num_resamples: int = 9999,
    seed: Seed = 0,
    *,
    block_size: int = 1,
    standard_error: Callable[..., Any] | None = None,
) -> BootstrapInterval:
    """A confidence interval for the quantity that a statistic estimates.

    Parameters
    ----------
    x
        One sample with its rows on the first axis: an array, a list, a Series or a table. Columns are resampled whole.
    statistic
        A NumPy or JAX function from a float array like ``x`` to one number. It may take a table's columns by name.
    level
        The confidence level.
    alternative
        ``"two-sided"``; ``"less"`` for (-inf, high); or ``"greater"`` for (low, inf).
    method
        ``"bca"``, ``"studentized"`` (or ``"studentised"``), ``"percentile"`` or ``"basic"``.
    num_resamples
        How many resamples to draw: at most ten million, which hold at most 1e12 numbers in all.
    seed
        An int or a JAX key.
    block_size
        For a stationary series, such as one MCMC chain: resample runs of this many consecutive rows. It should be
        several times the autocorrelation time, and a small part of the series.
    standard_error
        For ``"studentized"``: a function that gives the statistic's standard error from a sample. Without it,
        the mean has its formula, and any other statistic is resampled 64 times within each resample.

    Returns
    -------
    BootstrapInterval
        With ``low`` and ``high``, and their Monte Carlo errors ``low_error`` and ``high_error``.

    Notes
    -----
    For a smooth statistic, each end of a BCa or studentised interval misses its level by O(1/n), and each end of the
    other two by O(1/sqrt(n)). Memory does not grow with the product of ``len(x)`` and ``num_resamples``.

    Examples
    --------
    How long do these components last, typically?

    >>> import jax.numpy as jnp
    >>> import likeliest as lk
    >>> hours = [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]
    >>> result = lk.stats.bootstrap_interval(hours, jnp.median, method="percentile")
    >>> result.estimate, result.low, result.high
    (88.0, 12.5, 115.0)
    """
    require_float64()
    level = check_probability("level", level)
    check_choice("alternative", alternative, ("two-sided", "less", "greater"))
    check_choice("method", method, ("bca", "studentized", "studentised", "percentile", "basic"))
    method = method.replace("studentised", "studentized")
    if standard_error is not None and method != "studentized":
        raise ValueError(f"standard_error is used only by method='studentized', not by {method!r}. Leave it out.")
    is_nested = method == "studentized" and standard_error is None and statistic not in (jnp.mean, np.mean)
    count, block_size = check_count("num_resamples", num_resamples, 2), check_count("block_size", block_size)
    x = familiar(x)
    data, entropy, columns = _read_sample(x, block_size), read_seed(seed), list(x) if is_table(x) else []
    most = min(_MOST_RESAMPLES, _MOST_NUMBERS // (data.size * (NUM_INNER if is_nested else 1)))
    if count > most:
        raise ValueError(f"num_resamples must be at most {most:,} for this sample and method, not {count:,}.")

    def evaluate(function: OfEach, name: str) -> tuple[float, np.ndarray]:
        value, values = float(function(data[None])[0]), bootstrap(function, data, block_size, count, entropy)
        require_within_floats(function, name, data, value, values)
        return value, values

    read = functools.partial(read_statistic, statistic, columns, "statistic")
    estimate, replicates = evaluate(of_each := read(data), "statistic")
    if not math.isfinite(estimate):
        raise ValueError(f"statistic is {estimate} on x itself. It must be a finite number there.")
    _refuse(np.isnan(replicates), "statistic is NaN on", "resamples")

    end: Callable[[float], _ends.End]
    if method == "bca":
        left_out = jackknife(read, data, block_size)
        _refuse(~np.isfinite(left_out), "statistic is not finite on", "jackknife samples, which method='bca' needs")
        end = functools.partial(_ends.bca, estimate, replicates, left_out)
    elif method == "basic":
        end = functools.partial(_ends.basic, estimate, replicates)
    elif method == "percentile":
        end = functools.partial(_ends.quantile, replicates)
    elif is_nested:
        inner = functools.partial(inner_errors, of_each, block_size, np.random.default_rng((*entropy, 1)))
        scales = bootstrap(inner, data, block_size, count, entropy)
        _refuse(~np.isfinite(scales + replicates), "statistic has no finite standard error on", "resamples")
        end = functools.partial(_ends.nested, estimate, replicates, scales, NUM_INNER)
    else:
        formula: OfEach = functools.partial(_errors_of_means, block_size)
        if standard_error is not None:
            formula = read_statistic(standard_error, columns, "standard_error", data)
        scale, scales = evaluate(formula, "standard_error")
        every = np.append(scales, scale)
        _refuse(~np.isfinite(every) | (every < 0), "standard_error is negative or not finite on", "samples")
        end = functools.partial(_ends.studentized, estimate, replicates, scale, scales)

    tail = (1 - level) / 2 if alternative == "two-sided" else 1 - level
    low = _ends.End(-math.inf, 0.0) if alternative == "less" else end(tail)
    high = _ends.End(math.inf, 0.0) if alternative == "greater" else end(1 - tail)
    spread = float(_ends.spread(replicates))
    return BootstrapInterval(
        low.value, high.value, low.error, high.error, estimate, spread, replicates, level, alternative, method
    )


def _read_sample(x: Any, block_size: int) -> np.ndarray:
    data = read_data(x)
    if isinstance(x, tuple) and data.ndim > 1 and len(data) < data.shape[1]:
        raise TypeError(
            "x is a tuple of samples, as SciPy takes, but it must be one sample with its rows on the first axis. "
            "Pass the array itself, or np.column_stack(x) for paired samples."
        )
    if len(data) < 2:
        raise ValueError("x has one observation, which says nothing about its own error. Pass at least two.")
    if 2 * block_size > len(data):
        raise ValueError(f"block_size must be at most half of the {len(data):,} rows of x, not {block_size:,}.")
    return data


def _errors_of_means(block_size: int, samples: np.ndarray) -> np.ndarray:
    """From the means of the blocks, which are independent in a resample."""
    count, n = samples.shape[:2]
    means = samples[:, : n - n % block_size].reshape(count, n // block_size, -1).mean(2)
    return _ends.spread(means) * math.sqrt(block_size / n)


def _refuse(is_bad: np.ndarray, problem: str, samples: str) -> None:
    if is_bad.any():
        raise ValueError(
            f"{problem} {is_bad.sum():,} of {len(is_bad):,} {samples}. These repeat some rows and lack others, so "
            "a group may be empty or a column constant. Give it a value there, or use more data."
        )
