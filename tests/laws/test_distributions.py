import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from families import MULTIVARIATE, SCALAR, scipy_log_density
from numpyro.distributions import constraints
from numpyro.distributions.transforms import AffineTransform
from scipy import stats

import likeliest as lk
from likeliest._laws.distribution import VALUE, read_distribution
from likeliest._laws.evaluate import draw_rows, score_rows

INF = np.inf


def log_density(distribution, x):
    return score_rows(read_distribution(distribution).log_density, {VALUE: np.asarray(x, dtype=float)})


def draws(distribution, size=8192):
    sampler = read_distribution(distribution).sampler()
    return np.asarray(draw_rows(sampler, np.array([1, 2], np.uint32), {}, size=size)[VALUE])


@pytest.mark.parametrize("name", SCALAR)
def test_agrees_with_scipy_inside_on_and_outside_the_support(name):
    ours, peer = SCALAR[name]
    edges = np.array([edge for edge in peer.support() if np.isfinite(edge)])
    with np.errstate(all="ignore"):
        inside = peer.rvs(size=20, random_state=0)
    x = np.concatenate([inside, edges, edges - 1e-9, edges + 1e-9, [-50, -5, -1, 0, 0.5, 1, 2, 2.5, 3, 8, 60]])
    expected = scipy_log_density(peer, x)
    if name == "levy":
        expected[(x > 1) & (x < 1.001)] = log_density(ours, x)[(x > 1) & (x < 1.001)].clip(max=-1e8)  # SciPy underflows
    for copies in (1, 30):  # the longer block takes the vectorised elementary functions
        np.testing.assert_allclose(log_density(ours, np.tile(x, copies))[: len(x)], expected, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("name", SCALAR)
def test_draws_follow_the_law(name):
    ours, peer = SCALAR[name]
    x = draws(ours)
    assert x.dtype == np.float64
    points = np.unique(x)
    with np.errstate(all="ignore"):
        distance = np.abs(np.searchsorted(np.sort(x), points, side="right") / len(x) - peer.cdf(points)).max()
    assert distance < stats.kstwo.isf(1e-4, len(x))


@pytest.mark.parametrize("name", MULTIVARIATE)
def test_multivariate_laws_agree_with_scipy(name):
    ours, peer = MULTIVARIATE[name]
    x = peer.rvs(size=200, random_state=0)
    expected = [scipy_log_density(peer, row) for row in x]
    np.testing.assert_allclose(log_density(ours, x), expected, rtol=1e-10)
    assert stats.ks_2samp(log_density(ours, draws(ours, 512)).round(9), np.round(expected, 9)).pvalue > 1e-4


def _mixture(weights, *components):
    return dist.Mixture(dist.Categorical(np.array(weights)), list(components))


@pytest.mark.parametrize(
    ("distribution", "x", "density"),
    [
        (_mixture([0.5, 0.5], dist.Uniform(0, 1), dist.Uniform(2, 4)), [-1, 0, 1.5, 3, 5], [0, 0.5, 0, 0.25, 0]),
        (_mixture([1.0, 0.0], dist.Uniform(0, 1), dist.Uniform(2, 4)), [0.5, 3], [1, 0]),
        (dist.Mixture(dist.Categorical(np.ones(2) / 2), dist.Exponential(np.array([1, 3]))), [-1, 0], [0, 2]),
        (dist.ZeroInflatedPoisson(0.25, 1.0), [-1, 0, 0.5, 1], [0, 0.25 + 0.75 / np.e, 0, 0.75 / np.e]),
        (dist.ZeroInflatedDistribution(dist.DiscreteUniform(1, 2), gate=0.5), [0, 1, 3], [0.5, 0.25, 0]),
        (dist.HurdlePoisson(0.25, 1.0), [-1, 0, 1, 1.5], [0, 0.25, 0.75 / (np.e - 1), 0]),
        (
            dist.TransformedDistribution(dist.Bernoulli(0.25), AffineTransform(0.1, 0.2)),
            [0.1, 0.2, 0.3],
            [0.75, 0, 0.25],
        ),
        (
            dist.TransformedDistribution(dist.Uniform(0, 1), AffineTransform(0.1, 0.2)),
            [0.1, 0.1 + 0.2, 0.31],
            [5, 5, 0],
        ),
        (dist.Exponential(2).expand([2]).to_event(1), [[0, 0], [0, -1]], [4, 0]),
        (dist.Exponential(np.array([2.0, 3.0])).mask(np.array([True, False])), [[0, -1], [-1, 0]], [2, 0]),
        (dist.Dirichlet(np.array([1.0, 2.0])), [[0, 1], [1, 0], [0.5, 0.6], [-0.5, 1.5]], [2, 0, 0, 0]),
        (
            dist.Multinomial(2, np.array([0.5, 0.5, 0])),
            [[1, 1, 0], [1, 0, 1], [1.5, 0.5, 0], [1, 0, 0]],
            [0.5, 0, 0, 0],
        ),
        (dist.DirichletMultinomial(np.ones(2), 3), [[1, 2], [1.5, 1.5], [4, -1]], [0.25, 0, 0]),
        (dist.Kumaraswamy(2, 3), [0, 0.5, 1], [0, 6 * 0.5 * 0.75**2, 0]),
        (dist.Poisson(0.0), [0, 1], [1, 0]),
        (dist.Wishart(3, np.eye(2)), [[[1, 2], [2, 1]]], [0]),
    ],
)
def test_compounds_and_corners(distribution, x, density):
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(log_density(distribution, x), np.log(density), atol=1e-12)


def test_huge_poisson_rate():
    assert log_density(dist.Poisson(1e8), [1e8])[0] == pytest.approx(-10.129279, abs=1e-6)
    assert stats.kstest((draws(dist.Poisson(1e10)) - 1e10) / 1e5, "norm").pvalue > 1e-3


def test_float32_parameters_are_used_in_float64():
    scale = np.float32(0.1)
    assert log_density(dist.Normal(0, jnp.array(scale)), [0.3]) == pytest.approx(
        stats.norm.logpdf(0.3, 0, float(scale)), 1e-14
    )


def test_new_parameters_and_sizes_do_not_compile(compilations):
    rng = np.random.default_rng(0)
    with compilations() as first:
        lk.assign([rng.random(30), rng.random(40)], dist.Gompertz(1, 2), seed=1).summary()
        for size in (3000, 30_000, 300_000):
            lk.assign([rng.random(size), rng.random(size)], dist.Gompertz(1, 2))
    later = [dist.Gompertz(0.5, 3), dist.Gompertz(np.float32(2), jnp.array(1.5))]
    with compilations() as again:
        for hypothesis in later:
            lk.assign([rng.random(7), rng.random(90), rng.random(3)], hypothesis).summary()
            for size in (5, 777, 20_001, 100_000, 600_003):
                lk.assign([rng.random(size), rng.random(size + 1), rng.random(3)], hypothesis)
    assert first
    assert not again


SHIFT = 0.0


class Triangle(dist.Distribution):
    """A user's class that declares no pytree fields and reads a global."""

    support = constraints.unit_interval

    def __init__(self, power):
        self.power = power
        super().__init__()

    def log_prob(self, value):
        return jnp.log(self.power + 1) + self.power * jnp.log(value) + SHIFT


def test_a_users_distribution_is_masked_fresh_and_compiled_once(compilations, monkeypatch):
    np.testing.assert_allclose(log_density(Triangle(1.0), [0.5, 2]), [0, -INF], atol=1e-15)
    monkeypatch.setitem(globals(), "SHIFT", 1.0)
    with compilations() as seen:
        np.testing.assert_allclose(log_density(Triangle(2.0), [0.5]), np.log(0.75) + 1)
    assert not seen
    result = lk.assign([[0.2, 0.3], [0.8, 0.9]], Triangle(1.0))
    assert result.summary()["typicality"].isna().all()
    assert "cannot draw from this Triangle" in repr(result)


def test_many_matrices():
    ours, peer = MULTIVARIATE["wishart"]
    np.testing.assert_allclose(log_density(ours, np.tile(np.eye(3), (40_000, 1, 1))), peer.logpdf(np.eye(3)))


def test_rounded_proportions_are_on_the_simplex():
    assert log_density(dist.Dirichlet(np.ones(3)), [[0.333, 0.333, 0.333]]) == pytest.approx(np.log(2))


def test_a_transform_that_folds_is_refused():
    with pytest.raises(ValueError, match="one-to-one"):
        log_density(dist.TransformedDistribution(dist.Normal(), dist.transforms.PowerTransform(2.0)), [1.0])
