import pickle

import closest_confidence
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.distributions import constraints
from scipy import special, stats
from scipy.spatial.distance import cdist, pdist

import likeliest as lk
from likeliest.criteria import _stein

ALL = ["energy", "stein", "kl", "ks"]
CASES = [(name, d) for d in (1, 5) for name in ALL if d == 1 or name != "ks"]
NORMAL, NORMAL_5 = dist.Normal(0, 1), dist.Normal(np.zeros(5), 1)
Unnormalized = lk.distributions.Unnormalized


def assert_within_errors(result, truth):
    table = result.summary()
    assert (np.abs(-table["score"] - truth) < 4 * table["standard_error"]).all(), (table, truth)


def mean_length(offset, variance, d):
    """E|N(m, variance I)| in d dimensions, where |m| is the offset."""
    central = np.sqrt(2 * variance) * special.gamma((d + 1) / 2) / special.gamma(d / 2)
    return central * special.hyp1f1(-0.5, d / 2, -(offset**2) / (2 * variance))


@pytest.mark.parametrize(("name", "d"), CASES)
def test_the_true_sample_is_found_and_the_set_covers(name, d):
    assert closest_confidence.run(name, d, closest_confidence.FOUR, 20)[1] >= 0.9
    for layout in ("true: 30, 30", "shifted: 60, 60"):
        coverage, _, _, honesty = closest_confidence.run(name, d, closest_confidence.TIED[layout], 200)
        assert coverage >= 0.93
        assert 0.85 < honesty < 2


@pytest.mark.parametrize("d", [1, 5])
def test_gaussian_closed_forms(d):
    rng, hypothesis = np.random.default_rng(d), NORMAL if d == 1 else NORMAL_5
    locs, scales = np.array([0.0, 0.6, 0.0]), np.array([1.0, 1.0, 0.5])
    samples = [rng.normal(loc, scale, (n, d)) for loc, scale, n in zip(locs, scales, (300, 1000, 600))]
    energy = 2 * mean_length(locs * d**0.5, 1 + scales**2, d) - mean_length(0, 2, d) - mean_length(0, 2 * scales**2, d)
    assert_within_errors(lk.closest(samples, hypothesis), energy)
    assert_within_errors(lk.closest(samples, hypothesis, "kl"), d * ((scales**2 + locs**2 - 1) / 2 - np.log(scales)))
    # For a shift, the Stein discrepancy is its square times the mean of the kernel.
    kernel = stats.chi2(d).expect(lambda r: (1 + 2 * r) ** -0.5)
    assert_within_errors(lk.closest(samples[:2], hypothesis, "stein"), d * locs[:2] ** 2 * kernel)


def test_energy_is_the_u_statistic_and_its_monte_carlo_error_is_honest():
    x = np.random.default_rng(0).normal(0.5, 1.2, (2, 150, 5))
    exact = 2 * mean_length(np.linalg.norm(x[0], axis=1), 1, 5).mean() - pdist(x[0]).mean() - mean_length(0, 2, 5)
    results = [lk.closest(x, NORMAL_5, seed=seed) for seed in range(16)]
    errors = [(-r.scores[0] - exact) / r._estimate.scores.monte_carlo_error[0, 0] for r in results]
    assert 0.5 < np.sqrt(np.mean(np.square(errors))) < 1.6


def test_energy_agrees_with_scipy():
    x = np.random.default_rng(0).normal(1, 1, (2, 3000))
    quantiles = stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5)
    expected = [stats.energy_distance(own, quantiles) ** 2 for own in x]
    assert -lk.closest(x, NORMAL).scores.to_numpy() == pytest.approx(expected, rel=0.02)


def plain_stein(x):
    """Under a standard normal, with the whole matrix."""
    q, n = 1 + cdist(x, x, "sqeuclidean"), len(x)
    kernel = x @ x.T * q**-0.5 + (x.shape[1] - (q - 1)) * q**-1.5 - 3 * (q - 1) * q**-2.5
    return (kernel.sum() - np.trace(kernel)) / (n * (n - 1))


