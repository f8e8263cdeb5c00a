"""Edges, ridges, mixtures and walls, against closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.contrib.control_flow import scan
from scipy import special, stats

import likeliest as lk

pytestmark = pytest.mark.filterwarnings("error::likeliest.ConvergenceWarning")
slow = pytest.mark.slow
HALVES = dist.Categorical(np.full(2, 0.5))
COUNTS = np.array([12, 8, 0, 0])
READINGS = np.array([36.52, 36.8, 37, 37.3, 37.48])


def draws_of(model, *data, **options):
    return lk.sample_posterior(model, *data, progress_bar=False, **options).posterior


def assert_evidence(model, truth, *data, most=0.02, **options):
    found = lk.log_evidence(model, *data, **options)
    assert found.standard_error < most
    assert found.value == pytest.approx(truth, abs=4 * found.standard_error + 1e-6)


def shares(prior):
    return lambda counts: sample("counts", dist.Multinomial(20, sample("p", prior)), obs=counts)


def log_chance(concentration):
    return stats.dirichlet_multinomial.logpmf(COUNTS, np.full(4, concentration), 20)


@slow
@pytest.mark.parametrize("concentration", [0.01, 0.001])
def test_a_sparse_dirichlet(concentration):
    model = shares(dist.Dirichlet(np.full(4, concentration)))
    assert_evidence(model, log_chance(concentration), COUNTS)
    assert_evidence(model, log_chance(concentration), COUNTS, method="tempering", most=0.1)
    truth = stats.beta.cdf(1e-20, concentration, 20 + 3 * concentration)
    for draws in draws_of(model, COUNTS), lk.Hypothesis(model).fit(COUNTS[None]).posterior.posterior:
        np.testing.assert_allclose((draws["p"] < 1e-20).mean(["chain", "draw"]), [0, 0, truth, truth], atol=0.04)


@slow
@pytest.mark.parametrize(
    "prior",
    [
        dist.MixtureSameFamily(HALVES, dist.Dirichlet(np.array([[0.01] * 4, [1.0] * 4]))),
        dist.MixtureGeneral(HALVES, [dist.Dirichlet(np.full(4, 0.01)), dist.Dirichlet(np.ones(4))]),
    ],
)
def test_a_mixture_with_a_sparse_part(prior):
    assert_evidence(shares(prior), np.logaddexp(log_chance(0.01), log_chance(1.0)) - np.log(2), COUNTS, most=0.05)


@slow
@pytest.mark.parametrize(
    "prior",
    [
        dist.Chi2(0.01),
        dist.InverseGamma(0.01, 0.01),
        dist.BetaProportion(0.3, 0.02),
        dist.RelaxedBernoulli(0.01, logits=0.0),
        dist.TransformedDistribution(dist.Beta(0.01, 0.01), dist.transforms.AffineTransform(3.0, 2.0)),
        dist.MixtureGeneral(HALVES, [dist.Beta(0.01, 1.0), dist.Uniform(0.0, 1.0)], support=dist.constraints.real),
        dist.MixtureGeneral(HALVES, [dist.Exponential(), dist.Uniform(-3.0, -2.0)], support=dist.constraints.real),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_a_prior_keeps_all_its_mass(prior):
    assert_evidence(lambda: sample("x", prior), 0, most=0.05)


@slow
def test_a_sparse_prior_inside_scan():
    def model(counts):
        scan(lambda _, row: (None, shares(dist.Dirichlet(np.full(4, 0.01)))(row)), None, counts)

    assert_evidence(model, log_chance(0.01), COUNTS[None])


@slow
@pytest.mark.parametrize("run", [lk.log_evidence, draws_of])
def test_mass_that_float64_cannot_hold_is_refused(run):
    class Arcsine(dist.Beta):
        """A user's class, whose density is known only by its values."""

    with pytest.raises(ValueError, match="'p'.*edge of its support"):
        run(lambda: sample("k", dist.Binomial(5, sample("p", Arcsine(0.02, 0.02))), obs=5))


