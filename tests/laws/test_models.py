import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from scipy import stats

import likeliest as lk


def make_tables(rng):
    values = [rng.normal(1, 2, 30), rng.normal(2, 2, 45)]
    return values, [
        pd.DataFrame({"y": x, "z": rng.normal(size=len(x)), "k": rng.integers(0, 2, len(x)), "note": "text"})
        for x in values
    ]


X, TABLES = make_tables(np.random.default_rng(0))
LOC = 1.0
TABLE = np.array([1.0, 2.0])


def plain(x=None):
    sample("x", dist.Normal(1, 2), obs=x)


def plated(x):
    with numpyro.plate("rows", len(x)):
        sample("obs", dist.Normal(1, 2), obs=jnp.asarray(x))


def as_one_event(x):
    sample("x", dist.Normal(1, 2).expand(x.shape).to_event(1), obs=x)


def with_setting(x=None, scale=2.0):
    sample("x", dist.Normal(numpyro.deterministic("loc", 1.0), scale), obs=x)


def with_prior(x=None):
    sample("x", dist.Normal(sample("loc", dist.Normal()), 2), obs=x)


def by_factor(x):
    numpyro.factor("x", dist.Normal(1, 2).log_prob(x).sum())


@pytest.mark.parametrize(
    "model",
    [
        plain,
        plated,
        as_one_event,
        with_setting,
        functools.partial(with_setting, scale=2),
        handlers.substitute(with_prior, {"loc": 1.0}),
        handlers.condition(with_prior, {"loc": 1.0}),
        by_factor,
    ],
)
def test_ways_to_write_one_model(model):
    expected = [stats.norm.logpdf(x, 1, 2).mean() for x in X]
    for samples in (X, [x[:, None] for x in X], [{"x": x} for x in X], [pd.DataFrame({"length": x}) for x in X]):
        np.testing.assert_allclose(lk.assign(samples, model).scores, expected, rtol=1e-13)


def test_a_models_typicality_is_that_of_its_distribution():
    expected = lk.assign(X, dist.Normal(1, 2)).summary()
    for model in (plain, plated, as_one_event):
        found = lk.assign(X, model).summary()
        assert (abs(found.typicality - expected.typicality) < 6 * expected.typicality_error).all()


def test_covariates_several_sites_and_indexing():
    def model(z, k=None, y=None):
        sample("y", dist.Normal(jnp.asarray(TABLE)[k] + z, 2), obs=y)
        sample("k", dist.Bernoulli(0.3), obs=k)

    expected = [(stats.norm.logpdf(t.y, TABLE[t.k] + t.z, 2) + stats.bernoulli.logpmf(t.k, 0.3)).mean() for t in TABLES]
    np.testing.assert_allclose(lk.assign(TABLES, model).scores, expected)
    np.testing.assert_allclose(lk.assign([t.astype({"k": float}) for t in TABLES], model).scores, expected)


def test_vector_observations_and_matrix_covariates(rng):
    def model(design, y=None):
        with numpyro.plate("rows", design.shape[0]):
            sample("y", dist.Normal(design @ jnp.ones((design.shape[1], 2)), 1).to_event(1), obs=y)

    for width in (1, 3):
        tables = [{"design": rng.normal(size=(n, width)), "y": rng.normal(size=(n, 2))} for n in (3, 8)]
        expected = [stats.norm.logpdf(t["y"], t["design"].sum(1, keepdims=True)).sum(1).mean() for t in tables]
        np.testing.assert_allclose(lk.assign(tables, model).scores, expected)


def test_a_site_that_reads_another_sites_argument_is_simulated_from_its_draw(rng):
    def model(y=None, z=None):
        sample("y", dist.Normal(z, 1), obs=y)
        sample("z", dist.Normal(50, 1), obs=z)

    z = rng.normal(50, 1, (2, 20))
    summary = lk.assign([{"z": row, "y": row + rng.normal(size=20)} for row in z], model).summary()
    chi_square = -40 * (summary.score + np.log(2 * np.pi))
    exact = 2 * np.minimum(stats.chi2.cdf(chi_square, 40), stats.chi2.sf(chi_square, 40))
    assert (abs(summary.typicality - exact) < 4 * summary.typicality_error).all()


