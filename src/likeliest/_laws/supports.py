"""Where a NumPyro distribution has its mass, which is not always where it declares."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints, transforms

(MIXTURE,) = dist.MixtureGeneral.__bases__
"""The class that holds the methods of both kinds of mixture."""
_SIMPLEX_SLACK = 2e-3  # proportions are often rounded to three or four decimals


def unwrap(distribution: dist.Distribution, masks: bool = True) -> Any:
    """What lies inside a distribution's reshapings, and its masks too unless ``masks`` is false."""
    wrappers = (dist.ExpandedDistribution, dist.Independent, *[dist.MaskedDistribution] * masks)
    while type(distribution) in wrappers:
        distribution = distribution.base_dist
    return distribution


def simple_steps(steps: list[Any]) -> list[Any]:
    """A list of transforms with its compositions taken apart."""
    nested = (simple_steps(step.parts) if isinstance(step, transforms.ComposeTransform) else [step] for step in steps)
    return [step for group in nested for step in group]


def is_discrete(distribution: dist.Distribution) -> bool:
    """Whether the distribution puts all its mass on separate points.

    The declared support does not say: a transformed count, a point mass and a mixture of them can declare the line.
    """
    d = unwrap(distribution)
    if isinstance(d, dist.TransformedDistribution):
        return is_discrete(d.base_dist)
    if isinstance(d, dist.MixtureGeneral):
        return all(map(is_discrete, d.component_distributions))
    if isinstance(d, dist.MixtureSameFamily):
        return is_discrete(d.component_distribution)
    return isinstance(d, dist.Delta) or (d.support is not None and d.support.is_discrete)


def true_support(distribution: dist.Distribution) -> constraints.Constraint:
    """The support, also of a shifted or rescaled law, for which NumPyro declares the whole line."""
    core = unwrap(distribution)
    if type(core) is dist.Levy:  # it forgets its support when it is rebuilt
        return constraints.greater_than(core.loc)
    if type(core) is dist.TransformedDistribution and all(
        type(step) is transforms.AffineTransform for step in core.transforms
    ):
        low, high = bounds(true_support(core.base_dist))
        are_finite = [not (isinstance(end, float) and np.isinf(end)) for end in (low, high)]
        ends = [functools.reduce(lambda value, step: step(value), core.transforms, end) for end in (low, high)]
        if all(are_finite):
            return constraints.interval(jnp.minimum(*ends), jnp.maximum(*ends))
        scales = [step.scale for step in core.transforms]
        if any(are_finite) and all(isinstance(scale, int | float) for scale in scales):
            is_lower = are_finite[0] == (np.prod(scales) > 0)
            return (constraints.greater_than if is_lower else constraints.less_than)(ends[are_finite.index(True)])
    return distribution.support


def only_where(wanted: Array, x: Array, distribution: dist.Distribution) -> Array:
    """``x`` where it is wanted, and elsewhere a point of the support, which cannot spoil a gradient."""
    return jnp.where(wanted, x, (true_support(distribution) or constraints.real).feasible_like(x))


def bounds(support: constraints.Constraint) -> tuple[Any, Any]:
    """The least and greatest value of each coordinate."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if isinstance(support, type(constraints.boolean)):
        return 0.0, 1.0
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def contains(support: constraints.Constraint, x: Array) -> Array:
    """Whether ``x`` lies in the closure of a support: the formula decides what happens on an edge."""
    if isinstance(support, constraints.independent):
        axes = tuple(range(-support.reinterpreted_batch_ndims, 0))
        return contains(support.base_constraint, x).all(axes)
    if isinstance(support, type(constraints.simplex)):
        return (x >= 0).all(-1) & (jnp.abs(x.sum(-1) - 1) < _SIMPLEX_SLACK)
    if isinstance(support, constraints.multinomial):
        return support(x) & (x == jnp.floor(x)).all(-1)
    if not (hasattr(support, "lower_bound") or hasattr(support, "upper_bound")):
        return support(x)
    low, high = bounds(support)
    inside = (x >= low) & (x <= high) & jnp.isfinite(x)
    return inside & (x == jnp.floor(x)) if support.is_discrete else inside
