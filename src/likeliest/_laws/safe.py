"""The log density and draws of any NumPyro distribution, right inside, on and beyond the edges of its support.

NumPyro's own methods do the work wherever they can. They are handed a copy of the distribution
whose parts are made safe in the same way, so mixtures and other compounds need no code here.
"""

import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import xlogy
from numpyro.distributions import constraints, transforms
from numpyro.distributions.util import sum_rightmost

from likeliest._jax.private import without_validation
from likeliest._jax.seeds import as_standard_key
from likeliest._laws.families import CENSORED, FORMULAS, formula_of, log_class_chances
from likeliest._laws.samplers import SAMPLERS
from likeliest._laws.supports import MIXTURE, bounds, contains, is_discrete, simple_steps, unwrap
from likeliest._laws.supports import true_support as true_support
from likeliest._laws.tails import log_tails

# Their parts know the support; what they declare themselves can be too narrow.
_COMPOUNDS = (
    dist.ExpandedDistribution,
    dist.Independent,
    dist.MaskedDistribution,
    dist.MixtureGeneral,
    MIXTURE,
    dist.TransformedDistribution,
    dist.Unit,
    dist.HurdleProbs,
    dist.ZeroInflatedProbs,
    dist.ZeroInflatedLogits,
    *CENSORED,
)


def log_density(distribution: dist.Distribution, x: Array) -> Array:
    """``distribution.log_prob(x)`` in float64, with -inf outside the closed support."""
    x = jnp.asarray(x, dtype=float)
    safe = _with_safe_parts(distribution)
    family = _owner(safe, "log_prob", FORMULAS)
    try:
        value = FORMULAS[family](safe, x) if family in FORMULAS else _own_log_density(safe, x)
    except NotImplementedError as error:  # such as a censored law whose base has no CDF
        raise TypeError(
            f"The density of this {type(safe).__name__} cannot be computed: it, or a part of it, has no log_prob or "
            f"cdf. {error}".strip()
        ) from error
    if not (family in _COMPOUNDS or safe.support is None):
        value = jnp.where(contains(safe.support, x), value, -jnp.inf)
    return jnp.where(_has_bad_parameter(safe), jnp.nan, value)


def cdf(distribution: dist.Distribution, x: Array) -> Array:
    """P(X <= x) for a scalar law. Raises ``NotImplementedError`` if it has none."""
    return jnp.exp(log_tails(_safe_part(distribution), x)[0])


def _own_log_density(distribution: dist.Distribution, x: Array) -> Array:
    try:
        return type(distribution).log_prob(distribution, x)
    except (TypeError, IndexError) as error:
        if is_discrete(distribution) and x.dtype == float:  # it may index with the value, as it can in NumPyro
            return _own_log_density(distribution, x.astype(int))
        raise TypeError(
            f"The log_prob of {type(distribution).__name__} cannot be compiled: {str(error).splitlines()[0]} "
            "Its parameters must be numbers or arrays, not lists, and it must compute with jax.numpy."
        ) from error


def _has_bad_parameter(distribution: dist.Distribution) -> Any:
    """NumPyro checks parameters only when it can see their values, which under tracing it cannot."""
    bad: Any = False
    for name, constraint in distribution.arg_constraints.items():
        value = vars(distribution).get(name)
        if isinstance(value, jax.Array | np.ndarray | int | float) and not constraints.is_dependent(constraint):
            if isinstance(constraint, type(constraints.simplex)):
                bad |= ~contains(constraint, jnp.asarray(value))
            elif bounds(constraint) != (-np.inf, np.inf):
                low, high = bounds(constraint)
                bad |= jnp.any((value < low) | (value > high), tuple(range(-constraint.event_dim, 0)))
    if isinstance(distribution, dist.Uniform):
        bad |= distribution.low > distribution.high
    return bad if jnp.ndim(bad) <= len(distribution.batch_shape) else jnp.any(bad)


