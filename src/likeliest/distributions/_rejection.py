"""The bound on target over proposal, and the loop that accepts and rejects."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from likeliest._jax.seeds import as_key
from likeliest._jax.variates import open_uniform
from likeliest.distributions._constant import UNDEFINED, Integral
from likeliest.distributions._faults import Fault, any_found, fault_where
from likeliest.distributions._pair import Pair, surely_above, take
from likeliest.distributions._staging import fast_key, set_up, staged

_LEAST_RATE = 1e-5
_MOST_PROPOSALS = 2e9
_SLACK = 1e-9
_STRIDES = 2.0 ** np.arange(-5, 3)
_INFLATIONS = 2.0 ** np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256])
_BLOCK = 2**14

_FALSE = (
    "log_bound is {:.10g}, but log_density - proposal.log_prob is {:.10g} at {:.6g}, so the bound is false and "
    "the draws would be wrong. Raise log_bound, or leave it out to have one found."
)
_UNBOUNDED = (
    "The ratio of the target to the proposal has no usable bound and seems unbounded: its log is {:.3g} at {:.6g}, "
    "far out in the target's tail. The proposal's tails are too light; give one with heavier tails, such as a Cauchy, "
    "that is centred on the target."
)
_HOPELESS = (
    "Almost nothing would be accepted: the acceptance rate is {:.2g}, and the least allowed is {:g}. The log ratio "
    "reaches {:.6g} at {:.6g}, and the log bound is {:.6g}. Give a tighter log_bound, or a proposal that is closer to "
    "the target. Where the target has a pole, the ratio is unbounded unless the proposal has one too."
)
_TOO_MANY = (
    "{} draws at an acceptance rate of {:.2g} would need more than {:g} proposals. Give a proposal that is closer to "
    "the target, or ask for fewer at a time."
)
_GAVE_UP = "Almost nothing is accepted: {} draws came from {} proposals. Give a proposal that is closer to the target."


class Envelope(NamedTuple):
    """For each law of the batch: the log bound that was given, or NaN; the one in use; and the acceptance rate."""

    given: Array
    log_bound: Array
    rate: Array
    faults: list[Fault]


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
    is_remote = pair.log_target(x[None])[0] < integral.log_peak - 30
    undefined, empty, inaccurate = integral.faults
    faults = [
        fault_where(~(height <= log_bound + _SLACK), _FALSE, log_bound, height, x[:, 0]),
        fault_where((height - integral.log_value > -math.log(_LEAST_RATE)) & is_remote, _UNBOUNDED, height, x[:, 0]),
        fault_where(~(rate >= _LEAST_RATE), _HOPELESS, rate, _LEAST_RATE, height, x[:, 0], log_bound),
    ]
    return Envelope(given, log_bound, rate, [undefined, empty, *faults, inaccurate])


class _Progress(NamedTuple):
    draws: Array
    filled: Array
    log_bound: Array
    rounds: Array
    faults: list[Fault]


@staged
def accept_and_reject(pair: Pair, envelope: Envelope, key: Array, *, count: int) -> tuple[Array, list[Fault]]:
    """``count`` draws of each law, and all that is wrong with them. Every proposal is held against the bound."""
    key, (laws, dimension) = fast_key(key), pair.low.shape
    size = min(2 * count + 2, max(_BLOCK // pair.low.size, 16))
    rate = envelope.rate.min()
    too_many = fault_where(count * laws / rate > _MOST_PROPOSALS, _TOO_MANY, count * laws, rate, _MOST_PROPOSALS)

    def check(x: Array, target: Array, height: Array) -> list[Fault]:
        is_false = height > envelope.given + _SLACK
        return [fault_where(jnp.isnan(target), UNDEFINED, x), fault_where(is_false, _FALSE, envelope.given, height, x)]

    def one_round(state: _Progress) -> _Progress:
        proposal_key, uniform_key = jax.random.split(jax.random.fold_in(key, state.rounds))
        x = pair.propose(proposal_key, size)
        target, proposal = pair.log_densities(x)
        is_accepted = open_uniform(uniform_key, target.shape) < jnp.exp(target - proposal - state.log_bound)
        slots = jnp.where(is_accepted, state.filled + is_accepted.cumsum(0) - 1, count)
        height = surely_above(target, proposal)
        # A bound that the search found too low is raised, and that law's draws start again.
        is_low = height.max(0) > state.log_bound + _SLACK
        return _Progress(
            state.draws.at[slots, np.arange(laws)].set(x, mode="drop"),
            jnp.where(is_low, 0, state.filled + is_accepted.sum(0)),
            jnp.where(is_low, height.max(0) + 0.1, state.log_bound),
            state.rounds + 1,
            check(x[..., 0], target, height),
        )

    def goes_on(state: _Progress) -> Array:
        rate_now = jnp.maximum(rate / jnp.exp(state.log_bound - envelope.log_bound).max(), _LEAST_RATE)
        is_allowed = state.rounds < jnp.minimum((4 * count + 200) / rate_now, 2 * _MOST_PROPOSALS) / size + 8
        return (state.filled < count).any() & is_allowed & ~any_found([*envelope.faults, too_many, *state.faults])

    no_faults = check(jnp.zeros(()), jnp.zeros(()), -jnp.inf * jnp.ones(()))
    start = jnp.zeros((count, laws, dimension)), jnp.zeros(laws, int), envelope.log_bound, jnp.zeros((), int)
    end = lax.while_loop(goes_on, one_round, _Progress(*start, no_faults))
    gave_up = fault_where(end.filled < count, _GAVE_UP, end.filled, end.rounds * size)
    return end.draws, [*envelope.faults, too_many, *end.faults, gave_up]
