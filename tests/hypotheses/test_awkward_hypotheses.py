import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from scipy import stats

import likeliest as lk


def with_obs_mask(law):
    def model(seen, x=None):
        with numpyro.plate("rows", len(seen)):
            numpyro.sample("x", law, obs=x, obs_mask=seen)

    return model


@pytest.mark.parametrize(
    ("law", "chance"), [(dist.Bernoulli(0.9), 0.9), (dist.Categorical(np.array([0.5, 0.2, 0.3])), 0.2)]
)
def test_a_masked_discrete_latent_counts_once(law, chance):
    values = lk.Hypothesis(with_obs_mask(law)).log_prob({"seen": [True, False], "x": [1, 1]})
    np.testing.assert_allclose(values, [np.log(chance), 0], atol=1e-12)


def test_a_masked_mixture_counts_for_nothing_and_a_flat_latent_takes_its_factor():
    def mixture(seen, x=None):
        with numpyro.plate("rows", len(x)), handlers.mask(mask=seen):
            numpyro.sample("x", dist.Normal(2.0 * numpyro.sample("z", dist.Bernoulli(0.3)), 1), obs=x)

    def by_factor(x=None):
        with numpyro.plate("rows", len(x)):
            z = numpyro.sample("z", dist.Bernoulli(0.5).mask(False))
            numpyro.factor("prior", jnp.log(jnp.where(z, 0.3, 0.7)))
            numpyro.sample("x", dist.Normal(2.0 * z, 1), obs=x)

    exact = np.log(0.7 * stats.norm.pdf(0) + 0.3 * stats.norm.pdf(2))
    values = lk.Hypothesis(mixture).log_prob({"seen": [True, False], "x": [0.0, 0.0]})
    np.testing.assert_allclose(values, [exact, 0], atol=1e-12)
    assert lk.Hypothesis(by_factor).log_prob(0.0) == pytest.approx(exact)


def sampled_if_given(y, z=None):
    mean = numpyro.sample("a", dist.Normal())
    if z is not None:
        mean += numpyro.sample("c", dist.Normal()) * z
    numpyro.sample("y", dist.Normal(mean), obs=y)


def used_if_given(y, z=None):
    mean, c = numpyro.sample("a", dist.Normal()), numpyro.sample("c", dist.Normal())
    numpyro.sample("y", dist.Normal(mean if z is None else mean + c * z), obs=y)


@pytest.mark.parametrize("model", [sampled_if_given, used_if_given])
def test_a_fitted_term_cannot_vanish_with_its_column(model):
    draws = {"a": np.zeros(16), "c": np.full(16, 3.0)}
    assert lk.Hypothesis(model, draws).log_prob({"y": [3.0], "z": [1.0]}) == pytest.approx(stats.norm.logpdf(0))
    with pytest.raises(ValueError, match="draws of 'c', but without 'z'"):
        lk.assign([{"y": [3.0]}, {"y": [1.0]}], lk.Hypothesis(model, draws))
    assert lk.Hypothesis(functools.partial(model, z=None), draws).log_prob(0.0) == pytest.approx(stats.norm.logpdf(0))


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_an_index_out_of_range_is_named_wherever_a_model_is_used(wrap):
    def counts(g, y=None):
        rate = wrap(lambda g: jnp.array([1, 2, 3])[g])(g) * numpyro.sample("scale", dist.LogNormal())
        numpyro.sample("y", dist.Poisson(rate), obs=y)

    table = {"g": [1, 2, 3], "y": [1, 1, 1]}
    calls = [
        lambda: lk.assign([table, table], counts),
        lambda: lk.Hypothesis(counts).log_prob(table),
        lambda: lk.Hypothesis(counts).fit(table),
        lambda: lk.Hypothesis(counts, example=table).sample(50),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="index"):
            call()


def test_scoped_sites_and_narrow_supports_can_be_fitted():
    def boxed(x=None):
        with handlers.scope(prefix="part"):
            centre = numpyro.sample("centre", dist.Normal(0, 100))
        numpyro.sample("x", dist.Uniform(centre - 0.5, centre + 0.5), obs=x)

    fitted = lk.Hypothesis(boxed).fit([36.52, 36.8, 37, 37.3, 37.48], progress_bar=False)
    draws = lk.Hypothesis(boxed, fitted.posterior).draws["part/centre"]
    assert (draws.min(), draws.max()) == pytest.approx((36.98, 37.02), abs=1e-3)


def test_an_absurd_sample_is_refused():
    with pytest.raises(ValueError, match="at most 1,000,000,000 numbers"):
        lk.Hypothesis(dist.Normal()).sample(10**12)