@pytest.mark.parametrize("n", [25, 6000])
def test_typicality_uses_each_samples_own_covariates(n, rng):
    def model(spread, y=None):
        sample("y", dist.Normal(0, spread), obs=y)

    spreads = [rng.uniform(1, 2, n), rng.uniform(10, 200, n)]
    tables = [{"spread": s, "y": rng.normal(0, s)} for s in spreads]
    chi_square = [((t["y"] / t["spread"]) ** 2).sum() for t in tables]
    result = lk.assign(tables, model)
    spreads[0][:] = 1000  # the result must not see this
    summary = result.summary()
    exact = 2 * np.minimum(stats.chi2.cdf(chi_square, n), stats.chi2.sf(chi_square, n))
    assert (abs(summary.typicality - exact) < 4 * summary.typicality_error).all()


def test_mask_scale_and_factor_count_as_in_the_joint_density():
    def model(z, y=None):
        with handlers.mask(mask=z > 0), handlers.scale(scale=2.0):
            sample("y", dist.Normal(z, 2), obs=y)
        numpyro.factor("penalty", -0.1 * y**2)

    joint = [numpyro.infer.util.log_density(model, (t.z.values, t.y.values), {}, {})[0] / len(t) for t in TABLES]
    with pytest.raises(ValueError, match="designs differ.*'penalty'"):
        lk.assign(TABLES, model)
    result = lk.assign(TABLES, model, lk.criteria.RowMean(lambda x, law: law.log_prob(x)))
    np.testing.assert_allclose(result.scores, joint)
    assert result.summary().typicality.isna().all()
    assert "'penalty'" in repr(result)


def test_edges_of_the_support_inside_a_model():
    result = lk.assign([[0.0], [-5.0]], lambda x: sample("x", dist.Gamma(1, 2), obs=x))
    assert result.scores.tolist() == [pytest.approx(np.log(2)), -np.inf]


def test_changed_globals_are_seen_without_compiling(compilations, monkeypatch):
    offsets = np.zeros(2)

    def model(x=None):
        sample("x", dist.Normal(LOC + jnp.sum(offsets), 2), obs=x)

    before = lk.assign(X, model)
    monkeypatch.setitem(globals(), "LOC", 3.5)
    offsets[0] = 1.0
    with compilations() as seen:
        after = lk.assign([X[0][:9], X[1]], model)
    assert not seen
    assert after.scores[1] == pytest.approx(stats.norm.logpdf(X[1], 4.5, 2).mean())
    pd.testing.assert_frame_equal(before.summary(), lk.assign(X, plain).summary())


def test_a_changed_family_is_seen():
    family = dist.Normal

    def model(x):
        sample("x", family(0, 1), obs=x)

    lk.assign(X, model)
    family = dist.Laplace
    assert lk.assign(X, model).scores[0] == pytest.approx(stats.laplace.logpdf(X[0]).mean())


def fixed_plate(x):
    with numpyro.plate("rows", 30):
        sample("x", dist.Normal(), obs=x)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: sample("x", dist.Normal(), obs=jnp.log(x)), "'x'.*Jacobian"),
        (lambda x: sample("x", dist.Normal(), obs=x - x.mean()), "'x'.*function of x"),
        (lambda x: sample("x", dist.Normal(x.mean()), obs=x), "'x'.*depends on other rows"),
        (lambda x: sample("x", dist.Normal(jnp.roll(x, 1)), obs=x), "depends on other rows"),
        (lambda x: sample("x", dist.Normal(jnp.arange(len(x))), obs=x), "depends on other rows"),
        (lambda x: sample("x", dist.Normal(0, len(x)), obs=x), "depends on other rows"),
        (lambda x: sample("x", dist.GaussianRandomWalk(1.0, len(x)), obs=x), "depends on other rows"),
        (fixed_plate, r"len\(x\)"),
        (lambda x: sample("x", dist.Normal(jnp.zeros(3)).to_event(1), obs=x), "shape"),
        (lambda x: sample("x", dist.Normal()), "'x'.*not observed"),
        (lambda x: sample("y", dist.Normal(), obs=1.0), "observes none of its arguments"),
        (lambda x: sample("x", dist.Normal(np.sin(x)), obs=x), "jax.numpy"),
        (lambda: None, "no named arguments"),
        (lambda x, z: sample("x", dist.Normal(z), obs=x), "needs the columns"),
    ],
)
def test_unsuitable_models_are_refused_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        lk.assign(X, model)


