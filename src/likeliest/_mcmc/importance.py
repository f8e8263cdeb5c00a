"""Adaptive importance sampling that is one pure function, so that it can fit many small posteriors in one call.

The proposal is an equal mixture of Student t laws. Each round refits it to the weighted points, with the weights
tempered for as long as too few of them would count (Cappé, Douc, Guillin, Marin and Robert, 2008).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from scipy.special import chdtri, gammaln, ndtri

from likeliest._mcmc.mixture import sobol_uniforms
from likeliest._mcmc.modes import Modes

MOST_DIMENSIONS = 32
_MOST_ROUNDS, _PATIENCE = 20, 5
_GOOD_SHARE, _TEMPERED_SHARE = 0.6, 0.12
_LEAST_POWER = 1e-12
_LIGHT = 4.0  # a mode whose log mass is this far below the greatest does not matter
_APART = 5.0  # standard deviations


class Proposal(NamedTuple):
    """Means as (parts, dimension), and the Cholesky factors of their covariances."""

    means: Any
    roots: Any


class Weighted(NamedTuple):
    """Points with log weights that sum to 1, their effective number, and the log of the density's integral."""

    points: Array
    log_weights: Array
    ess: Array
    log_evidence: Array


def _degrees(dimension: int) -> float:
    return 4.0 + dimension


def standard_nodes(count: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Quasi-random points from the Student t law of unit covariance; ``count`` is a power of 2."""
    uniform, degrees = sobol_uniforms(dimension + 1, count, rng), _degrees(dimension)
    return ndtri(uniform[:, 1:]) * np.sqrt((degrees - 2) / chdtri(degrees, uniform[:, :1]))


def covering(pilots: Sequence[Modes]) -> Proposal | None:
    """A start that reaches posteriors like these, with a part for each mode; None if their modes differ."""
    heavy = [[mode for mode, mass in zip(p.gaussians, p.log_masses) if mass > p.log_masses[0] - _LIGHT] for p in pilots]
    if len(set(map(len, heavy))) > 1 or not all(modes.is_complete for modes in pilots):
        return None
    means, roots = [], []
    for centre in heavy[0]:
        like = [min(modes, key=lambda mode: np.square(centre.whiten(mode.mean)).sum()) for modes in heavy]
        if len(heavy[0]) > 1 and np.median([np.square(centre.whiten(mode.mean)).mean() for mode in like]) > _APART**2:
            return None
        places = np.array([mode.mean for mode in like])
        factors = [mode.colour(np.eye(len(mode.mean))) - mode.mean for mode in like]
        spread = np.vstack([places - places.mean(0), *factors]) * np.sqrt((1 + 2 / len(centre.mean)) / len(like))
        upper = np.linalg.qr(spread).R
        means.append(places.mean(0))
        roots.append(upper.T * np.sign(np.diag(upper)))
    return Proposal(np.array(means), np.array(roots))


def _log_parts(proposal: Proposal, points: Array) -> Array:
    size = points.shape[1]
    degrees = _degrees(size)
    constant = gammaln((degrees + size) / 2) - gammaln(degrees / 2) - size / 2 * np.log((degrees - 2) * np.pi)

    def of_part(mean: Array, root: Array) -> Array:
        white = (points - mean) @ solve_triangular(root, jnp.eye(size), lower=True).T
        return (
            -(degrees + size) / 2 * jnp.log(1 + (white * white).sum(1) / (degrees - 2)) - jnp.log(jnp.diag(root)).sum()
        )

    return constant + jax.vmap(of_part)(*proposal)


def _effective(log_weights: Array) -> Array:
    weights = jnp.exp(log_weights - log_weights.max(-1, keepdims=True))
    return jnp.nan_to_num(weights.sum(-1) ** 2 / (weights * weights).sum(-1))


def _refit(proposal: Proposal, points: Array, log_weights: Array) -> Proposal:
    """``log_weights`` are for each part. The old fit counts for a few points, which keeps a thin one sound."""

    def of_part(mean: Array, root: Array, log_weights: Array) -> tuple[Array, Array]:
        weights, ess = jax.nn.softmax(log_weights), _effective(log_weights)
        centre = weights @ points
        white = (points - centre) @ solve_triangular(root, jnp.eye(len(mean)), lower=True).T
        kept = 2 * len(mean) / (2 * len(mean) + ess)
        new = root @ jnp.linalg.cholesky((1 - kept) * (white.T * weights) @ white + kept * jnp.eye(len(mean)))
        is_sound = jnp.isfinite(new).all()
        return jnp.where(is_sound, centre, mean), jnp.where(is_sound, new, 2 * root)

    return Proposal(*jax.vmap(of_part)(*proposal, log_weights))


def sample(log_density: Callable[[Array], Array], start: Proposal, nodes: Array) -> Weighted:
    """``nodes`` are standard points as (parts, count, dimension); ``log_density`` takes them all at once."""
    count = nodes.shape[0] * nodes.shape[1]

    def one_round(state: tuple[Array, Proposal, Weighted]) -> tuple[Array, Proposal, Weighted]:
        rounds, proposal, _ = state
        points = (proposal.means[:, None] + nodes @ proposal.roots.mT).reshape(count, -1)
        parts = _log_parts(proposal, points)
        together = jax.nn.logsumexp(parts, axis=0) if len(parts) > 1 else parts[0]
        ratios = log_density(points) - together + np.log(len(parts))
        ratios = jnp.where(ratios < jnp.inf, ratios, -jnp.inf)
        total, ess = jax.nn.logsumexp(ratios), _effective(ratios)
        power = jax.lax.while_loop(
            lambda power: (_effective(power * ratios) < _TEMPERED_SHARE * nodes.shape[1]) & (power > _LEAST_POWER),
            lambda power: power / 3,
            1.0,
        )
        found = Weighted(points, ratios - total, ess, total - np.log(count))
        return rounds + 1, _refit(proposal, points, power * ratios + parts - together), found

    def goes_on(state: tuple[Array, Proposal, Weighted]) -> Array:
        rounds, _, found = state
        wanted = _GOOD_SHARE * count * jnp.where(rounds < _PATIENCE, 1, 0.7 / len(nodes))
        return (rounds < _MOST_ROUNDS) & (found.ess < wanted)

    nothing = Weighted(nodes.reshape(count, -1), jnp.zeros(count), jnp.zeros(()), jnp.zeros(()))
    return jax.lax.while_loop(goes_on, one_round, (jnp.zeros((), int), start, nothing))[2]
