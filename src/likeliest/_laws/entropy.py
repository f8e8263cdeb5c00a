"""The entropy of the families that have it in closed form: minus the expected log density of one value."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import entr, xlogy
from scipy.special import gammaln

_BY_NUMPYRO = (
    *(dist.Normal, dist.LogNormal, dist.Exponential, dist.Gamma, dist.Weibull, dist.StudentT, dist.Laplace),
    *(dist.Cauchy, dist.Logistic, dist.Beta, dist.Uniform, dist.MultivariateNormal),
)
_SUMMED_BELOW = 16
_LOG_FACTORIAL_SERIES = gammaln(np.arange(56) + 1) / np.exp(gammaln(np.arange(56) + 1))


def entropy(d: Any) -> Array | None:
    """For each member of the batch; None for any other family."""
    if type(d) in _BY_NUMPYRO:
        return d.entropy()
    if type(d) in (dist.BernoulliProbs, dist.BernoulliLogits):
        return entr(d.probs) + entr(1 - d.probs)
    if type(d) in (dist.CategoricalProbs, dist.CategoricalLogits):
        return entr(d.probs).sum(-1)
    return _poisson(jnp.asarray(d.rate, float)) if type(d) is dist.Poisson else None


def _poisson(rate: Array) -> Array:
    """To 1e-6: by summing for a small rate, and by the asymptotic series for a large one."""
    small, large = jnp.minimum(rate, _SUMMED_BELOW), jnp.maximum(rate, _SUMMED_BELOW)
    summed = small - xlogy(small, small) + jnp.exp(-small) * jnp.polyval(_LOG_FACTORIAL_SERIES[::-1], small, unroll=64)
    series = jnp.polyval(np.array([9 / 80, 19 / 360, 1 / 24, 1 / 12, 0]), 1 / large)
    return jnp.where(rate < _SUMMED_BELOW, summed, jnp.log(2 * np.pi * np.exp(1) * large) / 2 - series)
