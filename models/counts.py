"""Counts that vary more than a Poisson law allows."""

import numpyro
import numpyro.distributions as dist


def overdispersed(x=None):
    """Use for counts of clustered events. A high concentration is close to a Poisson law."""
    mean = numpyro.sample("mean", dist.LogNormal(1.0, 2.0))
    concentration = numpyro.sample("concentration", dist.LogNormal(1.0, 1.5))
    numpyro.sample("x", dist.NegativeBinomial2(mean, concentration), obs=x)
