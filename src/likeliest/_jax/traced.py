"""Snapshots of users' functions, which compile once for a structure and never go stale.

Caching compiled code by a function's identity goes wrong when the function reads a global that
later changes. So each public call traces the function afresh. The operations become the key of
JAX's compilation cache, and every number that the function read becomes an argument.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core

_PURE_REARRANGEMENTS = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze"}


def apply_equation(equation: core.JaxprEqn, inputs: Sequence[Any], **changed: Any) -> list[Any]:
    """Run one operation of a jaxpr on new inputs."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params | changed))
    return outputs if primitive.multiple_results else [outputs]


def run_jaxpr(closed: Any, arguments: Sequence[Any], step: Callable[[core.JaxprEqn, list[Any]], Any]) -> list[Any]:
    """Run a closed jaxpr, with ``step`` in place of :func:`apply_equation`."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, step(equation, [read(atom) for atom in equation.invars])))
    return [read(atom) for atom in jaxpr.outvars]


def _is_setting(equation: core.JaxprEqn, position: int) -> bool:
    """Whether an input is a written number that can become an argument; XLA simplifies written exponents."""
    atom: Any = equation.invars[position]
    is_exponent = equation.primitive.name == "pow" and position == 1
    is_scalar = isinstance(atom, core.Literal) and np.shape(atom.val) == ()
    return is_scalar and atom.aval.dtype == np.float64 and not is_exponent


def _describe_parameter(value: Any) -> Hashable:
    if hasattr(value, "eqns"):
        constants = tuple(map(_describe_parameter, getattr(value, "consts", ())))
        return _describe(getattr(value, "jaxpr", value), outermost=False), constants
    if isinstance(value, tuple | list):
        return tuple(map(_describe_parameter, value))
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    return value


def _describe(jaxpr: core.Jaxpr, outermost: bool = True) -> Hashable:
    """A value that is equal for two jaxprs only if they compute the same thing from their arguments."""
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
            # The derivative rules are new closures in each trace; the function that they belong to identifies them.
            parameters = {"call_jaxpr": parameters["call_jaxpr"]}
        steps.append((equation.primitive, inputs, tuple((k, _describe_parameter(v)) for k, v in parameters.items())))
        for variable in equation.outvars:
            names[variable] = len(names)
    return (*steps, tuple(map(name, jaxpr.outvars)))


@dataclass(frozen=True)
class _Program:
    """The operations of a traced function, compared by what they do."""

    description: Hashable
    input_tree: Any
    output_tree: Any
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
        values = dict(zip(self.program.variables, [*self.arrays, *jax.tree.leaves(args)], strict=True))
        settings = iter(self.settings)

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        for equation in self.program.equations:
            inputs = [next(settings) if _is_setting(equation, i) else read(a) for i, a in enumerate(equation.invars)]
            values.update(zip(equation.outvars, apply_equation(equation, inputs)))
        return self.program.output_tree.unflatten(map(read, self.program.outputs))

    def operations(self) -> list[str]:
        """The names of the operations in order, with what a call or a loop holds in its place."""

        def names(equation: core.JaxprEqn) -> list[str]:
            inner = [step for jaxpr in core.jaxprs_in_params(equation.params) for step in jaxpr.eqns]
            return [name for step in inner for name in names(step)] or [equation.primitive.name]

        return [name for equation in self.program.equations for name in names(equation)]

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


def _amended(equation: core.JaxprEqn, check_indices: bool) -> core.JaxprEqn:
    name, changes = equation.primitive.name, dict[str, Any]()
    if name == "gather" and check_indices and getattr(equation.outvars[0].aval, "dtype", None) == np.float64:
        changes = {"mode": jax.lax.GatherScatterMode.FILL_OR_DROP, "fill_value": np.nan}
    if name == "pure_callback" and equation.params["vmap_method"] is None:  # the user wrote it for one point
        changes = {"vmap_method": "sequential"}
    return equation.replace(params=equation.params | changes) if changes else equation


def trace(function: Callable[..., Any], *examples: Any, check_indices: bool = False) -> Traced:
    """Take a snapshot of ``function`` for arguments with the shapes and types of ``examples``.

    With ``check_indices``, an index that is out of range gives NaN, where JAX would take the nearest entry.
    """
    # The fresh wrapper keeps JAX from answering with an earlier trace of the same function.
    closed, output = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)
    jaxpr = closed.jaxpr
    program = _Program(
        _describe(jaxpr),
        jax.tree.structure(examples),
        jax.tree.structure(output),
        [*jaxpr.constvars, *jaxpr.invars],
        [_amended(equation, check_indices) for equation in jaxpr.eqns],
        list(jaxpr.outvars),
    )
    settings = [a.val for equation in jaxpr.eqns for i, a in enumerate(equation.invars) if _is_setting(equation, i)]
    # NumPy arrays are copied, because their owner may write to them later.
    arrays = [array if isinstance(array, jax.Array) else np.array(array) for array in closed.consts]
    return Traced(program, arrays, np.array(settings, dtype=float))
