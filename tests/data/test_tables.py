import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpyro import sample
from scipy import stats

import likeliest as lk
from likeliest._mcmc.posterior import read_posterior

COLUMNS = {"arm": ["b", "a", "b"], "x": [1, 2, 3], "y": [0.5, 2.5, 4.0], "note": ["p", None, "q"]}
EXPECTED = stats.norm.logpdf(COLUMNS["y"], [2, 2, 4])
TABLES = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])


def line(arm, x, y=None):
    sample("y", dist.Normal(jnp.arange(3.0)[arm] + x), obs=y)


@TABLES
def test_columns_go_by_name(make):
    table = make(COLUMNS)
    np.testing.assert_allclose(lk.assign([table, COLUMNS], line).scores, EXPECTED.mean())
    np.testing.assert_allclose(lk.Hypothesis(line, example=table).log_prob(table), EXPECTED)
    vectors = make({"x": COLUMNS["x"], "y": COLUMNS["y"]}), make({"y": COLUMNS["y"], "x": COLUMNS["x"]})
    law, expected = dist.Normal(jnp.array([0.0, 1.0])), stats.norm.logpdf([COLUMNS["x"], COLUMNS["y"]], [[0], [1]])
    np.testing.assert_allclose(lk.assign(vectors, law).scores, expected.sum(0).mean())
    classifier = lk.Classifier([law, dist.Normal(jnp.array([3.0, 4.0]))])
    assert list(classifier.predict(vectors[0])) == [0, 1, 1]
    with pytest.raises(TypeError, match="bare"):
        lk.assign(table, line)


@TABLES
def test_the_classical_tools_take_tables(make):
    def model(arm, x, y=None):
        sample("y", dist.Normal(sample("b", dist.Normal().expand([len(np.unique(arm))]))[arm] * x), obs=y)

    found = lk.stats.fisher_information(model, {"b": [0.0, 0.0]}, example=make(COLUMNS))
    np.testing.assert_allclose(found, np.diag([4 / 3, 10 / 3]), atol=1e-6)
    np.testing.assert_array_equal(lk.stats.ks_band(make(COLUMNS)["y"]).x, lk.stats.ks_band(COLUMNS["y"]).x)


@pytest.mark.parametrize("make", [pl.Series, pa.array, lambda values: pa.chunked_array([values])])
@pytest.mark.parametrize("values", [[1, None, 0], [1.0, None, 0.0], [True, None, False]])
def test_nulls_are_missing(make, values):
    samples = [make(values), [1, 0]]
    np.testing.assert_allclose(
        lk.assign(samples, dist.Normal(), nan_policy="omit").scores, stats.norm.logpdf([1, 0]).mean()
    )
    with pytest.raises(ValueError, match="Sample 0 has a missing value in row 1"):
        lk.assign(samples, dist.Normal())


@pytest.mark.parametrize(
    ("arm", "codes"),
    [
        (pl.Series(["b", "a", None], dtype=pl.Enum(["c", "b", "a"])), [1, 2]),
        (pl.Series(["b", "a", None], dtype=pl.Categorical), [1, 0]),
        (pa.DictionaryArray.from_arrays([1, 2, None], ["c", "b", "a"]), [1, 2]),
        (pa.array(["b", "a", None]), [1, 0]),
        (pd.Series(["b", "a", None], dtype="string"), [1, 0]),
    ],
)
def test_categories(arm, codes):
    scores = lk.assign([COLUMNS | {"arm": arm}] * 2, line, nan_policy="omit").scores
    np.testing.assert_allclose(scores, stats.norm.logpdf([-0.5, 0.5], codes).mean())


@pytest.mark.parametrize("key", ["arm", ["arm"], pl.col("arm")])
def test_a_polars_group_by(key):
    table = pl.DataFrame(COLUMNS).select("arm", "y")
    scores = lk.assign(table.group_by(key), dist.Normal()).scores
    assert list(scores.items()) == [("a", pytest.approx(-4.043939)), ("b", pytest.approx(-4.981439))]
    assert list(lk.assign(table.group_by(key, maintain_order=True), dist.Normal()).scores.index) == ["b", "a"]
    with pytest.raises(TypeError, match="collect"):
        lk.assign([table.lazy()] * 2, dist.Normal())


def colliding(method, seed=None):
    sample("seed", dist.Normal(sample("mean", dist.Normal().expand([2]))[method]), obs=seed)


@pytest.mark.slow
@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_posteriors_take_a_table_by_name(make):
    table = make({"method": ["b", "a"], "seed": [4.0, -2.0], "other": ["x", "y"]})
    means = lk.sample_posterior(colliding, table, progress_bar=False).posterior["mean"].mean(("chain", "draw"))
    np.testing.assert_allclose(means, [-1, 2], atol=0.06)
    assert lk.log_evidence(colliding, table).value == pytest.approx(
        stats.norm.logpdf([4, -2], 0, 2**0.5).sum(), abs=0.02
    )


@pytest.mark.parametrize("name", ["y", "data"])
@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])
def test_a_model_may_take_the_whole_table(make, name):
    def model(data, width=1.0):
        mean = sample("mean", dist.Normal(0, width))
        sample("obs", dist.Normal(mean), obs=np.asarray(data[name]))

    assert read_posterior(model, (make({name: np.array([1.0, 2.0])}),), {}).target.dimension == 1


def test_a_posterior_names_what_its_table_lacks():
    with pytest.raises(ValueError, match="no column 'method'"):
        lk.sample_posterior(colliding, pd.DataFrame({"seed": [1.0]}))
    with pytest.raises(ValueError, match="'method' of the table has a missing value in row 1"):
        lk.sample_posterior(colliding, {"method": ["a", None], "seed": [1.0, 2.0]})


@pytest.mark.slow
def test_arrays_import_no_table_library():
    code = "import likeliest as lk, numpyro.distributions as d, sys; lk.assign([[0], [1]], d.Normal())"
    code += "; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "likeliest._data.foreign" in loaded and not {"narwhals", "polars"} & set(loaded)
