import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from scipy import integrate, stats

import likeliest as lk
from likeliest._laws.entropy import entropy
from likeliest._numerics.censoring import kaplan_meier_mean

LIFE = stats.weibull_min(1.5, scale=10)


def followed(t, lost, unit=1.0):
    sample("t", dist.RightCensoredDistribution(dist.Weibull(10.0 * unit, 1.5), lost), obs=t)


def detected(x, below):
    sample("x", dist.LeftCensoredDistribution(dist.LogNormal(0, 1), below), obs=x)


def inspected(low, high, is_open):
    law = dist.IntervalCensoredDistribution(dist.Weibull(10.0, 1.5), 0 * is_open, is_open)
    sample("t", law, obs=jnp.stack([low, high], -1))


def counts(exposure, y=None):
    sample("y", dist.Poisson(2 * exposure), obs=y)


def trials(total, y=None):
    sample("y", dist.Binomial(total, 0.3), obs=y)


def measured(sd, y=None):
    sample("y", dist.Normal(0, sd), obs=y)


def learnt_counts(exposure, y=None):
    sample("y", dist.Poisson(sample("rate", dist.Gamma(400, 200)) * exposure), obs=y)


def masked(seen, a=None, b=None):
    sample("a", dist.Normal(0, 1), obs=a)
    with handlers.mask(mask=seen):
        sample("b", dist.Normal(0, 3), obs=b)


def pair(a=None, b=None):
    sample("a", dist.Normal(0, 1), obs=a)
    sample("b", dist.Normal(0, 3), obs=b)


def follow(rng, n, end, stretch=1.3):
    t, stop = stretch * LIFE.rvs(n, random_state=rng), np.minimum(end, rng.exponential(4 * end, n))
    return {"t": np.minimum(t, stop), "lost": t > stop}


def detect(rng, n, limit, stretch=1.3):
    x = stretch * rng.lognormal(size=n)
    return {"x": np.maximum(x, limit), "below": x < limit}


def inspect(rng, n, step, stretch=1.3):
    t, end = stretch * LIFE.rvs(n, random_state=rng), 24 if step < 2 else 16
    low = np.minimum(t // step * step, end)
    return {"low": low, "high": low + step, "is_open": t >= end}


def expose(rng, n, size, stretch=1.0):
    exposure = size * rng.uniform(0.5, 1.5, n)
    return {"exposure": exposure, "y": rng.poisson(2 * stretch * exposure)}


def attempt(rng, n, total, stretch=1.0):
    return {"total": np.full(n, total), "y": rng.binomial(total, min(0.3 * stretch, 1), n)}


def measure(rng, n, sd, stretch=1.0):
    sd = sd * rng.uniform(0.5, 2, n)
    return {"sd": sd, "y": stretch * rng.normal(0, sd)}


def hide(rng, n, share, stretch=1.3):
    return {"seen": rng.random(n) < share, "a": rng.normal(size=n), "b": rng.normal(0, 3 * stretch, n)}


def lose(rng, n, share, stretch=1.3):
    table = hide(rng, n, share, stretch)
    return {"a": table["a"], "b": np.where(table["seen"], table["b"], np.nan)}


# A model, a way to observe, and five unequal designs. Censored and missing samples are unlike the hypothesis.
DESIGNS = {
    "right": (followed, follow, [8, 40, 12, 20, 100]),
    "left": (detected, detect, [1.5, 0.1, 0.5, 1.0, 0.01]),
    "interval": (inspected, inspect, [4, 1, 2, 0.5, 4]),
    "exposure": (counts, expose, [0.3, 30, 1, 3, 300]),
    "trials": (trials, attempt, [3, 200, 10, 30, 1]),
    "noise": (measured, measure, [0.1, 10, 1, 3, 100]),
    "prior": (learnt_counts, expose, [0.3, 5, 1, 3, 2]),
    "mask": (masked, hide, [0.3, 1.0, 0.5, 0.2, 0.8]),
    "nan": (pair, lose, [0.3, 1.0, 0.5, 0.2, 0.8]),
}


def runs(name, count, repeats, rule=lk.assign, n=150, **options):
    (model, observe, designs), rng = DESIGNS[name], np.random.default_rng(0)
    for seed in range(repeats):
        samples = [observe(rng, n, design) for design in designs[:count]]
        yield rule(samples, model, nan_policy="omit", seed=seed, **options)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", DESIGNS)
def test_two_samples_of_one_law_tie_in_any_designs(name):
    results = list(runs(name, 2, 250))
    assert 0.4 <= np.mean([result.best for result in results]) <= 0.6
    assert np.mean([[index in result.confidence_set() for index in (0, 1)] for result in results], 0).min() >= 0.93


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", DESIGNS)
def test_five_samples_of_one_law_are_covered_in_any_designs(name):
    sets = [result.confidence_set() for result in runs(name, 5, 300 if name == "interval" else 120)]
    assert np.mean([[index in kept for index in range(5)] for kept in sets], 0).min() >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("name", ["right", "left", "interval", "exposure", "trials", "noise", "nan"])
def test_closest_ties_in_any_designs(name):
    results = list(runs(name, 2, 600 if name == "left" else 250, lk.closest))
    assert 0.4 <= np.mean([result.best for result in results]) <= 0.6
    assert np.mean([[index in result.confidence_set() for index in (0, 1)] for result in results], 0).min() >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("rule", [lk.assign, lk.closest])
@pytest.mark.parametrize("name", DESIGNS)
def test_a_sample_that_is_off_is_found_in_the_kinder_design(name, rule, rng):
    model, observe, (first, second, *_) = DESIGNS[name]
    samples = [observe(rng, 500, first, stretch=2.5), observe(rng, 500, second, stretch=1.0)]
    assert rule(samples, model, nan_policy="omit").confidence_set() == [1]


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["evidence", "posterior"])
def test_the_criteria_for_priors_allow_for_covariates(criterion):
    gaps = [np.diff(result._values)[0] for result in runs("prior", 2, 12, n=60, criterion=criterion)]
    assert abs(np.mean(gaps)) < 3 * stats.sem(gaps) < 0.2  # the plain means differ by 1.5


