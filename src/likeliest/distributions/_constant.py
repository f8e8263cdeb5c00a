"""The integral of a target density, in JAX, so that it follows a model's latents and has their gradient.

Each rule chooses its nodes with the gradient stopped, and then sums the target over them.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp, softmax

from likeliest._jax.seeds import as_key
from likeliest.distributions._pair import Pair, at_highest
from likeliest.distributions._staging import with_gradient_of

NOTHING = -1e300  # the log of no mass, where -inf would make a NaN
_OUTWARD = np.array([0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128, 200, 1000])[:, None, None]
_PIECES = 4
_PILOT = 2**13  # with 17 nodes between each two, a spike at the least usable acceptance rate is seldom missed

# The rule of Clenshaw and Curtis, and the coarser one within it. They include a cell's ends, so any jump is seen.
_NODES = (1 - np.cos(np.linspace(0, np.pi, 17))) / 2
_WEIGHTS, _COARSE = np.zeros((2, 17))
for _weights, _nodes in ((_WEIGHTS, _NODES), (_COARSE[::2], _NODES[::2])):
    _weights[:] = np.linalg.inv(np.polynomial.legendre.legvander(2 * _nodes - 1, len(_nodes) - 1))[0]


class Integral(NamedTuple):
    """Points at which the target was read and, for each law of the batch, the log integral and its error."""

    x: Any
    log_value: Array
    error: Array
    is_random: Any = False


class _Chart:
    """A map from the line onto each coordinate's support, under which heavy tails and poles decay exponentially.

    The distance from one bound is ``spread * exp(t)``, which slows as it nears the other. Without bounds, the distance
    from the middle is a hyperbolic sine. It moves with the bounds, so an integral's derivative includes their terms.
    """

    def __init__(self, pair: Pair, draws: Array) -> None:
        left, middle, right = jnp.sort(draws, 0)[len(draws) // 4 :: len(draws) // 4][:3]
        has_low, has_high = pair.low > -jnp.inf, pair.high < jnp.inf
        self.is_line, self.side = ~has_low & ~has_high, jnp.where(has_high & ~has_low, -1, 1)
        self.origin = jnp.where(has_low, pair.low, jnp.where(has_high, pair.high, middle))
        spread = lax.stop_gradient(jnp.where(self.is_line, (right - left) / 2, jnp.abs(middle - self.origin)))
        self.spread = jnp.where(spread > 0, spread, 1.0)
        self.slowing = self.spread / (pair.high - pair.low)
        # It stops 100 decades out in a tail, where squares still fit in a float, and before floats run out at a bound.
        near = self.spread / jnp.maximum(2.0**-32 * jnp.abs(self.origin), 1e-290)
        far = 2.0**32 * (pair.high - pair.low) / jnp.maximum(jnp.abs(pair.low), jnp.abs(pair.high))
        first = jnp.where(self.is_line, -230, -jnp.log(near).clip(12, 690))
        last = jnp.where(has_low & has_high, jnp.log(far).clip(12) - jnp.log(self.slowing), 230)
        self.limits = lax.stop_gradient((first, last))

    def point(self, t: Array) -> tuple[Array, Array]:
        """The point at ``t``, and the log of its Jacobian."""
        up = jnp.exp(t)
        down, brake = jnp.where(self.is_line, 1 / up, 0.0), 1 + up * self.slowing
        x = self.origin + self.side * self.spread * (up / brake - down)
        return x, (jnp.log(up / brake**2 + down) + jnp.log(self.spread)).sum(-1)

    def place(self, x: Array) -> Array:
        """The inverse of :meth:`point`."""
        distance = self.side * (x - self.origin) / self.spread
        t = jnp.where(self.is_line, jnp.arcsinh(distance / 2), -jnp.log((1 / distance - self.slowing).clip(0)))
        return lax.stop_gradient(t.clip(*self.limits))


def _log_terms(pair: Pair, x: Array, log_weights: Any) -> Array:
    """The terms of a sum. Those that are negligible may have overflowed, so they are kept from the gradient."""
    terms = lax.stop_gradient(pair.log_target(x) + log_weights)
    matters = terms > terms.max(0) - 50
    again = pair.log_target(jnp.where(matters[..., None], x, at_highest(x, terms))) + log_weights
    return with_gradient_of(terms, jnp.where(matters, again, 0.0))


def _adaptive(pair: Pair, draws: Array, thorough: bool) -> Integral:
    """Start from cells between the proposal's draws, and split those with the largest errors."""
    splits, rounds, tolerance = (64, 28, 1e-11) if thorough else (3, 16, 1e-8)
    fixed, laws = lax.stop_gradient(pair), np.arange(len(pair.low))
    chart = _Chart(fixed, draws)

    def nodes_of(start: Array, width: Array) -> Array:
        return (start + width * _NODES[:, None, None]).reshape(-1, len(laws), 1)

    def cells(start: Array, width: Array) -> Array:
        """The start, width, log mass and log error of each."""
        x, stretch = chart.point(nodes_of(start, width))
        values = (fixed.log_target(x) + stretch).reshape(-1, *start.shape)
        peak = values.max(0).clip(NOTHING)
        sums = jnp.tensordot(np.stack([_WEIGHTS, _WEIGHTS - _COARSE]), jnp.exp(values - peak), 1)
        return jnp.stack([start, width, *(jnp.log(jnp.abs(sums) * width) + peak)])

    def goes_on(state: tuple[Array, Array]) -> Array:
        used, (_, _, masses, errors) = state
        return (used < len(masses)) & (logsumexp(errors, 0) > logsumexp(masses, 0) + math.log(tolerance)).any()

    def refine(state: tuple[Array, Array]) -> tuple[Array, Array]:
        used, table = state
        errors = (table[3] - table[3].max(0)).astype(np.float32)  # XLA would sort 64-bit floats in full
        worst = lax.top_k(errors.T, splits)[1].T
        start, width = jnp.take_along_axis(table[:2], worst[None], 1, mode="clip")
        width /= _PIECES
        new = cells(jnp.concatenate([start + i * width for i in range(_PIECES)]), jnp.tile(width, (_PIECES, 1)))
        unused = jnp.tile(used + np.arange(splits * (_PIECES - 1))[:, None], len(laws))
        return used + len(unused), table.at[:, jnp.concatenate([worst, unused]), laws].set(new)

    inner = jnp.sort(chart.place(draws), 0)
    edges = jnp.concatenate([inner[:1] - _OUTWARD[::-1], inner, inner[-1:] + _OUTWARD]).clip(*chart.limits)[..., 0]
    empty = np.tile(np.array([0, 0, -np.inf, -np.inf])[:, None, None], (rounds * splits * (_PIECES - 1), len(laws)))
    table = jnp.concatenate([cells(edges[:-1], jnp.diff(edges, axis=0)), empty], 1)
    start, width, masses, errors = lax.while_loop(goes_on, refine, (jnp.array(len(edges) - 1), table))[1]

    ends = (jnp.stack([edges[0], edges[-1]]) + np.outer([0, 2, 4], [1, -1])[..., None]).reshape(6, -1, 1)
    x, stretch = _Chart(pair, draws).point(jnp.concatenate([ends, nodes_of(start, width)]))
    log_weights = jnp.log(width * _WEIGHTS[:, None, None]).reshape(-1, len(laws))
    terms = _log_terms(pair, x, stretch + jnp.pad(log_weights, ((6, 0), (0, 0))))
    at_ends = with_gradient_of(fixed.log_target(x[:6]) + stretch[:6], terms[:6])
    beyond, doubt = _tails(at_ends.reshape(3, 2, -1))
    log_value = jnp.logaddexp(with_gradient_of(logsumexp(masses, 0), logsumexp(terms[6:], 0)), beyond)
    error = jnp.exp(jnp.logaddexp(logsumexp(errors, 0), doubt) - log_value)
    return Integral(chart.point(start[..., None])[0], log_value, error)


