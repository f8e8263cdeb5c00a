"""Every use of a name that JAX or NumPyro does not promise to keep. Each has a test that fails when it moves."""

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax.extend import core


def is_traced(tree: Any) -> bool:
    """Whether a pytree holds a tracer, so that its numbers cannot be seen."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def eagerly() -> AbstractContextManager[Any]:
    """A block in which known values are computed at once, even while a caller is being traced."""
    return core.take_current_trace()


def scan_counts(equation: core.JaxprEqn) -> tuple[int, int]:
    """How many inputs of a ``scan`` are the same in each round, and how many more are carried."""
    if "ft_in" in equation.params:  # JAX 0.12
        fixed, carried, _ = map(len, equation.params["ft_in"].unpack())
        return fixed, carried
    return equation.params["num_consts"], equation.params["num_carry"]


def rule_source(equation: core.JaxprEqn) -> str:
    """The name, file and line of the rule of a ``custom_jvp`` operation, and nothing for any other."""
    rule = equation.params.get("jvp_jaxpr_fun")
    return rule.debug_info.func_src_info if rule else ""


def is_inside_scan(site: Mapping[str, Any]) -> bool:
    """Whether a site of a model's trace holds all the steps of NumPyro's ``scan``."""
    return bool(site.get("_control_flow_done"))


def without_validation(distribution: Any) -> Any:
    """A copy that does not check its values against its support."""
    unchecked = copy.copy(distribution)
    unchecked._validate_args = False
    return unchecked


def mask_of(distribution: Any) -> Any:
    """Where a masked distribution counts."""
    return distribution._mask
