import dataclasses
import pickle
import tracemalloc
from decimal import Decimal

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import likeliest as lk

NORMAL = dist.Normal(0, 1)
A, B = np.array([1.0, -2.0, 3.0, 0.0]), np.array([0.0, 1.0, -1.0])
EXPECTED = [stats.norm.logpdf(A).mean(), stats.norm.logpdf(B).mean()]
LONG_FORM = pd.DataFrame({"group": list("aaaabbb"), "x": [*A, *B]})
numbers = st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=30)


def test_michelsons_experiments(shared):
    morley = pd.read_csv(shared / "data/groups/morley.csv")
    result = lk.assign(morley.groupby("experiment")["speed"], dist.Normal(734.5, 79))
    np.testing.assert_allclose(result.scores, [-8.565846, -6.755799, -6.742901, -6.155295, -6.265934], atol=1e-6)
    assert result.best == 4
    assert 1 not in result.confidence_set()


@pytest.mark.parametrize(
    ("file", "by", "value", "hypothesis", "peer"),
    [
        ("gravity", "series", "g", dist.StudentT(4, 80, 5), stats.t(4, 80, 5).logpdf),
        ("horse_kicks", "corps", "deaths", dist.Poisson(0.7), stats.poisson(0.7).logpmf),
        ("insect_sprays", "spray", "count", dist.NegativeBinomial2(15, 30), stats.nbinom(30, 2 / 3).logpmf),
        ("insulating_fluid", "voltage_kv", "time_min", dist.Weibull(12, 0.8), stats.weibull_min(0.8, 0, 12).logpdf),
        ("nist_ceramic", "lab", "strength", dist.Normal(650, 75), stats.norm(650, 75).logpdf),
        ("nist_gear", "batch", "diameter", dist.Normal(1, 0.005), stats.norm(1, 0.005).logpdf),
        ("penguins", "species", "body_mass_g", dist.Gamma(70, 0.019), stats.gamma(70, 0, 1 / 0.019).logpdf),
    ],
)
def test_other_real_data(shared, file, by, value, hypothesis, peer):
    groups = pd.read_csv(shared / f"data/groups/{file}.csv").groupby(by)[value]
    summary = lk.assign(groups, hypothesis, nan_policy="omit").summary()
    np.testing.assert_allclose(summary.score, groups.apply(lambda x: peer(x.dropna()).mean()))
    np.testing.assert_allclose(summary.standard_error, groups.apply(lambda x: stats.sem(peer(x.dropna()))))
    assert summary.notna().all().all()


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        jax.numpy.asarray,
        np.ma.masked_array,
        lambda x: x[:, None],
        lambda x: x.astype(int),
        lambda x: x.astype(np.float32),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(object),
        lambda x: [Decimal(value) for value in x],
        lambda x: pd.Series(x, index=np.random.default_rng(0).permutation(len(x))),
        lambda x: pd.Series(x, dtype="Int64"),
        lambda x: pd.Series(x, dtype="category"),
        lambda x: pd.DataFrame({"x": x}, dtype="Float32"),
        lambda x: {"x": x},
    ],
)
def test_forms_of_one_sample(convert):
    np.testing.assert_allclose(lk.assign([convert(A), convert(B)], NORMAL).scores, EXPECTED, rtol=1e-14)


@pytest.mark.parametrize(
    ("samples", "labels"),
    [
        ((A, B), [0, 1]),
        ({"z": A, ("a", 1): B}, ["z", ("a", 1)]),
        (LONG_FORM.groupby("group")["x"], ["a", "b"]),
        (LONG_FORM.groupby("group"), ["a", "b"]),
        (LONG_FORM.groupby(["group"]), ["a", "b"]),
        (LONG_FORM.groupby(LONG_FORM["group"]), ["a", "b"]),
        (LONG_FORM.assign(year=1).groupby(["group", "year"]), [("a", 1), ("b", 1)]),
        (LONG_FORM.astype({"group": pd.CategoricalDtype(list("abc"))}).groupby("group", observed=False).x, ["a", "b"]),
    ],
)
def test_forms_of_the_collection(samples, labels):
    result = lk.assign(samples, NORMAL)
    assert result.scores.index.tolist() == labels
    assert result.best == labels[1]
    np.testing.assert_allclose(result.scores, EXPECTED)


