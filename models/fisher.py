"""Fisher's model, as in Zhuk and Dus: Gaussian observations with a known covariance, here the identity."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def known_mean(x=None):
    """Use when the law is fully known and the data are standardised. Works for numbers and for vectors."""
    numpyro.sample("x", dist.Normal(0.0, 1.0), obs=x)


def unknown_mean(x=None):
    """Use when the noise is known and the centre is to be learnt."""
    mean = numpyro.sample("mean", dist.Normal(jnp.zeros(jnp.shape(x)[1:] if x is not None else ()), 10.0))
    numpyro.sample("x", dist.Normal(mean, 1.0), obs=x)