def draw(distribution: dist.Distribution, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
    """``distribution.sample(key, sample_shape)`` in float64."""
    return jnp.asarray(_draw_own_type(distribution, key, sample_shape), dtype=float)


def _draw_own_type(distribution: dist.Distribution, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
    if isinstance(distribution, CENSORED):
        raise NotImplementedError("which observations are censored is not part of the distribution")
    safe = _with_safe_parts(distribution)
    family = _owner(safe, "sample", SAMPLERS)
    if family in SAMPLERS:
        return SAMPLERS[family](safe, key, safe.shape(sample_shape))
    return type(safe).sample(safe, key if is_from_numpyro(family) else as_standard_key(key), sample_shape)


def _owner(distribution: dist.Distribution, method: str, replaced: Collection[type]) -> type:
    """The nearest class that defines a method or has it replaced here, so a user's override is respected."""
    return next(cls for cls in type(distribution).__mro__ if cls in replaced or method in vars(cls))


def is_from_numpyro(cls: type) -> bool:
    """Whether NumPyro defines this class."""
    return cls.__module__.startswith("numpyro.")


def is_proper(distribution: dist.Distribution) -> bool:
    """False for a density that lacks its constant, and for a mask, which is a way of writing a flat prior."""
    return not (lacks_constant(distribution) or isinstance(unwrap(distribution, masks=False), dist.MaskedDistribution))


def lacks_constant(distribution: Any) -> bool:
    """Whether the density of the distribution, or of one of its parts, does not integrate to 1."""
    if type(distribution) in (list, tuple):
        return any(map(lacks_constant, distribution))
    return isinstance(distribution, dist.Distribution) and (
        isinstance(distribution, dist.ImproperUniform)
        or getattr(distribution, "lacks_constant", False)
        or any(map(lacks_constant, vars(distribution).values()))
    )


def _widen(value: Any) -> Any:
    """A float parameter in float64."""
    if getattr(value, "dtype", None) in (np.float16, np.float32, jnp.bfloat16):
        return jnp.asarray(value, dtype=float)
    return value


def _with_safe_parts(distribution: dist.Distribution) -> Any:
    safe = without_validation(distribution)
    vars(safe).update({name: _safe_part(value) for name, value in vars(safe).items()})
    for name, constraint in safe.arg_constraints.items():
        value = vars(safe).get(name)
        is_integer = type(value) is int or (hasattr(value, "dtype") and value.dtype.kind == "i")
        if is_integer and not constraints.is_dependent(constraint) and not constraint.is_discrete:
            setattr(safe, name, value * 1.0)  # JAX cannot differentiate xlogy with an integer argument
    return safe


def _safe_part(value: Any) -> Any:
    if isinstance(value, dist.Distribution):
        part = _with_safe_parts(value)
        part.log_prob = functools.partial(log_density, value)
        part.sample = functools.partial(_draw_own_type, value)
        if isinstance(value, dist.CategoricalProbs):
            part.logits = log_class_chances(part)  # a mixture's weight of 0 stays 0
        return part
    if isinstance(value, transforms.AffineTransform):
        return jax.tree.map(_widen, value)
    if type(value) in (list, tuple):
        return type(value)(map(_safe_part, value))
    return _widen(value)


@formula_of(dist.TransformedDistribution)
def _transformed(d: Any, y: Array) -> Array:
    """Change of variables, asking the base for the support: a transform's codomain is often too wide."""
    steps, base = simple_steps(d.transforms), d.base_dist
    folds = isinstance(steps[0], transforms.PowerTransform) and unwrap(base).support is constraints.real
    if folds or any(isinstance(step, transforms.AbsTransform) for step in steps):
        raise ValueError(
            "A power or absolute value of a variable that can be negative is not one-to-one, so NumPyro's density "
            "would be wrong. Apply FoldedDistribution to the base first."
        )
    x, event_dim, log_jacobian, outside = y, d.event_dim, 0.0, 0
    for step in reversed(steps):
        spare_dims = event_dim - step.codomain.event_dim
        if not isinstance(step, transforms.AffineTransform):
            outside += sum_rightmost(~contains(step.codomain, x), spare_dims)
        image, x = x, step.inv(x)
        if isinstance(step, transforms.PowerTransform):  # NumPyro's is 0/0 at the origin
            stretch = jnp.log(jnp.abs(step.exponent)) + xlogy(step.exponent - 1.0, x)
        else:
            stretch = step.log_abs_det_jacobian(x, image)
        log_jacobian += sum_rightmost(stretch, spare_dims)
        event_dim = step.domain.event_dim + spare_dims

    discrete = is_discrete(base)
    if all(step.domain.event_dim == 0 for step in steps) and base.support is not None:
        # Rounding in the inverse must not push an edge, or a point with mass, off the base's support.
        nearest = jnp.round(x) if discrete else jnp.clip(x, *bounds(base.support))
        if discrete or type(base) not in _COMPOUNDS:
            miss = jnp.abs(functools.reduce(lambda value, step: step(value), steps, nearest) - y)
            x = jnp.where(miss <= (1e-12 * jnp.abs(y) if discrete else 0), nearest, x)
    value = sum_rightmost(base.log_prob(x), event_dim - base.event_dim)
    return jnp.where((outside > 0) | (value == -jnp.inf), -jnp.inf, value if discrete else value - log_jacobian)
