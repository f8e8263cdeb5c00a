"""The integral of a target density, in JAX, so that it follows a model's latents and has their gradient.

Each rule chooses its nodes with the gradient stopped, and then sums the target over them.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from likeliest.distributions._faults import Fault, fault_where
from likeliest.distributions._pair import Chart, Pair, take
from likeliest.distributions._staging import set_up, with_gradient_of

_OUTWARD = np.array([0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128, 200, 1000])
_PIECES = 4
_PILOT = 2**13  # with 17 nodes between each two, a spike at the least usable acceptance rate is seldom missed
MOST_ERROR = 0.1
_SUMMITS = 8
_NOTHING = -1e300  # the log of no mass, where -inf would make a NaN

UNDEFINED = (
    "log_density is NaN at {:.6g}, which the proposal can draw. Use jnp.where to make it -inf outside the law's "
    "support, or give a proposal with that support."
)
_EMPTY = "log_density is -inf wherever it was tried, so nothing would be accepted. Give a proposal that covers it."
_INACCURATE = (
    "The integral of exp(log_density) cannot be found: its relative error is {:.2g}. It may be infinite; if it is "
    "not, give a proposal that is closer to the target and has heavier tails."
)


class Integral(NamedTuple):
    """For each law of the batch: the log integral, its error, and what the nodes showed."""

    log_value: Array
    error: Array
    is_random: Array
    summits: Array
    """Points at which the target is high against the proposal."""
    log_peak: Array
    faults: list[Fault]


class _Sum(NamedTuple):
    x: Array
    log_value: Array
    error: Array


@functools.cache
def _clenshaw_curtis(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1]. They include the ends, so a jump anywhere in a cell is seen."""
    nodes = -np.cos(np.linspace(0, np.pi, count))
    weights = np.linalg.solve(np.polynomial.legendre.legvander(nodes, count - 1).T, np.eye(count)[0])
    return (1 + nodes) / 2, weights


def _total(log_terms: Array) -> Array:
    return jax.nn.logsumexp(log_terms, 0)


def _shares(log_terms: Array) -> Array:
    return lax.stop_gradient(jax.nn.softmax(log_terms, 0))


def _on_chart(pair: Pair, chart: Chart, t: Array) -> tuple[Array, Array]:
    """The points at ``t`` and the log integrand, whose overflow far out does not reach the gradient."""
    fixed_pair, fixed_chart = lax.stop_gradient((pair, chart))
    x, stretch = fixed_chart.point(t)
    fixed = fixed_pair.log_target(x) + stretch.sum(-1)
    matters = fixed > fixed.max(0) - 50
    moving, stretch = chart.point(jnp.where(matters[..., None], t, take(t, fixed.argmax(0)[None])))
    return x, jnp.where(matters, pair.log_target(moving) + stretch.sum(-1), fixed)


