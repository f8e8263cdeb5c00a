import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special, stats

from likeliest._jax.compiling import compiled

RNG = np.random.default_rng(0)
SPECIAL = [0, 1, -1, 2, -2, 0.5, np.inf, -np.inf, np.nan, 1e-300, 1e300]
POINTS = np.concatenate(
    [SPECIAL, np.exp(RNG.uniform(-700, 700, 2000)), RNG.uniform(-20, 30, 4000), RNG.normal(0, 1e-9, 99)]
)


@pytest.mark.parametrize(
    ("ours", "reference", "rtol", "atol"),
    [
        (jnp.log, np.log, 5e-16, 0),
        (jnp.log1p, np.log1p, 5e-16, 0),
        (jnp.arctan, np.arctan, 5e-16, 0),
        (jax.checkpoint(jnp.arctan), np.arctan, 5e-16, 0),
        (lambda x: jnp.arctan2(x, 1.0), np.arctan, 5e-16, 0),
        (lambda x: jnp.arctan2(x, 2 - x), lambda x: np.arctan2(x, 2 - x), 7e-16, 0),
        (lax.erf, special.erf, 1e-15, 0),
        (lax.lgamma, lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)), 2e-15, 2e-14),
        (lambda x: x**0.3, lambda x: np.where(x == -np.inf, np.nan, x**0.3), 1e-13, 0),
        (lambda x: x**3.0, lambda x: x**3.0, 3e-13, 1e-300),
        (lambda x: x**0.0, lambda x: x**0.0, 0, 0),
    ],
)
def test_vectorised_functions_match_the_c_library(ours, reference, rtol, atol):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(lambda x: ours(x))(POINTS), reference(POINTS), rtol=rtol, atol=atol)


def test_log1p_keeps_the_sign_of_zero():
    assert np.signbit(compiled(lambda x: jnp.log1p(x))(np.full(2048, -0.0))).all()


def test_inverse_error_function():
    x = np.concatenate([RNG.uniform(-1, 1, 3000), RNG.normal(0, 1e-3, 50), 1 - np.logspace(-15, -1, 50), [0, 1, -1]])
    np.testing.assert_allclose(compiled(lambda x: lax.erf_inv(x))(x), special.erfinv(x), rtol=1e-11)


def test_loops_branches_and_derivatives_keep_their_meaning():
    def function(x):
        total = lax.fori_loop(0, 3, lambda _, y: jnp.log1p(y), x)
        total = lax.while_loop(lambda y: y[0] > 0.01, jnp.log1p, total)
        return lax.cond(x[0] > 0, jnp.log, jnp.exp, total) + jax.grad(lambda x: jax.scipy.special.xlogy(x, x).sum())(x)

    x = RNG.random(2048)
    np.testing.assert_allclose(compiled(function)(x), jax.jit(function)(x), rtol=1e-12)


def test_gamma_draws_with_one_key_for_each_row_and_in_log_space():
    shapes = np.repeat([0.01, 0.7, 5.0], 4000)
    keys = jax.random.split(jax.random.key(0), len(shapes))
    logs = compiled(lambda keys, a: jax.vmap(jax.random.loggamma)(keys, a))(keys, shapes).reshape(3, -1)
    for a, row in zip([0.01, 0.7, 5.0], np.asarray(logs)):
        assert stats.kstest(row, stats.loggamma(a).cdf).pvalue > 1e-3
