"""The risk against the sample size."""

from typing import TYPE_CHECKING, Any

import numpy as np

from likeliest._data.checks import check_count
from likeliest._jax.seeds import Seed
from likeliest._risk.methods import RiskFinder
from likeliest._risk.planning import normal_size
from likeliest._simulation.problem import LARGEST_SIZE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIMULATED_SIZES = (2, 5, 10, 20, 50, 100, 200)


def plot_risk(
    hypothesis: Any,
    candidates: Any,
    n: Any = None,
    indifference: float = 0.0,
    seed: Seed = 0,
    ax: "Axes | None" = None,
    *,
    criterion: Any = "predictive",
    rtol: float = 0.05,
    max_draws: float | None = None,
    progress_bar: bool = True,
) -> "Axes":
    """Plot the risk against the common sample size, on a log axis, beside the paper's approximation.

    Parameters
    ----------
    hypothesis, candidates, indifference, seed, criterion, rtol, max_draws, progress_bar
        As in :func:`risk`.
    n
        The sizes to plot. By default they reach to where the approximation is about 1e-9, or to 200 if the risk is
        simulated.
    ax
        The Matplotlib axes to draw on, which are returned. By default those of a new figure.
    """
    from likeliest._plots.risk import plot_risk_curve

    finder = RiskFinder(hypothesis, candidates, criterion, indifference, seed, rtol, max_draws, progress_bar)
    problem, ones = finder.problem, np.ones(len(finder.problem.labels), int)
    if problem.is_fixed and problem.is_best(ones).all():
        raise ValueError("All the candidates are tied for best, so the risk is 0 at every size and has no logarithm.")
    if n is None and problem.tail_sums:
        n = np.linspace(1, min(max(normal_size(problem, 1e-9), 20), LARGEST_SIZE), 30).round()
    sizes = np.unique([check_count("n", size) for size in np.atleast_1d(_SIMULATED_SIZES if n is None else n)])
    curve = []
    for size in sizes:
        curve.append(finder.find(size * ones).chance)
        if n is None and not curve[-1].is_within(2 * finder.effort.rtol):  # larger sizes would only take as long
            break
    sizes, true = sizes[: len(curve)], np.exp(curve)
    if not true.any():
        raise ValueError("The risk is 0 at every one of these sizes, so it has no logarithm to plot.")
    try:
        paper = np.exp([finder.find(size * ones, "asymptotic").chance.log_value for size in sizes])
    except ValueError:  # the paper's conditions fail
        paper = None
    return plot_risk_curve(sizes, true, paper, ax)
