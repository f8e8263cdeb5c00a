"""Following the entries that JAX makes up for an index out of range, through to a function's outputs.

Only what depends on such an entry is marked, so an index that ``jnp.where`` or a mask guards is no fault.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from likeliest._jax.jaxprs import CALLS, apply_equation, run_jaxpr, within
from likeliest._jax.private import scan_counts

_MOVES = {"broadcast_in_dim", "concatenate", "reshape", "rev", "slice", "squeeze", "transpose"}
# An operation with any other parameter, such as an axis, may mix elements.
_ELEMENTWISE_PARAMETERS = {"accuracy", "new_dtype", "out_dtype", "sharding", "weak_type", "y"}


class Marked(NamedTuple):
    """An array, and which of its elements depend on a bad index."""

    value: Array
    is_bad: Array


def any_marked(values: Iterable[Any]) -> Array:
    """Whether any element of these values depends on a bad index."""
    return functools.reduce(jnp.logical_or, (x.is_bad.any() for x in values if isinstance(x, Marked)), jnp.bool(False))


def marks_as_nan(x: Any) -> Any:
    """The plain array, with NaN at its marks if it can hold one."""
    if isinstance(x, Marked) and jnp.issubdtype(x.value.dtype, jnp.inexact):
        return jnp.where(x.is_bad, jnp.nan, x.value)
    return _plain(x)


def _plain(x: Any) -> Any:
    return x.value if isinstance(x, Marked) else x


def _marks(x: Any) -> Array:
    return x.is_bad if isinstance(x, Marked) else jnp.zeros(jnp.shape(x), bool)


def _is_lookup(equation: core.JaxprEqn) -> bool:
    """Whether the operation indexes, without a ``mode="clip"`` or a ``fill_value`` that says what lies beyond."""
    if equation.primitive.name != "gather":
        return equation.primitive.name == "dynamic_slice"
    mode, fill = equation.params["mode"], equation.params["fill_value"]
    if mode == lax.GatherScatterMode.FILL_OR_DROP:  # JAX's own fills are NaN, True and the most extreme integer
        table: Any = equation.invars[0].aval
        extremes = (jnp.iinfo(table.dtype).min or jnp.iinfo(table.dtype).max,) if table.dtype.kind in "iu" else ()
        return fill != fill or fill is True or fill in extremes
    is_mapped_slice = not equation.params["dimension_numbers"].collapsed_slice_dims  # vmap makes these clip
    return mode != lax.GatherScatterMode.CLIP or is_mapped_slice


def marking_step(equation: core.JaxprEqn, inputs: list[Any]) -> list[Any]:
    """:func:`apply_equation` for inputs and outputs that may be :class:`Marked`."""
    name, values = equation.primitive.name, [_plain(x) for x in inputs]
    looks_up = any(map(_is_lookup, within(equation)))
    if not (looks_up or any(isinstance(x, Marked) for x in inputs)):
        return apply_equation(equation, values)
    if name == "jit":
        return run_jaxpr(equation.params["jaxpr"], inputs, marking_step)

    # The values come from the operation itself, which keeps its derivative; the compiler drops the second copy.
    outputs = apply_equation(equation, values)
    if name in CALLS:
        marks = [_marks(x) for x in run_jaxpr(equation.params[CALLS[name]], inputs, marking_step)]
    elif _is_lookup(equation):
        marks = [_marks_of_lookup(equation, inputs[0], values[1:]) | any_marked(inputs[1:])]
    elif name == "select_n":
        marks = [_marks(inputs[0]) | lax.select_n(values[0], *map(_marks, inputs[1:]))]
    elif name in _MOVES:
        marks = apply_equation(equation, [_marks(x) for x in inputs])
    elif name == "dynamic_update_slice":
        marks = [apply_equation(equation, [*map(_marks, inputs[:2]), *values[2:]])[0] | any_marked(inputs[2:])]
    elif equation.params.keys() <= _ELEMENTWISE_PARAMETERS and jnp.shape(outputs[0]) in map(jnp.shape, values):
        marks = [functools.reduce(jnp.logical_or, map(_marks, inputs))] * len(outputs)
    else:
        is_bad_inside = looks_up and _is_bad_inside(equation, lax.stop_gradient(values))
        marks = [any_marked(inputs) | is_bad_inside] * len(outputs)
    return [Marked(x, jnp.broadcast_to(mark, jnp.shape(x))) for x, mark in zip(outputs, marks)]


def _marks_of_lookup(equation: core.JaxprEqn, table: Any, indices: list[Array]) -> Array:
    if equation.primitive.name == "gather":
        filling = {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": True}
        return apply_equation(equation, [_marks(table), *indices], **filling)[0]
    (marks,) = apply_equation(equation, [_marks(table), *indices])
    for start, length, size in zip(indices, jnp.shape(_plain(table)), equation.params["slice_sizes"]):
        marks |= (start < 0) | (jnp.asarray(start, int) > length - size)
    return marks


def _is_bad_inside(equation: core.JaxprEqn, values: list[Any]) -> Any:
    """Whether the branch that is taken, or any round of a loop, gives a marked result."""
    parts = equation.params

    def run(body: Any, *arguments: Any) -> tuple[list[Any], Array]:
        outputs = run_jaxpr(body, arguments, marking_step)
        return [_plain(x) for x in outputs], any_marked(outputs)

    if equation.primitive.name == "cond":
        return lax.switch(values[0], [lambda body=body: run(body, *values[1:])[1] for body in parts["branches"]])

    if equation.primitive.name == "scan":
        fixed, carried = scan_counts(equation)

        def advance(state: list[Any], row: list[Any]) -> tuple[list[Any], Array]:
            outputs, is_bad = run(parts["jaxpr"], *values[:fixed], *state, *row)
            return outputs[:carried], is_bad

        start, rows = values[fixed : fixed + carried], values[fixed + carried :]
        return lax.scan(advance, start, rows, parts["length"], parts["reverse"])[1].any()

    if equation.primitive.name == "while":
        for_test, fixed = parts["cond_nconsts"], parts["cond_nconsts"] + parts["body_nconsts"]

        def goes_on(state: Any) -> Array:
            return run(parts["cond_jaxpr"], *values[:for_test], *state[0])[0][0] & ~state[1]

        def repeat(state: Any) -> tuple[list[Any], Array]:
            outputs, is_bad = run(parts["body_jaxpr"], *values[for_test:fixed], *state[0])
            return outputs, is_bad | run(parts["cond_jaxpr"], *values[:for_test], *outputs)[1]

        at_start = run(parts["cond_jaxpr"], *values[:for_test], *values[fixed:])[1]
        return lax.while_loop(goes_on, repeat, (values[fixed:], at_start))[1]
    return False
