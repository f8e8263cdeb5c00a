"""Models and sizes for which any number would be wrong, and awkward names."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC
from scipy import stats

import likeliest as lk
from likeliest._mcmc.tree import draws_by_site


def by_pcn(model):
    MCMC(lk.PCN(model), num_warmup=10, num_samples=10, progress_bar=False).run(jax.random.key(0))


each_way = pytest.mark.parametrize("run", [lk.sample_posterior, lk.log_evidence, by_pcn])


@each_way
@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["plain", "jit"])
def test_a_bad_index(run, wrap):
    def model():
        rates = sample("rates", dist.LogNormal().expand([3]))
        sample("k", dist.Poisson(wrap(lambda rates: rates[np.array([1, 2, 3])])(rates)), obs=np.array([1, 2, 3]))

    with pytest.raises(ValueError, match="index that is out of range"):
        run(model)


@each_way
@pytest.mark.parametrize(
    "prior",
    [
        dist.HurdleGamma(0.3, 2.0, 1.0),
        dist.ZeroInflatedDistribution(dist.Poisson(2.0), gate=0.3),
        dist.MixtureGeneral(
            dist.Categorical(np.full(2, 0.5)), [dist.Normal(), dist.Delta(0.0)], support=dist.constraints.real
        ),
    ],
)
def test_a_prior_with_an_atom(run, prior):
    with pytest.raises(ValueError, match="'t' is discrete, or has mass at one point"):
        run(lambda: sample("y", dist.Normal(sample("t", prior)), obs=1.0))


@pytest.mark.parametrize(
    ("run", "prior"),
    [
        (lk.sample_posterior, lambda s: dist.Normal(0, s)),
        (lk.log_evidence, lambda s: dist.Normal(0, s)),
        (by_pcn, lambda s: dist.Normal(0, s)),
        pytest.param(lk.sample_posterior, lambda s: dist.LogNormal(0, jnp.sqrt(s)), marks=pytest.mark.slow),
        pytest.param(lk.sample_posterior, lambda s: dist.Gamma(s, 1), marks=pytest.mark.slow),
        pytest.param(lk.log_evidence, lambda s: dist.Laplace(0, s), marks=pytest.mark.slow),
    ],
)
def test_a_prior_whose_scale_can_be_negative(run, prior):
    with pytest.raises(ValueError, match="'m' has an invalid parameter.*'s'"):
        run(lambda: sample("y", dist.Normal(sample("m", prior(sample("s", dist.Normal(2, 1))))), obs=1.0))


def test_a_likelihood_whose_scale_can_be_negative_has_no_evidence():
    with pytest.raises(ValueError, match="'y' has an invalid parameter.*'s'"):
        lk.log_evidence(lambda: sample("y", dist.Normal(0, sample("s", dist.Normal(1, 1))), obs=np.ones(3)))


@pytest.mark.parametrize("prior", [dist.Normal().mask(False), dist.ImproperUniform(dist.constraints.real, (), ())])
def test_a_flat_prior_inside_scan_has_no_evidence(prior):
    def model():
        scan(lambda _, y: (None, sample("y", dist.Normal(sample("x", prior)), obs=y)), None, jnp.ones(3))

    with pytest.raises(ValueError, match="prior of 'x' is improper"):
        lk.log_evidence(model)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [dist.Normal.sample, dist.Distribution.sample])
def test_a_prior_whose_mass_is_not_1_has_no_evidence(sampler):
    class Careless(dist.Normal):
        sample = sampler

        def log_prob(self, value):
            return super().log_prob(value) + 0.1

    with pytest.raises(ValueError, match="prior of 'x' has a total mass of 1.1"):
        lk.log_evidence(lambda: sample("y", dist.Normal(sample("x", Careless())), obs=1.0))


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (1, {"num_samples": 10**12}),
        (1, {"num_chains": 10**6}),
        (1, {"num_warmup": 10**12}),
        (1, {"num_samples": 10**12, "thinning": 10**10}),
        (10**4, {"num_samples": 10**6}),
    ],
)
def test_absurd_sizes(size, options):
    with pytest.raises(ValueError, match="limit"):
        lk.sample_posterior(lambda: sample("x", dist.Normal().expand([size])), **options)


def test_names_that_xarray_forbids():
    def model():
        sample("group.mean", dist.Normal(-5, 1))
        sample("draw", dist.Normal(9, 1))
        with handlers.scope(prefix="group"), plate("rows", 2):
            sample("y", dist.Normal(sample("mean", dist.Normal(2, 1))), obs=np.full(2, 4.0))

    tree = lk.sample_posterior(model, progress_bar=False, log_likelihood=True)
    assert set(tree.posterior.data_vars) == {"group.mean", "group.mean_", "draw_"}
    draws = draws_by_site(tree["posterior"])
    means = {name: values.mean() for name, values in draws.items()}
    assert means == pytest.approx({"group.mean": -5, "draw": 9, "group/mean": 3}, abs=0.1)
    pointwise = tree.log_likelihood["group.y"].to_numpy().reshape(-1, 2)
    np.testing.assert_allclose(pointwise, stats.norm.logpdf(4, draws["group/mean"]))
