import json

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import workloads
from numpyro import sample
from scipy import integrate, special, stats

import likeliest as lk
from likeliest._mcmc.tempering import next_increment

COUNTS = np.array([0, 3, 1])
COUNTS_EVIDENCE = special.gammaln(4.5) - special.gammaln(0.5) - 4.5 * np.log(4) - special.gammaln(COUNTS + 1).sum()


def counts():
    sample("k", dist.Poisson(sample("rate", dist.Gamma(0.5, 1))), obs=COUNTS)


def read(shared, name):
    case = json.loads((shared / f"data/evidence/{name}.json").read_text())
    return {key: np.array(value) for key, value in case["data"].items()}, case["reference"]["log_marginal_likelihood"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "column"), [("M1", "x"), ("M2", "z")])
def test_radiata_pine(shared, name, column):
    def model(x, y):
        sd = sample("tau", dist.Gamma(3, 180_000)) ** -0.5
        alpha, beta = sample("alpha", dist.Normal(3000, sd / 0.06**0.5)), sample("beta", dist.Normal(185, sd / 6**0.5))
        sample("y", dist.Normal(alpha + beta * (x - x.mean()), sd), obs=y)

    data, truth = read(shared, "radiata_pine")
    assert lk.log_evidence(model, data[column], y=data["y"]).value == pytest.approx(truth[name], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("M1", 4), ("M2", 5)])
def test_pima(shared, name, size):
    def model(design, y):
        sample("y", dist.Bernoulli(logits=design @ sample("beta", dist.Normal(0, 10).expand([size + 1]))), obs=y)

    data, truth = read(shared, "pima_logistic")
    columns = [stats.zscore(data[key], ddof=1) for key in ["npreg", "glu", "bmi", "ped", "age"][:size]]
    assert lk.log_evidence(model, np.column_stack([np.ones(532), *columns]), data["y"]).value == pytest.approx(
        truth[name], abs=0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "tempering"])
def test_two_separate_modes(method):
    def model():
        sample("y", dist.Normal(sample("x", dist.Normal(0.5, 2)) ** 2, 0.2), obs=9.0)

    truth = integrate.quad(
        lambda x: stats.norm.pdf(x, 0.5, 2) * stats.norm.pdf(9, x**2, 0.2), -4, 4, points=[-3, -2.8, 2.8, 3]
    )[0]
    assert lk.log_evidence(model, method=method).value == pytest.approx(np.log(truth), abs=0.05)


@pytest.mark.slow
def test_too_many_modes_to_list_are_tempered():
    def model():
        sample("y", dist.Normal(sample("x", dist.Normal().expand([6])) ** 2, 0.1), obs=np.ones(6))

    truth = integrate.quad(lambda x: 2 * stats.norm.pdf(x) * stats.norm.pdf(1, x**2, 0.1), 0, 2, points=[1])[0]
    result = lk.log_evidence(model)
    assert (result.method, result.value) == (
        "tempering",
        pytest.approx(6 * np.log(truth), abs=4 * result.standard_error),
    )
    assert result.standard_error < 0.1


@pytest.mark.slow
def test_a_high_dimensional_linear_model():
    model = workloads.deconvolution(512)
    truth = stats.multivariate_normal.logpdf(
        model.readings, cov=model.matrix @ model.matrix.T + model.noise**2 * np.eye(40)
    )
    assert lk.log_evidence(model).value == pytest.approx(truth, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "tempering"])
def test_the_standard_error_matches_the_spread_over_seeds(method):
    results = [lk.log_evidence(counts, seed=seed, method=method) for seed in range(40)]
    z = np.array([(result.value - COUNTS_EVIDENCE) / result.standard_error for result in results])
    assert 0.7 < np.sqrt(np.mean(z**2)) < 1.4


@pytest.mark.slow
def test_a_very_peaked_likelihood():
    assert next_increment(-1e30 * np.arange(100.0), 1.0) > 0

    def model():
        sample("y", dist.Normal(sample("x", dist.Normal(0, 100)), 1e-6), obs=3.0)

    result = lk.log_evidence(model, method="tempering")
    assert result.value == pytest.approx(stats.norm.logpdf(3, 0, 100), abs=4 * result.standard_error)


@pytest.mark.parametrize("prior", [dist.ImproperUniform(dist.constraints.real, (), ()), dist.Normal().mask(False)])
def test_an_improper_prior_is_refused(prior):
    with pytest.raises(ValueError, match="prior of 'x' is improper"):
        lk.log_evidence(lambda: sample("y", dist.Normal(sample("x", prior)), obs=jnp.ones(3)))


def test_a_likelihood_without_its_constant_is_refused():
    def model(x=None):
        loc = numpyro.sample("loc", dist.Normal(0, 1))
        numpyro.sample("x", lk.distributions.Unnormalized(lambda x: -((x - loc) ** 2)), obs=x)

    with pytest.raises(ValueError, match="'x' lacks its constant"):
        lk.log_evidence(model, np.zeros(3))