def test_the_censored_score_is_kaplan_and_meiers_within_the_printed_window(rng):
    samples = [follow(rng, 200, end) for end in (8, 40)]
    result = lk.assign(samples, followed)
    low, high = result.window
    assert (low, high) == (-np.inf, 8) and "window from -inf to 8" in str(result)
    beyond = integrate.quad(lambda t: LIFE.pdf(t) * LIFE.logpdf(t), high, np.inf)[0] / LIFE.sf(high)
    for score, table in zip(result.scores, samples):
        curve = stats.ecdf(stats.CensoredData.right_censored(table["t"], table["lost"])).sf
        times = np.sort(table["t"][~table["lost"] & (table["t"] <= high)])
        steps = -np.diff(curve.evaluate(times), prepend=1)
        assert score == pytest.approx(steps @ LIFE.logpdf(times) + (1 - steps.sum()) * beyond, abs=1e-5)
    plain = [np.where(t["lost"], LIFE.logsf(t["t"]), LIFE.logpdf(t["t"])).mean() for t in samples]
    np.testing.assert_allclose(result.summary()["mean_log_density"], plain)


def test_the_influence_of_a_censored_row_is_the_derivative_in_its_weight(rng):
    times, lost, values = rng.integers(1, 9, 30) * 1.0, rng.random(30) < 0.4, rng.normal(size=30)
    times[0], lost[0], weights = np.inf, False, rng.uniform(1, 2, 30)
    mean, influence = kaplan_meier_mean(times, lost, values, weights)
    slopes = [(kaplan_meier_mean(times, lost, values, weights + 1e-6 * step)[0] - mean) / 1e-6 for step in np.eye(30)]
    np.testing.assert_allclose(influence / weights.sum(), slopes, atol=1e-6)


def test_the_unit_of_time_changes_no_gap(rng):
    samples = [follow(rng, 200, end) for end in (8, 40)]
    in_days = [table | {"t": 365 * table["t"]} for table in samples]
    shift = lk.assign(in_days, lambda t, lost: followed(t, lost, 365)).scores - lk.assign(samples, followed).scores
    np.testing.assert_allclose(shift, -np.log(365), atol=1e-9)


def with_obs_mask(seen, a=None, b=None):
    with numpyro.plate("rows", len(a)):
        sample("a", dist.Normal(0, 1), obs=a)
        sample("b", dist.Normal(0, 3), obs=b, obs_mask=seen)


