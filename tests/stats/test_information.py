"""Fisher information, and the local log likelihood ratio whose limit it sets."""

import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.distributions import constraints
from scipy import stats
from scipy.special import digamma, expit, polygamma

import likeliest as lk
from likeliest.stats._information import fisher_information
from likeliest.stats._local import local_log_ratio

COVARIATE = np.array([-1.0, 0.0, 0.0, 2.0, 3.5])


def family(law, **params):
    """A model of one site whose parameters are unconstrained, and their values."""

    def model(x=None):
        values = {name: numpyro.param(name, jnp.asarray(value)) for name, value in params.items()}
        numpyro.sample("x", law(**values), obs=x)

    return model, params


def normal(x=None):
    spread = numpyro.sample("spread", dist.HalfNormal(1.0))
    loc = numpyro.sample("loc", dist.Normal(0.0, spread))
    scale = numpyro.sample("scale", dist.Exponential(1.0))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("x", dist.Normal(loc, scale), obs=x)


def lifetime(x=None):
    numpyro.sample("x", dist.Exponential(numpyro.sample("rate", dist.Gamma(2.0, 1.0))), obs=x)


def classes(x=None):
    numpyro.sample("x", dist.Categorical(numpyro.sample("p", dist.Dirichlet(jnp.ones(3)))), obs=x)


def regression(law):
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal().expand([2]).to_event(1))
        numpyro.sample("y", law(w[0] + w[1] * x), obs=y)

    return model


@pytest.mark.slow
@given(st.sampled_from([0.0, 1e-17, -3.0, 1e9]), st.floats(1e-6, 1e6))
def test_a_normal_in_any_units_without_its_priors(loc, scale):
    table = fisher_information(normal, {"scale": scale, "loc": loc})
    assert list(table.index) == list(table.columns) == ["scale", "loc"]
    np.testing.assert_allclose(table * scale**2, np.diag([2, 1]), atol=1e-12)


def test_laplace_needs_no_second_derivative():
    table = fisher_information(*family(dist.Laplace, loc=1.0, scale=2.0))
    np.testing.assert_allclose(table, np.eye(2) / 4, atol=1e-9)
    assert table.attrs == {"method": "quadrature", "standard_error": [[0, 0], [0, 0]]}


def test_a_pole_that_floats_cannot_resolve():
    b = 0.4
    first = 1 + b / (b - 2) * ((digamma(b) - digamma(2)) ** 2 - polygamma(1, b) + polygamma(1, 2))
    cross = -(digamma(b + 1) - digamma(2)) / (b - 1)
    table = fisher_information(*family(dist.Kumaraswamy, concentration1=1.0, concentration0=b))
    np.testing.assert_allclose(table, [[first, cross], [cross, b**-2]], rtol=1e-6)


def test_a_symmetric_beta():
    table = fisher_information(*family(dist.Beta, concentration1=0.1, concentration0=0.1))
    np.testing.assert_allclose(table, polygamma(1, 0.1) * np.eye(2) - polygamma(1, 0.2))


def test_a_simplex_is_described_by_its_free_entries():
    table = fisher_information(classes, {"p": [0.2, 0.3, 0.5]})
    assert list(table.index) == ["p[0]", "p[1]"]
    np.testing.assert_allclose(table, np.diag([1 / 0.2, 1 / 0.3]) + 1 / 0.5)


