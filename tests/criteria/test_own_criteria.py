import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import likeliest as lk
from likeliest.criteria import RowMean, Statistic

NORMAL = dist.Normal(0, 1)
ABSOLUTE = RowMean(lambda x, law: -jnp.abs(x - law.mean), "absolute")
MEDIAN = Statistic(lambda x, law: jnp.median(law.log_prob(x)), "median")


def location(x=None):
    numpyro.sample("x", dist.Normal(numpyro.sample("loc", dist.Normal(0, 2)), 1), obs=x)


def regression(t, y=None):
    numpyro.sample("y", dist.Normal(2 * t, 1), obs=y)


def two_samples(sizes=(40, 25)):
    rng = np.random.default_rng(0)
    return {"a": rng.normal(0, 1, sizes[0]), "b": rng.normal(0.8, 1, sizes[1])}


def test_a_row_mean_of_the_log_density_is_the_rule_itself():
    own = lk.assign(two_samples(), NORMAL, RowMean(lambda x, law: law.log_prob(x))).summary()
    rule = lk.assign(two_samples(), NORMAL).summary().drop(columns="mean_log_density")
    np.testing.assert_allclose(own.astype(float), rule.astype(float), rtol=1e-12)


def test_a_row_mean_has_the_scores_errors_and_typicality_of_its_rows():
    samples = two_samples()
    result = lk.assign(samples, NORMAL, ABSOLUTE)
    table = pickle.loads(pickle.dumps(result)).summary()
    np.testing.assert_allclose(table["score"], [-np.abs(x).mean() for x in samples.values()])
    np.testing.assert_allclose(table["standard_error"], [stats.sem(np.abs(x)) for x in samples.values()])
    null = -np.abs(np.random.default_rng(1).normal(size=(20_000, 40))).mean(1)
    below = (null <= table["score"]["a"]).mean()
    assert table["typicality"]["a"] == pytest.approx(2 * min(below, 1 - below), abs=4 * table["typicality_error"]["a"])


def test_a_statistic_has_its_value_and_a_bootstrap_error():
    samples = two_samples((400, 400))
    table = lk.assign(samples, NORMAL, Statistic(lambda x, law: x.mean())).summary()
    np.testing.assert_allclose(table["score"], [x.mean() for x in samples.values()])
    np.testing.assert_allclose(table["standard_error"], [stats.sem(x) for x in samples.values()], rtol=0.12)
    assert table["typicality"]["a"] == pytest.approx(2 * stats.norm.sf(20 * abs(table["score"]["a"])), abs=0.1)


@pytest.mark.parametrize("kind", [RowMean, Statistic])
def test_functions_get_columns_by_name_and_rows_without_missing_values(kind):
    def residual(x, law):
        each = -((x["y"] - 2 * x["t"]) ** 2)
        return each if kind is RowMean else each.mean()

    t = np.arange(4.0)
    samples = [{"t": t, "y": [0, 3, np.nan, 6]}, {"t": t, "y": 2 * t + 2}]
    table = lk.assign(samples, regression, kind(residual), nan_policy="omit").summary()
    assert table[["n", "omitted"]].to_numpy().tolist() == [[3, 1], [4, 0]]
    np.testing.assert_allclose(table["score"], [-1 / 3, -4])
    assert table["typicality"].notna().all()


@pytest.mark.slow
def test_a_law_with_priors_stands_for_its_predictive_law_with_its_error_counted():
    samples = two_samples()
    table = lk.assign(samples, location, RowMean(lambda x, law: law.log_prob(x))).summary()
    exact = [stats.norm.logpdf(x, 0, 5**0.5).mean() for x in samples.values()]
    np.testing.assert_allclose(table["score"], exact, atol=0.003)
    assert (table["monte_carlo_error"] > 0).all()