@pytest.mark.parametrize("unit", [1, pytest.param(1000, marks=slow)])
def test_a_thin_ridge(unit):
    steps = np.arange(20)
    times, y = unit * (1.7e9 + 60 * steps), 3 + 0.6 * steps + np.sin(7 * steps)

    def model(t, y):
        sample("y", dist.Normal(sample("a", dist.Normal(0, 1e8)) + sample("b", dist.Normal(0, 1 / unit)) * t, 1), obs=y)

    assert_evidence(model, -50.311558, times, y)
    line = stats.linregress(60 * steps, y)
    slope, sd = unit * draws_of(model, times, y)["b"], 1 / (60 * steps.std() * 20**0.5)
    assert (slope.mean(), slope.std()) == (pytest.approx(line.slope, abs=0.1 * sd), pytest.approx(sd, rel=0.06))


@slow
@pytest.mark.parametrize("start", [1.7e9, 1.7e12])
def test_a_thin_ridge_with_unknown_noise_in_a_fit(start):
    steps = np.arange(30)
    y = 3 + 0.6 * steps + np.sin(7 * steps)

    def model(t, y=None):
        a, b = sample("a", dist.Normal(0, 1e13)), sample("b", dist.Normal(0, 10))
        sample("y", dist.Normal(a + b * t, sample("noise", dist.LogNormal(0, 10))), obs=y)

    line = stats.linregress(60 * steps, y)
    slope = lk.Hypothesis(model).fit({"t": start + 60 * steps, "y": y}).posterior.posterior["b"]
    assert slope.mean() == pytest.approx(line.slope, abs=0.1 * line.stderr)
    assert slope.std() == pytest.approx(line.stderr * stats.t.std(28), rel=0.06)


@slow
@pytest.mark.parametrize(
    ("parts", "y"), [([(0, 1), (0, 10)], 5), ([(0, 1), (0, 10)], 1), ([(0, 1), (5, 6)], 3.05), ([(0, 1), (0, 900)], 2)]
)
def test_a_mixture_whose_parts_have_different_supports(parts, y):
    def model():
        prior = dist.MixtureGeneral(HALVES, [dist.Uniform(*map(float, part)) for part in parts])
        sample("y", dist.Normal(sample("t", prior), 0.5), obs=float(y))

    def mass(top):
        return sum(np.diff(stats.norm.cdf(np.minimum(part, top), y, 0.5))[0] / np.ptp(part) / 2 for part in parts)

    assert_evidence(model, np.log(mass(np.inf)), most=0.03)
    draws = draws_of(model)["t"]
    for top in 1, y:
        assert (draws < top).mean() == pytest.approx(mass(top) / mass(np.inf), abs=0.04)


def box(x):
    centre = sample("c", dist.Normal(0, 100).expand(x.shape[1:]))
    sample("x", dist.Uniform(centre - 0.5, centre + 0.5), obs=x)


@pytest.mark.parametrize(("size", "seeds"), [(1, 1), pytest.param(1, 10, marks=slow), pytest.param(6, 3, marks=slow)])
def test_a_narrow_feasible_region(size, seeds):
    shifts = -20.0 * np.arange(size)
    truth = stats.norm.logpdf(37 + shifts, 0, 100).sum() + size * np.log(0.04)
    for seed in range(seeds):
        assert_evidence(box, truth, READINGS[:, None] + shifts, seed=seed)
        draws = (draws_of(box, READINGS[:, None] + shifts, seed=seed)["c"] - shifts).to_numpy()
        np.testing.assert_allclose(np.quantile(draws, [0, 0.25, 0.5, 1]), [36.98, 36.99, 37, 37.02], atol=0.002)


