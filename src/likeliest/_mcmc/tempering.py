"""Evidence by adaptive tempering with pCN moves, on islands of particles whose spread gives the error."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from likeliest._jax.compiling import compiled
from likeliest._jax.seeds import as_key, key_bits
from likeliest._mcmc.chains import PCN_ACCEPTANCE, QUARTER_TURN, excess_over
from likeliest._mcmc.gaussian import Gaussian, from_points, standard
from likeliest._mcmc.target import Posterior, Target, in_blocks
from likeliest._mcmc.transitions import State, pcn_step

ISLANDS, _BLOCK = 16, 512
_KEPT_SHARE = 0.8  # of the effective sample size, at each stage
_MOVES, _MOST_STAGES = 4, 1000


class Tempered(NamedTuple):
    """The log evidence, its standard error, and draws from the posterior, one island after another."""

    value: float
    error: float
    points: np.ndarray


def _ends(target: Target, start: Gaussian | None, point: Array) -> tuple[Array, Array]:
    """The log density at temperature 0, which is the prior's if ``start`` is None, and what temperature 1 adds."""
    found = target.evaluate(point)
    if start is None:
        return found.log_prior, found.log_likelihood
    base = start.log_density(point)
    return base, found.log_prior + found.log_likelihood - base


@compiled
def _move(
    target: Target, start: Gaussian | None, gaussian: Gaussian, points: Array, bits: Array, settings: Array
) -> tuple[Array, Array, Array]:
    """A few pCN moves of each particle. Returns the particles, their gains, and their acceptance."""
    temperature, angle, num_moves = settings

    def tempered(point: Array) -> Array:
        base, gain = _ends(target, start, point)
        return base + temperature * gain

    excess = excess_over(gaussian, tempered)

    def move(key: Array, point: Array) -> tuple[Array, Array, Array]:
        def step(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            state, info = pcn_step(jax.random.fold_in(key, index), carry[0], excess, angle)
            return state, carry[1] + info.accept_prob / _MOVES

        white = gaussian.whiten(point)
        state, accepted = jax.lax.fori_loop(
            0, num_moves.astype(int), step, (State(white, excess(white)), jnp.zeros(()))
        )
        point = gaussian.colour(state.position)
        return point, _ends(target, start, point)[1], accepted

    points, gains, accepted = target.map(move, jax.random.split(as_key(bits), len(points)), points)
    return points, jnp.where(gains < jnp.inf, gains, -jnp.inf), accepted


def next_increment(gains: np.ndarray, most: float) -> float:
    """The largest rise in temperature that keeps enough of the weight; found on a log scale, so never 0."""
    gains = gains[np.isfinite(gains)]
    gains = np.maximum(gains - gains.max(), -1e290)

    def surplus(log_increment: float) -> float:
        weights = np.exp(np.exp(log_increment) * gains)
        return weights.sum() ** 2 / (weights @ weights) - _KEPT_SHARE * len(gains)

    return most if surplus(np.log(most)) >= 0 else float(np.exp(brentq(surplus, -700, np.log(most), xtol=1e-3)))


def temper(
    posterior: Posterior, start: Gaussian | None, size: int, rng: np.random.Generator, most_rounds: int = 25
) -> Tempered:
    """From ``start``, or else the prior, with ``size`` particles an island."""
    target, dimension = posterior.target, posterior.target.dimension
    if start is None:
        points = posterior.draw_from_prior(ISLANDS * size, rng).reshape(ISLANDS, size, dimension)
    else:
        points = start.colour(rng.standard_normal((ISLANDS, size, dimension)))
    gains, temperature, angle, log_evidence = np.zeros((ISLANDS, size)), 0.0, QUARTER_TURN / 2, np.zeros(ISLANDS)
    # Each half of the islands moves about a Gaussian fitted to the other half, since a fit to itself adds bias.
    halves, gaussians = points.reshape(2, -1, dimension), [start or standard(dimension)] * 2

    def move(num_moves: int) -> float:
        def of_block(gaussian: Gaussian, block: np.ndarray) -> tuple[Array, Array, Array]:
            return _move(target, start, gaussian, block, key_bits(rng), np.array([temperature, angle, num_moves]))

        found = [in_blocks(of_block, *pair, _BLOCK) for pair in zip(gaussians, halves)]
        halves[:], gains.reshape(2, -1)[:], acceptance = zip(*found)
        return float(np.mean(acceptance))

    move(0)
    for _ in range(_MOST_STAGES):
        if not np.isfinite(gains).any(1).all():
            raise ValueError(
                "The likelihood is zero or NaN almost everywhere under the prior, "
                "so the evidence cannot be found. Tighten the priors."
            )
        increment = next_increment(gains.ravel(), 1 - temperature)
        log_evidence += logsumexp(increment * gains, axis=1) - np.log(size)
        temperature = 1.0 if increment == 1 - temperature else temperature + increment
        for island, weights in zip(points, softmax(increment * gains, axis=1).cumsum(1)):
            island[:] = island[np.searchsorted(weights, weights[-1] * (np.arange(size) + rng.random()) / size)]
        gaussians, travelled = [from_points(*pair) for pair in zip(halves[::-1], gaussians)], 0.0
        for _ in range(most_rounds):  # until a particle has about forgotten where it was
            acceptance = move(_MOVES)
            travelled += _MOVES * acceptance * (1 - np.cos(angle))
            angle = min(angle * np.exp(2 * (acceptance - PCN_ACCEPTANCE)), QUARTER_TURN)
            if travelled > 2:
                break
        if temperature == 1:
            # When one island outweighs the rest, only the spread of the logs shows by how much they can err.
            spread = max(ISLANDS * softmax(log_evidence).std(ddof=1), log_evidence.std(ddof=1))
            particles = points.reshape(-1, dimension)
            return Tempered(logsumexp(log_evidence) - np.log(ISLANDS), spread / np.sqrt(ISLANDS), particles)
    raise ValueError(f"Tempering did not reach the posterior in {_MOST_STAGES} stages. Tighten the priors.")