def test_a_function_may_draw_from_the_law_and_sees_a_changed_global():
    settings = {"power": 1.0}

    def distance(x, law):
        return -(jnp.abs(x[:, None] - law.sample(jax.random.key(0), (4000,))) ** settings["power"]).mean(1)

    assert lk.assign([[0.0], [9.0]], NORMAL, RowMean(distance)).scores[0] == pytest.approx(-((2 / np.pi) ** 0.5), 0.05)
    settings["power"] = 2.0
    assert lk.assign([[0.0], [9.0]], NORMAL, RowMean(distance)).scores[0] == pytest.approx(-1, 0.1)


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: RowMean(lambda x, law: x.mean()), ValueError, "one number for each row"),
        (lambda: RowMean(lambda x, law: x - x.mean()), ValueError, "depends on the other rows"),
        (
            lambda: RowMean(lambda x, law: jnp.sqrt(x)),
            ValueError,
            r"'a' has an undefined \(NaN\) score .* row 1",
        ),
        (lambda: RowMean(lambda x, law: np.abs(np.asarray(x))), TypeError, "jax.numpy"),
        (lambda: RowMean(lambda x: x), TypeError, r"function of \(x, law\)"),
        (lambda: Statistic(lambda x, law: x), ValueError, "one number for the sample"),
        (lambda: Statistic(lambda x, law: jnp.sqrt(x.min())), ValueError, "Sample 'a' has the score nan"),
        (lambda: lambda x, law: x, TypeError, "Wrap a function"),
        (lambda: "nearest", ValueError, "must be one of 'predictive'"),
    ],
)
def test_refusals(make, kind, message):
    with pytest.raises(kind, match=message):
        lk.assign(two_samples(), NORMAL, make())


def test_the_distances_are_the_same_under_either_verb():
    samples = two_samples()
    assert lk.assign(samples, NORMAL, "ks").scores.equals(
        lk.closest(samples, NORMAL, lk.criteria.KolmogorovSmirnov()).scores
    )


def energy_distance(x):
    """The U-statistic against N(0, 1) itself, less a constant."""
    n, ordered = x.shape[1], np.sort(x, 1)
    to_law = (x * (2 * stats.norm.cdf(x) - 1) + 2 * stats.norm.pdf(x)).mean(1)
    return 2 * to_law - 2 * ordered @ np.arange(1 - n, n, 2) / (n * (n - 1))


def ks_distance(x):
    gaps = np.arange(1, x.shape[1] + 1) / x.shape[1] - stats.norm.cdf(np.sort(x, 1))
    return np.maximum(gaps, 1 / x.shape[1] - gaps).max(1)


BY_NUMPY = {
    "energy": ("energy", lambda x: -energy_distance(x)),
    "ks": ("ks", lambda x: -ks_distance(x)),
    "RowMean": (ABSOLUTE, lambda x: -np.abs(x).mean(1)),
    "Statistic": (MEDIAN, lambda x: np.median(stats.norm.logpdf(x), axis=1)),
}


def risk_by_numpy(name, n, count=40_000):
    rng, score = np.random.default_rng(0), BY_NUMPY[name][1]
    return np.mean(score(rng.normal(0.7, 1, (count, n))) > score(rng.normal(0.2, 1, (count, n))))


@pytest.mark.parametrize("name", BY_NUMPY)
def test_the_risk_of_any_criterion_agrees_with_numpy(name):
    result = lk.risk(NORMAL, [dist.Normal(0.2, 1), dist.Normal(0.7, 1)], 12, criterion=BY_NUMPY[name][0])
    assert (result.best, result.method) == ([0], "saddlepoint" if name == "RowMean" else "simulate")
    assert result.meets_rtol
    assert result.value == pytest.approx(risk_by_numpy(name, 12), abs=np.ptp(result.interval) + 0.006)


def test_population_values_of_a_row_mean_a_statistic_and_a_distance():
    def values(criterion):
        return lk.risk(NORMAL, [NORMAL, dist.Normal(0, 2)], 5, rtol=0.3, criterion=criterion).expected_scores

    np.testing.assert_allclose(values(ABSOLUTE), -np.sqrt(2 / np.pi) * np.array([1, 2]), rtol=1e-8)
    np.testing.assert_allclose(values(MEDIAN), stats.norm.logpdf(stats.norm.ppf(0.75) * np.array([1, 2])), rtol=0.01)
    np.testing.assert_allclose(values("kl"), [0, np.log(2) - 1.5], atol=1e-8)


