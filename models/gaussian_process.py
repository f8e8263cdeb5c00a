"""A density of unknown shape, whose logarithm is a Gaussian process. This is where pCN is at home."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

BUMPS, TERMS = 64, 32
CENTRES = (np.arange(BUMPS) + 0.5) / BUMPS
WAVES = np.arange(1, TERMS + 1)
BASIS = 2 * WAVES**-1.5 * np.cos(np.pi * np.outer(CENTRES, WAVES))


def log_density(x=None):
    """Use for values scaled into (0, 1) when no family fits. More bumps and terms only refine the mesh."""
    coefficients = numpyro.sample("coefficients", dist.Normal().expand([TERMS]).to_event(1))
    heights = dist.Categorical(logits=jnp.dot(BASIS, coefficients))
    numpyro.sample("x", dist.MixtureSameFamily(heights, dist.Normal(CENTRES, 1 / BUMPS)), obs=x)
