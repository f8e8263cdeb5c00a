"""Times until failure."""

import numpyro
import numpyro.distributions as dist


def exponential(x=None):
    """Use when the chance of failing does not change with age."""
    rate = numpyro.sample("rate", dist.LogNormal(0.0, 3.0))
    numpyro.sample("x", dist.Exponential(rate), obs=x)


def weibull(x=None):
    """Use when it may: a shape above 1 means wear, and one below 1 early failures."""
    scale = numpyro.sample("scale", dist.LogNormal(0.0, 3.0))
    shape = numpyro.sample("shape", dist.LogNormal(0.0, 0.7))
    numpyro.sample("x", dist.Weibull(scale, shape), obs=x)