def _adaptive(pair: Pair, draws: Array, thorough: bool) -> _Sum:
    """Start from cells between the proposal's draws, and split those with the largest errors."""
    splits, rounds, tolerance = (64, 28, 1e-11) if thorough else (3, 16, 1e-8)
    chart = Chart.around(pair, draws)
    fixed_pair, fixed_chart = lax.stop_gradient((pair, chart))
    (nodes, weights), coarse = _clenshaw_curtis(17), np.zeros(17)
    coarse[::2] = _clenshaw_curtis(9)[1]

    def nodes_of(start: Array, width: Array) -> Array:
        return (start + width * nodes[:, None, None]).reshape(-1, start.shape[1], 1)

    def cells(start: Array, width: Array) -> Array:
        """The start, width, log mass and log error of each."""
        x, stretch = fixed_chart.point(nodes_of(start, width))
        values = (fixed_pair.log_target(x) + stretch[..., 0]).reshape(-1, *start.shape)
        peak = values.max(0).clip(_NOTHING)
        sums = jnp.tensordot(np.stack([weights, weights - coarse]), jnp.exp(values - peak), 1)
        return jnp.stack([start, width, *(jnp.log(jnp.abs(sums) * width) + peak)], -1)

    def error_of(table: Array) -> Array:
        return jnp.exp(_total(table[..., 3]) - _total(table[..., 2]))

    def refine(state: tuple[Array, Array]) -> tuple[Array, Array]:
        used, table = state
        errors = table[..., 3] - table[..., 3].max(0)
        worst = lax.top_k(errors.T.astype(np.float32), splits)[1].T  # XLA would sort 64-bit floats in full
        start, width = take(table, worst)[..., 0], take(table, worst)[..., 1] / _PIECES
        starts = (start + width * np.arange(_PIECES)[:, None, None]).reshape(-1, start.shape[1])
        new = cells(starts, jnp.tile(width, (_PIECES, 1)))
        table = table.at[worst, np.arange(start.shape[1])].set(new[:splits])
        return used + len(new) - splits, lax.dynamic_update_slice_in_dim(table, new[splits:], used, 0)

    inner, outward = jnp.sort(fixed_chart.place(draws), 0), _OUTWARD[:, None, None]
    edges = fixed_chart.within_floats(jnp.concatenate([inner[:1] - outward[::-1], inner, inner[-1:] + outward]))[..., 0]
    first = cells(edges[:-1], jnp.diff(edges, axis=0))
    empty = jnp.broadcast_to(np.array([0, 0, -np.inf, -np.inf]), (rounds * splits * (_PIECES - 1), *first.shape[1:]))
    table = lax.while_loop(
        lambda state: (state[0] < len(state[1])) & (error_of(state[1]) > tolerance).any(),
        refine,
        (jnp.array(len(first)), jnp.concatenate([first, empty])),
    )[1]
    t, inside = nodes_of(table[..., 0], table[..., 1]), _total(table[..., 2])
    # The ends, and two points behind each, moved onto floats since those are sparse beside a bound.
    ends = jnp.stack([edges[0], edges[-1]])[..., None] + np.outer([0, 2, 4], [1, -1])[..., None, None]
    probes = fixed_chart.place(fixed_chart.point(ends)[0])
    x, stretch = fixed_chart.point(probes.reshape(6, -1, 1))
    beyond, doubt = _tails(ends, probes, fixed_pair.log_target(x) + stretch[..., 0])
    log_value = jnp.logaddexp(inside, beyond)
    error = error_of(table) + jnp.exp(doubt - log_value)
    if thorough:  # its arguments are plain numbers
        return _Sum(chart.point(t)[0], log_value, error)
    log_weights = (jnp.log(table[..., 1]) + np.log(weights)[:, None, None]).reshape(t.shape[:2])
    values = _on_chart(pair, chart, jnp.concatenate([probes.reshape(6, -1, 1), t]))[1]
    again = jnp.logaddexp(_total(values[6:] + log_weights), _tails(ends, probes, values[:6])[0])
    return _Sum(fixed_chart.point(table[..., :1])[0], with_gradient_of(log_value, again), error)


def _tails(ends: Array, probes: Array, values: Array) -> tuple[Array, Array]:
    """The log mass beyond the chart's ends, where the integrand is taken to decay exponentially, and its log error."""
    depths = (probes - ends[0])[..., 0] * np.array([[1], [-1]])
    values = values.reshape(depths.shape)
    is_alive = jnp.isfinite(values).all(0) & (jnp.diff(depths, axis=0) > 0).all(0)
    near, further = jnp.diff(jnp.where(is_alive, values, 0.0), axis=0) / jnp.where(
        is_alive, jnp.diff(depths, axis=0), 1
    )
    rate = jnp.maximum(near, 1e-6)
    log_mass = jnp.where(is_alive, values[0] - rate * depths[0] - jnp.log(rate), _NOTHING)
    return _total(log_mass), _total(log_mass + jnp.log(jnp.minimum(jnp.abs(further - rate) / rate**2, 1)))


def _over_integers(pair: Pair, draws: Array, thorough: bool) -> _Sum:
    """Every integer near the target's highest draw, and beyond them the middles of ever longer runs."""
    fixed, (near, growth) = lax.stop_gradient(pair), (2**16, 2**-11) if thorough else (2**9, 2**-5)
    far = 2 * np.round(near * growth / 2 * (1 + growth) ** np.arange(math.log(1e12 / near) / growth)) + 1
    widths = np.append(np.ones(near), far)
    offsets = widths.cumsum() - (widths - 1) / 2
    offsets, widths = np.concatenate([-offsets[::-1], [0], offsets]), np.concatenate([widths[::-1], [1], widths])
    centre = take(draws, fixed.log_target(draws).argmax(0)[None])
    x = centre + offsets[:, None, None]
    is_possible = fixed.log_target(x) > -jnp.inf
    values = pair.log_target(jnp.where(is_possible[..., None], x, centre))
    log_terms = jnp.where(is_possible, values + np.log(widths)[:, None], -jnp.inf)
    shares = _shares(log_terms)
    roughness = (jnp.abs(jnp.diff(shares, 2, axis=0)) * (np.minimum(widths[:-2], widths[2:]) > 1)[:, None]).sum(0)
    return _Sum(x, _total(log_terms), roughness / 4 + 30 * (shares[0] + shares[-1]) / growth)


