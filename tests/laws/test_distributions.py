import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from families import MULTIVARIATE, SCALAR, scipy_log_density
from numpyro.distributions import constraints
from numpyro.distributions.transforms import AffineTransform
from scipy import special, stats

import likeliest as lk
from likeliest._laws import safe

INF = np.inf
WITHOUT_CDF = {"folded", "kumaraswamy", "von mises"} | {
    name for name in SCALAR if name.startswith(("bernoulli", "binomial", "geometric", "beta-", "categorical"))
}


def log_density(distribution, x):
    return lk.Hypothesis(distribution).log_prob(np.asarray(x, dtype=float))


def draws(distribution, size=8192):
    return lk.Hypothesis(distribution).sample(size)


@pytest.mark.parametrize("name", SCALAR)
def test_agrees_with_scipy_inside_on_and_outside_the_support(name):
    ours, peer = SCALAR[name]
    edges = np.array([edge for edge in peer.support() if np.isfinite(edge)])
    with np.errstate(all="ignore"):
        inside = peer.rvs(size=20, random_state=0)
    x = np.concatenate([inside, edges, edges - 1e-9, edges + 1e-9, [-50, -5, -1, 0, 0.5, 1, 2, 2.5, 3, 8, 60]])
    expected = scipy_log_density(peer, x)
    underflows = (name == "levy") & (x > 1) & (x < 1.001)  # in SciPy
    expected[underflows] = log_density(ours, x)[underflows].clip(max=-1e8)
    np.testing.assert_allclose(log_density(ours, x), expected, rtol=1e-8, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCALAR)
def test_draws_follow_the_law(name):
    ours, peer = SCALAR[name]
    x = draws(ours)
    points = np.unique(x)
    with np.errstate(all="ignore"):
        distance = np.abs(np.searchsorted(np.sort(x), points, side="right") / len(x) - peer.cdf(points)).max()
    assert distance < stats.kstwo.isf(1e-4, len(x))


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("distribution", "x", "expected"),
    [
        (dist.Poisson(1e8), [1e8], [-10.129279]),
        (dist.NegativeBinomial2(5, 1e14), [3], [-1.963446]),
        (dist.NegativeBinomial2(5, 1e16), [3], [-1.963446]),
        (dist.BetaBinomial(3e14, 7e14, 10), [3], [-1.321151]),
        (dist.Gamma(1e14, 1e14), [1], [15.199157]),
        (dist.Gamma(1e-3, 1e-3), [1e-307], [stats.gamma.logpdf(1e-300, 1e-3, scale=1e3) + 0.999 * np.log(1e7)]),
        *((dist.StudentT(df), [1], [-1.418939]) for df in (1e15, 1e16, INF)),
        (dist.OrderedLogistic(-40, np.array([0, 1])), [1, 2], [-40.458675, -41]),
        (dist.RightCensoredDistribution(dist.Pareto(1, 2), True), [0.5], [0]),
        (dist.SineBivariateVonMises(0, 0, 100, 100, correlation=300), [[0, 0]], [-130.168742]),
        (dist.IntervalCensoredDistribution(dist.Normal(), False, False), [[0, 1]], [-1.074862]),
        (dist.HurdleNegativeBinomial2(0.3, 5, 2), [0, 1], np.log([0.3, 0.7 * (40 / 343) / (45 / 49)])),
    ],
    ids=lambda case: type(case).__name__,
)
def test_values_that_numpyro_gets_wrong(distribution, x, expected):
    np.testing.assert_allclose(log_density(distribution, x), expected, rtol=0, atol=1e-6)


def test_a_power_in_a_model_is_exact_in_many_rows():
    def model(k, x=None):
        numpyro.sample("x", dist.Binomial(2.0**k, 0.5), obs=x)

    k = np.tile([3.0, 5, 7], 700)
    np.testing.assert_allclose(lk.Hypothesis(model).log_prob({"k": k, "x": 2**k}), 2**k * np.log(0.5), rtol=1e-14)


def test_a_scalar_mean_serves_each_coordinate_in_a_model():
    def model(x=None):
        numpyro.sample("x", dist.MultivariateNormal(1.0, np.eye(2)), obs=x)

    assert lk.Hypothesis(model).log_prob(np.ones((1, 2))) == pytest.approx(-np.log(2 * np.pi))


