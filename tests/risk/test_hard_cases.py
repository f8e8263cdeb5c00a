"""Rare events, poles and tails at the limit of what floats resolve."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.distributions import Bernoulli, Beta, Exponential, Gamma, Normal, Uniform
from scipy import special, stats

import likeliest as lk


def with_prior(family, low, high):
    def model(x=None):
        numpyro.sample("x", family(numpyro.sample("parameter", Uniform(low, high))), obs=x)

    return model


def mixture(weights, means, scales):
    return dist.MixtureSameFamily(dist.Categorical(np.array(weights)), Normal(np.array(means), np.array(scales)))


RARE, SCARCE = with_prior(Bernoulli, 0.0005, 0.0015), with_prior(Bernoulli, 0.005, 0.015)


# The true values are sums or integrals over the prior, with each expected score in closed form.
@pytest.mark.parametrize(
    ("hypothesis", "candidates", "n", "truth"),
    [
        (Bernoulli(0.1), [RARE, Bernoulli(0.0001)], 10, 0.990),
        (Bernoulli(0.1), [RARE, RARE], 10, 0.498),
        (Bernoulli(0.1), [SCARCE, SCARCE], 1, 0.498),
        (Bernoulli(0.1), [SCARCE, SCARCE], 100, 0.413),
        (Uniform(0, 1), [with_prior(lambda top: Uniform(0, top), 0.9, 1.02), Uniform(0, 1)], 1, 0.165),
        (Normal(), [with_prior(lambda scale: dist.Cauchy(0, scale), 0.1, 0.2), Normal(0, 10)], 1, 0.960),
    ],
)
def test_a_bayes_risk_that_rests_on_rare_events(hypothesis, candidates, n, truth):
    result = lk.risk(hypothesis, candidates, n)
    assert result.meets_rtol
    assert result.value == pytest.approx(truth, abs=np.ptp(result.interval))


@pytest.mark.slow
def test_a_bayes_risk_of_vectors_that_seldom_vary():
    scarce = with_prior(lambda chance: Bernoulli(chance * np.ones(2)).to_event(1), 0.005, 0.015)
    result = lk.risk(Bernoulli(np.full(2, 0.1)), [scarce, scarce], 1, rtol=0.1)
    assert result.value == pytest.approx(0.497, abs=np.ptp(result.interval))


def test_rare_distant_modes():
    result = lk.risk(Normal(), [mixture([1 - 1e-6, 1e-6], [0.0, 1000.0], [1.0, 1.0]), Normal(0, 1.5)], 1000)
    assert result.expected_scores[0] == pytest.approx(stats.norm.logpdf(0) - 1)
    assert result.value == pytest.approx(1 - (1 - 1e-6) ** 1000, rel=0.01)
    result = lk.risk(Normal(), [mixture([0.999, 0.001], [0.0, 50.0], [1.0, 0.001]), Normal(0, 1.9)], 10)
    assert result.best == [0]
    np.testing.assert_allclose(result.expected_scores, stats.norm.logpdf(0) - np.array([1.7495, 1.805]))


def test_mass_that_is_not_found_is_in_the_interval():
    hidden = mixture([1 - 1e-7, 1e-7], [0.0, 1000.0], [1.0, 1e-6])
    hidden = dist.TransformedDistribution(hidden, dist.transforms.AffineTransform(0, 1))
    result = lk.risk(Normal(), [hidden, Normal(0, 1.5)], 1000, "saddlepoint")
    assert result.interval[1] >= 0.999e-4 and "was not found" in repr(result)


def test_mass_within_rounding_of_an_edge():
    def beta_score(hypothesis, candidate):
        logs = special.digamma(candidate) - special.digamma(sum(candidate))
        return (np.array(hypothesis) - 1) @ logs - special.betaln(*hypothesis)

    for hypothesis, *candidates in [[(2, 2), (1, 0.3), (0.05, 2)], [(0.5, 0.5), (0.5, 0.5), (0.3, 0.3)]]:
        result = lk.risk(Beta(*hypothesis), [Beta(*candidate) for candidate in candidates], 10)
        assert result.method == "saddlepoint"
        np.testing.assert_allclose(result.expected_scores, [beta_score(hypothesis, c) for c in candidates], rtol=1e-6)
    shapes = np.array([0.01, 200])
    result = lk.risk(Gamma(2, 1), [Gamma(shape, 1) for shape in shapes], 10)
    np.testing.assert_allclose(result.expected_scores, special.digamma(shapes) - shapes, rtol=1e-6)
    result = lk.risk(Beta(1, 2), [Beta(1, 0.3), Beta(1, 0.2)], 10)
    assert result.value == pytest.approx(stats.f.cdf(2 / 3, 20, 20), rel=0.005)


def test_planning_when_ties_decide():
    assert lk.allocate(Bernoulli(0.1), [Bernoulli(0.01), Bernoulli(0.02)], 200).tolist() == [1, 199]
    assert type(lk.sample_size(Normal(), [with_prior(Normal, 0, 2)] * 2, risk=0.25)) is int
    with pytest.raises(ValueError, match="risk is 0"):
        lk.plot_risk(Uniform(0, 1), [Uniform(0, 1), Uniform(0, 1.01)])


def test_a_pool_finds_a_tail_that_is_too_heavy():
    zeros = np.zeros(3)
    result = lk.risk(Normal(zeros), [dist.MultivariateStudentT(2.0, zeros, np.eye(3)), Normal(zeros, 10.0)], 5)
    assert (result.best, result.value) == ([1], pytest.approx(0.988, abs=0.003))


def test_a_pool_finds_a_rare_way_out_of_the_support():
    ones = np.ones(2)
    candidates = [dist.MultivariateNormal(6 * ones, (np.eye(2) + 1) / 2), Gamma(8 * ones, 1.0)]
    assert lk.risk(Exponential(ones), candidates, 5).best == [1]


def test_means_that_are_only_just_finite():
    result = lk.risk(Exponential(), [dist.Pareto(1.0, 1.01), Exponential(1 / 200)], 1)
    np.testing.assert_allclose(result.expected_scores, [-101, -200], rtol=1e-3)
    result = lk.risk(Normal(), [dist.LogNormal(0, 8.0), dist.LogNormal(0, 9.0)], 1)
    np.testing.assert_allclose(result.expected_scores, -np.exp([128, 162]) / 2, rtol=1e-3)
    assert result.value == pytest.approx(0.5, rel=0.05)


def test_scores_that_vary_little_more_than_rounding():
    problem = Normal(), [Normal(0, 1e-5), Normal(0, 1.5e-5)], 50
    # Mean scores within 1e-12 of each other are tied, which moves the risk below the F law's 2.44e-3.
    truth = stats.chi2.expect(lambda square: stats.chi2.sf(2.25 * square + 1, 50), (50,), lb=0, ub=200)
    low, high = lk.risk(*problem, "saddlepoint").interval
    assert low <= truth <= high
    assert lk.risk(*problem).value == pytest.approx(truth, rel=0.08)


def test_many_draws_of_scores_off_any_lattice():
    hypothesis, *candidates = map(dist.Categorical, np.array([[0.5, 0.3, 0.2], [0.97, 0.02, 0.01], [0.9, 0.06, 0.04]]))
    result = lk.risk(hypothesis, candidates, 600)  # the true value is a sum over both multinomial laws
    assert (result.value, result.meets_rtol) == (pytest.approx(1.934e-7, rel=2e-3), True)