def test_a_centred_covariate_is_refused_even_if_it_looks_constant():
    def model(z, y=None):
        sample("y", dist.Normal(z - z.mean()), obs=y)

    with pytest.raises(ValueError, match="depends on other rows"):
        lk.assign([{"y": x, "z": np.zeros(len(x))} for x in X], model)


def test_a_missing_column_is_named():
    def model(z, y=None, w=None):
        sample("y", dist.Normal(z), obs=y)
        sample("w", dist.Normal(), obs=w)

    with pytest.raises(ValueError, match="observes 'w'"):
        lk.assign(TABLES, model)
    with pytest.raises(ValueError, match="Sample 1 has no column 'z'"):
        lk.assign([TABLES[0], TABLES[1].drop(columns="z")], model)


@pytest.mark.parametrize(
    "law",
    [
        lambda z: dist.Poisson(1 - z),
        lambda z: dist.Bernoulli(z),
        lambda z: dist.Categorical(z[:, None] * jnp.ones(3)),
        lambda z: dist.Normal(jnp.arange(3.0)[z]),
    ],
)
def test_a_parameter_or_index_out_of_range_is_never_scored(law):
    with pytest.raises(ValueError, match="undefined"):
        lk.assign([{"z": [30, 50], "y": [0, 0]}] * 2, lambda z, y: sample("y", law(z), obs=y))


@pytest.mark.parametrize("k", [[0, 1], [1, 1], [0, 0]])
def test_the_last_entry_of_a_table_is_in_range(k):
    def model(k, y):
        sample("y", dist.Normal(0, jnp.asarray(TABLE)[k.astype(int)]), obs=y)

    assert lk.assign([{"k": k, "y": [0, 0]}] * 2, model).scores[0] == pytest.approx(
        stats.norm.logpdf(0, 0, TABLE[k]).mean()
    )
    with pytest.raises(ValueError, match="undefined"):
        lk.assign([{"k": [*k, 2], "y": [0, 0, 0]}] * 2, model)


@pytest.mark.parametrize("flags", [[True, False], [1, 0], pd.Series([True, False], dtype=object)])
def test_flags_can_be_negated(flags):
    def model(z, y):
        sample("y", dist.Normal(jnp.where(~z, 1.0, 0.0)), obs=y)

    assert lk.assign([{"z": flags, "y": [0, 1]}] * 2, model).scores[0] == pytest.approx(stats.norm.logpdf(0))


def test_a_cast_to_integers_hides_no_fraction():
    result = lk.assign([[2.0, 3.0], [2.5, 2.9]], lambda x: sample("x", dist.Poisson(3), obs=x.astype(int)))
    assert result.scores.tolist() == [pytest.approx(stats.poisson.logpmf([2, 3], 3).mean()), -np.inf]


def test_censored_rows_score_their_survival_and_are_not_simulated():
    def model(t, censored):
        sample("t", dist.RightCensoredDistribution(dist.Weibull(1, 2), censored), obs=t)

    summary = lk.assign([{"t": [t], "censored": [True]} for t in (7.0, 10.0)], model).summary()
    np.testing.assert_allclose(summary.mean_log_density, [-49, -100])
    assert summary.typicality.isna().all()


def test_a_discrete_latent_for_each_row_is_summed_out():
    def model(x):
        with numpyro.plate("rows", len(x)):
            sample("x", dist.Normal(2.0 * sample("side", dist.Bernoulli(0.5)) - 1), obs=x)

    summary = lk.assign([[0.0], [0.0, 40.0]], model).summary()
    assert summary.score[0] == pytest.approx(-1.418939, abs=1e-6)
    assert summary.typicality[1] < 0.001