def test_a_row_mean_with_a_long_upper_tail():
    spread = RowMean(lambda x, law: (x**2).sum(-1))
    vectors = [dist.Normal(np.zeros(2), scale) for scale in (1.5, 1.0)]
    assert lk.risk(vectors[1], vectors, 30, criterion=spread).value == pytest.approx(stats.f.sf(2.25, 60, 60), rel=0.06)
    with pytest.raises(ValueError, match=r"\+inf"):
        lk.risk(NORMAL, [NORMAL, dist.Cauchy()], 5, criterion=RowMean(lambda x, law: x**2))


@pytest.mark.parametrize("name", ["RowMean", pytest.param("ks", marks=pytest.mark.slow)])
def test_plans_for_any_criterion(name):
    problem, criterion = (NORMAL, [dist.Normal(0.2, 1), dist.Normal(0.7, 1)]), BY_NUMPY[name][0]
    size = lk.sample_size(*problem, risk=0.1, criterion=criterion)
    assert risk_by_numpy(name, size) == pytest.approx(0.1, rel=0.12)
    assert lk.allocate(*problem, 20, criterion=criterion, rtol=0.2).sum() == 20
    curve = lk.plot_risk(*problem, [5, 12], criterion=criterion).lines[0].get_ydata()
    assert curve[1] == pytest.approx(risk_by_numpy(name, 12), rel=0.08)


def test_only_a_mean_over_rows_has_tail_sums():
    with pytest.raises(ValueError, match="does not apply to the criterion 'energy'"):
        lk.risk(NORMAL, [NORMAL, dist.Normal(1, 1)], 5, "saddlepoint", criterion="energy")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:In 1 cells")
@pytest.mark.parametrize("sizes", [[30, 30], [200, 25], [25, 200]], ids=str)
@pytest.mark.parametrize("shift", [0.0, 0.5])
def test_the_set_of_any_criterion_covers(sizes, shift):
    candidates = [dist.Normal(-shift, 1), dist.Normal(shift, 1)]
    criteria = {name: criterion for name, (criterion, _) in BY_NUMPY.items()}
    study = lk.experiment(lambda n: lk.Scenario(NORMAL, candidates, sizes), {"n": [0]}, 1000, criteria)
    assert not study["risk"].any()
    assert (study["coverage"] >= 0.93).all(), study["coverage"]


def picks(hypothesis, criterion, count):
    """The study's own picks less those of assign on the same samples."""
    rules = {"own": criterion, "assign": (lambda samples, law: lk.assign(samples, law, criterion), criterion)}
    scenario = lk.Scenario(hypothesis, [dist.Normal(0.1, 1), dist.Normal(0.5, 1.1)], [12, 15])
    study = lk.experiment(lambda n: scenario, {"n": [0]}, count, rules).squeeze()
    return study.sel(criterion="own", versus="assign"), study["coverage"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "criterion", ["predictive", "posterior", "evidence", "energy", "stein", "kl", "ks", ABSOLUTE, MEDIAN], ids=str
)
def test_a_study_picks_as_assign_does(criterion):
    pair, coverage = picks(NORMAL, criterion, 24)
    assert 0 < pair["risk"] < 1
    assert pair["difference"] == 0
    assert pair["difference_error"] <= 1 / 24  # which it is only if every replicate agrees
    assert coverage[0] == coverage[1]


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["predictive", "posterior", "evidence", "energy", ABSOLUTE], ids=str)
def test_a_study_picks_as_assign_does_under_priors(criterion):
    pair, _ = picks(location, RowMean(lambda x, law: law.log_prob(x)) if criterion is ABSOLUTE else criterion, 40)
    assert pair["difference"] == 0
    assert pair["difference_error"] <= 1 / 40


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["posterior", "evidence", "energy"])
def test_risks_under_priors_agree_with_a_study(criterion):
    candidates = [dist.Normal(0, 1), location if criterion == "energy" else dist.Normal(0.5, 1.3)]
    result = lk.risk(location, candidates, 6, rtol=0.15, criterion=criterion)
    study = lk.experiment(lambda n: lk.Scenario(location, candidates, n), {"n": [6]}, 512, criterion).squeeze()
    assert result.value == pytest.approx(
        study["risk"].item(), abs=np.ptp(result.interval) / 2 + 3 * study["standard_error"].item()
    )
