"""Samplers of the families whose NumPyro ``sample`` is missing, inexact, slow, or needs integer parameters."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from likeliest._jax import variates
from likeliest._laws.protocol import Shape


def _poisson(d: Any, key: Array, shape: Shape) -> Array:
    return variates.poisson(key, jnp.broadcast_to(jnp.asarray(d.rate, dtype=float), shape))


def _gamma_poisson(d: Any, key: Array, shape: Shape) -> Array:
    rate_key, count_key = jax.random.split(key)
    return variates.poisson(count_key, jax.random.gamma(rate_key, d.concentration, shape) / d.rate)


def _beta(d: Any, key: Array, shape: Shape) -> Array:
    above, below = (
        jax.random.loggamma(k, a, shape) for k, a in zip(jax.random.split(key), (d.concentration1, d.concentration0))
    )
    return jax.nn.sigmoid(above - below)


def _binomial(d: Any, key: Array, shape: Shape) -> Array:
    return jax.random.binomial(key, d.total_count, d.probs, shape)


def _beta_binomial(d: Any, key: Array, shape: Shape) -> Array:
    chance_key, count_key = jax.random.split(key)
    return jax.random.binomial(count_key, d.total_count, _beta(d, chance_key, shape))


def _beta_negative_binomial(d: Any, key: Array, shape: Shape) -> Array:
    *keys, count_key = jax.random.split(key, 4)
    size, above, below = (
        jax.random.gamma(k, a, shape) for k, a in zip(keys, (d.n, d.concentration1, d.concentration0))
    )
    return variates.poisson(count_key, size * above / below)


def _discrete_uniform(d: Any, key: Array, shape: Shape) -> Array:
    return jax.random.randint(key, shape, jnp.asarray(d.low, dtype=int), jnp.asarray(d.high, dtype=int) + 1)


SAMPLERS: dict[type, Callable[[Any, Array, Shape], Array]] = {
    dist.Beta: _beta,
    dist.Poisson: _poisson,
    dist.GammaPoisson: _gamma_poisson,
    dist.BinomialProbs: _binomial,
    dist.BinomialLogits: _binomial,
    dist.BetaBinomial: _beta_binomial,
    dist.BetaNegativeBinomial: _beta_negative_binomial,
    dist.DiscreteUniform: _discrete_uniform,
}