@pytest.mark.slow
def test_draws_far_from_the_ordinary():
    assert stats.kstest((draws(dist.Poisson(1e14)) - 1e14) / 1e7, "norm").pvalue > 1e-3
    assert draws(dist.TruncatedNormal(low=100, high=101)).mean() == pytest.approx(100.009998, abs=5e-4)
    assert draws(dist.TruncatedNormal(low=40)).mean() == pytest.approx(stats.truncnorm.mean(40, INF), abs=1e-3)


def test_a_users_sampler_may_call_any_of_jaxs():
    class Counts(dist.Poisson):
        def sample(self, key, sample_shape=()):
            return jax.random.poisson(key, self.rate, sample_shape)

    assert draws(Counts(3.0), 500).mean() == pytest.approx(3, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SCALAR if name not in WITHOUT_CDF])
def test_censoring_agrees_with_scipy_in_the_tails_and_outside_the_support(name):
    ours, peer = SCALAR[name]
    with np.errstate(all="ignore"):
        x = np.array([*peer.ppf([1e-10, 1e-6, 0.3]), *peer.isf([0.3, 1e-6, 1e-10]), *np.add(peer.support(), [-1, 1])])
        x = x[np.isfinite(x)]
        expected = np.array([peer.logcdf(x), peer.logsf(x)])

    @jax.jit
    def both(x):
        sides = dist.LeftCensoredDistribution, dist.RightCensoredDistribution
        return [safe.log_density(side(ours, True), x) for side in sides]

    # Some of SciPy's own tails are differences from 1.
    errors = np.abs(np.nan_to_num(both(x)) - np.nan_to_num(expected))
    assert (errors <= np.where(expected < -20, 1e-3, 1e-6)).all(), errors


@pytest.mark.parametrize(
    ("base", "x", "expected"),
    [
        (dist.Gamma(3, 2), 1000, -2000 + np.log(1 + 2000 + 2000**2 / 2)),
        (dist.HalfNormal(1), 50, np.log(2) + stats.norm.logsf(50)),
        (dist.Laplace(), 900, -900 - np.log(2)),
        (dist.Cauchy(), 1e30, -np.log(np.pi * 1e30)),
        (dist.Poisson(2), 400, special.logsumexp(stats.poisson.logpmf(np.arange(401, 450), 2))),
    ],
    ids=lambda case: type(case).__name__,
)
def test_censoring_beyond_the_smallest_float(base, x, expected):
    assert log_density(dist.RightCensoredDistribution(base, True), [x]) == pytest.approx(expected, rel=1e-8)


def test_each_kind_of_interval():
    left, right = np.array([[0, 0, 0, 1, 0, 1], [0, 0, 0, 0, 1, 1]], bool)
    x = np.array([[2, 2], [1e6, 1e6 + 1], [1, 1 + 2.0**-40], [-INF, 1], [900, INF], [1, 2]])
    expected = [-2, -1e6 + np.log1p(-1 / np.e), -1 - 40 * np.log(2), np.log1p(-1 / np.e), -900]

    def values(rate):
        return safe.log_density(dist.IntervalCensoredDistribution(dist.Exponential(rate), left, right), x)

    found, slopes = jax.jit(lambda rate: (values(rate), jax.jacrev(values)(rate)))(1.0)
    np.testing.assert_allclose(found, [*expected, np.log(1 - np.exp(-1) + np.exp(-2))], rtol=1e-12)
    np.testing.assert_allclose(slopes[np.array([0, 2, 3, 4])], [-1, 0, 1 / (np.e - 1), -900], atol=1e-9)


def test_censoring_without_a_cdf_is_refused_by_name():
    with pytest.raises(TypeError, match="RightCensoredDistribution.*cdf"):
        log_density(dist.RightCensoredDistribution(dist.Kumaraswamy(1, 2), True), [0.5])


def test_what_is_discrete():
    halves, shifted = [0.5, 0.5], SCALAR["shifted poisson"][0]
    assert all(map(safe.is_discrete, [shifted, dist.Delta(0.5), _mixture(halves, shifted, shifted).expand([2])]))
    assert not any(map(safe.is_discrete, [dist.HurdleGamma(0.5, 1), _mixture(halves, shifted, dist.Normal())]))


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
