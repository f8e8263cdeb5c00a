"""Each structure of target and proposal compiles once, so the tests vary the numbers of a few families."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import likeliest as lk
from likeliest.distributions._accept_reject import AcceptReject
from likeliest.distributions._faults import refuse
from likeliest.distributions._rejection import Envelope, accept_and_reject
from likeliest.distributions._staging import QUICK_TO_COMPILE

KEY, DRAWS = jax.random.key(0), 4000
quick_jit = functools.partial(jax.jit, compiler_options=QUICK_TO_COMPILE)


def bell(loc=0.0, scale=1.0, offset=0.0, heavy=0.0, edge=-np.inf, spike=0.0, log_bound=None):
    """A normal or, with ``heavy``, a Cauchy target above ``edge``, with a spike at 0.7, under a Cauchy proposal."""

    def log_density(x):
        square = ((x - loc) / scale) ** 2
        value = offset - jnp.where(heavy > 0, heavy * jnp.log1p(square), square / 2)
        return jnp.where(x > edge, jnp.where(jnp.abs(x - 0.7) < spike, 9.0, value), -jnp.inf)

    loc, scale, offset, heavy, edge, spike = map(np.asarray, map(float, (loc, scale, offset, heavy, edge, spike)))
    return AcceptReject(log_density, dist.Cauchy(0.0, 1.0), log_bound)


LEAST_BOUND = np.log(2 * np.pi) - 0.5  # of exp(-x^2 / 2) over the Cauchy density, at x = 1


@pytest.mark.parametrize("log_bound", [None, LEAST_BOUND, 3.0])
def test_exercise_4_accepted_proposals_have_the_target_density(log_bound):
    law = bell(log_bound=log_bound)
    assert stats.kstest(law.sample(KEY, (DRAWS,)), "norm").pvalue > 0.01
    assert LEAST_BOUND <= law.log_bound <= (log_bound or LEAST_BOUND + 0.002)
    assert law.acceptance_rate == pytest.approx(np.sqrt(2 * np.pi) / np.exp(law.log_bound), rel=1e-10)


@settings(max_examples=15)
@given(st.floats(-20, 20), st.floats(-3, 3), st.floats(-2000, 2000), st.floats(-3, 2), st.sampled_from([0, 1]))
def test_the_constant_matches_closed_forms(loc, decades, offset, edge, heavy):
    scale, reference = 10.0**decades, (stats.norm, stats.cauchy)[heavy]
    law, x = bell(loc, scale, offset, heavy, -np.inf if scale < 1 else loc + edge * scale), loc + 2.5 * scale
    truth = reference.logpdf(x, loc, scale) - (0 if scale < 1 else reference.logsf(edge))
    assert law.log_prob(x) == pytest.approx(truth, abs=1e-9)
    assert law.log_constant.method == "quadrature" and law.log_constant.error < 1e-9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_bound": LEAST_BOUND - 1e-6}, "the bound is false"),
        ({"heavy": 0.9}, "seems unbounded.*tails are too light"),
        ({"scale": 1e-7}, "Almost nothing would be accepted"),
        ({"log_bound": 40.0}, "Almost nothing would be accepted"),
        ({"offset": np.nan}, "log_density is NaN"),
        ({"offset": -np.inf}, "-inf wherever it was tried"),
    ],
)
def test_what_cannot_be_drawn_from_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        bell(**changes).sample(KEY, (DRAWS,))


def test_a_narrow_spike_is_found():
    mass = np.sqrt(2 * np.pi) + 1e-4 * (np.exp(9) - np.exp(-(0.7**2) / 2))
    assert bell(spike=5e-5).log_constant.value == pytest.approx(np.log(mass), abs=1e-8)


def test_as_a_hypothesis():
    samples = np.random.default_rng(0).normal([[0], [9]], 1, (2, 20))
    np.testing.assert_allclose(lk.assign(list(samples), bell()).scores, stats.norm.logpdf(samples).mean(1), rtol=1e-10)


def test_an_infinite_integral_is_refused():
    with pytest.raises(ValueError, match="may be infinite"):
        bell(heavy=0.5).log_prob(0.0)


def test_the_loop_itself_catches_what_the_search_missed():
    def draw(law, log_bound, rate, is_given):
        envelope = Envelope(log_bound if is_given else np.nan, np.array([log_bound]), np.array([rate]), [])
        draws, faults = accept_and_reject(law._read(), envelope, KEY, count=DRAWS)
        return refuse(faults, draws).ravel()

    assert stats.kstest(draw(bell(), 0.0, 0.5, False), "norm").pvalue > 0.01
    with pytest.raises(ValueError, match="the bound is false"):
        draw(bell(), 0.0, 0.5, True)
    with pytest.raises(ValueError, match="Almost nothing is accepted"):
        draw(bell(), 50.0, 0.5, True)
    with pytest.raises(ValueError, match="would need more than"):
        draw(bell(), 2.0, 1e-6, True)


def test_a_discrete_target():
    law = AcceptReject(lambda k: k * np.log(3) - jax.lax.lgamma(k + 1), dist.Geometric(0.2))
    k, draws = np.array([-1, 0, 2.5, 4, 80]), law.sample(KEY, (DRAWS,))
    np.testing.assert_allclose(law.log_prob(k), stats.poisson(3).logpmf(k), rtol=1e-12)
    chances = np.append(stats.poisson(3).pmf(np.arange(8)), stats.poisson(3).sf(7))
    assert stats.chisquare(np.bincount(np.minimum(draws, 8)), DRAWS * chances).pvalue > 0.01


@pytest.mark.slow
def test_a_plane_is_integrated_by_quadrature():
    law = AcceptReject(lambda x: 0.8 * x[0] * x[1] - x @ x / 2, dist.Normal(np.zeros(2), 3.0))
    reference, x = stats.multivariate_normal(cov=np.linalg.inv([[1, -0.8], [-0.8, 1]])), np.array([[0, 0], [1, -2.0]])
    np.testing.assert_allclose(law.log_prob(x), reference.logpdf(x), rtol=1e-10)
    assert law.log_constant.method == "quadrature"


@pytest.mark.slow
def test_the_monte_carlo_error_of_a_vector_constant_is_honest():
    def law(scale):
        """A batch of 16, each with its own draws."""
        proposal = dist.Normal(np.zeros((16, 4)), 1.1).to_event(1)
        return AcceptReject(lambda x: -(((x - 0.3) / scale) ** 2).sum(-1) / 2, proposal)

    constant = law(1.0).log_constant
    misses = (constant.value - 2 * np.log(2 * np.pi)) / constant.error
    assert constant.method == "importance sampling" and 0.5 < np.sqrt(np.mean(misses**2)) < 1.5
    with pytest.raises(ValueError, match="tails are too light"):
        law(1.2).log_prob(np.zeros(4))


def test_a_models_gradient_includes_the_constant_with_its_poles_and_bounds():
    def model(shape, top):
        law = AcceptReject(lambda x: (shape - 1) * jnp.log(x * (top - x)), dist.Uniform(0.0, top))
        with numpyro.plate("rows", 2):
            numpyro.sample("x", law, obs=np.full(2, 0.3))

    def log_prob(*parameters):
        return numpyro.infer.util.log_density(model, parameters, {}, {})[0] / 2

    value, (by_shape, by_top) = quick_jit(jax.value_and_grad(log_prob, (0, 1)))(0.4, 2.0)
    assert value == pytest.approx(stats.beta(0.4, 0.4, scale=2).logpdf(0.3), abs=1e-8)
    assert by_shape == pytest.approx(
        np.log(0.15 * 0.85) - 2 * special.digamma(0.4) + 2 * special.digamma(0.8), abs=1e-6
    )
    assert by_top == pytest.approx(-0.6 / 1.7 + 0.2 / 2, abs=1e-4)


@pytest.mark.slow
def test_in_a_hypothesis_with_a_prior():
    def model(x):
        rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("x", AcceptReject(lambda x: -rate * x, dist.HalfCauchy()), obs=x)

    x, new = np.random.default_rng(0).exponential(0.5, 30), np.array([0.1, 1.0])
    truth = stats.lomax(2 + len(x), scale=1 + x.sum()).logpdf(new)
    np.testing.assert_allclose(lk.Hypothesis(model).fit(x).log_prob(new), truth, atol=0.02)


@pytest.mark.slow
def test_a_false_bound_raises_under_jit_and_vmap():
    @quick_jit
    @jax.vmap
    def draw(loc, log_bound):
        law = AcceptReject(lambda x: -((x - loc) ** 2) / 2, dist.Cauchy(loc, 1.0), log_bound)
        return law.sample(jax.random.PRNGKey(1), (1000,))

    locs = np.array([0.0, 7.0])
    for loc, draws in zip(locs, draw(locs, np.array([2.0, 3.0]))):
        assert stats.kstest(draws - loc, "norm").pvalue > 0.01
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="the bound is false"):
        jax.block_until_ready(draw(locs, np.array([2.0, 1.0])))


def test_shapes():
    assert AcceptReject(lambda x: -(x**2), dist.Normal(np.zeros(3), 1)).batch_shape == (3,)
    assert AcceptReject(lambda x: -((x - np.zeros(3)) ** 2), dist.Normal()).batch_shape == (3,)
    assert AcceptReject(lambda x: -x @ x, dist.Normal(np.zeros(3), 1)).event_shape == (3,)


def test_bad_arguments():
    with pytest.raises(TypeError, match="proposal must be a NumPyro distribution"):
        AcceptReject(jnp.negative, stats.norm())
    with pytest.raises(TypeError, match="log_density must be a function"):
        AcceptReject(3.0, dist.Normal())
    with pytest.raises(ValueError, match="proposal must be a proper distribution"):
        AcceptReject(jnp.negative, dist.ImproperUniform(dist.constraints.real, (), ()))
    with pytest.raises(ValueError, match="log_bound must be finite"):
        AcceptReject(jnp.negative, dist.Exponential(), np.inf)
    with pytest.raises(TypeError, match="log_bound must be a number"):
        AcceptReject(jnp.negative, dist.Exponential(), "1")
    with pytest.raises(ValueError, match="the limit is 20,000"):
        AcceptReject(jnp.negative, dist.Exponential(np.ones(30_000)))