def _tails(values: Array) -> tuple[Array, Array]:
    """The log mass beyond the chart's ends, and its log error, from the log integrand 0, 2 and 4 inside each end."""
    is_alive = jnp.isfinite(values).all(0)
    rate, further = jnp.diff(jnp.where(is_alive, values, 0.0), axis=0).clip(1e-6) / 2
    log_mass = jnp.where(is_alive, values[0] - jnp.log(rate), NOTHING)
    doubt = jnp.where(rate > 1e-6, jnp.abs(further - rate) / rate**2, 1.0).clip(max=1)
    return logsumexp(log_mass, 0), logsumexp(log_mass + jnp.log(doubt), 0)


def _over_integers(pair: Pair, draws: Array, thorough: bool) -> Integral:
    """Every integer near the target's highest draw, and beyond them the middles of ever longer runs."""
    near, growth = (2**16, 2**-11) if thorough else (2**9, 2**-5)
    far = 2 * np.round(near * growth / 2 * (1 + growth) ** np.arange(math.log(1e12 / near) / growth)) + 1
    widths = np.concatenate([far[::-1], np.ones(2 * near + 1), far])
    offsets = widths.cumsum() - (widths + widths.sum()) / 2
    x = at_highest(draws, pair.log_target(draws)) + offsets[:, None, None]
    terms = _log_terms(pair, x, np.log(widths)[:, None])
    shares = softmax(terms, 0)
    roughness = (jnp.abs(jnp.diff(shares, 2, axis=0)) * (np.minimum(widths[:-2], widths[2:]) > 1)[:, None]).sum(0)
    return Integral(x, logsumexp(terms, 0), roughness / 4 + 30 * (shares[0] + shares[-1]) / growth)


