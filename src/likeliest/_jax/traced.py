"""Snapshots of users' functions, which compile once for a structure and never go stale.

Caching compiled code by a function's identity goes wrong when the function reads a global that
later changes. So each public call traces the function afresh. The operations become the key of
JAX's compilation cache, and every number that the function read becomes an argument.
"""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core

from likeliest._jax.indices import any_marked, marking_step, marks_as_nan
from likeliest._jax.jaxprs import Step, apply_equation, run_equations, within
from likeliest._jax.private import rule_source

_PURE_REARRANGEMENTS = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze"}
_LIBRARY_RULE = re.compile(r"[/\\](jax[/\\]_src[/\\](lax|nn|numpy|scipy)|numpyro[/\\]distributions)[/\\]")


def _is_setting(equation: core.JaxprEqn, position: int) -> bool:
    """Whether an input is a written number that can become an argument; XLA simplifies written exponents."""
    atom: Any = equation.invars[position]
    is_exponent = equation.primitive.name == "pow" and position == 1
    is_scalar = isinstance(atom, core.Literal) and np.shape(atom.val) == ()
    return is_scalar and atom.aval.dtype == np.float64 and not is_exponent


def _describe_parameter(value: Any, orders: int = 0) -> Hashable:
    if hasattr(value, "eqns"):
        constants = tuple(map(_describe_parameter, getattr(value, "consts", ())))
        return _describe(getattr(value, "jaxpr", value), orders, outermost=False), constants
    if isinstance(value, tuple | list):
        return tuple(_describe_parameter(item, orders) for item in value)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    return value


def _as_tangent(x: Any) -> Any:
    return x if jax.numpy.issubdtype(x.dtype, np.inexact) else np.zeros(x.shape, jax.dtypes.float0)


def _describe_rule(equation: core.JaxprEqn, orders: int) -> Hashable:
    """A custom derivative is a new closure in each trace, and may read anything, so it is traced too."""
    if not orders or _LIBRARY_RULE.search(source := rule_source(equation)):
        return orders and source

    def derivative(*everything: Any) -> Any:
        closed_over, inputs = everything[: equation.params["num_consts"]], everything[equation.params["num_consts"] :]

        def outputs(*inputs: Any) -> list[Any]:
            return apply_equation(equation, [*closed_over, *inputs])

        if equation.primitive.name == "custom_jvp_call":
            return jax.jvp(outputs, inputs, tuple(map(_as_tangent, inputs)))
        values, pull_back = jax.vjp(outputs, *inputs)
        return values, pull_back(list(map(_as_tangent, values)))

    try:
        return _describe_parameter(jax.make_jaxpr(derivative)(*(atom.aval for atom in equation.invars)), orders - 1)
    except Exception:  # the rule may serve some inputs only, so nothing is known of it
        return object()


