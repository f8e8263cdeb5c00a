import tracemalloc

import dask.array as da
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr
from scipy import stats

import likeliest as lk
from likeliest.criteria import _typicality

NORMAL = dist.Normal(0, 1)


def test_dask_and_memory_mapped_samples_score_as_in_memory(tmp_path):
    x = np.random.default_rng(0).normal(size=700_001)
    np.save(tmp_path / "x.npy", x)
    lazy = da.from_array(x, chunks=90_001)
    samples = [np.load(tmp_path / "x.npy", mmap_mode="r"), lazy, lazy[:, None], xr.DataArray(lazy), lazy[lazy < 99]]
    table = lk.assign([x, *samples], NORMAL).summary()
    assert table["score"].to_numpy() == pytest.approx(stats.norm.logpdf(x).mean(), rel=1e-13)
    assert table["standard_error"].to_numpy() == pytest.approx(table["standard_error"][0], rel=1e-10)


def test_a_dask_array_is_never_held_whole_and_each_chunk_is_made_about_once():
    made = []

    def chunk(block_id=None):
        made.append(block_id)
        return np.full(2**21, block_id[0] / 16)

    lazy = da.map_blocks(chunk, chunks=((2**21,) * 16,), dtype=float, meta=np.empty(0))
    tracemalloc.start()
    scores = lk.assign([lazy, [0.0, 1.0]], NORMAL).scores
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores[0] == pytest.approx(stats.norm.logpdf(np.arange(16) / 16).mean(), rel=1e-13)
    assert peak < lazy.nbytes / 3
    assert len(made) <= 17


def regression(x, y=None):
    numpyro.sample("y", dist.Normal(2 * x, 1), obs=y)


def test_tables_of_dask_columns_with_missing_values():
    x, y = np.random.default_rng(0).normal(size=(2, 300_000))
    y[250_000] = np.nan
    lazy = {"x": da.from_array(x, chunks=70_000), "y": da.ma.masked_invalid(da.from_array(y, chunks=50_000))}
    scores = lk.assign([{"x": x, "y": y}, lazy], regression, nan_policy="omit").scores
    assert scores[1] == pytest.approx(scores[0], rel=1e-13)
    with pytest.raises(ValueError, match="Sample 0 has a missing value in row 250000"):
        lk.assign([lazy, lazy], regression)


def test_a_score_has_the_same_bits_wherever_the_array_lies():
    values, room = np.random.default_rng(0).gamma(2, size=600_000), np.empty(600_008)
    found = set()
    for offset in range(8):
        room[offset : offset + len(values)] = values
        found.add(lk.assign([room[offset : offset + len(values)], values[:9]], dist.Gamma(2, 1)).scores[0])
    assert len(found) == 1


def test_the_typicality_of_wide_rows_needs_few_draws(monkeypatch):
    drawn, draw = [], _typicality.draw_scores
    monkeypatch.setattr(_typicality, "draw_scores", lambda *a, size: drawn.append(size) or draw(*a, size=size))
    samples = np.random.default_rng(0).normal(size=(3, 200, 1000))
    table = lk.assign(samples, dist.Normal(np.zeros(1000))).summary()
    below = stats.chi2.cdf(np.square(samples).sum((1, 2)), 200_000)
    assert (np.abs(table["typicality"] - 2 * np.minimum(below, 1 - below)) < 4 * table["typicality_error"]).all()
    assert sum(drawn) < 20_000
