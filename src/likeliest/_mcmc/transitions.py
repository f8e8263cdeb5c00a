"""Pure Markov transitions that rotate about N(0, I), and so leave only the rest of the density to be corrected for.

Each takes ``excess``, the log of the target's density over the standard normal's. Their acceptance
does not fall as a discretised function gains dimensions (Cotter, Roberts, Stuart and White, 2013).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from likeliest._jax.variates import open_uniform

Excess = Callable[[Array], Array]


class State(NamedTuple):
    """A point in standard coordinates, with what the next step needs to know about it."""

    position: Array
    excess: Array
    gradient: Array | None = None


class Info(NamedTuple):
    """What happened to one proposal."""

    accept_prob: Array
    log_ratio: Array
    """NaN if the density was undefined at the proposal, which is then rejected."""


def _rotate(position: Array, velocity: Array, cosine: Array, sine: Array) -> tuple[Array, Array]:
    return cosine * position + sine * velocity, cosine * velocity - sine * position


def _accept(key: Array, state: State, proposal: State, log_ratio: Array) -> tuple[State, Info]:
    accept_prob = jnp.where(
        jnp.isnan(log_ratio) | (proposal.excess == jnp.inf), 0.0, jnp.exp(jnp.minimum(log_ratio, 0))
    )
    is_accepted = open_uniform(key, ()) < accept_prob
    return jax.tree.map(lambda new, old: jnp.where(is_accepted, new, old), proposal, state), Info(
        accept_prob, log_ratio
    )


def pcn_step(rng_key: Array, state: State, excess: Excess, angle: Array) -> tuple[State, Info]:
    """Preconditioned Crank-Nicolson, with sin(angle)^2 = 2 delta. A quarter turn proposes an independent draw."""
    noise_key, accept_key = jax.random.split(rng_key)
    position, _ = _rotate(
        state.position, jax.random.normal(noise_key, state.position.shape), jnp.cos(angle), jnp.sin(angle)
    )
    proposal = State(position, excess(position))
    return _accept(accept_key, state, proposal, proposal.excess - state.excess)


def hamiltonian_step(
    rng_key: Array, state: State, excess: Excess, angle: Array, num_steps: Array
) -> tuple[State, Info]:
    """Hamiltonian Monte Carlo that solves the Gaussian part exactly (Beskos and others, 2011).

    One step is the Langevin form of pCN.
    """
    noise_key, accept_key = jax.random.split(rng_key)
    velocity = jax.random.normal(noise_key, state.position.shape)

    turn = jnp.cos(angle), jnp.sin(angle)  # inside the loop, XLA would compute these for each coordinate

    def energy(state: State, velocity: Array) -> Array:
        return (jnp.square(state.position) + jnp.square(velocity)).sum() / 2 - state.excess

    def leap(_: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, velocity = carry
        position, velocity = _rotate(state.position, velocity + angle / 2 * state.gradient, *turn)  # type: ignore[operator]
        value, gradient = jax.value_and_grad(excess)(position)
        return State(position, value, gradient), velocity + angle / 2 * gradient

    proposal, final_velocity = jax.lax.fori_loop(0, num_steps, leap, (state, velocity))
    return _accept(accept_key, state, proposal, energy(state, velocity) - energy(proposal, final_velocity))
