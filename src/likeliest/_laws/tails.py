"""The log probability below, above and between points, with its digits kept far into the tails.

The distributions here are the parts that ``safe`` hands to a formula, so their ``log_prob`` is safe.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax, nn
from jax.scipy.special import betainc, erf, erfc, gammainc, gammaincc, log_ndtr
from numpyro.distributions import constraints, transforms

from likeliest._laws import saddle
from likeliest._laws.supports import MIXTURE, bounds, is_discrete, only_where, simple_steps, true_support, unwrap

Tails = tuple[Array, Array]
"""log P(X <= x) and log P(X > x)."""

TRUNCATED = (
    dist.LeftTruncatedDistribution,
    dist.RightTruncatedDistribution,
    dist.TwoSidedTruncatedDistribution,
    dist.LeftTruncatedGamma,
    dist.RightTruncatedGamma,
    dist.TwoSidedTruncatedGamma,
)
_LEAST_FROM_A_CDF, _LEAST_FROM_A_TAIL = 1e-8, 1e-280
_NARROW = 1e-5


def log_tails(d: Any, x: Array) -> Tails:
    """The log probabilities of a scalar law up to ``x`` and beyond it."""
    d = unwrap(d, masks=False)
    x = jnp.asarray(x, float) + jnp.zeros(d.batch_shape)
    family = next(cls for cls in type(d).__mro__ if "cdf" in vars(cls))
    if family is dist.TransformedDistribution:
        return _transformed(d.base_dist, simple_steps(d.transforms), x)
    if family is MIXTURE:
        return _mixture(d, x)
    inside = functools.partial(_FORMULAS.get(family, _from_cdf), d)
    return _within(true_support(d) or constraints.real, jnp.floor(x) if is_discrete(d) else x, inside)


def log_mass(d: Any, low: Any, high: Any) -> Array:
    """log P(low < X <= high). An end that is None is absent."""
    if low is None or high is None:
        return log_tails(d, high)[0] if low is None else log_tails(d, low)[1]
    (below_low, above_low), (below_high, above_high) = log_tails(d, low), log_tails(d, high)
    is_upper = below_low > above_low
    outer, inner = jnp.where(is_upper, above_low, below_high), jnp.where(is_upper, above_high, below_low)
    gap = jnp.where(inner == -jnp.inf, jnp.inf, outer - inner)
    if is_discrete(d):
        return outer + nn.log1mexp(gap)
    is_narrow = (gap < _NARROW) & jnp.isfinite(high - low)  # the difference has lost its digits
    middle = only_where(is_narrow, (low + high) / 2, d)
    by_midpoint = d.log_prob(middle) + jnp.log(jnp.where(is_narrow, high - low, 1.0))
    return jnp.where(is_narrow, by_midpoint, outer + nn.log1mexp(jnp.where(is_narrow, 1.0, gap)))


def bisect(is_past: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The least float above ``low`` at which ``is_past`` holds, or else ``high``. Equal ends cost nothing."""

    def in_order(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ (2**63 - 1), bits)

    def as_float(rank: Array) -> Array:
        return lax.bitcast_convert_type(in_order(rank), float)

    def halve(ranks: tuple[Array, ...]) -> tuple[Array, ...]:
        middle = (ranks[0] >> 1) + (ranks[1] >> 1) + (ranks[0] & ranks[1] & 1)
        past = is_past(as_float(middle))
        return jnp.where(past, ranks[0], middle), jnp.where(past & (middle > ranks[0]), middle, ranks[1])

    ranks = tuple(in_order(lax.bitcast_convert_type(end, jnp.int64)) for end in (low, high))
    return as_float(lax.while_loop(lambda ranks: (ranks[0] + 1 < ranks[1]).any(), halve, ranks)[1])


def _within(support: constraints.Constraint, x: Array, tails: Callable[[Array], Tails]) -> Tails:
    low, high = bounds(support)
    is_below, is_above = x < low if support.is_discrete else x <= low, x >= high
    below, above = tails(jnp.where(is_below | is_above, support.feasible_like(x), x))
    return (
        jnp.where(is_below, -jnp.inf, jnp.where(is_above, 0.0, below)),
        jnp.where(is_below, 0.0, jnp.where(is_above, -jnp.inf, above)),
    )


def _transformed(base: Any, steps: list[Any], y: Array) -> Tails:
    if not steps:
        return log_tails(base, y)
    *earlier, last = steps

    def inside(y: Array) -> Tails:
        below, above = _transformed(base, earlier, last.inv(y))
        return jnp.where(last.sign < 0, above, below), jnp.where(last.sign < 0, below, above)

    return inside(y) if isinstance(last, transforms.AffineTransform) else _within(last.codomain, y, inside)


def _mixture(d: Any, x: Array) -> Tails:
    if isinstance(d, dist.MixtureGeneral):
        parts = jnp.stack([jnp.stack(log_tails(part, x)) for part in d.component_distributions], -1)
    else:
        parts = jnp.stack(log_tails(d.component_distribution, x[..., None]))
    below, above = nn.logsumexp(nn.log_softmax(d.mixing_distribution.logits) + parts, -1)
    return below, above


def _from_cdf(d: Any, x: Array) -> Tails:
    below = d.cdf(x)
    return _logs(d, x, below, 1 - below, _LEAST_FROM_A_CDF)


