import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import likeliest as lk
from likeliest._selection.errors import errors_of_scores
from likeliest._selection.estimate import Estimate
from likeliest.criteria._tally import mean_of_values

LAWS = {
    "normal": (dist.Normal(), lambda rng, n: rng.normal(size=n)),
    "exponential": (dist.Exponential(), lambda rng, n: rng.exponential(size=n)),
    "Student t": (dist.StudentT(4), lambda rng, n: rng.standard_t(4, n)),
    "Bernoulli": (dist.Bernoulli(0.1), lambda rng, n: rng.random(n) < 0.1),
    "right-skewed": (dist.Gamma(0.3, 1), lambda rng, n: rng.gamma(0.3, size=n)),
}


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[400, 20, 20, 40], [400, 20], [20, 400], [20] * 20], ids=str)
@pytest.mark.parametrize("law", LAWS)
def test_the_set_covers_a_tied_best(law, sizes):
    rng, (hypothesis, draw) = np.random.default_rng(1), LAWS[law]
    kept = [0 in lk.assign([draw(rng, n) for n in sizes], hypothesis).confidence_set(0.95) for _ in range(1200)]
    assert np.mean(kept) >= 0.93


@pytest.mark.parametrize("sizes", [[20, 20], [20, 400], [400, 20, 20, 40], [20] * 20], ids=str)
def test_the_set_drops_a_sample_five_standard_errors_behind(sizes):
    # Under N(0, 1) the scores of N(m, 1) have mean -m^2 / 2 and variance 1 / 2 + m^2, up to a constant.
    shift = next(m for m in np.arange(0, 5, 0.001) if m**2 / 2 >= 5 * np.sqrt((0.5 + m**2) / sizes[0] + 0.5 / sizes[1]))
    rng, means = np.random.default_rng(2), [shift] + [0] * (len(sizes) - 1)
    results = (lk.assign([rng.normal(m, 1, n) for m, n in zip(means, sizes)], dist.Normal()) for _ in range(400))
    assert np.mean([0 not in result.confidence_set(0.95) for result in results]) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[30, 30], [20, 50, 200, 40, 20]], ids=str)
def test_the_mean_risk_is_the_error_rate(sizes):
    rng, risks, errors = np.random.default_rng(3), [], []
    for _ in range(1500):
        scales = np.exp(rng.normal(0, 0.35, len(sizes)))
        result = lk.assign([rng.normal(0, s, n) for s, n in zip(scales, sizes)], dist.Normal())
        risks.append(result.risk)
        errors.append(result.best != scales.argmin())
    assert np.mean(errors) > 0.05
    assert np.mean(risks) == pytest.approx(np.mean(errors), abs=0.03)


def test_probabilities_match_simulation_from_the_same_laws():
    rng, n = np.random.default_rng(4), np.array([3, 20, 20, 5000, 40, 8, 100])
    scores = mean_of_values([-rng.chisquare(1, (1, size)) for size in n])
    central = errors_of_scores(scores)[1].replicate(0)
    draws = np.array([central.quantile(rng.random(100_000))[i] for i in range(len(n))])
    shares = np.bincount(draws.argmax(0), minlength=len(n)) / 1e5
    np.testing.assert_allclose(Estimate(scores).probabilities[0], shares, atol=0.005)


def test_large_samples_give_the_normal_answer():
    rng = np.random.default_rng(5)
    result = lk.assign([rng.normal(0, 1, 200_000), rng.normal(0, 1.005, 100_000)], dist.Normal())
    summary = result.summary()
    z = np.ptp(summary.score) / np.hypot(*summary.standard_error)
    assert result.risk == pytest.approx(stats.norm.sf(z), rel=0.05)


@pytest.mark.parametrize(("n", "dimensions"), [(1, 1), (30, 1), (30, 3), (20_000, 3)])
def test_typicality_and_its_error_against_the_chi_square_law(n, dimensions):
    misses = []
    for seed in range(12):
        samples = np.random.default_rng(seed).normal(size=(4, n, dimensions))
        summary = lk.assign(samples, dist.Normal(np.zeros(dimensions)), seed=seed).summary()
        law, statistic = stats.chi2(n * dimensions), np.square(samples).sum((1, 2))
        exact = 2 * np.minimum(law.cdf(statistic), law.sf(statistic))
        np.testing.assert_allclose(summary.typicality, exact, atol=0.001 if n > 1000 else 0.05)
        misses.extend(abs(summary.typicality - exact) / summary.typicality_error)
    assert np.mean(np.array(misses) < 2) >= 0.85


def test_typicality_of_long_samples_is_exact_on_a_lattice_and_estimated_for_the_rest():
    rare = np.zeros(10**5)
    rare[:3] = 1
    found = lk.assign([rare, rare[3:]], dist.Bernoulli(1e-5)).summary().typicality
    np.testing.assert_allclose(found, [2 * stats.binom.sf(2, 10**5, 1e-5), 2 * (1 - 1e-5) ** (10**5 - 3)], rtol=1e-4)
    samples = np.random.default_rng(0).normal(size=(6, 5000, 2))
    shifted = dist.TransformedDistribution(dist.Normal(np.zeros(2)), dist.transforms.AffineTransform(0, 1))
    simulated, exact = (lk.assign(samples, law).summary() for law in (shifted, dist.Normal(np.zeros(2))))
    assert (abs(simulated.typicality - exact.typicality) < 4 * simulated.typicality_error).all()


def test_a_concentrated_winner_is_called_so():
    rng = np.random.default_rng(6)
    result = lk.assign({"true": rng.normal(0, 1, 50), "narrow": rng.normal(0, 0.1, 50)}, dist.Normal())
    assert result.best == "narrow"
    assert "more concentrated" in repr(result)
    assert "fits worse" in repr(lk.assign([rng.normal(3, 1, 50), rng.normal(4, 1, 50)], dist.Normal()))
