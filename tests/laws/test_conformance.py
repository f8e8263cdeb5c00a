"""The same checks for every class of distribution that NumPyro exports. A new class fails until it has parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import integrate, stats
from textbook import ARRAYS, SCALAR, mp

import likeliest as lk
from likeliest._laws import safe

SIZE = 5000
FAMILIES = SCALAR + [(make, density, [(t,) for t in values]) for make, density, values in ARRAYS]
WITHOUT_DRAWS = [
    (dist.ImproperUniform(constraints.positive, (), ()), [2.0, -1.0], [0, -np.inf]),
    (dist.LeftCensoredDistribution(dist.Normal(), True), [0.0, -50], stats.norm.logcdf([0, -50])),
    (dist.RightCensoredDistribution(dist.Normal(), True), [0.0, 50], stats.norm.logsf([0, 50])),
    (
        dist.IntervalCensoredDistribution(dist.Normal(), False, False),
        [[0.0, 1], [50, 60]],
        [np.log(stats.norm.cdf(1) - 0.5), stats.norm.logsf(50)],
    ),
]
WITH_OUR_GRADIENT = [
    *(dist.Beta, dist.BetaBinomial, dist.BetaNegativeBinomial, dist.BinomialLogits, dist.BinomialProbs, dist.Gamma),
    *(dist.GammaPoisson, dist.HurdleNegativeBinomial2, dist.HurdlePoisson, dist.InverseGamma, dist.Kumaraswamy),
    *(dist.NegativeBinomial2, dist.NegativeBinomialLogits, dist.Poisson, dist.StudentT),
]
TESTED_APART = {dist.Delta, dist.Unit, dist.Distribution}


def build(make, parameters):
    return make(*map(float, parameters))


def each(families):
    return pytest.mark.parametrize(
        ("make", "density", "settings"), families, ids=[type(build(f[0], f[2][0])).__name__ for f in families]
    )


def exact(density, x, parameters):
    def widen(value):
        return list(map(widen, value)) if np.ndim(value) else mp.mpf(float(value))

    return float(mp.log(density(widen(x), *widen(parameters))))


def test_every_class_has_parameters():
    exported = {cls for cls in vars(dist).values() if isinstance(cls, type) and issubclass(cls, dist.Distribution)}
    tested = {type(build(make, settings[0])) for make, _, settings in FAMILIES}
    assert exported - tested - {type(case[0]) for case in WITHOUT_DRAWS} == TESTED_APART


@pytest.mark.slow
@each(FAMILIES)
def test_log_density_at_draws_of_each_setting_in_few_rows_and_many(make, density, settings):
    laws = [lk.Hypothesis(build(make, parameters)) for parameters in settings]
    draws = [law.sample(SIZE) for law in laws]
    for law, own, parameters in zip(laws, draws, settings):
        many = law.log_prob(own)
        assert np.isfinite(many).all(), parameters
        rounding = 1e-12 if parameters is settings[0] else 2e-7
        np.testing.assert_allclose(law.log_prob(own[:3]), many[:3], rtol=1e-12, atol=rounding)
        # Draws of the ordinary setting lie far in the tails of an extreme one.
        far = draws[0][:2]
        is_inside = [bool(np.all(safe.contains(safe.true_support(build(make, parameters)), x))) for x in far]
        x = np.concatenate([own[:3], far[is_inside]])
        expected = [exact(density, row, parameters) for row in x]
        np.testing.assert_allclose(law.log_prob(x), expected, rtol=1e-8, atol=5e-7, err_msg=str(parameters))


@pytest.mark.slow
@pytest.mark.parametrize("make", WITH_OUR_GRADIENT, ids=lambda make: make.__name__)
def test_gradient_in_the_parameters(make):
    """Samplers climb these. Each slope is in the log of its parameter; a count of trials has none."""
    ((density, settings),) = [family[1:] for family in SCALAR if family[0] is make]
    gradient = jax.jit(jax.grad(lambda parameters, x: safe.log_density(make(*parameters), x)))
    free = range(len(settings[0]) - (make in (dist.BetaBinomial, dist.BinomialLogits, dist.BinomialProbs)))
    for parameters in [np.array(each, float) for each in settings if np.abs(each).max() < 1e20]:
        draws = lk.Hypothesis(make(*parameters)).sample(SIZE)
        for x in np.quantile(draws, [0.01, 0.5, 0.99], method="nearest").astype(float):

            def along(i, step, x=x, parameters=parameters):
                moved = [mp.mpf(value) * (1 + step * (j == i)) for j, value in enumerate(parameters)]
                return mp.log(density(mp.mpf(x), *moved))

            step = mp.mpf(1e-25)
            expected = [float((along(i, step) - along(i, -step)) / (2 * step)) for i in free]
            rounding = 1e-9 + 2e-15 * np.abs(parameters).max()
            found = (gradient(parameters, x) * parameters)[: len(free)]
            np.testing.assert_allclose(found, expected, rtol=1e-6, atol=rounding, err_msg=f"{parameters} at {x}")


def masses_up_to(distribution, knots):
    """The probability up to each knot and then in all, by summing or integrating the density."""
    law, (low, high) = lk.Hypothesis(distribution), map(float, safe.bounds(safe.true_support(distribution)))
    is_discrete = safe.is_discrete(distribution)
    if is_discrete and knots[-1] - knots[0] < 200:
        counts = np.arange(max(low, knots[0] - 2000), knots[-1] + 3000)
        masses = np.exp(law.log_prob(counts)).cumsum()
        return np.append(masses[np.searchsorted(counts, knots)], masses[-1])

    def density(z):
        x = (centre + spread * z).ravel()
        values = law.log_prob(np.nan_to_num(np.round(x) if is_discrete else x).clip(-1e300, 1e300))
        return np.where(np.abs(x) < 1e300, np.exp(values + np.log(spread)), 0).reshape(z.shape)

    spread = knots[-1] - knots[0]
    centre = 0.0 if abs(knots[0]) < 10 * spread else knots[0]
    edges = (np.array([low, *knots, high]) - centre) / spread
    edges = np.where(np.abs(edges) > 1e4, np.copysign(np.inf, edges), edges)
    with np.errstate(over="ignore"):
        masses = integrate.tanhsinh(density, edges[:-1], edges[1:], minlevel=4, maxlevel=4).integral.cumsum()
    return masses + (np.exp(law.log_prob([0.0])) if isinstance(distribution, dist.HurdleProbs) else 0)


@pytest.mark.slow
@each(SCALAR)
def test_mass_is_one_and_draws_follow_the_density(make, density, settings):
    for parameters in settings:
        distribution = build(make, parameters)
        x = lk.Hypothesis(distribution).sample(SIZE)
        inner = x[x != 0] if isinstance(distribution, dist.HurdleProbs) else x
        knots = np.quantile(inner, np.linspace(0.02, 0.98, 15), method="nearest").astype(float)
        corners = (0, 1) if "Laplace" in type(distribution).__name__ else ()
        knots = np.sort([*knots, *(corner for corner in corners if np.abs(knots - corner).min() < np.ptp(knots))])
        *masses, total = masses_up_to(distribution, knots)
        assert total == pytest.approx(1, abs=1e-6), parameters
        distance = np.abs(np.mean(x[:, None] <= knots, 0) - masses).max()
        assert distance < stats.kstwo.isf(1e-5, SIZE), parameters


@pytest.mark.slow
@each(FAMILIES[len(SCALAR) :])
def test_draws_of_arrays_follow_the_density(make, density, settings):
    """The density's slope in a parameter has mean 0 under the draws."""
    for (t,) in settings:
        x = lk.Hypothesis(make(float(t))).sample(SIZE)
        step = 1e-3 if abs(t) < 1e6 else 1e-7
        below, above = (lk.Hypothesis(make(t * factor)).log_prob(x) for factor in (1 - step, 1 + step))
        ratios = np.exp(above - (below + above) / 2) - np.exp(below - (below + above) / 2)
        assert abs(ratios.mean()) < 4.5 * stats.sem(ratios) + 1e-7, t