def test_a_gaussian_vector_with_a_covariance_matrix():
    def model(x=None):
        covariance = numpyro.param("S", jnp.eye(2), constraint=constraints.positive_definite)
        numpyro.sample("x", dist.MultivariateNormal(numpyro.param("m", 0.0), covariance), obs=x)

    covariance = np.array([[2.0, 0.5], [0.5, 1.0]])
    table = fisher_information(model, {"m": 1.0, "S": covariance})
    precision = np.linalg.inv(covariance)
    steps = precision @ np.array([[[1, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]])
    assert list(table.index) == ["m", "S[0, 0]", "S[1, 0]", "S[1, 1]"]
    np.testing.assert_allclose(table.iloc[1:, 1:], np.einsum("kij,lji->kl", steps, steps) / 2)
    np.testing.assert_allclose(table["m"], [precision.sum(), 0, 0, 0], atol=1e-14)


@pytest.mark.parametrize(
    ("law", "weights"),
    [(lambda t: dist.Bernoulli(logits=t), expit(COVARIATE) * expit(-COVARIATE)), (dist.Logistic, np.full(5, 1 / 3))],
)
def test_covariates_are_averaged_over(law, weights):
    model, design = regression(law), np.c_[np.ones(5), COVARIATE]
    table = fisher_information(model, {"w": [0, 1]}, example={"x": COVARIATE})
    np.testing.assert_allclose(table, design.T * weights @ design / 5, rtol=1e-8)
    hypothesis = lk.Hypothesis(model, example=pd.DataFrame({"x": COVARIATE, "y": 1.0}))
    pd.testing.assert_frame_equal(fisher_information(hypothesis, {"w": [0, 1]}), table)


@pytest.mark.parametrize("example", [COVARIATE, {"x": COVARIATE}, pd.DataFrame({"x": COVARIATE, "note": "a"})])
def test_an_example_may_lack_a_response_that_the_model_requires(example):
    def model(x, y):
        numpyro.sample("y", dist.Normal(numpyro.param("w", 0.0) * x, 2.0), obs=y)

    assert fisher_information(model, {"w": 1}, example=example).iloc[0, 0] == pytest.approx(np.mean(COVARIATE**2) / 4)


@pytest.mark.parametrize(
    ("example", "message"),
    [({"x": []}, "example is empty"), ({"x": [1, np.nan]}, "missing value in row 1"), ({"y": [1.0]}, "no column 'x'")],
)
def test_bad_examples(example, message):
    with pytest.raises(ValueError, match=message):
        fisher_information(regression(dist.Normal), {"w": [0, 1]}, example=example)


def test_a_probability_within_rounding_of_one_keeps_its_information():
    table = fisher_information(regression(lambda t: dist.Bernoulli(logits=t)), {"w": [40, 1]}, example={"x": COVARIATE})
    assert table.iloc[0, 0] == pytest.approx(np.exp(-40 - COVARIATE).mean(), rel=1e-12, abs=0)


@pytest.mark.slow
def test_a_simulated_information_has_an_honest_error():
    def chain(x=None, y=None):
        numpyro.sample("x", dist.Normal(numpyro.param("m", 0.0)), obs=x)
        numpyro.sample("y", dist.Normal(numpyro.param("b", 0.0) * x), obs=y)

    tables = [fisher_information(chain, {"m": 1.0, "b": 0.5}, num_draws=4000, seed=seed) for seed in range(25)]
    z = np.array([(table.values - np.diag([1, 2])) / table.attrs["standard_error"] for table in tables])
    assert tables[0].attrs["method"] == "simulate" and 0.75 < np.sqrt((z**2).mean()) < 1.3


@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_a_simulated_information_and_its_error_follow_extreme_units(scale):
    def law(s):
        return dist.Laplace(jnp.zeros(2), s).to_event(1)

    plain, moved = (fisher_information(*family(law, s=s), num_draws=4000) for s in (1.0, scale))
    np.testing.assert_allclose(moved * scale**2, plain)
    np.testing.assert_allclose(np.array(moved.attrs["standard_error"]) * scale**2, plain.attrs["standard_error"])


def shifted(t):
    return dist.TransformedDistribution(dist.Exponential(1.0), dist.transforms.AffineTransform(t, 1.0))


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (*family(lambda t: dist.Uniform(0, t), t=2.0), "not regular: the support .* depends on 't'"),
        (*family(shifted, t=0.0), "not regular: the support"),
        (*family(lambda t: dist.TruncatedCauchy(low=t), t=-1e6), "not regular: the support"),
        (*family(dist.Bernoulli, probs=0.0), "not regular at params: 'probs' is on the boundary"),
        (*family(dist.Bernoulli, probs=1.5), "outside it: the density .* is undefined"),
        (*family(lambda a, b: dist.Normal(a * b), a=1.0, b=2.0), "singular: some change in 'a', 'b'"),
        (normal, {"loc": 0, "scale": 1, "spread": 1}, "singular: some change in 'spread'"),
        (*family(lambda s: dist.Cauchy(0, s), s=1e158), "units are extreme"),
        (lifetime, {"rate": 1e-300}, "units are extreme"),
        (normal, {"loc": 0}, r"no value for \['scale'\]"),
        (lifetime, {"rate": 1, "shape": 1}, "'shape', which is not a parameter"),
        (lifetime, {"rate": -1}, "'rate' would be -1.0"),
        (lifetime, {"rate": np.nan}, "must be finite"),
        (lifetime, {"rate": [1, 2]}, r"has shape \(2,\)"),
        (classes, {"p": [0.5, 0.5, 0]}, "'p' is on the boundary"),
        (classes, {"p": [0.2, 0.3, 0.6]}, "must sum to 1"),
        (regression(dist.Normal), {"w": [0, 1]}, "example=sample"),
    ],
)
def test_refusals(model, params, message):
    with pytest.raises(ValueError, match=message):
        fisher_information(model, params)


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (dist.Normal(), {"loc": 0}, "model must be a NumPyro model"),
        (lifetime, 2.0, "params must be a dict"),
        (lifetime, {"rate": "2"}, "must be a number"),
    ],
)
def test_wrong_types(model, params, message):
    with pytest.raises(TypeError, match=message):
        fisher_information(model, params)


