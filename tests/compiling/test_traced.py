import jax
import jax.numpy as jnp
import numpy as np
import pytest

from likeliest._jax.compiling import compiled
from likeliest._jax.traced import trace

SCALE = 2.0


@compiled
def value_and_slopes(traced, x):
    return traced(x), jax.grad(traced)(x), jax.grad(jax.grad(traced))(x)


def test_a_snapshot_keeps_what_it_read_and_new_numbers_share_its_code(monkeypatch, compilations):
    weights = np.array([1.0, 2.0])

    def function(x):
        return SCALE * (weights * x).sum()

    first = trace(function, 0.0)
    value_and_slopes(first, 1.0)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    weights[1] = 4
    with compilations() as seen:
        assert [float(value_and_slopes(each, 1.0)[0]) for each in (first, trace(function, 0.0))] == [6, 15]
    assert not seen


@pytest.mark.parametrize(
    "make",
    [
        lambda k: lambda x: x**k,
        lambda k: lambda x: x ** float(k),
        lambda k: lambda x: jnp.array([x, 2 * x, 3 * x])[k],
        lambda k: jax.jit(lambda x: x + k),
        lambda k: lambda x: jax.lax.fori_loop(0, k, lambda _, y: y * y, x),
        lambda k: lambda x: jax.lax.cond(x > 0, lambda: x * k, lambda: x),
    ],
)
def test_functions_that_differ_in_structure_have_different_keys(make):
    assert trace(make(1), 0.0).program == trace(make(1), 0.0).program != trace(make(2), 0.0).program


def with_jvp(slope):
    function = jax.custom_jvp(jnp.sin)
    function.defjvp(lambda x, dx: (function(*x), jnp.sum(slope) * dx[0]))
    return function


def with_jvps(slope):
    function = jax.custom_jvp(jnp.sin)
    function.defjvps(lambda dx, value, x: jnp.sum(slope) * dx)
    return function


def with_vjp(slope):
    function = jax.custom_vjp(jnp.sin)
    function.defvjp(lambda x: (function(x), None), lambda _, dy: (jnp.sum(slope) * dy,))
    return function


@pytest.mark.parametrize("make", [with_jvp, with_jvps, with_vjp, lambda slope: jax.jit(with_jvp(slope))])
@pytest.mark.parametrize("hold", [float, lambda slope: np.array([slope, 0.0])])
def test_each_custom_rule_gives_its_own_gradient(make, hold):
    first, again, second = (trace(make(hold(slope)), 0.0) for slope in (2, 2, 3))
    assert first.program == again.program
    assert [value_and_slopes(each, 1.0)[1] for each in (first, second)] == [2, 3]


def test_a_rule_inside_a_rule_gives_its_own_second_derivative():
    def make(curvature):
        function = jax.custom_jvp(jnp.cos)
        function.defjvp(lambda x, dx: (function(*x), with_jvp(curvature)(*x) * dx[0]))
        return trace(function, 0.0)

    assert [value_and_slopes(make(curvature), 1.0)[2] for curvature in (2.0, 3.0)] == [2, 3]


def test_jaxs_own_rules_and_rules_with_integer_inputs_keep_one_key():
    scaled = jax.custom_jvp(lambda x, count: x * count)
    scaled.defjvp(lambda x, dx: (scaled(*x), dx[0] * x[1]))

    def function(x):
        return scaled(jax.nn.relu(x) + jax.scipy.special.xlogy(x, x) + jax.nn.softplus(x), 2)

    assert trace(function, 0.0).program == trace(function, 0.0).program


def test_sources_operations_and_callbacks():
    traced = trace(lambda x, y: (x.reshape(1), jax.jit(jnp.exp)(x) + y, 1.0), 0.0, 0.0)
    assert traced.sources("x", "y") == ({"x"}, {"x", "y"}, set())
    assert traced.sources("x", "y", unchanged=True) == ({"x"}, set(), set())
    assert "exp" in traced.operations()
    assert not traced.calls_python

    for_one_point = trace(lambda x: jax.pure_callback(lambda x: np.float64(float(x) + 1), x, x), np.zeros(()))
    assert for_one_point.calls_python
    np.testing.assert_array_equal(jax.vmap(for_one_point)(np.arange(2.0)), [1, 2])
