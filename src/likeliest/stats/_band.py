"""The Kolmogorov-Smirnov confidence band for a distribution function."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from likeliest._data.checks import check_choice, check_probability
from likeliest._numerics.intervals import band_radius
from likeliest.stats._data import read_data

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Band:
    """A band that holds the whole distribution function with probability ``level``.

    Attributes
    ----------
    x
        The distinct observed values, in increasing order.
    ecdf, lower, upper
        The empirical distribution function and the band's edges, from each value of ``x`` up to the next.
        Below ``x[0]`` the band runs from 0 to ``radius``.
    radius
        The distance from ``ecdf`` to each edge, before the edges are cut to [0, 1].
    level, method, n
        The confidence level, how the radius was found, and the number of observations.
    """

    x: np.ndarray
    ecdf: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    radius: float
    level: float
    method: str
    n: int

    def __repr__(self) -> str:
        return (
            f"{100 * self.level:g}% Kolmogorov-Smirnov band ({self.method}, n = {self.n:,}): ECDF ± {self.radius:.4g}"
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the empirical distribution function inside its band, and return the axes."""
        from likeliest._plots.band import plot_band

        return plot_band(self.x, self.ecdf, self.lower, self.upper, f"ECDF, with {100 * self.level:g}% band", ax)


def ks_band(x: Any, level: float = 0.95, method: str = "exact") -> Band:
    """A confidence band for the distribution function of independent observations.

    Parameters
    ----------
    x
        One sample of numbers: an array, a list, a Series or a table of one column.
    level
        The probability that the band holds the true distribution function at every point at once.
    method
        ``"exact"`` takes the radius from the law of the Kolmogorov-Smirnov statistic at this sample size.
        ``"asymptotic"`` takes ``R / sqrt(n)``, where ``R`` is the quantile of Kolmogorov's limit law.

    Returns
    -------
    Band
        With ``x``, ``lower``, ``upper``, ``radius`` and ``plot()``.

    Notes
    -----
    The exact band has exactly its level when the distribution is continuous. With atoms (tied, rounded or discrete
    data) it covers at least that often. The quantiles are SciPy's.

    Examples
    --------
    >>> import numpy as np
    >>> import likeliest as lk
    >>> lk.stats.ks_band(np.random.default_rng(0).normal(size=100))
    95% Kolmogorov-Smirnov band (exact, n = 100): ECDF ± 0.134
    """
    level = check_probability("level", level)
    check_choice("method", method, ("exact", "asymptotic"))
    data = read_data(x)
    n = len(data)
    if data.size != n:
        raise ValueError(
            f"x has shape {data.shape}, but a band needs one number for each observation. Pass one column."
        )
    values, counts = np.unique(data, return_counts=True)
    ecdf = np.cumsum(counts) / n
    radius = band_radius(n, level) if method == "exact" else float(special.kolmogi(1 - level)) / math.sqrt(n)
    return Band(values, ecdf, np.maximum(ecdf - radius, 0), np.minimum(ecdf + radius, 1), radius, level, method, n)