def _logs(d: Any, x: Array, below: Array, above: Array, least: float = _LEAST_FROM_A_TAIL) -> Tails:
    """The logs of two tails. One under ``least`` is taken from the density, and how fast it falls, instead.

    That is exact for exponential and power tails, and within 2 / z^4 of a normal one.
    """
    if is_discrete(d):
        return jnp.log(below), jnp.log(above)
    is_lower, is_far = below < above, jnp.minimum(below, above) < least
    point = only_where(is_far, x, d)

    def reach_at(x: Array) -> Array:
        return 1 / jnp.where(is_far, jax.jvp(d.log_prob, (x,), (jnp.ones_like(x),))[1], jnp.inf)

    reach = reach_at(point)
    growth = 1 + 100 * (reach_at(point + reach / 100) - reach) / jnp.where(is_far, reach, 1.0)
    low, high = bounds(true_support(d))
    to_edge = jnp.where(is_lower, x - low, high - x)
    width = jnp.where(to_edge < 1e-4 * jnp.abs(reach), to_edge, jnp.abs(reach / growth))
    far, least_tail = d.log_prob(point) + jnp.log(jnp.where(is_far, width, 1.0)), jnp.minimum(below, above)
    is_better = is_far & (jnp.abs(jnp.exp(far) - least_tail) < 1e-15)  # a wider gap is not the CDF's rounding
    small = jnp.where(is_better, far, jnp.log(jnp.where(is_better, 1.0, jnp.where(is_lower, below, above))))
    large = nn.log1mexp(-small)
    return jnp.where(is_lower, small, large), jnp.where(is_lower, large, small)


def _normal(z: Array) -> Tails:
    return log_ndtr(z, series_order=8), log_ndtr(-z, series_order=8)


def _of_hazard(total_hazard: Array) -> Tails:
    return nn.log1mexp(total_hazard), -total_hazard


def _gamma(d: Any, x: Array) -> Tails:
    is_huge = d.concentration > 1e7  # JAX's series is then slow and inexact, and the cube root is all but normal
    a, z = jnp.where(is_huge, 1.0, d.concentration), d.rate * x
    root = 3 * jnp.sqrt(d.concentration) * (jnp.expm1(jnp.log(z / d.concentration) / 3) + 1 / (9 * d.concentration))
    below, above = jnp.where(is_huge, jnp.exp(jnp.stack(_normal(root))), jnp.stack([gammainc(a, z), gammaincc(a, z)]))
    return _logs(d, x, below, above)


def _beta(d: Any, x: Array) -> Tails:
    a, b = d.concentration1, d.concentration0
    x = jnp.where(a + b > 1e8, jnp.nan, x)  # JAX's function has no digits left
    return _logs(d, x, betainc(a, b, x), betainc(b, a, 1 - x))


def _student(d: Any, x: Array) -> Tails:
    z, df = (x - d.loc) / d.scale, jnp.minimum(d.df, 1e100)
    is_central, is_huge = jnp.abs(z) < 1e-3, df > 1e5  # the incomplete beta function is inexact at both
    size = jnp.where(is_central, 1.0, jnp.abs(z))
    moderate = jnp.where(is_huge, 1.0, df)
    as_normal = jnp.sqrt(jnp.abs(df - 0.5) * jnp.log1p(size**2 / df) / 2)
    tail = jnp.where(is_huge, erfc(as_normal), betainc(moderate / 2, 0.5, moderate / (moderate + size**2))) / 2
    central = z * jnp.exp(saddle.log_rise(df / 2, 0.5)) / jnp.sqrt(2 * jnp.pi)
    below = jnp.where(is_central, 0.5 + central, jnp.where(z < 0, tail, 1 - tail))
    return _logs(d, x, below, jnp.where(is_central | (z < 0), 1 - below, tail))


def _as_part(d: dist.Distribution, log_prob: Callable[[Array], Array]) -> Any:
    d.log_prob = log_prob
    return d


def _poisson(d: Any, count: Array) -> Tails:
    """More than ``count`` events come in time if the wait for the next one is short."""
    wait = _as_part(dist.Gamma(count + 1), functools.partial(saddle.gamma, count + 1, 1.0))
    return log_tails(wait, d.rate)[::-1]


def _negative_binomial(d: Any, count: Array) -> Tails:
    chance = _as_part(
        dist.Beta(count + 1, d.concentration), lambda p: saddle.beta(count + 1, d.concentration, p, 1 - p)
    )
    return log_tails(chance, 1 / (1 + d.rate))[::-1]


def _truncated(d: Any, x: Array) -> Tails:
    low, high = getattr(d, "low", None), getattr(d, "high", None)
    total = log_mass(d.base_dist, low, high)
    return log_mass(d.base_dist, low, x) - total, log_mass(d.base_dist, x, high) - total


def _error_functions(z: Array) -> tuple[Array, Array]:
    return erf(z / jnp.sqrt(2)), erfc(z / jnp.sqrt(2))


_FORMULAS: dict[type, Callable[[Any, Array], Tails]] = {
    dist.Normal: lambda d, x: _normal((x - d.loc) / d.scale),
    dist.Logistic: lambda d, x: (nn.log_sigmoid((x - d.loc) / d.scale), nn.log_sigmoid((d.loc - x) / d.scale)),
    dist.Exponential: lambda d, x: _of_hazard(d.rate * x),
    dist.Weibull: lambda d, x: _of_hazard((x / d.scale) ** d.concentration),
    dist.Gompertz: lambda d, x: _of_hazard(d.concentration * jnp.expm1(d.rate * x)),
    dist.Gumbel: lambda d, x: _of_hazard(jnp.exp((d.loc - x) / d.scale))[::-1],
    dist.HalfNormal: lambda d, x: _logs(d, x, *_error_functions(x / d.scale)),
    dist.Levy: lambda d, x: _logs(d, x, *_error_functions(jnp.sqrt(d.scale / (x - d.loc)))[::-1]),
    dist.Gamma: _gamma,
    dist.Beta: _beta,
    dist.StudentT: _student,
    dist.Poisson: _poisson,
    dist.GammaPoisson: _negative_binomial,
    **dict.fromkeys(TRUNCATED, _truncated),
}