def test_stein_is_the_u_statistic_with_or_without_the_constant():
    rng, d = np.random.default_rng(0), 5
    samples = [rng.normal(0.2, 1.1, (n, d)) for n in (7, 128, 250, 500, 600)]
    for hypothesis in (dist.Normal(np.zeros(d), 1), Unnormalized(lambda x: 7 - jnp.sum(x**2) / 2)):
        scores = lk.closest(samples, hypothesis, "stein").scores
        assert -scores.to_numpy() == pytest.approx([plain_stein(x) for x in samples], rel=1e-5)


def test_an_incomplete_stein_statistic_counts_its_error(monkeypatch):
    x = np.sort(np.random.default_rng(0).normal(size=(2, 1500, 1)), axis=1)
    monkeypatch.setattr(_stein, "_MOST_PAIRS", 1)
    results, exact = [lk.closest(x, NORMAL, "stein", seed=seed) for seed in range(40)], plain_stein(x[0])
    errors = [(-r.scores[0] - exact) / r._estimate.scores.monte_carlo_error[0, 0] for r in results]
    assert 0.6 < np.sqrt(np.mean(np.square(errors))) < 1.4


def exponential_model(x=None):
    numpyro.sample("x", dist.Exponential(1.0), obs=x)


@pytest.mark.parametrize(
    ("hypothesis", "true", "false"),
    [
        (dist.Uniform(2, 3), stats.uniform(2, 1), stats.beta(3, 3, 2)),
        (exponential_model, stats.expon(), stats.expon(0.5)),
        (Unnormalized(lambda x: -x, constraints.positive), stats.expon(), stats.expon(0.5)),
        (Unnormalized(lambda x: jnp.where(x < 4, x, -jnp.inf)), stats.weibull_max(1, 4), stats.weibull_max(1, 3.5)),
        (dist.Dirichlet(np.ones(3)), stats.dirichlet([1, 1, 1]), stats.dirichlet([3, 3, 3])),
    ],
)
def test_stein_on_bounded_supports(hypothesis, true, false):
    result = lk.closest([false.rvs(600, random_state=0), true.rvs(600, random_state=1)], hypothesis, "stein")
    error = result._estimate.scores.error[0, 1]
    assert result.confidence_set() == [1]
    assert abs(result.scores[1]) < 3 * error


@pytest.mark.parametrize(
    ("hypothesis", "frozen", "n"),
    [(NORMAL, stats.norm(), 50), (dist.Gamma(0.5, 1), stats.gamma(0.5), 300), (NORMAL, stats.norm(), 20_000)],
)
def test_ks_agrees_with_scipy(hypothesis, frozen, n):
    x = frozen.rvs((2, n), random_state=0) - [[0], [0.1]]
    expected = [stats.kstest(own, frozen.cdf).statistic for own in x]
    assert -lk.closest(x, hypothesis, "ks").scores.to_numpy() == pytest.approx(expected, abs=1e-7)


@pytest.mark.slow
def test_counts():
    rng, k = np.random.default_rng(0), np.arange(40)
    x = np.array([rng.poisson(3, 2000), rng.poisson(4, 2000)])
    exact = [np.abs((own[:, None] <= k).mean(0) - stats.poisson(3).cdf(k)).max() for own in x]
    assert -lk.closest(x, dist.Poisson(3), "ks").scores.to_numpy() == pytest.approx(exact, abs=1e-9)
    assert_within_errors(lk.closest(x, dist.Poisson(3), "kl"), [0, 4 * np.log(4 / 3) - 1])
    sparse = {"narrow": rng.binomial(40, 0.75, (400, 5)), "true": rng.poisson(30, (100, 5))}
    assert lk.closest(sparse, dist.Poisson(np.full(5, 30)), "kl").confidence_set() == ["true"]


