"""The bound on target over proposal, and the loop that accepts and rejects."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from likeliest._jax.variates import open_uniform
from likeliest.distributions._constant import NOTHING, Integral, integrate, pilot
from likeliest.distributions._faults import Fault, any_found, fault_where
from likeliest.distributions._pair import Pair, at_highest
from likeliest.distributions._staging import fast_key, set_up, staged

MOST_ERROR = 0.1
_LEAST_RATE = 1e-5
_MOST_PROPOSALS = 2e9
_SLACK = 1e-9
_STRIDES = np.append(0, 2.0 ** np.append(np.arange(-20, 4), [4, 6, 8, 12, 16, 32, 64, 128, 256]))
_MOST_THOROUGH_BATCH = 16
_BLOCK = 2**14

_UNDEFINED = (
    "log_density is NaN at {:.6g}, which the proposal can draw. Use jnp.where to make it -inf outside the law's "
    "support, or give a proposal with that support."
)
_EMPTY = "log_density is -inf wherever it was tried, so nothing would be accepted. Give a proposal that covers it."
_INACCURATE = (
    "The integral of exp(log_density) cannot be found: its relative error is {:.2g}. It may be infinite; if it is "
    "not, give a proposal that is closer to the target and has heavier tails."
)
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


def _least_log_ratio(target: Array, proposal: Array) -> Array:
    """How far one log density is above another, beyond their rounding; -inf where that is unknown."""
    excess = target - proposal - 1e-14 * (jnp.abs(target) + jnp.abs(proposal))
    return jnp.where(jnp.isfinite(excess), excess, -jnp.inf)


def _climb(pair: Pair, starts: Array, draws: Array, steps: int) -> Array:
    """Raise the ratio from the best start, by trying strides of every length along differences of proposals.

    It needs no gradient, keeps to integers or a simplex, and runs off to where an unbounded ratio is huge.
    """

    def best_of(x: Array) -> Array:
        return at_highest(x, _least_log_ratio(*pair.log_densities(x)))

    def step(x: Array, chosen: Any) -> tuple[Array, None]:
        move = (draws[chosen[0]] - draws[chosen[1]]) * _STRIDES[:, None, None]
        tried = jnp.round(x + move).clip(-1e12, 1e12) if pair.is_discrete else x + move
        return best_of(tried.clip(pair.low, pair.high)), None

    return lax.scan(step, best_of(starts), np.random.default_rng(0).choice(len(draws), (steps, 2, len(_STRIDES))))[0]


@set_up
def study(pair: Pair, given: Array, *, thorough: bool) -> tuple[Integral, list[Fault], Envelope]:
    """Integrate the target, with the faults of that. Then find a bound, or check the given one unless it is NaN."""
    fixed, (laws, dimension) = lax.stop_gradient(pair), pair.low.shape
    thorough = thorough and laws <= _MOST_THOROUGH_BATCH
    draws = pilot(pair, thorough)
    integral = integrate(pair, draws, thorough)
    nodes, log_value, error, given = lax.stop_gradient((integral.x, integral.log_value, integral.error, given))

    x = _climb(fixed, nodes, draws, min((100 if thorough else 16) * dimension, 5000))
    height = _least_log_ratio(*fixed.log_densities(x))[0]
    log_bound = jnp.where(jnp.isnan(given), height + (1e-3 if dimension == 1 else 0.02), given)
    rate = jnp.exp(log_value - log_bound).clip(max=1)
    is_remote = fixed.log_target(x)[0] < fixed.log_target(nodes).max(0) - 30
    of_target = [
        fault_where(jnp.isnan(fixed.log_densities(draws)[0]), _UNDEFINED, draws[..., 0]),
        fault_where(log_value <= NOTHING, _EMPTY),
    ]
    of_bound = [
        fault_where(~(height <= log_bound + _SLACK), _FALSE, log_bound, height, x[..., 0]),
        fault_where((log_value - height < math.log(_LEAST_RATE)) & is_remote, _UNBOUNDED, height, x[..., 0]),
        fault_where(~(rate >= _LEAST_RATE), _HOPELESS, rate, _LEAST_RATE, height, x[..., 0], log_bound),
    ]
    inaccurate = fault_where(~(error < MOST_ERROR), _INACCURATE, error)
    envelope = Envelope(given, log_bound, rate, [*of_target, *of_bound, inaccurate])
    return integral._replace(x=None), [*of_target, inaccurate], envelope


class _Progress(NamedTuple):
    draws: Array
    filled: Array
    log_bound: Array
    rounds: Array
    faults: list[Fault]


@staged
def accept_and_reject(pair: Pair, envelope: Envelope, key: Array, *, count: int) -> tuple[Array, list[Fault]]:
    """``count`` draws of each law, and all that is wrong with them. Every proposal is held against the bound."""
    key, pair, (laws, dimension) = fast_key(key), lax.stop_gradient(pair), pair.low.shape
    size = min(2 * count + 2, max(_BLOCK // pair.low.size, 16))
    rate = envelope.rate.min()
    too_many = fault_where(count * laws / rate > _MOST_PROPOSALS, _TOO_MANY, count * laws, rate, _MOST_PROPOSALS)

    def check(x: Array, target: Array, height: Array) -> list[Fault]:
        is_false = height > envelope.given + _SLACK
        return [fault_where(jnp.isnan(target), _UNDEFINED, x), fault_where(is_false, _FALSE, envelope.given, height, x)]

    def one_round(state: _Progress) -> _Progress:
        proposal_key, uniform_key = jax.random.split(jax.random.fold_in(key, state.rounds))
        x = pair.propose(proposal_key, size)
        target, proposal = pair.log_densities(x)
        is_accepted = open_uniform(uniform_key, target.shape) < jnp.exp(target - proposal - state.log_bound)
        slots = jnp.where(is_accepted, state.filled + is_accepted.cumsum(0) - 1, count)
        height = _least_log_ratio(target, proposal)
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
