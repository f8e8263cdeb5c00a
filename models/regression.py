"""A response that depends on a covariate."""

import numpyro
import numpyro.distributions as dist


def linear(x, y=None):
    """Use to compare samples by how `y` follows `x`, wherever their values of `x` lie."""
    intercept = numpyro.sample("intercept", dist.Normal(0.0, 100.0))
    slope = numpyro.sample("slope", dist.Normal(0.0, 100.0))
    noise = numpyro.sample("noise", dist.LogNormal(0.0, 2.0))
    numpyro.sample("y", dist.Normal(intercept + slope * x, noise), obs=y)