def test_tables_of_vectors_are_matched_by_column_name():
    table = pd.DataFrame({"u": A, "v": A.astype(int) + 5})
    scores = lk.assign([table, table[["v", "u"]], table.to_numpy()], dist.Normal(np.array([0, 5]), 1)).scores
    np.testing.assert_allclose(scores, 2 * EXPECTED[0])


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (np.zeros((4, 2)), ValueError, r"Sample 'bad' has shape \(4, 2\)"),
        ([], ValueError, "Sample 'bad' is empty"),
        ([1.0, "2"], TypeError, "Sample 'bad' holds '2' in row 1"),
        (pd.Series(["1", "2"]), TypeError, "Sample 'bad' holds '1' in row 0"),
        (pd.Series(pd.to_datetime(["2020-01-01"])), TypeError, "not a real number"),
        (np.array([1j]), TypeError, "not a real number"),
        (3.0, TypeError, "Sample 'bad' is 3.0"),
        ({1.0, 2.0}, TypeError, "set"),
        ([[1.0], [1.0, 2.0]], ValueError, "different shapes"),
        ([0.0, -np.inf], ValueError, "Sample 'bad' has an infinite value in row 1"),
        ([0.0, 1.0, np.nan], ValueError, "Sample 'bad' has a missing value in row 2.*nan_policy"),
        ([0.0, None], ValueError, "missing value in row 1"),
        (pd.Series([0, pd.NA], dtype="Int64"), ValueError, "missing value in row 1"),
        (np.ma.masked_array([0, 1], [0, 1]), ValueError, "missing value in row 1"),
        (np.append(np.zeros(400_000), [np.nan, 0]), ValueError, "missing value in row 400000"),
    ],
)
def test_bad_samples_are_named(bad, error, message):
    with pytest.raises(error, match=message):
        lk.assign({"good": A, "bad": bad}, NORMAL)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lk.assign([A], NORMAL), ValueError, "At least two samples"),
        (lambda: lk.assign(LONG_FORM, NORMAL), TypeError, "groupby"),
        (lambda: lk.assign([A, B], stats.norm()), TypeError, "NumPyro distribution or model"),
        (lambda: lk.assign([A, B], dist.Normal), TypeError, "Give it parameters"),
        (lambda: lk.assign([A, B], NORMAL, criterion="best"), ValueError, "criterion must be one of"),
        (lambda: lk.assign([A, B], NORMAL, nan_policy="drop"), ValueError, "nan_policy must be one of"),
        (lambda: lk.assign([A, B], NORMAL, seed=0.5), TypeError, "seed"),
        (lambda: lk.assign([A, B], NORMAL).confidence_set(95), ValueError, "level"),
        (lambda: lk.assign([A, [np.nan]], NORMAL, nan_policy="omit"), ValueError, "Sample 1 has only missing"),
        (
            lambda: lk.assign([A, B], dist.Exponential()),
            ValueError,
            "Every sample has an observation that is impossible",
        ),
        (
            lambda: lk.assign([[0.5], [0.5, 0]], dist.Beta(0.5, 0.5)),
            ValueError,
            "Sample 1 has an infinite density.*row 1",
        ),
        (lambda: lk.assign([A, B], dist.Normal(0, -1, validate_args=False)), ValueError, "undefined"),
        (lambda: lk.assign([A, B], dist.Uniform(3, 1)), ValueError, "undefined"),
        (lambda: lk.assign([B, B], dist.Normal(np.zeros(3))), ValueError, r"shape \(n, 3\)"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("sizes", [[3, 50], [70_000, 5, 65_536], [262_160, 600_001]])
def test_omitted_and_impossible_rows_at_every_length(sizes, rng):
    samples = [rng.exponential(size=size + 3)[3:] for size in sizes] + [rng.exponential(size=sizes[-1])]
    samples[0][[0, -1]] = np.nan
    samples[-1][[1, -2]] = -1
    summary = lk.assign(samples, dist.Exponential(), nan_policy="omit").summary()
    assert summary.omitted.tolist() == [2] + [0] * len(sizes)
    assert summary.impossible.tolist() == [0] * len(sizes) + [2]
    assert summary.n.tolist() == [sizes[0] - 2, *sizes[1:], sizes[-1]]
    np.testing.assert_allclose(summary.score, [*(-np.nanmean(x) for x in samples[:-1]), -np.inf], rtol=1e-13)
    np.testing.assert_allclose(summary.standard_error[1:-1], [stats.sem(x) for x in samples[1:-1]], rtol=1e-11)
    assert summary.iloc[-1][["probability", "in_set", "typicality"]].tolist() == [0, False, 0]


def test_memory_does_not_grow_with_the_samples():
    samples = [np.zeros(10**7, np.float32), np.ones(10**7, np.int8)]
    lk.assign(samples, NORMAL)
    tracemalloc.start()
    assert lk.assign(samples, NORMAL).best == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_the_first_of_scores_that_differ_by_rounding_wins(rng):
    for _ in range(100):
        first, second = rng.multinomial(30, np.ones(12) / 12, 2)
        assert lk.assign([first, second], dist.Geometric(0.3)).best == 0
    assert lk.assign([[1e-4], [0.0]], NORMAL).best == 1


def test_identical_constant_and_single_samples(rng):
    for twins in ([A, A], [[2.0] * 5] * 2, [[1.0], [1.0]]):
        result = lk.assign(twins, NORMAL)
        assert (result.best, result.confidence_set()) == (0, [0, 1])
        assert result.risk == pytest.approx(0.5)
    assert lk.assign([[0.0] * 30, [3.0] * 30], NORMAL).confidence_set() == [0]
    for samples in ([[0.0], [3.0]], [[0.0], rng.normal(5, 1e-3, 40)], [rng.normal(size=40), [9.0]]):
        result = lk.assign(samples, NORMAL)
        assert result.risk > 0.01
        assert result.confidence_set() == [0, 1]


def test_a_wild_sample_does_not_blur_the_others(rng):
    samples = [rng.normal(0, 1, 50), rng.normal(2, 1, 50)]
    for wild in (1e3, 1e70, 1e120):
        assert lk.assign([*samples, rng.normal(0, wild, 50)], NORMAL).confidence_set() == [0]


@pytest.mark.parametrize("outlier", [100, 1e6, 1e60, 1.3e154])
def test_a_gross_outlier_does_not_make_its_sample_plausible(outlier, rng):
    result = lk.assign([rng.normal(size=50), np.append(rng.normal(size=49), outlier)], NORMAL)
    assert result.confidence_set() == [0]
    assert result.risk < 0.001


@given(st.lists(numbers, min_size=2, max_size=6))
def test_any_samples_give_a_coherent_result_in_any_order(samples):
    result = lk.assign(samples, NORMAL)
    np.testing.assert_allclose(result.scores, [stats.norm.logpdf(x).mean() for x in samples], rtol=1e-12)
    assert (result.probabilities >= 0).all()
    assert result.probabilities.sum() == pytest.approx(1)
    assert result.risk == pytest.approx(1 - result.probabilities[result.best], abs=1e-12)
    assert result.best in result.confidence_set(0.5)
    assert set(result.confidence_set(0.8)) <= set(result.confidence_set(0.99))
    assert result.summary().notna().all().all()
    backwards = lk.assign(samples[::-1], NORMAL)
    np.testing.assert_allclose(backwards.probabilities.to_numpy()[::-1], result.probabilities, atol=1e-3)


def test_results_are_frozen_and_survive_pickling():
    result = lk.assign({"<a>": A, "b": B}, lambda x: numpyro.sample("x", NORMAL, obs=x))
    scores = result.scores
    scores.iloc[0] = 99
    assert result.best == "b"
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.best = "<a>"
    copy = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(copy.summary(), result.summary())
    assert "Sample b fits best" in repr(copy)
    assert "<a>" not in copy._repr_html_()


def test_the_seed_decides_the_simulation():
    first, again, other = (lk.assign([A, B], NORMAL, seed=seed).summary() for seed in (3, jax.random.key(3), 4))
    pd.testing.assert_frame_equal(first, again)
    assert not first.equals(other)


def test_nothing_is_simulated_until_the_summary_is_read():
    calls = []

    class Watched(dist.Normal):
        def sample(self, key, sample_shape=()):
            calls.append(key)
            return super().sample(key, sample_shape)

    result = lk.assign([A, B], Watched(0, 1))
    assert result.confidence_set() and result.risk and not calls
    result.summary()
    assert calls
