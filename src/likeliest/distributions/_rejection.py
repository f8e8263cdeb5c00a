"""The bound on target over proposal, and the loop that accepts and rejects."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from likeliest._jax.seeds import as_key
from likeliest._jax.variates import open_uniform
from likeliest.distributions import _constant
from likeliest.distributions._constant import Integral
from likeliest.distributions._pair import Pair, surely_above, take
from likeliest.distributions._staging import fast_key, first_fault, set_up, staged

_LEAST_RATE = 1e-5
_MOST_PROPOSALS = 2e9
_SLACK = 1e-9
_STRIDES = 2.0 ** np.arange(-5, 3)
_INFLATIONS = 2.0 ** np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256])
_BLOCK = 2**14

FAULTS = (
    *_constant.FAULTS[:2],
    "log_bound is {2:.10g}, but log_density - proposal.log_prob is {1:.10g} at {0:.6g}, so the bound is false and "
    "the draws would be wrong. Raise log_bound, or leave it out to have one found.",
    "The ratio of the target to the proposal has no usable bound and seems unbounded: its log is {1:.3g} at {0:.6g}, "
    "far out in the target's tail. The proposal's tails are too light; give one with heavier tails, such as a Cauchy, "
    "that is centred on the target.",
    "Almost nothing would be accepted: the acceptance rate is {2:.2g}, and the least allowed is "
    f"{_LEAST_RATE:g}. The log ratio reaches {{1:.6g}} at {{0:.6g}}, and the log bound is {{3:.6g}}. "
    "Give a tighter log_bound, or a proposal that is closer to the target. Where the target has a pole, the "
    "ratio is unbounded unless the proposal has one too.",
    _constant.FAULTS[2],
)
DRAWING_FAULTS = (
    FAULTS[0],
    FAULTS[2],
    "Almost nothing is accepted: {0:.0f} draws came from {1:.0f} proposals, at an expected acceptance rate of {2:.2g}. "
    "Give a proposal that is closer to the target.",
    "{0:.0f} draws at an acceptance rate of {1:.2g} would need more than "
    f"{_MOST_PROPOSALS:g} proposals. Give a proposal that is closer to the target, or ask for fewer at a time.",
)


class Envelope(NamedTuple):
    """For each law of the batch, the log bound and the acceptance rate under it."""

    log_bound: Array
    rate: Array
    fault: Array


def _climb(pair: Pair, x: Array, draws: Array, steps: int) -> tuple[Array, Array]:
    """Raise the ratio from each start, by trying strides of several lengths along differences of proposals.

    It needs no gradient, keeps to integers or a simplex, and runs off to where an unbounded ratio is huge.
    """

    def step(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, height, length = state
        key = jax.random.fold_in(as_key(jnp.ones(2, np.uint32)), index)
        ends = draws[(jax.random.uniform(key, (2, len(_STRIDES), len(x))) * len(draws)).astype(int)]
        lengths = length * _STRIDES[:, None, None]
        move = (ends[0] - ends[1]) * lengths[..., None]
        tried = jnp.clip(x + (jnp.round(move) if pair.is_discrete else move), pair.low, pair.high)
        heights = jax.vmap(pair.least_log_ratio)(tried)
        best, is_higher = heights.argmax(0)[None], heights.max(0) > height
        return (
            jnp.where(is_higher[..., None], take(tried, best)[0], x),
            jnp.maximum(heights.max(0), height),
            jnp.where(is_higher, 2 * take(lengths, best)[0], length / 2),
        )

    height = pair.least_log_ratio(x)
    x, height, _ = lax.fori_loop(0, steps, step, (x, height, jnp.full(height.shape, 0.25)))
    return take(x, height.argmax(0)[None])[0], height.max(0)


@set_up
def enclose(pair: Pair, integral: Integral, given: Array, *, thorough: bool) -> Envelope:
    """Search for the highest ratio, and either make it the bound or hold the given one, if not NaN, against it."""
    thorough, dimension = pair.affords(thorough), pair.low.shape[1]
    draws = pair.pilot(512 if thorough else 32)
    centre = jnp.sort(draws, 0)[len(draws) // 2]
    inflated = centre + (draws - centre) * _INFLATIONS[:, None, None, None]
    inflated = jnp.round(inflated).clip(-1e12, 1e12) if pair.is_discrete else inflated
    inflated = inflated.reshape(3, -1, *draws.shape[1:])
    farther = jax.vmap(lambda x: take(x, pair.least_log_ratio(x).argmax(0)[None])[0])(inflated)
    steps = min((100 if thorough else 16) * dimension, 5000)
    x, height = _climb(pair, jnp.concatenate([integral.summits, farther]), draws, steps)

    log_bound = jnp.where(jnp.isnan(given), height + (1e-3 if dimension == 1 else 0.02), given)
    rate = jnp.exp(integral.log_value - log_bound).clip(max=1)
    is_hopeless = ~(rate >= _LEAST_RATE)
    is_remote = pair.log_target(x[None])[0] < integral.log_peak - 30
    fault = first_fault(
        (integral.fault[0] == 1, integral.fault[1]),
        (integral.fault[0] == 2,),
        (~(height <= log_bound + _SLACK), x[:, 0], height, log_bound),
        ((height - integral.log_value > -math.log(_LEAST_RATE)) & is_remote, x[:, 0], height),
        (is_hopeless, x[:, 0], height, rate, log_bound),
        (integral.fault[0] == 3, integral.fault[1]),
    )
    return Envelope(log_bound, rate, fault)


class _Progress(NamedTuple):
    draws: Array
    filled: Array
    log_bound: Array
    rounds: Array
    fault: Array


@staged
def accept_and_reject(pair: Pair, envelope: Envelope, is_given: Any, key: Array, *, count: int) -> tuple[Array, Array]:
    """``count`` draws of each law, and the fault if there is one. Every proposal is held against the bound."""
    key, (laws, dimension) = fast_key(key), pair.low.shape
    size = min(2 * count + 2, max(_BLOCK // pair.low.size, 16))
    rate = envelope.rate.min()

    def one_round(state: _Progress) -> _Progress:
        proposal_key, uniform_key = jax.random.split(jax.random.fold_in(key, state.rounds))
        x = pair.propose(proposal_key, size)
        target, proposal = pair.log_densities(x)
        is_accepted = open_uniform(uniform_key, target.shape) < jnp.exp(target - proposal - state.log_bound)
        slots = jnp.where(is_accepted, state.filled + is_accepted.cumsum(0) - 1, count)
        height = surely_above(target, proposal)
        is_false = height > state.log_bound + _SLACK
        fault = first_fault((jnp.isnan(target), x[..., 0]), (is_false & is_given, x[..., 0], height, state.log_bound))
        # A bound that the search found too low is raised, and that law's draws start again.
        return _Progress(
            state.draws.at[slots, np.arange(laws)].set(x, mode="drop"),
            jnp.where(is_false.any(0), 0, state.filled + is_accepted.sum(0)),
            jnp.where(is_false.any(0), height.max(0) + 0.1, state.log_bound),
            state.rounds + 1,
            fault,
        )

    def goes_on(state: _Progress) -> Array:
        rate_now = jnp.maximum(rate / jnp.exp(state.log_bound - envelope.log_bound).max(), _LEAST_RATE)
        is_allowed = state.rounds < jnp.minimum((4 * count + 200) / rate_now, 2 * _MOST_PROPOSALS) / size + 8
        return (state.filled < count).any() & (state.fault[0] == 0) & (envelope.fault[0] == 0) & is_allowed

    too_many = first_fault((False,), (False,), (False,), (count * laws / rate > _MOST_PROPOSALS, count * laws, rate))
    start = jnp.zeros((count, laws, dimension)), jnp.zeros(laws, int), envelope.log_bound, jnp.uint32(0), too_many
    end = lax.while_loop(goes_on, one_round, _Progress(*start))
    gave_up = first_fault((False,), (False,), (end.filled < count, end.filled, end.rounds * float(size), rate))
    return end.draws, jnp.where(envelope.fault[0] > 0, 0.0, jnp.where(end.fault[0] > 0, end.fault, gave_up))
