import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from likeliest._jax.traced import trace

TABLE = np.array([1.0, 2.0, 3.0])


def entry(i):
    return jnp.asarray(TABLE)[i]


@jax.custom_jvp
def with_rule(x, i):
    return x * entry(i)


with_rule.defjvp(lambda primals, tangents: (with_rule(*primals), 7 * tangents[0]))

LOOKUPS = {
    "scalar": entry,
    "array": lambda i: entry(jnp.array([i, i]))[0],
    "integers": lambda i: jnp.array([1, 2, 3])[i[None]].sum() * 1.0,
    "flags": lambda i: jnp.where(jnp.array([False, False, True])[i], 3.0, 0.0),
    "compared": lambda i: jnp.where(entry(i) > 2.5, 3.0, 0.0),
    "nested": lambda i: entry(jnp.arange(3)[i]),
    "second axis": lambda i: jnp.tile(TABLE, (9, 1))[1, i],
    "take": lambda i: jnp.take(jnp.array([1, 2, 3]), i) * 1.0,
    "slice": lambda i: lax.dynamic_slice(TABLE, (i - 1,), (2,))[1],
    "update": lambda i: lax.dynamic_update_slice(jnp.zeros(4), entry(i) * jnp.ones(2), (1,))[2],
    "jit": jax.jit(entry),
    "checkpoint": jax.checkpoint(entry),
    "custom rule": lambda i: with_rule(1.0, i),
    "vmap": lambda i: jax.vmap(entry)(jnp.array([0, i])).max(),
    "cond": lambda i: lax.cond(i > 0, entry, lambda i: 0.0, i),
    "scan": lambda i: lax.scan(lambda _, j: (jnp.array([1, 2, 3])[j], None), 0, jnp.array([0, i]))[0] * 1.0,
    "while": lambda i: lax.while_loop(lambda s: s[0] <= i, lambda s: (s[0] + 1, entry(s[0])), (0, 0.0))[1],
    "test of a while": lambda i: lax.while_loop(lambda x: x < entry(i), lambda x: x + 1, 0.0),
}


@jax.jit
def values_and_verdicts(traced, indices):
    return jax.vmap(traced)(indices), jax.vmap(traced.has_bad_index)(indices)


@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_out_of_range_gives_nan(name):
    values, verdicts = values_and_verdicts(trace(LOOKUPS[name], 0, check_indices=True), np.array([2, 3]))
    np.testing.assert_array_equal(values, [3, np.nan])
    np.testing.assert_array_equal(verdicts, [False, True])


@pytest.mark.parametrize(
    "function",
    [
        lambda i: jnp.where(i < 3, jnp.exp(entry(i)), 3.0),
        lambda i: jnp.where(jnp.array([0, i]) < 3, jax.nn.softplus(entry(jnp.array([0, i]))), 3.0)[1],
        lambda i: lax.cond(i < 3, entry, lambda i: 3.0, i),
        lambda i: jnp.take(TABLE, i, mode="clip"),
        lambda i: jnp.take(TABLE, i, fill_value=3.0),
        lambda i: entry(2 - i),
        lambda i: jnp.interp(i, TABLE - 1, TABLE),
    ],
)
def test_a_guarded_index_is_no_fault(function):
    values, verdicts = values_and_verdicts(trace(function, 0, check_indices=True), np.array([3]))
    assert (values[0], verdicts[0]) == (3, False)


def test_only_what_depends_on_the_bad_index_is_nan_and_other_nans_are_told_apart():
    traced = trace(lambda i, x: (entry(i) * jnp.log(x), x), np.zeros(2, int), 1.0, check_indices=True)
    products, x = traced(np.array([0, -4]), 1.0)
    np.testing.assert_array_equal([*products, x], [0, np.nan, 1])
    assert not traced.has_bad_index(np.array([0, 1]), -1.0)


def test_checking_keeps_derivatives_and_is_part_of_the_key():
    def function(x):
        return with_rule(x, 1) + lax.scan(lambda total, i: (total + x * entry(i), None), 0.0, np.arange(3))[0]

    checked = trace(function, 1.0, check_indices=True)
    assert jax.grad(checked)(1.0) == 7 + 6
    assert checked.program != trace(function, 1.0).program
