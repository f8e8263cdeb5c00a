"""Several correlated measurements of each individual."""

import numpyro
import numpyro.distributions as dist


def normal(x):
    """Use for vectors of two or more columns, in any units. The LKJ prior mildly favours weak correlations."""
    size = x.shape[-1]
    mean = numpyro.sample("mean", dist.Normal(0.0, 10_000.0).expand([size]).to_event(1))
    scales = numpyro.sample("scales", dist.LogNormal(0.0, 4.0).expand([size]).to_event(1))
    root = numpyro.sample("correlation_root", dist.LKJCholesky(size, 2.0))
    numpyro.sample("x", dist.MultivariateNormal(mean, scale_tril=scales[:, None] * root), obs=x)
