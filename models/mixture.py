"""Values from two subpopulations."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def two_normals(x=None):
    """Use for standardised data with two humps. A positive gap keeps the components from swapping names."""
    low = numpyro.sample("low", dist.Normal(0.0, 3.0))
    gap = numpyro.sample("gap", dist.Gamma(2.0, 0.5))
    scales = numpyro.sample("scales", dist.LogNormal(-0.5, 0.7).expand([2]).to_event(1))
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.full(2, 2.0)))
    components = dist.Normal(jnp.stack([low, low + gap]), scales)
    numpyro.sample("x", dist.MixtureSameFamily(dist.Categorical(weights), components), obs=x)
