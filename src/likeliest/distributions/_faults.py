"""What is wrong with a user's function, found in compiled code and raised as soon as its numbers are known."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from likeliest._jax.private import is_traced


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fault:
    message: str = field(metadata={"static": True})
    is_found: Array
    figures: list[Array]


def fault_where(mask: Array, message: str, *figures: Any) -> Fault:
    """The message is filled in with the figures at the first place where the mask holds."""
    mask, *arrays = map(jnp.ravel, jnp.broadcast_arrays(mask, *lax.stop_gradient(figures)))
    return Fault(message, mask.any(), [array[mask.argmax()] for array in arrays])


def any_found(faults: Sequence[Fault]) -> Array:
    return jnp.stack([fault.is_found for fault in faults]).any()


def refuse(faults: Sequence[Fault], value: Any = None, error: type[Exception] = ValueError) -> Any:
    """``value``, unless a fault is found. Compiled code raises when it runs, and JAX wraps the error in its own."""
    if not is_traced(faults):
        _raise_first(faults, error)
        return value

    def report(is_found: Array) -> Array:
        return jax.pure_callback(_raise_first, jax.ShapeDtypeStruct((), bool), faults, vmap_method="broadcast_all")

    # Under vmap a conditional would always call Python; a loop does so only if some element needs it.
    return jnp.where(lax.while_loop(lambda is_found: is_found, report, any_found(faults)), jnp.nan, value)


def _raise_first(faults: Sequence[Fault], error: type[Exception] = ValueError) -> np.ndarray:
    for fault in faults:
        for place in np.flatnonzero(fault.is_found):
            raise error(fault.message.format(*(np.ravel(figure)[place] for figure in fault.figures)))
    return np.asarray(faults[0].is_found)