@pytest.mark.parametrize(("name", "d"), CASES)
def test_size_brings_no_bias(name, d):
    x = np.random.default_rng(1).normal(0, 0.8, (60, 440, d))
    scores = lk.closest([*x[:, :40], *x[:, 40:]], NORMAL if d == 1 else NORMAL_5, name).scores.to_numpy()
    assert abs(stats.ttest_ind(scores[:60], scores[60:], equal_var=False).statistic) < 3.5


def test_repeated_values_do_not_break_kl():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    samples = {"rounded": x.round(1), "resampled": rng.choice(x, 1000), "stuck": np.where(x > 0, 0.1, x), "one": 0 * x}
    scores = lk.closest(samples, NORMAL, "kl").scores
    assert scores[["rounded", "resampled"]].abs().max() < 0.12
    assert -np.inf < scores["one"] < scores["stuck"] < -1
    x = rng.normal(size=(3000, 5))
    vectors = {"true": x[:300], "stuck": x[rng.integers(15, size=300)], "rounded": x.round()}
    assert lk.closest(vectors, NORMAL_5, "kl").confidence_set() == ["true", "rounded"]


def test_kl_near_the_edges_of_a_cube():
    rng = np.random.default_rng(0)
    samples = [rng.uniform(size=(2000, 5)), rng.beta(1.3, 1.3, (2000, 5))]
    assert_within_errors(
        lk.closest(samples, dist.Uniform(np.zeros(5), 1), "kl"), [0, -5 * stats.beta(1.3, 1.3).entropy()]
    )


def test_stein_sees_a_distant_sample_under_heavy_tails():
    rng = np.random.default_rng(0)
    assert lk.closest(
        [rng.normal(200, 30, 300), rng.standard_t(3, 300)], dist.StudentT(3), "stein"
    ).confidence_set() == [1]


@pytest.mark.slow
@given(st.floats(-8, 8), st.floats(-100, 100), st.sampled_from(ALL))
def test_units_and_order_do_not_matter(log_unit, shift, name):
    x, unit = np.random.default_rng(0).logistic(size=(2, 40)), 10.0**log_unit
    plain = lk.closest(x, dist.Logistic(0, 1), name).scores.to_numpy()
    moved = lk.closest((x[::-1] + shift) * unit, dist.Logistic(shift * unit, unit), name).scores.to_numpy()
    assert moved[::-1] == pytest.approx(plain, abs=1e-5)


def test_energy_does_not_depend_on_the_units_of_a_column_or_on_other_samples():
    x, units = np.random.default_rng(0).normal(size=(3, 80, 5)), np.geomspace(1e-6, 1e6, 5)
    others = [x[0] * units, np.tile(x[2], (30, 1))]
    assert lk.closest(others, dist.Normal(0, units)).scores[0] == pytest.approx(lk.closest(x, NORMAL_5).scores[0])


def location(x=None):
    numpyro.sample("x", dist.Normal(numpyro.sample("loc", dist.Normal(0, 10)), 1), obs=x)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
def test_a_hypothesis_with_draws_stands_for_its_predictive_law(name):
    rng = np.random.default_rng(0)
    fitted = lk.Hypothesis(location, {"loc": 3 + stats.norm.ppf((rng.permutation(1024) + 0.5) / 1024)})
    samples = [rng.normal(3, 0.6, 300), rng.normal(3, 2**0.5, 300)]
    expected = lk.closest(samples, dist.Normal(3, 2**0.5), name).scores.to_numpy()
    assert lk.closest(samples, fitted, name).scores.to_numpy() == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("name", ALL)
def test_awkward_samples(name):
    x = np.random.default_rng(0).normal(size=50)
    result = lk.closest({"a": x, "b": x, "one": [0.3], "flat": [1, 1, 1], "gap": [*x, None]}, NORMAL, name, "omit")
    table = pickle.loads(pickle.dumps(result)).summary()
    assert np.isfinite(table.to_numpy(float)).all()
    assert table.loc["a", "score"] == table.loc["b", "score"] == table.loc["gap", "score"]
    assert table.loc["gap", "omitted"] == 1
    assert {"a", "one"} <= set(result.confidence_set())


