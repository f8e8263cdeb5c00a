"""Measurements with occasional outliers."""

import numpyro
import numpyro.distributions as dist


def location_scale(x=None):
    """Use for real values that are roughly symmetric. The priors are wide enough for most units."""
    loc = numpyro.sample("loc", dist.Normal(0.0, 10_000.0))
    scale = numpyro.sample("scale", dist.LogNormal(0.0, 4.0))
    df = numpyro.sample("df", dist.Gamma(2.0, 0.1))
    numpyro.sample("x", dist.StudentT(df, loc, scale), obs=x)