def _on_grid(pair: Pair, draws: Array, shares: Array, count: int) -> tuple[Array, Array]:
    """The trapezoid rule and its error, on a grid along the target's own axes whose steps grow outward."""
    chart, dimension = _Chart(pair, draws[:256]), draws.shape[-1]
    places, shares = chart.place(draws), shares[..., None]
    t, log_weights = (shares * places).sum(0), jnp.zeros(())
    covariance = jnp.einsum("nbi,nbj->bij", shares * (places - t), places - t)
    line, step = np.linspace(-4, 4, count, retstep=True)
    line = line + step / 2  # so that the coarse grids are not mirror images, which would agree
    for axis, index in enumerate(jnp.indices((count,) * dimension).reshape(dimension, -1, 1)):
        root = covariance[:, axis] / jnp.sqrt(covariance[:, axis, axis, None])  # a column of the Cholesky factor
        covariance -= root[:, :, None] * root[:, None]
        t += jnp.asarray(np.sinh(line))[index, None] * root
        log_weights += jnp.asarray(np.log(np.cosh(line) * step))[index] + jnp.log(root[:, axis])
    inside = jnp.nan_to_num(t).clip(*chart.limits)
    x, stretch = chart.point(inside)
    is_charted = (jnp.nan_to_num(t) == inside).all(-1)
    terms = _log_terms(pair, x, stretch + jnp.where(is_charted, jnp.nan_to_num(log_weights, neginf=0.0), -jnp.inf))
    coarse = softmax(terms, 0).reshape(*(count // 2, 2) * dimension, -1).sum(tuple(range(0, 2 * dimension, 2)))
    return logsumexp(terms, 0), 2 * jnp.abs(coarse * 2**dimension - 1).reshape(2**dimension, -1).max(0)


def pilot(pair: Pair, thorough: bool) -> Array:
    """Proposals that are the same in every call, so that the constant is a plain function of the parameters."""
    laws, dimension = pair.low.shape
    counts = (16, _PILOT // laws) if dimension == 1 else (2**12, max(2**21 // pair.low.size, 2**14))
    return lax.stop_gradient(pair).propose(as_key(jnp.zeros(2, np.uint32)), counts[thorough])


def integrate(pair: Pair, draws: Array, thorough: bool) -> Integral:
    """By a sum or by quadrature in up to three dimensions, and otherwise by importance sampling."""
    laws, dimension = pair.low.shape
    if dimension == 1:
        return (_over_integers if pair.is_discrete else _adaptive)(pair, draws, thorough)
    proposal = lax.stop_gradient(pair.log_densities(draws)[1])
    terms = _log_terms(pair, draws, jnp.where(jnp.isfinite(proposal), -proposal - math.log(len(draws)), -jnp.inf))
    shares = lax.stop_gradient(softmax(terms, 0))
    sampled = logsumexp(terms, 0), shares.std(0) * math.sqrt(len(draws))
    if dimension > 3 or pair.is_discrete:
        return Integral(draws, *sampled, True)
    grid = _on_grid(pair, draws, shares, {2: (96, 512), 3: (32, 100)}[dimension][thorough and laws == 1])
    # The draws vouch that the grid has missed no mode, and that the support is not a surface.
    is_better = (grid[1] < sampled[1]) & (jnp.abs(grid[0] - sampled[0]) < 5 * sampled[1])
    log_value, error = (jnp.where(is_better, *both) for both in zip(grid, sampled))
    return Integral(draws, log_value, error, ~is_better.all())
