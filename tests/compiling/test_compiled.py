import functools
import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.backend import get_backend
from scipy import special, stats

from likeliest._jax import compiling
from likeliest._jax.compiling import compiled, materialise
from likeliest._jax.seeds import as_key
from likeliest._jax.splitmix import numbers_at

SPECIAL = [0, 1, -1, 2, -2, 0.5, np.inf, -np.inf, np.nan, 1e-300, 1e300]
POINTS = np.concatenate(
    [SPECIAL, np.geomspace(1e-300, 1e300, 2000), np.linspace(-20, 30, 4000), np.linspace(-1e-9, 1e-9, 99)]
)


@pytest.mark.parametrize(
    ("ours", "exact", "rtol", "atol"),
    [
        (jnp.log, np.log, 5e-16, 0),
        (jnp.log1p, np.log1p, 5e-16, 0),
        (jnp.arctan, np.arctan, 5e-16, 0),
        (jax.checkpoint(jnp.arctan), np.arctan, 5e-16, 0),
        (lambda x: jnp.arctan2(x, 1.0), np.arctan, 5e-16, 0),
        (lambda x: jnp.arctan2(x, 2 - x), lambda x: np.arctan2(x, 2 - x), 7e-16, 0),
        (lax.lgamma, lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)), 2e-15, 2e-14),
    ],
)
def test_vectorised_functions_match_the_c_library(ours, exact, rtol, atol):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(lambda x: ours(x))(POINTS), exact(POINTS), rtol=rtol, atol=atol)


def test_log1p_keeps_the_sign_of_zero():
    assert np.signbit(compiled(lambda x: jnp.log1p(x))(np.full(2048, -0.0))).all()


def test_inverse_error_function():
    x = np.concatenate(
        [np.linspace(-1, 1, 3000), np.linspace(-1e-3, 1e-3, 50), 1 - np.logspace(-15, -1, 50), [0, 1, -1]]
    )
    np.testing.assert_allclose(compiled(lambda x: lax.erf_inv(x))(x), special.erfinv(x), rtol=1e-11)


def test_loops_branches_and_derivatives_keep_their_meaning():
    def function(x):
        total = lax.fori_loop(0, 3, lambda _, y: jnp.log1p(y), x)
        total = lax.while_loop(lambda y: y[0] > 0.01, jnp.log1p, total)
        return lax.cond(x[0] > 0, jnp.log, jnp.exp, total) + jax.grad(lambda x: jax.scipy.special.xlogy(x, x).sum())(x)

    x = np.random.default_rng(0).random(2048)
    np.testing.assert_allclose(compiled(function)(x), jax.jit(function)(x), rtol=1e-12)


def test_gamma_draws_with_one_key_for_each_row_and_in_log_space():
    shapes = np.repeat([0.01, 0.7, 5.0], 4000)
    keys = jax.random.split(jax.random.key(0), len(shapes))
    logs = compiled(lambda keys, a: jax.vmap(jax.random.loggamma)(keys, a))(keys, shapes).reshape(3, -1)
    for a, row in zip([0.01, 0.7, 5.0], np.asarray(logs)):
        assert stats.kstest(row, stats.loggamma(a).cdf).pvalue > 1e-3


def test_powers_are_exact_in_long_arrays():
    k = np.tile(np.arange(-20.0, 44), 32)
    np.testing.assert_array_equal(compiled(lambda k: 2.0**k)(k), 2.0**k)


def test_a_batch_of_matrices_is_factored_one_at_a_time():
    matrices = np.eye(2) * np.arange(1.0, 21).reshape(4, 5, 1, 1)
    np.testing.assert_allclose(compiled(lambda a: jnp.linalg.cholesky(a))(matrices), np.sqrt(matrices))


def test_materialise_changes_no_value():
    assert compiled(lambda x: materialise(lambda: {"y": 2 * x}, x > 0))(3.0) == {"y": 6}


def test_splitmix_is_the_published_generator():
    assert numbers_at(np.zeros(1, np.uint64), np.arange(2, dtype=np.uint64)).tolist() == [
        0xE220A8397B1DCDAF,
        0x6E789E6AA1B965F4,
    ]


def test_streams_of_split_and_folded_keys_are_uniform_and_unrelated():
    @compiled
    def streams(bits):
        key = as_key(bits)
        keys = [key, *jax.random.split(key), jax.random.fold_in(key, 0), jax.random.fold_in(key, 1)]
        return jnp.stack([jax.random.uniform(each, (4000,)) for each in keys])

    draws = np.asarray(streams(np.zeros(2, np.uint32)))
    assert len(np.unique(draws)) == draws.size
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-3
    assert np.abs(np.corrcoef(draws) - np.eye(5)).max() < 0.06


def test_a_compiled_function_may_be_called_under_a_transformation():
    power = compiled(lambda x, *, k: x**k)
    assert jax.jit(jax.grad(lambda x: power(x, k=2) * power(2.0, k=3)))(3.0) == 48


def test_only_the_code_used_most_recently_is_kept(monkeypatch, compilations):
    monkeypatch.setattr(compiling, "_executable", functools.lru_cache(4)(compiling._executable.__wrapped__))
    total = compiled(lambda x: x.sum())
    gc.collect()
    before = len(get_backend().live_executables())
    total(np.ones(1))
    with compilations() as seen:
        for size in range(2, 14):
            assert (total(np.ones(size)), total(np.ones(1))) == (size, 1)
    gc.collect()
    assert len(seen) == 12
    assert len(get_backend().live_executables()) <= before + 4
