"""The other rule: pick the sample that is distributed most like the hypothesis."""

from typing import Any

from likeliest._jax.seeds import Seed
from likeliest._selection.assign import assign
from likeliest._selection.result import Assignment
from likeliest.criteria._names import DISTANCES, read_criterion


def closest(
    samples: Any,
    hypothesis: Any,
    criterion: Any = "energy",
    nan_policy: str = "raise",
    seed: Seed = 0,
    *,
    weights: Any = None,
) -> Assignment:
    """Find the sample that is distributed most like a hypothesis, and how sure that answer is.

    Parameters
    ----------
    samples, nan_policy, weights
        As in :func:`assign`.
    hypothesis
        A NumPyro distribution, a NumPyro model, or a :class:`Hypothesis`. One with priors stands for its predictive
        law. With covariates or censoring, the rows' quantile residuals are compared.
    criterion
        ``"energy"`` is the energy distance, and needs only draws from the hypothesis. ``"stein"`` is the squared
        kernel Stein discrepancy, and needs only the gradient of its log density. ``"kl"`` is the Kullback-Leibler
        divergence from it. ``"ks"`` is the Kolmogorov-Smirnov distance, for scalar data.
        Any of :mod:`likeliest.criteria` is taken too.
    seed
        An int or a JAX key, for the hypothesis's draws and the choice of subsamples.

    Returns
    -------
    Assignment
        Its scores are the distances with their signs changed, and ``plot_ecdf`` shows where they come from.

    Notes
    -----
    The estimates are corrected for the bias that comes with a sample's size, so a distance near 0 may come out below
    it. For ``"ks"`` each sample's distance is averaged over subsamples of the smallest size. The errors assume
    independent observations: thin a Markov chain first.

    References
    ----------
    G. J. Székely and M. L. Rizzo (2013), "Energy statistics: a class of statistics based on distances".
    J. Gorham and L. Mackey (2017), "Measuring sample quality with kernels".

    Examples
    --------
    A generator that has collapsed onto the mode wins under :func:`assign`, but not here.

    >>> import likeliest as lk
    >>> import numpy as np, numpyro.distributions as dist
    >>> rng = np.random.default_rng(0)
    >>> outputs = {"collapsed": rng.normal(0, 0.2, 300), "faithful": rng.normal(0, 1, 200)}
    >>> lk.assign(outputs, dist.Normal(0, 1)).best, lk.closest(outputs, dist.Normal(0, 1)).best
    ('collapsed', 'faithful')
    """
    return assign(samples, hypothesis, read_criterion(criterion, DISTANCES), nan_policy, seed, weights=weights)
