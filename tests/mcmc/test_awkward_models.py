import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample
from numpyro.contrib.control_flow import scan
from scipy import stats

import likeliest as lk

pytestmark = pytest.mark.filterwarnings("error::likeliest.ConvergenceWarning")


@pytest.mark.slow
def test_modes_of_equal_height_are_all_counted():
    def mixture(y):
        components = dist.Normal(sample("means", dist.Normal(0, 5).expand([2])), 1)
        sample("y", dist.MixtureSameFamily(dist.Categorical(np.full(2, 0.5)), components), obs=y)

    halves = np.random.default_rng(0).normal([[-9], [9]], 1, (2, 20))
    truth = stats.multivariate_normal.logpdf(halves, cov=25 + np.eye(20)).sum() - 39 * np.log(2)
    for seed in range(8):
        assert lk.log_evidence(mixture, halves.ravel(), seed=seed).value == pytest.approx(truth, abs=0.02)


def vague(x=None):
    sample("x", dist.Poisson(sample("rate", dist.Gamma(0.001, 0.001))), obs=x)


@pytest.mark.slow
def test_a_prior_with_half_its_mass_below_the_smallest_float():
    assert lk.log_evidence(vague, np.zeros(5)).value == pytest.approx(0.001 * np.log(0.001 / 5.001), abs=0.02)
    exact = stats.nbinom.logpmf([0, 3, 100], 0.001, 0.001 / 1.001)
    tempered = lk.log_evidence(vague, np.array([3.0]), method="tempering")
    assert tempered.value == pytest.approx(exact[1], abs=4 * tempered.standard_error)
    np.testing.assert_allclose(lk.Hypothesis(vague).log_prob([0, 3, 100]), exact, atol=0.02)


@pytest.mark.slow
def test_latents_inside_scan():
    def walk(y):
        def step(previous, observed):
            sample("y", dist.Normal(position := sample("position", dist.Normal(previous, 1)), 1), obs=observed)
            return position, None

        scan(step, 0.0, y)

    y, prior = np.array([1.0, 3.0, 2.0]), np.minimum.outer(np.arange(1, 4), np.arange(1, 4))
    draws = lk.sample_posterior(walk, y, progress_bar=False).posterior["position"]
    np.testing.assert_allclose(draws.mean(["chain", "draw"]), prior @ np.linalg.solve(prior + np.eye(3), y), atol=0.06)
    truth = stats.multivariate_normal.logpdf(y, cov=prior + np.eye(3))
    assert lk.log_evidence(walk, y, method="tempering").value == pytest.approx(truth, abs=0.06)


def test_a_dataframe_as_a_matrix():
    def model(design, y):
        sample("y", dist.Normal(jnp.dot(design, sample("beta", dist.Normal().expand([2]))), 1), obs=y)

    result = lk.log_evidence(model, pd.DataFrame(np.eye(2)), pd.Series([1.0, 2.0]))
    assert result.value == pytest.approx(stats.norm.logpdf([1, 2], 0, 2**0.5).sum(), abs=0.02)


@pytest.mark.slow
def test_a_parameter_that_bounds_the_data():
    x = np.random.default_rng(0).uniform(0, 50, 30)
    tree = lk.sample_posterior(lambda: sample("x", dist.Uniform(0, sample("top", dist.Pareto(1, 2))), obs=x))
    exact = stats.pareto(32, scale=x.max())
    assert tree.posterior["top"].mean() == pytest.approx(exact.mean(), abs=0.1 * exact.std())
    assert tree.posterior["top"].std() == pytest.approx(exact.std(), rel=0.1)


def test_draws_that_cannot_be_used_are_refused():
    def model(x=None):
        sample("x", dist.Normal(numpyro.param("shift", 0.0), sample("scale", dist.HalfNormal())), obs=x)

    with pytest.raises(ValueError, match="'shift' is a numpyro.param"):
        lk.Hypothesis(model, {"scale": np.ones(9), "shift": np.ones(9)}).log_prob([1.0])
    with pytest.raises(ValueError, match="undefined"):
        lk.Hypothesis(model, {"scale": -np.ones(9)}).log_prob([1.0])
    with pytest.raises(ValueError, match="no parameters"):
        lk.Hypothesis(dist.Normal(), {"loc": np.ones(9)})