def _describe(jaxpr: core.Jaxpr, orders: int = 2, outermost: bool = True) -> Hashable:
    """A value that is equal for two jaxprs only if they compute the same, with so many ``orders`` of derivatives."""
    names = {variable: index for index, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    steps: list[Hashable] = [tuple(variable.aval for variable in names)]

    def name(atom: Any) -> Hashable:
        return _describe_parameter(np.asarray(atom.val)) if isinstance(atom, core.Literal) else names[atom]

    for equation in jaxpr.eqns:
        inputs = tuple(
            None if outermost and _is_setting(equation, position) else name(atom)
            for position, atom in enumerate(equation.invars)
        )
        parameters = equation.params
        if equation.primitive.name.startswith(("custom_jvp", "custom_vjp")):
            parameters = {"call_jaxpr": parameters["call_jaxpr"], "rule": _describe_rule(equation, orders)}
        described = tuple((key, _describe_parameter(value, orders)) for key, value in parameters.items())
        steps.append((equation.primitive, inputs, described))
        for variable in equation.outvars:
            names[variable] = len(names)
    return (*steps, tuple(map(name, jaxpr.outvars)))


@dataclass(frozen=True)
class _Program:
    """The operations of a traced function, compared by what they do."""

    description: Hashable
    input_tree: Any
    output_tree: Any
    check_indices: bool
    variables: list[core.Var] = field(compare=False)
    equations: list[core.JaxprEqn] = field(compare=False)
    outputs: list[Any] = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """A function as it stood when traced. It is a pytree, so compiled functions take it as an argument."""

    program: _Program = field(metadata={"static": True})
    arrays: list[Any]
    settings: Any

    def __call__(self, *args: Any) -> Any:
        outputs = self._run(args, marking_step if self.program.check_indices else apply_equation)
        return self.program.output_tree.unflatten(map(marks_as_nan, outputs))

    def has_bad_index(self, *args: Any) -> jax.Array:
        """Whether any output for these arguments depends on an index out of range. It can be compiled and mapped."""
        return any_marked(self._run(args, marking_step))

    def _run(self, args: Any, step: Step) -> list[Any]:
        values = dict(zip(self.program.variables, [*self.arrays, *jax.tree.leaves(args)], strict=True))
        settings = iter(self.settings)

        def with_settings(equation: core.JaxprEqn, inputs: list[Any]) -> list[Any]:
            return step(equation, [next(settings) if _is_setting(equation, i) else x for i, x in enumerate(inputs)])

        return run_equations(self.program.equations, values, self.program.outputs, with_settings)

    def operations(self) -> list[str]:
        """The names of the operations in order, with what a call or a loop holds in its place."""
        steps = (step for equation in self.program.equations for step in within(equation))
        return [step.primitive.name for step in steps if not any(j.eqns for j in core.jaxprs_in_params(step.params))]

    @property
    def calls_python(self) -> bool:
        """Whether the function calls back into Python, which may be impossible to vectorise."""
        return not {"pure_callback", "io_callback", "buffer_callback"}.isdisjoint(self.operations())

    def sources(self, *names: Any, unchanged: bool = False) -> Any:
        """For each output, the set of inputs that it depends on.

        ``names`` is a pytree like the arguments, with a name in place of each array. With ``unchanged``,
        only inputs that reach the output with nothing but their shape or type altered are counted.
        """
        inputs = self.program.variables[len(self.arrays) :]
        found = {variable: {name} for variable, name in zip(inputs, jax.tree.leaves(names), strict=True)}

        def read(atom: Any) -> set[Any]:
            return set() if isinstance(atom, core.Literal) else found.get(atom, set())

        for equation in self.program.equations:
            if not unchanged or equation.primitive.name in _PURE_REARRANGEMENTS:
                found.update(dict.fromkeys(equation.outvars, set().union(*map(read, equation.invars))))
        return self.program.output_tree.unflatten(map(read, self.program.outputs))


def _mappable(equation: core.JaxprEqn) -> core.JaxprEqn:
    if equation.primitive.name == "pure_callback" and equation.params["vmap_method"] is None:
        return equation.replace(params=equation.params | {"vmap_method": "sequential"})  # written for one point
    return equation


def trace(function: Callable[..., Any], *examples: Any, check_indices: bool = False) -> Traced:
    """Take a snapshot of ``function`` for arguments with the shapes and types of ``examples``.

    JAX takes the nearest entry for an index that is out of range. With ``check_indices``, every float output that
    depends on such an entry is NaN, whatever the table's type and however deep in calls, branches and loops it is
    read. :meth:`Traced.has_bad_index` tells that NaN from any other, and also sees integer outputs:

    >>> rate = trace(lambda group: jax.numpy.array([1.0, 2.0, 3.0])[group], 0, check_indices=True)
    >>> float(rate(2)), float(rate(3)), bool(rate.has_bad_index(3))
    (3.0, nan, True)
    """
    # The fresh wrapper keeps JAX from answering with an earlier trace of the same function.
    closed, output = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)
    jaxpr = closed.jaxpr
    program = _Program(
        _describe(jaxpr),
        jax.tree.structure(examples),
        jax.tree.structure(output),
        check_indices,
        [*jaxpr.constvars, *jaxpr.invars],
        [_mappable(equation) for equation in jaxpr.eqns],
        list(jaxpr.outvars),
    )
    settings = [a.val for equation in jaxpr.eqns for i, a in enumerate(equation.invars) if _is_setting(equation, i)]
    # NumPy arrays are copied, because their owner may write to them later.
    arrays = [array if isinstance(array, jax.Array) else np.array(array) for array in closed.consts]
    return Traced(program, arrays, np.array(settings, dtype=float))
