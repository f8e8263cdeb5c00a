import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from likeliest.stats._band import ks_band


def covers(band, cdf, just_below):
    """Between two observed values the band is flat, so only the two sides of each step need checking."""
    before = np.append(0, band.lower[:-1]), np.append(band.radius, band.upper[:-1])
    at, left = cdf(band.x), cdf(band.x - just_below)
    return bool(((band.lower <= at) & (at <= band.upper) & (before[0] <= left) & (left <= before[1])).all())


@pytest.mark.parametrize(("n", "level", "radius"), [(1, 0.95, 0.975), (10, 0.95, 0.40925), (20, 0.99, 0.35241)])
def test_exact_radius_matches_the_classical_table(n, level, radius):
    assert ks_band(np.arange(n), level).radius == pytest.approx(radius, abs=1e-5)


def test_asymptotic_radius_is_a_constant_over_root_n():
    for n in (4, 400):
        assert ks_band(np.arange(n), method="asymptotic").radius * np.sqrt(n) == pytest.approx(1.3581, abs=1e-4)


@pytest.mark.parametrize(("method", "n"), [("exact", 5), ("asymptotic", 2000)])
def test_exercise_8_the_band_has_its_level(method, n):
    rng, runs = np.random.default_rng(0), 2000
    hits = [covers(ks_band(rng.random(n), 0.9, method), lambda x: x, 0) for _ in range(runs)]
    assert np.mean(hits) == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / runs))


def test_the_band_still_covers_on_discrete_data():
    rng, table = np.random.default_rng(0), np.append(stats.poisson(2).cdf(np.arange(30)), 0)
    hits = [covers(ks_band(rng.poisson(2, 30), 0.9), lambda k: table[k.astype(int)], 1) for _ in range(1000)]
    assert np.mean(hits) >= 0.9


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=30))
def test_the_band_is_the_ecdf_give_or_take_the_radius(values):
    band, ecdf = ks_band(values), stats.ecdf(values).cdf
    np.testing.assert_array_equal(band.x, ecdf.quantiles)
    np.testing.assert_allclose(band.lower, (ecdf.probabilities - band.radius).clip(0, 1))
    np.testing.assert_allclose(band.upper, (ecdf.probabilities + band.radius).clip(0, 1))


def test_every_form_of_sample_gives_one_band():
    values = [3, 1, 2, 2]
    for form in (pd.Series(values, dtype="Int64"), pd.DataFrame({"a": values}), np.c_[values]):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(ks_band(form))).upper, ks_band(values).upper)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], 95), "level must lie strictly between 0 and 1"),
        (([1, 2], 0.9, "dkw"), "method must be one of"),
        (([],), "x is empty"),
        (([1, None],), "missing value in row 1"),
        (([np.inf, 1],), "infinite value in row 0"),
        ((np.ones((3, 2)),), "one number for each observation"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        ks_band(*arguments)


def test_the_plot_of_a_million_points_is_light_and_faithful():
    band = ks_band(np.random.default_rng(0).lognormal(size=10**6))
    ax = band.plot()
    x, y = ax.lines[0].get_data()
    assert len(x) < 2100 and ax.get_xlabel() and ax.get_ylabel()
    assert np.abs(y[np.searchsorted(x, band.x, "right") - 1] - band.ecdf).max() < 2e-3
    assert ks_band([1.0]).plot(ax) is ax
