import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from likeliest.stats._bootstrap import bootstrap_interval

METHODS = ["basic", "percentile", "bca", "studentized"]
N = 30
SKEWED = np.random.default_rng(0).exponential(size=N)


def average(x):
    """The mean, under a name that the library has no formula for."""
    return x.sum() / len(x)


def assert_near(result, expected, errors=5):
    for end, error, other in zip(result, (result.low_error, result.high_error), expected):
        assert end == pytest.approx(other, abs=errors * error + 1e-12)


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_ends_match_scipy(method, alternative):
    peer = stats.bootstrap((SKEWED,), np.mean, method=method, alternative=alternative, n_resamples=50_000, rng=0)
    assert_near(bootstrap_interval(SKEWED, alternative=alternative, method=method), peer.confidence_interval)


def test_studentized_matches_the_textbook_recipe():
    samples = np.random.default_rng(1).choice(SKEWED, (200_000, N))
    pivots = (samples.mean(1) - SKEWED.mean()) / samples.std(1)
    expected = SKEWED.mean() - SKEWED.std() * np.quantile(pivots, [0.975, 0.025])
    assert_near(bootstrap_interval(SKEWED, method="studentised"), expected)
    assert_near(bootstrap_interval(SKEWED, average, method="studentized"), expected)
    assert_near(bootstrap_interval(SKEWED, average, method="studentized", standard_error=jnp.std), expected)


@pytest.mark.slow
def test_exercise_7_the_root_converges_and_the_interval_reaches_its_level():
    rng, n, runs = np.random.default_rng(0), 1000, 600
    options = {"level": 0.9, "method": "basic", "alternative": "greater", "num_resamples": 249}
    results = [bootstrap_interval(rng.gamma(4.0, size=n), seed=seed, **options) for seed in range(runs)]
    roots = [np.sqrt(n) * (result.estimate - result.low) for result in results]
    assert np.mean(roots) == pytest.approx(2 * stats.norm.ppf(0.9), rel=0.02)
    assert np.mean([r.low <= 4 < r.high for r in results]) == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / runs))


@pytest.mark.parametrize(
    ("statistic", "method"), [*((jnp.mean, m) for m in METHODS), (average, "studentized"), (jnp.median, "bca")]
)
@pytest.mark.slow
def test_the_monte_carlo_error_is_honest(statistic, method):
    results = [bootstrap_interval(SKEWED, statistic, 0.9, method=method, num_resamples=999, seed=s) for s in range(80)]
    errors = np.sqrt(np.mean([(r.low_error**2, r.high_error**2) for r in results], axis=0))
    np.testing.assert_allclose(errors, np.std([tuple(r) for r in results], axis=0), rtol=0.3)


def test_an_end_beyond_the_resamples_has_no_finite_error():
    result = bootstrap_interval(SKEWED, level=0.999, num_resamples=99)
    assert result.high_error == np.inf and "Raise num_resamples" in repr(result)