@slow
def test_a_narrow_region_that_is_not_along_the_axes():
    def model():
        a, b = sample("a", dist.Normal(0, 100)), sample("b", dist.Normal(0, 100))
        sample("sum", dist.Uniform(a + b - 0.001, a + b + 0.001), obs=50.0)
        sample("difference", dist.Uniform(a - b - 0.5, a - b + 0.5), obs=-20.0)

    for seed in range(3):
        assert_evidence(model, stats.norm.logpdf([50, -20], 0, 100 * 2**0.5).sum(), seed=seed)
        draws = draws_of(model, seed=seed)
        assert (draws["a"] - draws["b"]).std() == pytest.approx(12**-0.5, rel=0.05)


@slow
def test_a_narrow_region_written_as_a_factor():
    def model():
        numpyro.factor("inside", jnp.where(jnp.abs(sample("c", dist.Normal(0, 100)) - 37) < 0.02, 0.0, -jnp.inf))

    for seed in range(3):
        assert_evidence(model, -8.811435, seed=seed)


def many_modes():
    sample("y", dist.Normal(sample("x", dist.Normal().expand([4])) ** 2, 0.1), obs=np.ones(4))


def far_mode():
    """A third of the mass is in a mode that is too far out, and too narrow, for a climb to find."""
    x = sample("x", dist.StudentT(1, 0, 30))
    numpyro.factor("f", jnp.logaddexp(dist.Normal().log_prob(x), dist.Normal(30, 1).log_prob(x)))


def funnel():
    x = sample("x", dist.Laplace(0, jnp.exp(sample("v", dist.Normal(0, 1.5)))).expand([3]))
    sample("y", dist.Bernoulli(logits=x.sum()), obs=1)


def long_tail():
    parts = [dist.Beta(0.01, 1.0), dist.Beta(1.0, 1.0)]
    sample("y", dist.Bernoulli(sample("p", dist.MixtureGeneral(HALVES, parts))), obs=0)


def integral(log_density, low, high):
    grid, step = np.linspace(low, high, 200_001, retstep=True)
    return special.logsumexp(log_density(grid)) + np.log(step)


@slow
@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (lambda: shares(dist.Dirichlet(np.full(4, 0.01)))(COUNTS), log_chance(0.01)),
        (lambda: box(READINGS[:, None]), -8.811435),
        (many_modes, 4 * integral(lambda x: stats.norm.logpdf(x) + stats.norm.logpdf(1, x**2, 0.1), -3, 3)),
        (far_mode, np.log(special.voigt_profile([0, 30], 1, 30).sum())),
        (funnel, np.log(0.5)),
        (long_tail, np.log(0.5 / 1.01 + 0.25)),
    ],
    ids=["sparse", "narrow", "many modes", "far mode", "funnel", "long tail"],
)
def test_the_standard_error_is_honest_on_hard_models(model, truth):
    results = [lk.log_evidence(model, seed=seed) for seed in range(20)]
    z = np.abs([(result.value - truth) / result.standard_error for result in results])
    assert (z < 2).mean() >= 0.8
    assert z.max() < 4
    assert np.median([result.standard_error for result in results]) < 0.1


@slow
def test_estimates_that_cannot_be_reconciled_are_refused():
    def spike():
        """Tempering from the prior never sees the spike, which holds nearly all the mass."""
        x = sample("x", dist.Normal().expand([8]))
        numpyro.factor("f", jnp.logaddexp(0, 6 * dist.Cauchy(0, 0.01).log_prob(jnp.linalg.norm(x)) + 30))

    with pytest.raises(ValueError, match="cannot be found reliably.*by bridge.*by tempering"):
        lk.log_evidence(spike, method="tempering")


@slow
def test_a_thin_ridge_among_many_parameters():
    steps = np.arange(20)

    def model():
        sample("w", dist.Normal(sample("e", dist.Normal().expand([200]))[:5], 1), obs=np.zeros(5))
        line = sample("a", dist.Normal(0, 1e8)) + sample("b", dist.Normal(0, 1)) * (1.7e9 + 60 * steps)
        sample("y", dist.Normal(line, 1), obs=3 + 0.6 * steps + np.sin(7 * steps))

    assert_evidence(model, -50.311558 + 5 * stats.norm.logpdf(0, 0, 2**0.5))
