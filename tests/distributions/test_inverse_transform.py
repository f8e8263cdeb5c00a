"""Each structure of CDF compiles once, so the tests vary the numbers of a few families."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy import special
from numpyro.distributions import constraints
from scipy import stats

import likeliest as lk
from likeliest.distributions import InverseTransform
from likeliest.distributions._change import change
from likeliest.distributions._quantiles import invert_many, survey
from likeliest.distributions._staging import QUICK_TO_COMPILE

KEY = jax.random.key(0)
quick_jit = functools.partial(jax.jit, compiler_options=QUICK_TO_COMPILE)
tabulated = quick_jit(invert_many)


def blend(normal=0.0, logistic=0.0, cauchy=0.0, atom=0.0, uniform=0.0, loc=0.0, scale=1.0):
    """A mixture with an atom at 1 and a uniform part on [2, 3], before it is scaled and shifted."""

    def cdf(x):
        z = (x - loc) / scale
        smooth = normal * special.ndtr(z) + logistic * jax.nn.sigmoid(z) + cauchy * jnp.arctan2(1.0, -z) / jnp.pi
        return smooth + atom * (z >= 1) + uniform * jnp.clip(z - 2, 0, 1)

    return InverseTransform(cdf)


def counts(rate):
    return InverseTransform(lambda k: special.gammaincc(k + 1, rate), constraints.nonnegative_integer)


def test_exercise_3_the_generalized_inverse_of_a_uniform_has_the_cdf():
    draws = np.asarray(blend(normal=0.4, atom=0.25, uniform=0.35).sample(KEY, (4000,)))
    x = np.append(np.linspace(-3, 3.5, 131), [np.nextafter(1, 0), 1])
    truth = 0.4 * stats.norm.cdf(x) + 0.25 * (x >= 1) + 0.35 * stats.uniform(2).cdf(x)
    assert np.abs((draws[:, None] <= x).mean(0) - truth).max() < stats.kstwo(4000).isf(0.01)
    assert stats.binomtest(int((draws == 1).sum()), 4000, 0.25).pvalue > 0.01


@pytest.mark.parametrize(
    ("name", "reference"), [("normal", stats.norm), ("logistic", stats.logistic), ("cauchy", stats.cauchy)]
)
@pytest.mark.parametrize(("loc", "scale"), [(0.0, 1.0), (0.0, 1e-200), (1e12, 1.0), (-3.0, 1e50)])
def test_quantiles_and_densities_match_scipy_at_any_scale(name, reference, loc, scale):
    law, u = blend(**{name: 1.0}, loc=loc, scale=scale), np.array([1e-100, 1e-9, 0.01, 0.3, 0.75, 0.99])
    x = reference.ppf(u, loc, scale)
    np.testing.assert_allclose(law.icdf(u), x, rtol=2e-14 if loc < 1e12 or name == "cauchy" else 3e-16)
    np.testing.assert_allclose(law.log_prob(x), reference.logpdf(x, loc, scale), rtol=1e-12)


def test_jumps_flat_stretches_and_ends():
    law = blend(atom=0.5, uniform=0.5)
    np.testing.assert_array_equal(law.icdf(np.array([0, 1e-300, 0.25, 0.5, 0.75, 1])), [-np.inf, 1, 1, 1, 2.5, 3])
    x = np.array([0, 1, 1.5, 2, 3, np.inf])
    np.testing.assert_allclose(np.exp(law.log_prob(x)), [0, 0.5, 0, 0.5, 0.5, 0])
    np.testing.assert_array_equal(law.cdf(x), [0, 0.5, 0.5, 0.5, 1, 1])


@given(st.floats(0.05, 0.9), st.floats(-1e6, 1e6), st.floats(-3, 9), st.floats(1e-12, 1 - 1e-9))
def test_the_quantile_is_the_least_point_that_reaches_the_level(atom, loc, decades, u):
    law = blend(logistic=1 - atom, atom=atom, loc=loc, scale=10.0**decades)
    x = float(law.icdf(np.full(6, u))[0])
    before, at = law.cdf(np.resize([np.nextafter(x, -np.inf), x], 6))[:2]
    assert before < u * (1 + 1e-15) and at >= u * (1 - 1e-15)


def test_the_density_outlasts_the_rounding_and_underflow_of_the_cdf():
    x = np.array([-1000.0, -50, 9, 40, 50, 1000])
    np.testing.assert_allclose(blend(normal=1.0).log_prob(x), stats.norm.logpdf(x), rtol=1e-13)
    np.testing.assert_allclose(blend(logistic=1.0).log_prob(x), stats.logistic.logpdf(x), rtol=1e-13)


def test_a_discrete_law():
    law, u, k = counts(3.0), np.array([1e-9, 0.05, 0.5, 0.999999]), np.array([-1, 0, 2.5, 7, 30, 500])
    np.testing.assert_array_equal(law.icdf(u), stats.poisson(3).ppf(u))
    np.testing.assert_allclose(law.log_prob(k), stats.poisson(3).logpmf(k), rtol=1e-12)


@pytest.mark.slow
def test_atoms_stay_on_the_integers_when_the_formula_rounds():
    law, k = InverseTransform(lambda x: jnp.where(x < -1, 0, 1 - 0.6 ** jnp.floor(x + 1))), np.arange(6.0)
    np.testing.assert_array_equal(law.icdf(stats.geom(0.4, -1).cdf(k) - 1e-3), k)
    np.testing.assert_allclose(law.log_prob(k), stats.geom(0.4, -1).logpmf(k), rtol=1e-12)


def test_an_arctangent_is_right_in_every_element_of_many_draws():
    draws = InverseTransform(lambda x: 0.5 + jnp.arctan(x) / jnp.pi).sample(KEY, (4000,))
    assert stats.kstest(draws, "cauchy").pvalue > 0.01


def test_a_scipy_cdf():
    reference, u = stats.gamma(2), np.array([1e-100, 0.01, 0.5, 0.99])
    law, x = InverseTransform(reference.cdf), np.array([-1, 0.1, 2, 900])
    np.testing.assert_allclose(law.icdf(u), reference.ppf(u), rtol=1e-13)
    assert stats.kstest(law.sample(KEY, (4000,)), reference.cdf).pvalue > 0.01
    values, slopes = quick_jit(jax.vmap(jax.value_and_grad(law.log_prob)))(x)
    np.testing.assert_allclose(values, reference.logpdf(x), rtol=1e-13)
    np.testing.assert_allclose(slopes[1:3], 1 / x[1:3] - 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("cdf", "support", "x", "density"),
    [
        (lambda x: 1 - 0.7 * math.exp(-x), "nonnegative", [0, 1e-9, 2], [0.3, 0.7, 0.7 * math.exp(-2)]),
        (lambda x: np.interp(x, [0, 1, 2, 3], [0, 0.2, 0.2, 1]), "real", [-1, 0, 1.5, 3, 4], [0, 0.2, 0, 0.8, 0]),
        (lambda x: stats.norm.cdf(x, 1e12), "real", [1e12 + 1], [stats.norm.pdf(1)]),
        (lambda x: stats.norm.cdf(x, 0, 1e-200), "real", [0, -1e-199], stats.norm.pdf([0, 10]) * 1e200),
        (lambda x: stats.poisson.cdf(x, 3), "real", [0, 2, 2.5], stats.poisson(3).pmf([0, 2, 2.5])),
        (lambda k: [0.2, 0.7, 1][min(k, 2)], "nonnegative_integer", [0, 1, 1.5, 3], [0.2, 0.5, 0, 0]),
        (stats.poisson(3).cdf, "real", [2.5, 90], stats.poisson(3).pmf([2.5, 90])),
    ],
)
def test_the_density_of_a_cdf_that_jax_cannot_read(cdf, support, x, density):
    python = InverseTransform(cdf, getattr(constraints, support))._function
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(np.exp(python._log_prob(np.array(x, float))), density, rtol=1e-5)


def test_masses_that_subtraction_would_lose():
    cases = [
        (lambda k: 1 - 0.6 ** (k + 1), stats.geom(0.4, loc=-1)),
        (lambda k: special.betainc(2.5, k + 1, 0.6), stats.nbinom(2.5, 0.6)),
        (lambda k: special.betainc(500 - k, k + 1, 0.9), stats.binom(500, 0.1)),
        (lambda k: -jnp.expm1(-3 * (k + 1)), stats.planck(3)),
    ]
    found = quick_jit(lambda k: [change(cdf, k, is_rise=True)[1:] for cdf, _ in cases])(400.0)
    for (factor, scale), (_, law) in zip(found, cases):
        truth = np.log(-np.expm1(-3)) - 1200 if law.dist.name == "planck" else law.logpmf(400)
        assert np.log(factor) + scale == pytest.approx(truth, rel=1e-12)


@pytest.mark.parametrize("settings", [{"normal": 1.0}, {"cauchy": 0.5, "atom": 0.2, "uniform": 0.3}, {"atom": 1.0}])
@pytest.mark.parametrize("loc", [0.0, 1e12])
def test_the_table_for_many_draws_agrees_with_bisection(settings, loc):
    """The extreme levels are the extreme uniforms, from which no draw may be infinite."""
    u = np.append(np.random.default_rng(0).random(3996), [2.0**-53, 1e-7, 0.5, 1 - 2.0**-53])
    law = blend(**settings, loc=loc)
    cdf = law._read()
    x, exact = np.asarray(tabulated(cdf, survey(cdf), u)), np.asarray(law.icdf(u))
    is_same_level = np.abs(law.cdf(x) - u) < 2e-15
    assert np.isfinite(x).all() and (is_same_level | (np.abs(x - exact) <= 6 * np.spacing(np.abs(exact)))).all()


def test_many_draws_from_a_fine_lattice_stay_on_it():
    steps = InverseTransform(lambda x: jnp.floor(x * 2**16) / 2**16, constraints.unit_interval).sample(KEY, (2**14,))
    np.testing.assert_array_equal(steps * 2**16 % 1, 0)


def test_gradients_follow_the_parameters_of_an_atom_and_a_density():
    x, parameters = np.array([0, 0, 0.5, 2]), jnp.array([0.3, 1.5, 2])

    def ours(p):
        law = InverseTransform(lambda x: jnp.where(x < 0, 0, 1 - (1 - p[0]) * jnp.exp(-((x / p[2]) ** p[1]))))
        return law.log_prob(x).sum()

    def reference(p):
        return 2 * jnp.log(p[0] * (1 - p[0])) + dist.Weibull(p[2], p[1]).log_prob(x[2:]).sum()

    found, truth = quick_jit(lambda p: [jax.value_and_grad(f)(p) for f in (ours, reference)])(parameters)
    np.testing.assert_allclose(np.append(*found), np.append(*truth), rtol=1e-12)


def test_traced_batches_are_drawn_from_differentiated_and_checked():
    @quick_jit
    def draws_and_slopes(scale):
        def draw(scale):
            return InverseTransform(lambda x: jax.nn.sigmoid(x / scale)).sample(jax.random.PRNGKey(0), (1000,))

        return jax.jvp(draw, (scale,), (jnp.ones(2),))

    scale = np.array([1.0, 5.0])
    draws, slopes = draws_and_slopes(scale)
    assert stats.kstest((draws / scale).ravel(), "logistic").pvalue > 0.01
    np.testing.assert_allclose(slopes, draws / scale, rtol=1e-9)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="The cdf decreases"):
        jax.block_until_ready(draws_and_slopes(-scale))


def test_a_quantile_has_its_second_derivatives_and_an_atom_stays_still():
    def ours(p):
        law = InverseTransform(lambda x: 1 - 0.7 * jnp.exp(-((x / p[0]) ** p[1])), constraints.nonnegative)
        return law.icdf(jnp.array([0.1, p[2]])).sum()

    def reference(p):
        return p[0] * (-jnp.log((1 - p[2]) / 0.7)) ** (1 / p[1])

    p = jnp.array([2.0, 1.5, 0.8])
    found, truth = quick_jit(lambda p: [jax.jacfwd(jax.jacfwd(f))(p) for f in (ours, reference)])(p)
    np.testing.assert_allclose(found, truth, rtol=1e-9, atol=1e-14)


def test_an_atom_is_seen_beside_a_pole_of_the_density():
    def rain(dry):
        return InverseTransform(lambda x: dry - (1 - dry) * jnp.expm1(-(x**0.5)), constraints.nonnegative)

    np.testing.assert_allclose(np.exp(rain(0.3).log_prob(np.array([0.0, 1]))), [0.3, 0.35 / np.e])
    assert rain(0.0).log_prob(np.array([0.0, 1]))[0] == np.inf


@pytest.mark.parametrize(
    ("cdf", "log_mass"),
    [
        (lambda k, p: 1 - special.gammainc(k + 1, p), lambda k, p: dist.Poisson(p).log_prob(k)),
        (lambda k, p: -jnp.expm1(-p * (k + 1)), lambda k, p: jnp.log(-jnp.expm1(-p)) - p * k),
        (lambda k, p: 1 - (k + 2) ** -p, lambda k, p: jnp.log((k + 1) ** -p - (k + 2) ** -p)),
    ],
)
def test_a_batch_of_masses_has_its_gradient_at_the_first_value_and_far_out(cdf, log_mass):
    k, weights = np.array([0.0, 2, 60]), np.array([1.0, 2, 3])

    def ours(p):
        return InverseTransform(lambda k: cdf(k, p * weights), constraints.nonnegative_integer).log_prob(k).sum()

    truth = jax.value_and_grad(lambda p: log_mass(k, p * weights).sum())
    np.testing.assert_allclose(*quick_jit(lambda p: (jax.value_and_grad(ours)(p), truth(p)))(3.0), rtol=1e-11)


def test_a_table_indexed_by_the_value():
    law = InverseTransform(lambda k: jnp.array([0.2, 0.7, 1.0])[k], constraints.integer_interval(0, 2))
    np.testing.assert_allclose(np.exp(law.log_prob(np.arange(4.0))), [0.2, 0.5, 0.3, 0])
    np.testing.assert_array_equal(law.icdf(np.array([0.1, 0.2, 0.5, 0.9])), [0, 0, 1, 2])


def test_a_changed_global_is_seen_even_through_jit():
    settings = {"shift": 0.0}
    law, median = InverseTransform(lambda x: jax.nn.sigmoid(x - settings["shift"])), jax.jit(lambda law: law.cdf(0.0))
    assert median(law) == law.cdf(0.0) == 0.5
    settings["shift"] = 2.0
    assert median(law) == law.cdf(0.0) == pytest.approx(stats.logistic.cdf(-2))


def test_in_a_plate_under_nuts():
    x = np.random.default_rng(0).exponential(0.5, 30)

    def model():
        rate = numpyro.sample("rate", dist.Exponential())
        with numpyro.plate("rows", len(x)):
            numpyro.sample("x", InverseTransform(lambda x: -jnp.expm1(-rate * x), constraints.positive), obs=x)

    @quick_jit
    def run():
        chain = numpyro.infer.MCMC(numpyro.infer.NUTS(model), num_warmup=100, num_samples=1000, progress_bar=False)
        chain.run(KEY)
        return chain.get_samples()["rate"]

    assert stats.kstest(run()[::5], stats.gamma(31, scale=1 / (1 + x.sum())).cdf).pvalue > 0.01


@pytest.mark.slow
def test_the_library_draws_from_it_in_bulk(monkeypatch):
    calls, original = [], InverseTransform.bulk_sampler

    def watched(law):
        sampler = original(law)
        return jax.tree_util.Partial(lambda inner, key, shape: calls.append(shape) or inner(key, shape), sampler)

    monkeypatch.setattr(InverseTransform, "bulk_sampler", watched)
    draws = lk.Hypothesis(blend(normal=1.0)).sample(500)
    assert calls and () not in calls and stats.kstest(draws, "norm").pvalue > 0.01


@pytest.mark.slow
def test_as_a_hypothesis_and_a_candidate():
    candidates = [dist.Normal(0, 1), dist.Normal(0.3, 1.5)]
    truth = lk.risk(dist.Normal(0, 1), candidates, 20).value
    law = InverseTransform(special.ndtr)
    assert lk.risk(law, [law, candidates[1]], 20).value == pytest.approx(truth, rel=1e-4)
    samples = np.random.default_rng(0).normal([[0], [9]], 1, (2, 20))
    np.testing.assert_allclose(lk.assign(list(samples), law).scores, stats.norm.logpdf(samples).mean(1), rtol=1e-12)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"normal": 1.0, "scale": -1.0}, "decreases"),
        ({"normal": 1.01, "atom": -0.05, "uniform": 0.04}, "decreases"),
        ({"normal": 1.2}, r"outside \[0, 1\]"),
        ({"normal": 0.9}, "does not reach 1: it is 0.9"),
        ({"normal": np.nan}, "is NaN"),
        ({"normal": 1.0, "scale": np.inf}, "does not reach 0: it is 0.5"),
    ],
)
def test_a_function_that_is_no_cdf_is_refused(settings, message):
    law = blend(**settings)
    for use in (lambda: law.sample(KEY), lambda: law.icdf(0.5), lambda: law.log_prob(0.0)):
        with pytest.raises(ValueError, match=message):
            use()


def test_bad_arguments():
    with pytest.raises(TypeError, match="cdf must be a function"):
        InverseTransform(dist.Normal())
    with pytest.raises(TypeError, match="Write it with jax.numpy"):
        InverseTransform(lambda x: 0.0 if x < 0 else -jnp.expm1(-x))
    with pytest.raises(TypeError, match="Write it with jax.numpy"):
        jax.eval_shape(lambda loc: InverseTransform(lambda x: stats.norm.cdf(x, loc)), 0.0)
    with pytest.raises(TypeError, match="SciPy has no formula"):
        InverseTransform(stats.zipf(2).cdf)
    with pytest.raises(TypeError, match="support must be a NumPyro constraint"):
        InverseTransform(special.ndtr, (0, 1))
    with pytest.raises(ValueError, match="support must be of single numbers"):
        InverseTransform(special.ndtr, constraints.simplex)
    with pytest.raises(ValueError, match="q must lie between 0 and 1"):
        blend(normal=1.0).icdf(1.5)