@pytest.mark.parametrize("model", [masked, with_obs_mask, pair])
def test_each_site_is_averaged_over_the_rows_in_which_it_was_seen(model, rng):
    samples = [hide(rng, 50, share) for share in (0.3, 1.0)]
    exact = [stats.norm.logpdf(t["a"]).mean() + stats.norm.logpdf(t["b"][t["seen"]], 0, 3).mean() for t in samples]
    with_gaps = [table | {"b": np.where(table["seen"], table["b"], np.nan)} for table in samples]
    table = lk.assign(with_gaps, model, nan_policy="omit" if model is pair else "raise").summary()
    np.testing.assert_allclose(table["score"], exact, rtol=1e-12)
    assert table["n"].tolist() == [50, 50] and table["typicality"].notna().all()


def test_elements_of_a_masked_vector_are_parts_of_their_own(rng):
    def model(seen, y=None):
        sample("y", dist.Normal(0, np.array([1.0, 50.0])).mask(seen).to_event(1), obs=y)

    samples = [{"seen": rng.random((40, 2)) < shares, "y": rng.normal(size=(40, 2))} for shares in ([1, 0.3], [0.4, 1])]
    exact = [np.average(stats.norm.logpdf(t["y"], 0, [1, 50]), 0, t["seen"]).sum() for t in samples]
    np.testing.assert_allclose(lk.assign(samples, model).scores, exact, rtol=1e-12)


def test_covariates_are_allowed_for_by_their_entropy(rng):
    samples = [expose(rng, 80, size) for size in (0.3, 30)]
    plain = np.array([stats.poisson.logpmf(t["y"], 2 * t["exposure"]).mean() for t in samples])
    entropies = np.array([stats.poisson.entropy(2 * t["exposure"]).mean() for t in samples])
    table = lk.assign(samples, counts).summary()
    np.testing.assert_allclose(table["score"], plain + entropies - entropies.mean(), atol=1e-5)
    np.testing.assert_allclose(table["mean_log_density"], plain)


def test_a_simulated_expectation_carries_an_honest_error(rng):
    samples = [attempt(rng, 80, total) for total in (3, 200)]
    exact = np.diff(
        [stats.binom.logpmf(t["y"], t["total"], 0.3).mean() + stats.binom.entropy(t["total"][0], 0.3) for t in samples]
    )
    results = [lk.assign(samples, trials, seed=seed)._estimate.scores for seed in range(12)]
    errors = [(np.diff(own.value[0]) - exact) / np.hypot(*own.monte_carlo_error[0]) for own in results]
    assert 0.4 < np.sqrt(np.mean(np.square(errors))) < 1.6


@pytest.mark.parametrize(
    ("law", "peer"),
    [
        (dist.LogNormal(1, 0.4), stats.lognorm(0.4, scale=np.e)),
        (dist.Exponential(3), stats.expon(scale=1 / 3)),
        (dist.Gamma(2.5, 3), stats.gamma(2.5, scale=1 / 3)),
        (dist.Weibull(10, 1.5), LIFE),
        (dist.StudentT(4, 1, 2), stats.t(4, 1, 2)),
        (dist.Laplace(1, 2), stats.laplace(1, 2)),
        (dist.Cauchy(1, 2), stats.cauchy(1, 2)),
        (dist.Logistic(1, 2), stats.logistic(1, 2)),
        (dist.Beta(2, 0.6), stats.beta(2, 0.6)),
        (dist.Uniform(1, 4), stats.uniform(1, 3)),
        (dist.MultivariateNormal(np.zeros(2), np.eye(2) + 1), stats.multivariate_normal(cov=np.eye(2) + 1)),
        (dist.Bernoulli(logits=0.0), stats.bernoulli(0.5)),
        (dist.Categorical(np.array([0.3, 0.7, 0])), stats.bernoulli(0.3)),
        *((dist.Poisson(rate), stats.poisson(rate)) for rate in (0.001, 1, 15.9, 16.1, 100)),
    ],
)
def test_entropies(law, peer):
    assert entropy(law) == pytest.approx(peer.entropy(), abs=1e-6)


