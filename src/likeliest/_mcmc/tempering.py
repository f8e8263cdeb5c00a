"""Evidence by adaptive tempering with pCN moves, on islands of particles whose spread gives the error."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from likeliest._jax.compiling import compiled
from likeliest._jax.seeds import as_key, key_bits
from likeliest._mcmc.chains import PCN_ACCEPTANCE, QUARTER_TURN, excess_over
from likeliest._mcmc.gaussian import Gaussian, from_points, standard
from likeliest._mcmc.target import Posterior, Target
from likeliest._mcmc.transitions import State, pcn_step

_ISLANDS = 16
_KEPT_SHARE = 0.8  # of the effective sample size, at each stage
_MOVES, _MOST_ROUNDS, _MOST_STAGES = 4, 25, 1000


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
    """A few pCN moves of each particle. Returns the particles, their gains, and the mean acceptance."""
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
    return points, jnp.where(gains < jnp.inf, gains, -jnp.inf), accepted.mean()


def next_increment(gains: np.ndarray, most: float) -> float:
    """The largest rise in temperature that keeps enough of the weight; found on a log scale, so never 0."""
    gains = gains[np.isfinite(gains)]
    gains = gains - gains.max()
    low, high = np.log(1e-300), np.log(most)
    for attempt in range(40):
        middle = (low + high) / 2 if attempt else high
        weights = np.exp(np.exp(middle) * gains)
        if weights.sum() ** 2 >= _KEPT_SHARE * len(gains) * (weights @ weights):
            if not attempt:
                return most
            low = middle
        else:
            high = middle
    return float(np.exp(low))


def temper(posterior: Posterior, start: Gaussian | None, size: int, rng: np.random.Generator) -> tuple[float, float]:
    """The log evidence and its standard error, from ``start`` (or the prior) with ``size`` particles an island."""
    target, dimension = posterior.target, posterior.target.dimension
    gaussian = standard(dimension) if start is None else start
    if start is None:
        points = posterior.draw_from_prior(_ISLANDS * size, rng).reshape(_ISLANDS, size, dimension)
    else:
        points = start.colour(rng.standard_normal((_ISLANDS, size, dimension)))
    gains, temperature, angle, log_evidence = np.zeros((_ISLANDS, size)), 0.0, QUARTER_TURN / 2, np.zeros(_ISLANDS)

    def move(num_moves: int) -> float:
        settings = np.array([temperature, angle, num_moves])
        results = [_move(target, start, gaussian, island, key_bits(rng), settings) for island in points]
        for index, (moved, gain, _) in enumerate(results):
            points[index], gains[index] = moved, gain
        return float(np.mean([result[2] for result in results]))

    move(0)
    for _ in range(_MOST_STAGES):
        if not np.isfinite(gains).any(1).all():
            raise ValueError(
                "The likelihood is zero or NaN almost everywhere under the prior, "
                "so the evidence cannot be found. Tighten the priors."
            )
        increment = next_increment(gains.ravel(), 1 - temperature)
        log_weights = increment * gains
        log_evidence += logsumexp(log_weights, axis=1) - np.log(size)
        if increment == 1 - temperature:
            shares = np.exp(log_evidence - log_evidence.max())
            return float(log_evidence.max() + np.log(shares.mean())), float(
                shares.std(ddof=1) / shares.mean() / np.sqrt(_ISLANDS)
            )
        temperature += increment
        for island, weights in zip(points, np.exp(log_weights - log_weights.max(1, keepdims=True)).cumsum(1)):
            island[:] = island[np.searchsorted(weights, weights[-1] * (np.arange(size) + rng.random()) / size)]
        gaussian, travelled = from_points(points.reshape(-1, dimension), gaussian), 0.0
        for _ in range(_MOST_ROUNDS):  # until a particle has about forgotten where it was
            acceptance = move(_MOVES)
            travelled += _MOVES * acceptance * (1 - np.cos(angle))
            angle = min(angle * np.exp(2 * (acceptance - PCN_ACCEPTANCE)), QUARTER_TURN)
            if travelled > 2:
                break
    raise ValueError(f"Tempering did not reach the posterior in {_MOST_STAGES} stages. Tighten the priors.")