@pytest.mark.slow
@each(FAMILIES)
def test_as_a_prior_with_no_data_the_evidence_is_zero_or_the_site_is_refused(make, density, settings):
    distribution = build(make, settings[0])

    def model():
        numpyro.sample("theta", distribution)

    is_unfit = safe.is_discrete(distribution) or isinstance(
        distribution, dist.HurdleProbs | dist.MaskedDistribution | dist.ProjectedNormal
    )
    check = assert_refused if is_unfit else assert_evidence_is_zero
    check(model)


def assert_refused(model):
    with pytest.raises(ValueError, match="'theta'"):
        lk.log_evidence(model)


def assert_evidence_is_zero(model):
    evidence = lk.log_evidence(model)
    assert abs(evidence.value) < 4 * evidence.standard_error + 1e-6 < 0.2


@pytest.mark.parametrize(("distribution", "x", "expected"), WITHOUT_DRAWS, ids=lambda case: type(case).__name__)
def test_classes_without_draws_are_scored_and_otherwise_refused_by_name(distribution, x, expected):
    np.testing.assert_allclose(safe.log_density(distribution, jnp.array(x)), expected, rtol=1e-12)
    with pytest.raises(ValueError, match=type(distribution).__name__):
        lk.Hypothesis(distribution).sample(3)


def test_a_point_mass_and_a_factor():
    point = lk.Hypothesis(dist.Delta(2.5))
    np.testing.assert_array_equal(point.log_prob([2.5, 2.0]), [0, -np.inf])
    np.testing.assert_array_equal(point.sample(2), [2.5, 2.5])
    assert jax.jit(safe.log_density)(dist.Unit(-3.0), np.empty(0)) == -3
