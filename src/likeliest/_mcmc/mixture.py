"""A heavy-tailed mixture about a posterior's modes, as a proposal for evidence and for crossing between modes."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri, gammaln, logsumexp, ndtri, softmax

from likeliest._mcmc.chains import Chains, Run
from likeliest._mcmc.gaussian import Gaussian, from_points
from likeliest._mcmc.modes import Modes
from likeliest._mcmc.target import Posterior, Target, log_densities

_PILOT_WARMUP, _PILOT_DRAWS = 150, 200
_HEAVY_SHARE, _HEAVY_DEGREES = 0.25, 4.0
_MOST_PROPOSALS_FOR_A_DRAW = 64


class Mixture:
    """About each mode, a Gaussian and, for safety, a Student t of the same shape."""

    def __init__(self, gaussians: Sequence[Gaussian], shares: np.ndarray) -> None:
        self.gaussians, self.shares = gaussians, shares / shares.sum()

    def weighted_draws(
        self, target: Target, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Independent draws, the target's log density at each, and their log importance weights."""
        size, nu = target.dimension, _HEAVY_DEGREES
        white = rng.standard_normal((count, size))
        white *= np.where(rng.random(count) < _HEAVY_SHARE, np.sqrt(nu / rng.chisquare(nu, count)), 1)[:, None]
        component = rng.choice(len(self.shares), count, p=self.shares)
        points = np.empty_like(white)
        for index, gaussian in enumerate(self.gaussians):
            points[component == index] = gaussian.colour(white[component == index])
        values = log_densities(target, points)
        return points, values, values - self.log_density(points)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.log_parts(points))

    def log_parts(self, points: np.ndarray) -> np.ndarray:
        """What each mode adds to the density, as (modes, points)."""
        size, nu, terms = points.shape[1], _HEAVY_DEGREES, []
        constant = gammaln((nu + size) / 2) - gammaln(nu / 2) - size / 2 * np.log(nu / 2) + np.log(_HEAVY_SHARE)
        for share, gaussian in zip(self.shares, self.gaussians):
            distance = np.square(gaussian.whiten(points)).sum(1)
            shapes = np.logaddexp(
                np.log1p(-_HEAVY_SHARE) - distance / 2, constant - (nu + size) / 2 * np.log1p(distance / nu)
            )
            terms.append(np.log(share) - gaussian.log_volume + shapes)
        return np.array(terms)


def quasi_random_points(gaussian: Gaussian, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points from one mode's part of a :class:`Mixture`, by randomly shifting Sobol's; ``count`` is a power of 2."""
    uniform = sobol_uniforms(len(gaussian.mean) + 1, count, rng)
    is_heavy, white = uniform[:, 0] < _HEAVY_SHARE, ndtri(uniform[:, 1:])
    white[is_heavy] /= np.sqrt(chdtri(_HEAVY_DEGREES, uniform[is_heavy, :1] / _HEAVY_SHARE) / _HEAVY_DEGREES)
    return gaussian.colour(white)


def sobol_uniforms(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly spread points in the unit cube, each of which is uniform."""
    digits = _sobol_digits(size, count) ^ rng.integers(2**30, size=size)
    return (digits + rng.random(digits.shape)) / 2**30


@functools.lru_cache(maxsize=8)
def _sobol_digits(size: int, count: int) -> np.ndarray:
    from scipy.stats import qmc  # slow to import, and most calls never need it

    return (qmc.Sobol(size, rng=0).random(count) * 2**30).astype(np.int64)


def fit_mixture(posterior: Posterior, modes: Modes, rng: np.random.Generator) -> tuple[Mixture, list[Chains]]:
    """Widen each mode's Gaussian to what short chains find there. Also returns the chains, which can run on."""
    gaussians, pilots = [], []
    for gaussian in modes.gaussians:
        peak = gaussian.mean if len(modes.gaussians) > 1 else modes.peak
        chains = Chains(posterior, gaussian, peak, 4, rng)
        chains.warm_up(_PILOT_WARMUP)
        # The draws' own covariance has the full width, but costs accuracy if the fit is already close or they are few.
        is_close = chains.num_steps == 1 or posterior.target.dimension > 12
        fit = chains.gaussian if is_close else from_points(chains.run(_PILOT_DRAWS).pooled, chains.gaussian)
        gaussians.append(fit)
        pilots.append(chains)
    shares = np.exp(modes.log_masses - logsumexp(modes.log_masses)) + 0.05 / len(gaussians)
    return Mixture(gaussians, shares), pilots


def cross_modes(
    target: Target, mixture: Mixture, num_chains: int, num_samples: int, thinning: int, rng: np.random.Generator
) -> Run:
    """Independence Metropolis chains, with enough proposals for each draw to make the draws nearly independent."""
    pilot = mixture.weighted_draws(target, 4096, rng)
    weights = pilot[2]
    chosen = rng.choice(len(weights), num_chains, p=softmax(weights))
    efficiency = np.exp(2 * logsumexp(weights) - logsumexp(2 * weights)) / len(weights)
    repeats = thinning * int(min(np.ceil(4 / efficiency), _MOST_PROPOSALS_FOR_A_DRAW))
    state = [found[chosen] for found in pilot]
    points, values, acceptance = [], [], []
    for _ in range(0, num_samples + 10, 10):
        proposals = [
            a.reshape(10, repeats, num_chains, *a.shape[1:])
            for a in mixture.weighted_draws(target, 10 * repeats * num_chains, rng)
        ]
        for block in zip(*proposals):
            accepted = np.zeros(num_chains)
            for *proposal, noise in zip(*block, rng.exponential(size=(repeats, num_chains))):
                moves = proposal[2] + noise > state[2]
                for held, new in zip(state, proposal):
                    held[moves] = new[moves]
                accepted += moves
            points.append(state[0].copy())
            values.append(state[1].copy())
            acceptance.append(accepted / repeats)
    points, values, acceptance = (np.array(found)[-num_samples:] for found in (points, values, acceptance))  # type: ignore[assignment]
    return Run(points, {"lp": values, "acceptance_rate": acceptance, "diverging": np.zeros(np.shape(values), bool)})  # type: ignore[arg-type, dict-item]