def _importance(pair: Pair, draws: Array) -> tuple[_Sum, Array]:
    """The mean of target over proposal with its standard error, and each draw's share of it."""
    target, proposal = lax.stop_gradient(pair).log_densities(draws)
    is_possible = jnp.isfinite(target - proposal)
    best = take(draws, jnp.where(is_possible, target, -jnp.inf).argmax(0)[None])
    values = pair.log_target(jnp.where(is_possible[..., None], draws, best))
    log_terms = jnp.where(is_possible, values - proposal - math.log(len(draws)), -jnp.inf)
    shares = _shares(log_terms)
    return _Sum(draws, _total(log_terms), shares.std(0) * math.sqrt(len(draws))), shares


def _on_grid(pair: Pair, draws: Array, shares: Array, count: int) -> _Sum:
    """The trapezoid rule, on a grid along the target's own axes whose steps grow outward."""
    chart, dimension = Chart.around(pair, draws[:256]), draws.shape[-1]
    t, shares = lax.stop_gradient(chart).place(draws), shares[..., None]
    mean = (shares * t).sum(0)
    covariance = jnp.einsum("nbi,nbj->bij", shares * (t - mean), t - mean)
    line, step = np.linspace(-4, 4, count, retstep=True)
    line = line + step / 2  # so that the coarse grids are not mirror images, which would agree
    t, log_weights = mean, jnp.zeros(len(mean))
    for axis, index in enumerate(jnp.indices((count,) * dimension).reshape(dimension, -1, 1)):
        root = covariance[:, axis] / jnp.sqrt(covariance[:, axis, axis, None])  # a column of the Cholesky factor
        covariance -= root[:, :, None] * root[:, None]
        t += jnp.asarray(np.sinh(line))[index, None] * root
        log_weights += jnp.asarray(np.log(np.cosh(line) * step))[index] + jnp.log(root[:, axis])
    x, values = _on_chart(pair, chart, lax.stop_gradient(chart).within_floats(jnp.nan_to_num(t)))
    log_terms = jnp.nan_to_num(log_weights, nan=0.0, neginf=0.0) + values
    shares = _shares(log_terms)
    coarse = shares.reshape(*(count // 2, 2) * dimension, -1).sum(tuple(range(0, 2 * dimension, 2))) * 2**dimension
    return _Sum(x, _total(log_terms), 2 * jnp.abs(coarse - 1).reshape(2**dimension, -1).max(0))


@set_up
def integrate(pair: Pair, *, thorough: bool) -> Integral:
    """By a sum or by quadrature in up to three dimensions, and otherwise by importance sampling."""
    fixed, thorough, dimension = lax.stop_gradient(pair), pair.affords(thorough), pair.low.shape[1]
    if dimension == 1:
        draws = fixed.pilot(_PILOT // len(pair.low) if thorough else 16)
        found = (_over_integers if pair.is_discrete else _adaptive)(pair, draws, thorough)
    else:
        draws = fixed.pilot(max(2**21 // pair.low.size, 2**14) if thorough else 2**12)
        found, shares = _importance(pair, draws)
    log_value, error, is_random = found.log_value, found.error, jnp.full(len(pair.low), dimension > 1)
    if dimension in (2, 3) and not pair.is_discrete:
        grid = _on_grid(pair, draws, shares, {2: (96, 512), 3: (32, 100)}[dimension][thorough and len(pair.low) == 1])
        # The draws vouch that the grid has missed no mode, and that the support is not a surface.
        is_random = ~((grid.error < error) & (jnp.abs(grid.log_value - log_value) < 5 * error))
        log_value = jnp.where(is_random, log_value, grid.log_value)
        error = jnp.where(is_random, error, grid.error)

    x = jnp.concatenate([found.x, draws[: -len(found.x) % _SUMMITS]])
    ratios = fixed.least_log_ratio(x).reshape(_SUMMITS, -1, len(pair.low))
    summits = take(x, ratios.argmax(1) + np.arange(_SUMMITS)[:, None] * ratios.shape[1])
    faults = [
        fault_where(jnp.isnan(fixed.log_densities(draws)[0]), UNDEFINED, draws[..., 0]),
        fault_where(log_value <= _NOTHING, _EMPTY),
        fault_where(~(error < MOST_ERROR), _INACCURATE, error),
    ]
    return Integral(log_value, error, is_random, summits, fixed.log_target(x).max(0), faults)
