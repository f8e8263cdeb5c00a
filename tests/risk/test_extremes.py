import numpy as np
import numpyro
import pytest
from numpyro.distributions import Bernoulli, Cauchy, LogNormal, Multinomial, Normal, Pareto, Poisson, StudentT
from scipy import integrate, stats

import likeliest as lk
from likeliest._numerics import tilting
from likeliest._risk.methods import RiskFinder


def expected_score(hypothesis, candidate):
    return lk.risk(hypothesis, [Normal(), candidate], 1, rtol=0.5).expected_scores[1]


@pytest.mark.parametrize("scale", [8, 11, 13, 16])
def test_the_expected_score_of_a_wide_log_normal(scale):
    assert expected_score(Normal(), LogNormal(0, scale)) == pytest.approx(-np.exp(2 * scale**2) / 2, rel=1e-6)


@pytest.mark.parametrize("alpha", [0.002, 0.01, 0.05])
def test_the_expected_score_of_a_pareto_whose_draws_overflow(alpha):
    rest = integrate.quad(lambda u: np.log1p(np.exp(-2 * u)) * alpha * np.exp(-alpha * u), 0, 50)[0]
    assert expected_score(Normal(), Pareto(1, alpha)) == -np.inf
    assert expected_score(Cauchy(), Pareto(1, alpha)) == pytest.approx(-np.log(np.pi) - 2 / alpha - rest, rel=1e-6)


@pytest.mark.slow
def test_a_risk_that_the_tail_sums_cannot_resolve_is_simulated():
    rng = np.random.default_rng(0)
    squares = np.square([rng.normal(size=(200_000, 5)), rng.lognormal(0, 11, (200_000, 5))]).sum(2)
    result = lk.risk(Normal(), [Normal(), LogNormal(0, 11)], 5)
    assert result.value == pytest.approx(np.mean(squares[1] < squares[0]), rel=0.07)


@pytest.mark.slow
def test_counts_at_a_huge_rate_are_normal():
    result = lk.risk(Poisson(1e14), [Poisson(1e14), Poisson(1e14 + 1e7)], 20)
    assert result.value == pytest.approx(stats.ncf.cdf(1, 20, 20, 20), rel=0.01)


@pytest.mark.parametrize(
    ("problem", "rate"),
    [
        ((StudentT(4), [Normal(), Normal(1, 1.1)]), -0.087092),  # the limit of the FFT's answers at smaller sizes
        ((Bernoulli(0.1), [Bernoulli(0.1), Bernoulli(0.2)]), 2 * np.log(0.02**0.5 + 0.72**0.5)),  # Chernoff's
    ],
)
@pytest.mark.parametrize("n", [10**8, 10**10])
def test_long_samples_need_no_long_transform(problem, rate, n, monkeypatch):
    monkeypatch.setattr(tilting, "fft", None)
    assert lk.risk(*problem, n).log_value / n == pytest.approx(rate, rel=2e-5)


@pytest.mark.slow
def test_allocating_among_many_takes_few_trials(monkeypatch):
    calls, find = [], RiskFinder.find
    monkeypatch.setattr(RiskFinder, "find", lambda *arguments: calls.append(1) or find(*arguments))
    means = np.linspace(0.5, 3, 100)
    problem = Normal(), [Normal(mean) for mean in means]
    sizes = lk.allocate(*problem, 50_000)
    assert len(calls) < 10
    # Chen's optimal computing budget allocation, for scores of mean -m^2 / 2 and variance 1 / 2 + m^2.
    shares = (0.5 + means[1:] ** 2) / (means[1:] ** 2 - means[0] ** 2) ** 2
    shares = np.append(np.sqrt((0.5 + means[0] ** 2) * (shares**2 / (0.5 + means[1:] ** 2)).sum()), shares)
    assert lk.risk(*problem, sizes).value < lk.risk(*problem, np.ceil(49_900 * shares / shares.sum())).value


@pytest.mark.slow
def test_plans_count_the_error_of_averaging_over_a_prior():
    def location(x=None):
        numpyro.sample("x", Normal(numpyro.sample("loc", Normal(0, 2)), 1), obs=x)

    size = lk.sample_size(location, [Normal(0.5), Normal(1)], risk=1e-4)
    assert size == pytest.approx(lk.sample_size(Normal(0, 5**0.5), [Normal(0.5), Normal(1)], risk=1e-4), rel=0.01)


@pytest.mark.parametrize("total", [2000, 10**9])
def test_a_multinomial_of_any_total_has_a_typicality(total, rng):
    chances = np.array([0.2, 0.3, 0.5])
    samples = [rng.multinomial(total, own, 20) for own in (chances, [0.25, 0.25, 0.5])]
    typicality = lk.assign(samples, Multinomial(total, chances)).summary()["typicality"]
    assert typicality[0] > 0.01 > typicality[1]