@pytest.mark.parametrize("noise", [dist.Normal, dist.Gumbel])
def test_constant_noise_and_equal_designs_give_the_plain_mean(noise, rng):
    def line(x, y=None):
        sample("y", noise(2 * x, 0.5), obs=y)

    tables = [{"x": x, "y": 2 * x + rng.normal(size=30)} for x in (rng.normal(size=30), rng.normal(5, 3, 30))]
    same = [attempt(rng, 30, 7), attempt(rng, 60, 7)]
    for samples, model in ((tables, line), (same, trials)):
        plain = [lk.Hypothesis(model).log_prob(table).mean() for table in samples]
        np.testing.assert_allclose(lk.assign(samples, model).scores, plain, rtol=1e-12)


def test_closest_measures_the_quantile_residuals(rng):
    samples = [measure(rng, 60, sd) for sd in (0.1, 10)]
    result = lk.closest(samples, measured, "ks")
    np.testing.assert_allclose(
        -result.scores, [stats.kstest(t["y"] / t["sd"], "norm").statistic for t in samples], atol=1e-6
    )
    assert result.plot_ecdf().get_xlabel() == "residual of y"
    assert result.summary()["typicality"].min() > 0.01


def by_factor(t, lost):
    numpyro.factor("t", jnp.where(lost, -t, -t + 0.1))


@pytest.mark.parametrize(
    ("model", "first", "second", "message"),
    [
        (by_factor, {"t": [1, 2], "lost": [0, 1]}, {"t": [1, 2], "lost": [0, 0]}, "RightCensoredDistribution"),
        (
            masked,
            {"seen": [0], "a": [1], "b": [1]},
            {"seen": [1], "a": [1], "b": [1]},
            "Sample 0 has no value of .*'b'",
        ),
        (masked, {"seen": [1], "a": [1], "b": [np.nan]}, {"seen": [1], "a": [1], "b": [1]}, "missing value in row 0"),
        (inspected, {"low": [3], "high": [2], "is_open": [0]}, {"low": [1], "high": [2], "is_open": [0]}, "reversed"),
    ],
)
def test_refusals(model, first, second, message):
    with pytest.raises(ValueError, match=message):
        lk.assign([first, second], model)


@pytest.mark.parametrize(
    "criterion", ["predictive", "energy", lk.criteria.RowMean(lambda x, law: -jnp.abs(x))], ids=str
)
def test_a_frequency_table_is_its_expanded_rows(criterion, rng):
    values = [rng.poisson(rate, 300) for rate in (3.0, 3.3, 5.0)]
    tables = [pd.Series(x).value_counts().sort_index().reset_index() for x in values]
    tables[0].loc[99] = -1, 0  # a row that never occurred cannot be impossible
    by_weight = lk.assign(tables, dist.Poisson(3), criterion, weights="count").summary()
    pd.testing.assert_frame_equal(by_weight, lk.assign(map(np.sort, values), dist.Poisson(3), criterion).summary())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["right", "interval", "exposure", "mask"])
def test_weights_hold_in_any_design(name, rng):
    model, observe, designs = DESIGNS[name]
    tables = [pd.DataFrame(observe(rng, 60, design)).assign(w=rng.integers(0, 4, 60)) for design in designs[:2]]
    expanded = lk.assign([table.loc[table.index.repeat(table["w"])] for table in tables], model)
    found = lk.assign(tables, model, weights="w")
    columns = ["n", "score", "standard_error", "in_set", "mean_log_density"]
    pd.testing.assert_frame_equal(
        found.summary()[columns], expanded.summary()[columns], rtol=1e-3 if name == "interval" else 1e-6
    )


def test_huge_frequencies_cost_only_their_rows():
    tables = [{"x": [0, 1], "n": [7e11, 3e11]}, {"x": [0, 1], "n": [6e11, 4e11]}]
    result = lk.assign(tables, dist.Bernoulli(0.3), weights="n")
    np.testing.assert_allclose(result.scores, np.array([[0.7, 0.3], [0.6, 0.4]]) @ np.log([0.7, 0.3]))
    assert result.confidence_set() == [0]
    with pytest.raises(ValueError, match="cannot be repeated"):
        lk.closest(tables, dist.Bernoulli(0.3), weights="n")