@pytest.mark.parametrize("name", ALL)
def test_typicality_is_uniform_under_the_hypothesis(name):
    samples = np.random.default_rng(0).normal(size=(100, 300))
    assert stats.kstest(lk.closest(samples, NORMAL, name).summary()["typicality"], "uniform").pvalue > 0.001


def test_a_sample_outside_the_support():
    samples = {"outside": [-1.0, 0.5, 1.0], "inside": [5.0, 6.0, 7.0]}
    assert lk.closest(samples, dist.Exponential(1), "kl").scores["outside"] == -np.inf
    assert lk.closest(samples, dist.Exponential(1)).best == "outside"


def by_factor(x, y):
    numpyro.factor("y", -((y - x) ** 2))


@pytest.mark.parametrize(
    ("sample", "hypothesis", "name", "message"),
    [
        ([1, 2, 3], dist.Poisson(3), "stein", "counts.*'energy'"),
        (np.eye(5), NORMAL_5, "ks", "scalar data.*'energy'"),
        *[([0.1, 0.2], Unnormalized(lambda x: -(x**2)), name, "'stein'") for name in ("energy", "kl", "ks")],
        ([0.1, 0.2], Unnormalized(lambda x: x**2), "stein", "does not fall off"),
        ([[0.1, 2], [3, 4]], Unnormalized(lambda x: jnp.where(x[0] < x[1], -x @ x, -jnp.inf)), "stein", "not a box"),
        ([0.1, np.nan], NORMAL, "energy", "Sample 0 has a missing value in row 1"),
        ({"x": [1.0, 2.0], "y": [1.5, 2.5]}, by_factor, "energy", "quantile residual, and it has none"),
        ([0.1, 0.2], NORMAL, "predictive", "criterion must be one of 'energy'"),
    ],
)
def test_refusals(sample, hypothesis, name, message):
    with pytest.raises(ValueError, match=message):
        lk.closest([sample, sample], hypothesis, name)


def test_stein_refuses_a_density_that_jumps():
    parts = [dist.Uniform(0, 1), dist.Uniform(0, 3)]
    steps = dist.MixtureGeneral(dist.Categorical(np.array([0.5, 0.5])), parts, support=constraints.interval(0, 3))
    with pytest.raises(ValueError, match="has a jump.*'energy'"):
        lk.closest([[0.1, 0.2], [0.5, 2.0]], steps, "stein")


def test_the_ecdf_plot_shows_the_column_that_differs():
    rng = np.random.default_rng(0)
    tables = {f"_{i}": pd.DataFrame(rng.normal([0, 0, i, 0, 0], 1, (60, 5)), columns=list("abcde")) for i in range(9)}
    result = lk.closest(tables, NORMAL_5)
    ax = result.plot_ecdf()
    assert ax.get_xlabel() == "c"
    texts = [text.get_text() for text in ax.get_legend().get_texts()]
    assert (texts[0], texts[-2:]) == ("_0\n(best, with 95% band)", ["2 more", "hypothesis"])
    assert result.plot_ecdf(column="e").get_xlabel() == "e"


def test_assign_points_to_closest():
    x = np.random.default_rng(0).normal(size=200)
    assert "use closest" in repr(lk.assign([0.2 * x, x], NORMAL))


@pytest.mark.parametrize("criterion", ["energy", "kl", "ks", "stein"])
@pytest.mark.parametrize("scale", [1e-80, 1e151, 1e240])
def test_distances_do_not_depend_on_the_unit_however_extreme(criterion, scale):
    samples = np.random.default_rng(0).normal(size=(2, 300)) * [[2], [1]]
    result = lk.closest(scale * samples, dist.Normal(0, scale), criterion)
    assert result.best == 1
    np.testing.assert_allclose(result.scores, lk.closest(samples, dist.Normal(0, 1), criterion).scores, atol=1e-6)


def test_stein_refuses_a_scale_whose_gradients_overflow():
    with pytest.raises(ValueError, match="Rescale"):
        lk.closest([[1e-151, 0], [2e-151, 0]], dist.Normal(0, 1e-151), "stein")
