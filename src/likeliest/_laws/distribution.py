"""A NumPyro distribution as a law."""

import copy
import functools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jax.tree_util import Partial

from likeliest._data.rows import Columns
from likeliest._jax.seeds import example_key
from likeliest._jax.traced import Traced, trace
from likeliest._laws import safe
from likeliest._laws.law import Law
from likeliest._laws.protocol import CannotSimulate, Sampler

VALUE = "value"
"""The name of the only column of a distribution's rows."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Parameters:
    """A distribution taken apart. As a function it is the log density."""

    structure: Any = field(metadata={"static": True})
    values: dict[str, Any]
    """By name: NumPyro orders its fields by their hashes, and compiled code must be the same in every process."""

    def rebuild(self) -> dist.Distribution:
        arrays = jax.tree.map(jax.numpy.asarray, self.values)
        return self.structure.unflatten(arrays[name] for name in _leaf_names(self.structure))

    def __call__(self, rows: Columns) -> jax.Array:
        return jax.vmap(functools.partial(_log_density_of_one, self.rebuild()))(rows[VALUE])


def read_distribution(distribution: dist.Distribution) -> Law:
    """One observation has the distribution's whole shape, batch axes included.

    NumPyro's own classes are wholly described by their parameters; any other is traced afresh.
    A class may offer its ``sample`` as a pytree through ``bulk_sampler``; otherwise one draw is traced and mapped.
    """
    shape = distribution.shape()
    leaves, structure = jax.tree.flatten(distribution)
    if _is_plain(structure):
        parameters = _Parameters(structure, dict(zip(_leaf_names(structure), map(_canonical, leaves))))
        draws = functools.partial(_plain_sampler, parameters)
        return Law({VALUE: shape}, parameters, draws, (), distribution, safe.lacks_constant(distribution))

    distribution = copy.copy(distribution)  # the sampler is traced later, if at all

    def sampler() -> Sampler:
        if "bulk_sampler" in vars(next(cls for cls in type(distribution).__mro__ if "sample" in vars(cls))):
            return Partial(_draw_in_bulk, distribution.bulk_sampler())
        return Partial(_draw_each, _trace_draw(distribution))

    density = trace(functools.partial(_log_density_of_one, distribution), np.zeros(shape))
    return Law(
        {VALUE: shape}, Partial(_score_each, density), sampler, (), distribution, safe.lacks_constant(distribution)
    )


@functools.lru_cache(maxsize=256)
def _leaf_names(structure: Any) -> list[str]:
    if structure.node_data() is None:
        return [""]
    cls, children = structure.node_data()[0], structure.children()
    fields = cls.gather_pytree_data_fields() if issubclass(cls, dist.Distribution) else ()
    names = fields if len(fields) == len(children) else range(len(children))
    return [f"{name}.{rest}" for name, child in zip(names, children) for rest in _leaf_names(child)]


def _log_density_of_one(distribution: dist.Distribution, x: jax.Array) -> jax.Array:
    return safe.log_density(distribution, x).sum()


def _canonical(leaf: Any) -> Any:
    """One type for 1, 1.0 and their NumPy and JAX forms, so that all share compiled code."""
    if type(leaf) in (int, float):
        return float(leaf)
    array = np.array(leaf)
    if array.dtype == bool:
        return array
    if array.ndim == 0:
        return float(array)
    return array if array.dtype.kind in "iu" else array.astype(float)


def _is_plain(structure: Any) -> bool:
    try:
        return _holds_only_numpyro(structure)
    except (ValueError, TypeError, AttributeError):  # it has arrays as static fields, or cannot be rebuilt
        return False


@functools.lru_cache(maxsize=256)
def _holds_only_numpyro(structure: Any) -> bool:
    if structure.node_data() is None:
        return True
    cls, static = structure.node_data()
    is_known = safe.is_from_numpyro(cls) or cls in (list, tuple, dict, type(None))
    is_data = all(isinstance(item, int | float | str) for item in jax.tree.leaves(static))
    is_plain = is_known and is_data and all(map(_holds_only_numpyro, structure.children()))
    return is_plain and jax.tree.structure(structure.unflatten([0.0] * structure.num_leaves)) == structure


def _trace_draw(distribution: dist.Distribution) -> Traced:
    failure = CannotSimulate(f"NumPyro cannot draw from this {type(distribution).__name__}.")
    try:
        draw = trace(functools.partial(safe.draw, distribution), example_key())
    except CannotSimulate:
        raise
    except Exception as error:  # whatever a user's sampler does, the scores stand
        raise failure from error
    if not (draw.sources("key") or safe.is_from_numpyro(type(distribution))):
        raise CannotSimulate(
            f"The sample method of {type(distribution).__name__} ignores its key; it must use jax.random."
        )
    return draw


_CAN_DRAW: set[Hashable] = set()


def _plain_sampler(parameters: _Parameters) -> Sampler:
    if parameters.structure not in _CAN_DRAW:
        _trace_draw(parameters.rebuild())
        _CAN_DRAW.add(parameters.structure)
    return Partial(_draw_together, parameters)


def _score_each(density: Traced, rows: Columns) -> jax.Array:
    return jax.vmap(density)(rows[VALUE])


def _draw_together(parameters: _Parameters, key: jax.Array, size: int, covariates: Columns) -> Columns:
    return {VALUE: safe.draw(parameters.rebuild(), key, (size,))}


def _draw_in_bulk(draw: Any, key: jax.Array, size: int, covariates: Columns) -> Columns:
    return {VALUE: draw(key, (size,))}


def _draw_each(draw: Traced, key: jax.Array, size: int, covariates: Columns) -> Columns:
    return {VALUE: jax.vmap(draw)(jax.random.split(key, size))}