@pytest.mark.slow
def test_risks_and_studies_allow_for_the_design(rng):
    def source(size, stretch):
        def model(exposure, y=None):
            counts(stretch * exposure, y)

        return lk.Hypothesis(model, example={"exposure": [size], "y": [0]})

    hypothesis, candidates = (
        lk.Hypothesis(counts, example={"exposure": [1], "y": [0]}),
        [source(0.3, 2.5), source(30, 1)],
    )
    draws = [(rng.poisson(5 * 0.3, (40_000, 6)), 0.6), (rng.poisson(60, (40_000, 6)), 60)]
    off, true = (stats.poisson.logpmf(y, rate).mean(1) + stats.poisson.entropy(rate) for y, rate in draws)
    result = lk.risk(hypothesis, candidates, 6)
    assert result.best == [1] and result.value == pytest.approx(np.mean(off > true), rel=0.08)
    study = lk.experiment(lambda n: lk.Scenario(hypothesis, candidates, n), {"n": [6]}).squeeze()
    assert study["risk"].item() == pytest.approx(result.value, abs=4 * study["standard_error"].item())


@pytest.mark.slow
def test_censored_pilots_are_judged_in_one_window(rng):
    pilots = {"short but off": follow(rng, 2000, 8, 2.0), "long": follow(rng, 2000, 40, 1.0)}
    result = lk.risk(followed, pilots, 100, rtol=0.3, max_draws=1e5)
    assert result.best == ["long"] and result.value < 0.2


@pytest.mark.parametrize("name", ["right", "exposure", "mask"])
def test_a_second_call_compiles_nothing(name, compilations):
    calls = runs(name, 2, 2)
    next(calls)
    with compilations() as seen:
        next(calls)
    assert not seen


@pytest.mark.parametrize("hidden", [9.0, np.nan])
def test_a_row_that_is_masked_whole_does_not_count(hidden):
    def model(seen, x=None, learns=False):
        mean = sample("mean", dist.Normal()) if learns else 0
        with handlers.mask(mask=seen):
            sample("x", dist.Normal(mean), obs=x)

    samples = [{"seen": [1, 1, 0], "x": [1, 2, hidden]}, {"seen": [1, 1, 1], "x": [1, 2, 3]}]
    table = lk.assign(samples, model).summary()
    np.testing.assert_allclose(table["score"], [stats.norm.logpdf(x).mean() for x in ([1, 2], [1, 2, 3])])
    assert table["n"].tolist() == [2, 3]
    with pytest.raises(ValueError, match=r"'predictive'|missing value"):
        lk.assign(samples, lambda seen, x=None: model(seen, x, True), "evidence")


@pytest.mark.parametrize("sign", [1, -1])
def test_losses_may_depend_on_a_covariate(sign, rng):
    def model(scale, x, lost):
        censored = dist.RightCensoredDistribution if sign == 1 else dist.LeftCensoredDistribution
        sample("x", censored(dist.Normal(0, scale), lost), obs=x)

    def table(drop_out, n=4000):
        scale = rng.choice([0.3, 3.0], n)
        x, stop = rng.normal(0, scale), np.where((scale > 1) & drop_out, rng.normal(0, 2, n), 4).clip(max=4)
        return {"scale": scale, "x": sign * np.minimum(x, stop), "lost": x > stop}

    tables = [lk.assign([table(True), table(False)], model).summary() for _ in range(15)]
    gaps = [np.diff(own["score"])[0] / np.hypot(*own["standard_error"]) for own in tables]
    assert abs(np.mean(gaps)) < 0.8 and 0.5 < np.std(gaps) < 1.5


def test_a_distance_that_needs_the_support_sees_it_through_the_residuals(rng):
    samples = [expose(rng, 40, 1) for _ in range(2)]
    samples[0]["y"] = np.append(2.5, samples[0]["y"][1:])
    table = lk.closest(samples, counts, "kl").summary()
    assert table["score"][0] == -np.inf < table["score"][1] and table["impossible"].tolist() == [1, 0]


@pytest.mark.slow
def test_huge_frequencies_with_covariates_have_a_typicality():
    tables = [{"sd": [1.0, 2.0], "y": [size, 2 * size], "n": [1e9, 3e9]} for size in (1.0, 1.1)]
    typicality = lk.assign(tables, measured, weights="n").summary()["typicality"]
    assert typicality[1] == 0 and typicality.notna().all()


def test_proportions_are_not_frequencies():
    with pytest.raises(ValueError, match="add up to 1, but .* Multiply proportions"):
        lk.assign([{"x": [0, 1], "p": [0.7, 0.3]}] * 2, dist.Bernoulli(0.3), weights="p")
