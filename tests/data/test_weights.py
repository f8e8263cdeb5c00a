import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from scipy import stats

import likeliest as lk
from likeliest._hypothesis.reading import read_samples

TABLE = pd.DataFrame({"x": [0, 1, 2, 7], "count": [40, 25, 0, 3]})
QUICK = {"num_warmup": 200, "num_samples": 400, "progress_bar": False}


def counts(x=None):
    sample("x", dist.Poisson(sample("rate", dist.Gamma(2.0, 1.0))), obs=x)


def scaled(x, count):
    rate = sample("rate", dist.Gamma(2.0, 1.0))
    with numpyro.plate("rows", len(x)), handlers.scale(scale=count):
        sample("x", dist.Poisson(rate), obs=x)


def read(table, law, weights, **options):
    (rows,), law = read_samples([table], ["Sample 'a'"], law, weights=weights, **options)
    return rows, law


@pytest.mark.parametrize("law", [dist.Poisson(1.0), counts, scaled])
def test_the_column_of_weights_is_no_part_of_a_row(law):
    rows, law = read(TABLE, law, "count")
    assert rows.weights.tolist() == [40, 25, 0, 3]
    assert list(law.columns.values()) == [()]
    assert [column.tolist() for column in rows.columns.values()] == [[0, 1, 2, 7]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(count=[1, -1, 1, 1]), "Sample 'a' has the weight -1 in row 1 of 'count'"),
        (TABLE.assign(count=[1, 1, np.inf, 1]), "weight inf in row 2"),
        (TABLE.assign(count=[1, 1, 1, None]), "missing weight in row 3"),
        (TABLE.assign(count=0), "only weights of 0"),
        (TABLE[["x"]], "Sample 'a' has no column 'count'"),
        (TABLE.x, "not a table"),
        ({"x": [1, 2], "count": [1]}, "one weight"),
    ],
)
def test_bad_weights_are_named(table, message):
    with pytest.raises(ValueError, match=message):
        read(table, dist.Poisson(1.0), "count")


def test_a_scale_that_is_a_column_gives_the_weights_and_the_law_of_one_row():
    rows, law = read(TABLE, handlers.substitute(scaled, {"rate": 2.0}), None)
    assert rows.weights.tolist() == [40, 25, 0, 3]
    assert not law.lacks_constant and not law.why_no_draws
    np.testing.assert_allclose(law.log_density(rows.read(slice(None))), stats.poisson.logpmf(TABLE.x, 2))


def test_log_prob_counts_the_scale():
    found = lk.Hypothesis(handlers.substitute(scaled, {"rate": 2.0})).log_prob(TABLE)
    np.testing.assert_allclose(found, TABLE["count"] * stats.poisson.logpmf(TABLE.x, 2))


@pytest.mark.parametrize(("scale", "rate"), [(jnp.sqrt, jnp.ones_like), (jnp.asarray, jnp.exp)])
def test_other_scales_are_not_frequencies(scale, rate):
    def model(x, count):
        with handlers.scale(scale=scale(count)):
            sample("x", dist.Poisson(rate(count)), obs=x)

    rows, law = read(TABLE, model, None)
    assert rows.weights is None and law.lacks_constant


@pytest.mark.parametrize("count", [[0.5, 1, 1, 1], [10**7, 1, 1, 1]])
def test_a_fit_refuses_counts_that_it_cannot_repeat(count):
    with pytest.raises(ValueError, match="whole counts.*10,000,000.*handlers.scale"):
        lk.Hypothesis(counts).fit(TABLE.assign(count=count), weights="count")


@pytest.mark.slow
@pytest.mark.parametrize(("model", "times"), [(counts, 1), (counts, 10**5), (scaled, 1)])
def test_a_fit_to_frequencies_is_the_conjugate_one(model, times):
    table = TABLE.assign(count=TABLE["count"] * times)
    fitted = lk.Hypothesis(model).fit(table, weights="count", **QUICK)
    shape, rate = 2 + 46 * times, 1 + 68 * times
    draws = fitted.draws["rate"]
    assert draws.mean() == pytest.approx(shape / rate, abs=0.15 * shape**0.5 / rate)
    assert draws.std() == pytest.approx(shape**0.5 / rate, rel=0.12)
    far = {"x": [25], "count": [1]}  # only refinement from the reference gets this right
    assert fitted.log_prob(far) == pytest.approx(stats.nbinom.logpmf(25, shape, rate / (rate + 1)), abs=0.03)
    assert len(read(table, fitted, None)[1].model.reference["x"]) == 68 * times