def test_the_median_has_its_exact_bootstrap_law():
    x = np.arange(N + 1.0)
    replicates = bootstrap_interval(x, jnp.median, method="percentile").replicates
    exact = stats.binom.sf(N // 2, N + 1, (x + 1) / (N + 1))
    assert np.abs((replicates[:, None] <= x).mean(0) - exact).max() < 1.63 / np.sqrt(len(replicates))


def test_sorting_in_numpy_changes_no_value():
    def fast(rows):
        spread = jnp.median(jnp.abs(rows - jnp.median(rows, axis=0)))
        return spread + rows[0, 0] * jnp.sort(rows[:, 1], descending=True)[2]

    def plain(rows):  # a sort inside a loop is left to XLA
        return jax.lax.map(fast, rows[None])

    x = np.random.default_rng(0).exponential(size=(150, 2))
    first, second = (bootstrap_interval(x, f, method="basic", num_resamples=99) for f in (fast, plain))
    np.testing.assert_allclose(first.replicates, second.replicates, rtol=1e-14)


def second_smallest(x):
    x.sort()
    return x[1]


@pytest.mark.parametrize(
    ("statistic", "in_jax"),
    [
        (np.median, lambda x: jnp.median(x)),
        (lambda x: np.quantile(x, 0.9), lambda x: jnp.quantile(x, 0.9)),
        (lambda x: x[x > 0.5].mean(), lambda x: jnp.mean(x, where=x > 0.5)),
        (lambda x: stats.trim_mean(x, 0.1), lambda x: jnp.sort(x)[len(x) // 10 : -(len(x) // 10)].mean()),
        (second_smallest, lambda x: jnp.sort(x)[1]),
    ],
)
def test_a_numpy_statistic_has_the_interval_of_its_jax_form(statistic, in_jax, compilations):
    x = SKEWED.copy()
    with compilations() as seen:
        found = bootstrap_interval(x, statistic, num_resamples=199)
    expected = bootstrap_interval(SKEWED, in_jax, num_resamples=199)
    np.testing.assert_allclose([*found, *found.replicates], [*expected, *expected.replicates], rtol=1e-12)
    assert not seen and (x == SKEWED).all()


def test_a_numpy_statistic_takes_columns_by_name_and_matches_scipy():
    a, b = SKEWED, SKEWED + np.random.default_rng(1).normal(size=N)
    peer = stats.bootstrap((a, b), lambda a, b, axis: stats.pearsonr(a, b, axis=axis).statistic, paired=True, rng=0)
    found = bootstrap_interval({"a": a, "b": b}, lambda t: np.corrcoef(t["a"], t["b"])[0, 1], num_resamples=999)
    assert_near(found, peer.confidence_interval)


@pytest.mark.parametrize("unit", [1e-300, 1e-160, 1e160, 1e300])
@pytest.mark.parametrize("statistic", [jnp.std, np.var, lambda x: jnp.sqrt((x * x).mean()), np.linalg.norm])
def test_a_statistic_that_underflows_or_overflows_is_refused(statistic, unit):
    with pytest.raises(ValueError, match="underflow or overflow"):
        bootstrap_interval(unit * SKEWED, statistic, num_resamples=99)


def test_underflow_is_seen_in_one_column_and_in_a_standard_error():
    with pytest.raises(ValueError, match="statistic is 0 on x.*underflow"):
        bootstrap_interval(np.c_[1e-300 * SKEWED, SKEWED], lambda t: t[:, 0].std() * np.median(t[:, 1]))
    with pytest.raises(ValueError, match="standard_error is 0 on x.*underflow"):
        bootstrap_interval(1e-300 * SKEWED, method="studentized", standard_error=np.std)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("statistic", "unit"), [(jnp.std, 1e-140), (jnp.std, 1e140), (np.median, 1e-300), (np.median, 1e300)]
)
def test_extreme_units_that_a_statistic_can_bear_scale_its_interval(statistic, unit, method):
    plain, moved = (bootstrap_interval(u * SKEWED, statistic, method=method, num_resamples=199) for u in (1, unit))
    np.testing.assert_allclose(np.array([*moved, moved.standard_error]) / unit, [*plain, plain.standard_error])


def test_bca_counts_ties_as_half():
    flags = np.arange(N) < 15
    plain = bootstrap_interval(flags, method="percentile")
    assert (
        tuple(bootstrap_interval(flags)) == tuple(plain) == pytest.approx(stats.binom.ppf([0.025, 0.975], N, 0.5) / N)
    )
    assert tuple(bootstrap_interval(0.3 + 0.1 * flags)) == pytest.approx(0.3 + 0.1 * np.array([*plain]))
    assert tuple(bootstrap_interval(np.arange(N) % 3, jnp.median)) == (0.5, 1.5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("statistic", [jnp.mean, average])
def test_constant_data_give_no_width(method, statistic):
    result = bootstrap_interval(np.full(N, 0.1), statistic, method=method, num_resamples=99)
    assert result.low == result.high == pytest.approx(0.1) and result.low_error == result.high_error == 0


def test_two_observations():
    assert tuple(bootstrap_interval([1, 3])) == (1, 3)
    assert tuple(bootstrap_interval([1, 3], method="studentized")) == (-np.inf, np.inf)


@given(st.sampled_from(METHODS), st.sampled_from([0, -1e3, 1e9]), st.sampled_from([1e-200, 1, -3, 1e200]))
def test_intervals_follow_a_change_of_origin_and_units(method, origin, unit):
    plain, moved = (bootstrap_interval(x, method=method) for x in (SKEWED, unit * (origin + SKEWED)))
    np.testing.assert_allclose(np.sort(np.array([*moved]) / unit - origin), [*plain], atol=1e-5)


@pytest.mark.parametrize("method", ["bca", "studentized"])
@pytest.mark.slow
def test_blocks_restore_the_level_for_a_dependent_series(method):
    noise = np.random.default_rng(0).normal(size=(150, 1100))
    series = signal.lfilter([1], [1, -0.7], noise)[:, 100:]
    blocks = [bootstrap_interval(x, level=0.9, method=method, num_resamples=199, block_size=35) for x in series]
    assert np.mean([r.low <= 0 <= r.high for r in blocks]) == pytest.approx(0.9, abs=0.075)
    assert np.mean([r.standard_error for r in blocks]) == pytest.approx(1 / 0.3 / np.sqrt(1000), rel=0.1)


def test_inner_resamples_keep_the_blocks():
    x = signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=200))
    formula, nested = (bootstrap_interval(x, f, method="studentized", block_size=10) for f in (jnp.mean, average))
    assert nested.high - nested.low == pytest.approx(formula.high - formula.low, rel=0.2)


def test_a_large_sorted_sample_has_the_right_acceleration_in_bounded_memory():
    x = np.sort(np.random.default_rng(0).lognormal(0, 2, 5000))
    tracemalloc.start()
    result = bootstrap_interval(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    bias = stats.norm.ppf((result.replicates < x.mean()).mean())
    acceleration, z = stats.skew(x) / (6 * np.sqrt(len(x))), bias + stats.norm.ppf([0.025, 0.975])
    assert_near(result, np.quantile(result.replicates, stats.norm.cdf(bias + z / (1 - acceleration * z))), errors=1)
    assert peak < 30e6


def test_rows_of_a_table_stay_together():
    table = pd.DataFrame({"a": SKEWED, "b": 2 * SKEWED}, index=np.arange(N)[::-1])
    for ratio in (lambda rows: rows[:, 1].sum() / rows[:, 0].sum(), lambda rows: rows["b"].sum() / rows["a"].sum()):
        assert tuple(bootstrap_interval(table, ratio, method="basic")) == (2, 2)
    with pytest.raises(ValueError, match=r"asks for the column 'c', but x has only \['a', 'b'\]"):
        bootstrap_interval(table, lambda rows: rows["c"].sum())
    for form in (table["a"], table[["a"]], list(SKEWED), jnp.asarray(SKEWED)):
        assert tuple(bootstrap_interval(form)) == tuple(bootstrap_interval(SKEWED))


def test_a_changed_global_is_seen_without_compiling_again(compilations):
    def shifted(x):
        return x.mean() + shift

    shift = 1.0
    before = bootstrap_interval(SKEWED, shifted, method="basic")
    shift = 3.0
    with compilations() as seen:
        after = bootstrap_interval(SKEWED, shifted, method="basic")
    assert after.low == pytest.approx(before.low + 2) and not seen
    assert repr(pickle.loads(pickle.dumps(after))) == repr(after)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"level": 1}, ValueError, "level must lie strictly between 0 and 1"),
        ({"method": "normal"}, ValueError, "method must be one of"),
        ({"alternative": "both"}, ValueError, "alternative must be one of"),
        ({"num_resamples": 0}, ValueError, "num_resamples must be a whole number"),
        ({"num_resamples": 10**12}, ValueError, "num_resamples must be at most"),
        ({"x": np.ones(10**6), "num_resamples": 10**7}, ValueError, "num_resamples must be at most 1,000,000 "),
        ({"block_size": 16}, ValueError, "block_size must be at most half"),
        ({"standard_error": jnp.std}, ValueError, "only by method='studentized'"),
        ({"standard_error": lambda x: -x[0], "method": "studentized"}, ValueError, "standard_error is negative"),
        ({"x": [1.0]}, ValueError, "one observation"),
        ({"x": [1.0, np.nan]}, ValueError, "missing value in row 1"),
        ({"x": (SKEWED, SKEWED)}, TypeError, "tuple of samples"),
        ({"statistic": "mean"}, TypeError, "statistic must be a function"),
        ({"statistic": lambda x: jnp.mean(x[x > 1])}, TypeError, "boolean index"),
        ({"statistic": lambda x: np.quantile(x, [0.1, 0.9])}, ValueError, "must return one real number"),
        ({"statistic": lambda x: None}, ValueError, "must return one real number"),
        ({"statistic": jnp.sort}, ValueError, "must return one real number"),
        ({"statistic": lambda x: jnp.log(x[0] - 99.0)}, ValueError, "nan on x itself"),
        ({"statistic": lambda x: jnp.log(x[0] - 0.1)}, ValueError, "is NaN on .* of 9,999 resamples"),
        ({"statistic": lambda x: 1.0 * (x[:9] == SKEWED[:9]).all()}, ValueError, "one side"),
    ],
)
def test_refusals(options, kind, message):
    with pytest.raises(kind, match=message):
        bootstrap_interval(**{"x": SKEWED} | options)


@pytest.mark.parametrize("statistic", [jnp.mean, jnp.median, jnp.std, jnp.var])
def test_common_statistics_compile_nothing_and_change_nothing(statistic, compilations):
    with compilations() as seen:
        bootstrap_interval(np.arange(1000), statistic, num_resamples=99)
        direct = bootstrap_interval(SKEWED[:-2], statistic, block_size=3)
    compiled = bootstrap_interval(SKEWED[:-2], lambda x: statistic(x), method="basic", block_size=3)
    np.testing.assert_allclose(direct.replicates, compiled.replicates, rtol=1e-13)
    assert not seen