def test_exercise_9_the_ratio_tends_to_that_of_a_gaussian_shift():
    limit = stats.norm(-1.125, 1.5)  # h'Ih = (3 / 2)^2
    near, far = (local_log_ratio(lifetime, {"rate": 2.0}, 3.0, n) for n in (3, 5000))
    assert (far.limit.loc, far.limit.scale) == pytest.approx(limit.args)
    assert stats.kstest(far.draws, limit.cdf).pvalue > 0.01 > stats.kstest(near.draws, limit.cdf).pvalue


@pytest.mark.parametrize(("n", "count"), [(1, 3000), (7, 30_000), (100_001, 40)])
def test_the_draws_have_their_exact_law_however_samples_fall_across_blocks(n, count):
    step = 3 / np.sqrt(n)
    draws = local_log_ratio(lifetime, {"rate": 2.0}, {"rate": 3}, n, count).draws
    totals = (n * np.log1p(step / 2) - draws) / step
    assert stats.kstest(totals, stats.gamma(n, scale=0.5).cdf).pvalue > 0.01


def test_absurd_sizes_are_refused():
    with pytest.raises(ValueError, match="num_draws must be at most"):
        fisher_information(lifetime, {"rate": 1}, num_draws=10**12)
    with pytest.raises(ValueError, match="num_replicates must be at most"):
        local_log_ratio(lifetime, {"rate": 1}, 1, 1, 10**10)


def test_every_form_of_h():
    forms = [[0.3, 0], {"p": [0.3, 0, -0.3]}, {"p": [0.3, 0]}, {"p[0]": 0.3}, pd.Series({"p[1]": 0, "p[0]": 0.3})]
    first, *others = (local_log_ratio(classes, {"p": [0.2, 0.3, 0.5]}, h, 50, 100) for h in forms)
    assert first.limit.scale**2 == pytest.approx(0.09 * 7)
    for other in others:
        np.testing.assert_array_equal(other.draws, first.draws)


@pytest.mark.parametrize("h", [0.0, 1.0])
def test_the_result_prints_pickles_and_plots(h):
    result = pickle.loads(pickle.dumps(local_log_ratio(lifetime, {"rate": 2.0}, h, 10)))
    ax = result.plot()
    assert "n = 10" in repr(result) and ax.get_xlabel() and len(ax.lines) == 1
    assert sum(bar.get_height() * bar.get_width() for bar in ax.patches) == pytest.approx(1)


@pytest.mark.parametrize(
    ("model", "params", "h", "n", "message"),
    [
        (lifetime, {"rate": 1}, -3, 4, "outside the parameter space: 'rate' would be -0.5"),
        (lifetime, {"rate": 1}, [1, 2], 4, "h must have one entry for each"),
        (lifetime, {"rate": 1}, {"scale": 1}, 4, "h names 'scale'"),
        (lifetime, {"rate": 1}, 1, 0, "n must be a whole number"),
        (lifetime, {"rate": 1}, 1, 10**12, "Lower n or num_replicates"),
        (lifetime, {"rate": 1}, 1e-14, 100, "h is too extreme"),
        (lifetime, {"rate": 1}, 1e300, 100, "h is too extreme"),
        (normal, {"loc": 1e16, "scale": 1}, [1, 0], 100, "h is too extreme"),
        (classes, {"p": [0.2, 0.3, 0.5]}, {"p": [1, 1, 1]}, 100, "unless it sums to 0"),
        (*family(lambda t: dist.Uniform(0, t), t=2.0), 1, 100, "not regular"),
    ],
)
def test_refusals_of_a_local_alternative(model, params, h, n, message):
    with pytest.raises(ValueError, match=message):
        local_log_ratio(model, params, h, n)
