"""The marginal likelihood of a model, with its standard error."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, softmax

from likeliest._data.checks import check_choice
from likeliest._jax.seeds import Seed, read_seed
from likeliest._mcmc.diagnostics import ConvergenceWarning
from likeliest._mcmc.gaussian import Gaussian, from_points, standard
from likeliest._mcmc.mixture import Mixture, fit_mixture
from likeliest._mcmc.modes import Modes, find_modes
from likeliest._mcmc.posterior import read_posterior
from likeliest._mcmc.target import LOW_DIMENSION, Posterior, Target, log_densities
from likeliest._mcmc.tempering import temper
from likeliest._mcmc.validity import require_resolved, require_valid

_WANTED_ERROR, _SMALL_DOUBT, _DOUBTFUL_ERROR, _USELESS = 0.003, 0.02, 0.2, 0.5
_CHECKS, _RUNS = 200, 16  # draws a chain for the checks, and the runs of them whose spread gives an error
_BATCH, _MOST_NUMBERS = 8192, 2**25
_MOST_DRAWS = 2**19


@dataclass(frozen=True)
class Evidence:
    """The natural log of a marginal likelihood.

    Attributes
    ----------
    value
        The estimate.
    standard_error
        Its Monte Carlo standard error, widened by any disagreement with the estimates that check it.
    method
        ``"importance"`` or ``"tempering"``.
    """

    value: float
    standard_error: float
    method: str

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"Log evidence {self.value:.4f} (standard error {self.standard_error:.2g}), by method {self.method!r}."


def log_evidence(
    model: Callable[..., Any], *data: Any, seed: Seed = 0, method: str = "auto", **named_data: Any
) -> Evidence:
    """The log marginal likelihood of a NumPyro model with proper priors.

    Parameters
    ----------
    model, *data, **named_data
        The model and its arguments, as in ``numpyro.infer.MCMC.run``.
    seed
        An int or a JAX key.
    method
        ``"auto"`` uses importance sampling about the posterior's modes if the weights show it to be sound, and
        otherwise tempering. ``"tempering"`` always tempers, from the prior, which makes a useful check.

    Examples
    --------
    Under a N(2, 1) prior on its mean, an observation with unit noise is N(2, 2), whose log density at 4 is -2.27.

    >>> import likeliest as lk
    >>> import numpyro, numpyro.distributions as dist
    >>> def model(y):
    ...     numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(2, 1)), 1), obs=y)
    >>> abs(lk.log_evidence(model, 4.0).value + 2.2655) < 0.01
    True
    """
    check_choice("method", method, ("auto", "tempering"))
    posterior, rng = read_posterior(model, data, named_data), np.random.default_rng(read_seed(seed))
    _require_proper(posterior)
    require_valid(posterior, data_too=True)
    _require_unit_mass(posterior, rng)
    result = _estimate(posterior, rng, method)
    if result.standard_error > _DOUBTFUL_ERROR:
        message = f"The log evidence has a standard error of {result.standard_error:.2g}, which may itself be too low."
        warnings.warn(f"{message} Try tighter priors or another parameterisation.", ConvergenceWarning, stacklevel=2)
    return result


def _require_proper(posterior: Posterior) -> None:
    for name in posterior.improper:
        if name.endswith("_unobserved"):
            raise ValueError(f"obs_mask makes the improper site {name!r}. Leave missing rows out with handlers.mask.")
        raise ValueError(
            f"The prior of {name!r} is improper (flat, masked, scaled or unnormalised), so the model has no evidence. "
            "Give it a proper prior."
        )
    for name in posterior.unnormalised:
        raise ValueError(f"The density of {name!r} lacks its constant, which the evidence needs. Use AcceptReject.")


def _require_unit_mass(posterior: Posterior, rng: np.random.Generator) -> None:
    """Integrate the prior in the sampler's coordinates, by a bridge to its own draws."""
    prior, size = posterior.without_likelihood(), posterior.target.dimension
    if not posterior.not_gaussian or size > 256 or prior.target.calls_python:
        return
    draws = prior.raw_draws(min(_BATCH, 2**19 // size), rng)
    if draws is None:
        mixture, draws = _explore(prior, find_modes(prior, rng), rng)
    else:
        draws = draws[(np.abs(draws) < 1e100).all(1)]
        low, middle, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
        mixture = Mixture([standard(size, 0)._replace(mean=middle, scale=(high - low) / 2 + 1e-100)], np.ones(1))
    mass = bridge(prior.target, mixture, draws, rng)
    if mass.standard_error < _USELESS and not abs(mass.value) < 5 * mass.standard_error + 0.01:
        raise ValueError(
            f"The prior of {' or '.join(map(repr, posterior.not_gaussian))} has a total mass of "
            f"{np.exp(mass.value):.3g}, not 1, so the model has no evidence. Its density may lack a constant, or "
            "have mass too near an edge of its support for float64. Give it another prior."
        )


def _explore(posterior: Posterior, modes: Modes, rng: np.random.Generator) -> tuple[Mixture, np.ndarray]:
    """A proposal, and draws that it was not fitted to, one chain after another."""
    mixture, pilots = fit_mixture(posterior, modes, rng)
    return mixture, np.vstack([chains.run(_CHECKS).pooled for chains in pilots])


def _estimate(posterior: Posterior, rng: np.random.Generator, method: str) -> Evidence:
    """Each method's usual failure is to miss some mass, so an estimate answers for every check that finds more."""
    target = posterior.target
    modes = find_modes(posterior, rng, effort=4 if target.dimension <= LOW_DIMENSION else 1)
    mixture, draws = _explore(posterior, modes, rng)
    require_resolved(posterior, draws)
    bridged = bridge(target, mixture, draws, rng)
    checks, results = [bridged], []
    if method == "auto" and modes.is_complete and (weighted := _by_importance(target, mixture, draws, rng)):
        doubt = np.hypot(_unseen_share(posterior, mixture, weighted.value, rng), _gap(weighted, bridged))
        results.append(_widened(weighted, doubt))
        checks.append(weighted)
        if doubt < _SMALL_DOUBT:
            return results[0]

    # Particles from the prior reach every tail, and those from the Gaussian need far fewer stages.
    gaussian, has_one_mode = mixture.gaussians[0], modes.is_complete and len(mixture.gaussians) == 1
    starts = [None, gaussian] if method == "auto" and has_one_mode else [None]
    is_dear = target.calls_python or (target.dimension > LOW_DIMENSION and not posterior.is_sparse(gaussian.scale))
    for start in starts[-1:] if is_dear else starts:
        try:
            tempered = _by_tempering(posterior, start, gaussian, rng)
        except ValueError:
            if start is starts[-1] and not results:
                raise
            continue
        shortfall = max((_gap(tempered, check) for check in checks if check.value > tempered.value), default=0)
        results.append(_widened(tempered, shortfall))
        checks.append(tempered)
        if results[-1].standard_error < _DOUBTFUL_ERROR / 2:
            break
    best = min(results, key=lambda result: result.standard_error)
    if not best.standard_error < _USELESS:
        found = ", ".join(f"{e.value:.2f} ± {e.standard_error:.2g} by {e.method}" for e in checks)
        raise ValueError(
            f"The log evidence cannot be found reliably: the estimates are {found}. The posterior may have separate "
            "modes, a funnel or a sharp spike. Try tighter priors or another parameterisation."
        )
    return best


def _by_tempering(posterior: Posterior, start: Gaussian | None, rough: Gaussian, rng: np.random.Generator) -> Evidence:
    """Checked by a bridge to the last particles, which does not depend on the path that they took."""
    target = posterior.target
    size = 128 if target.calls_python or target.dimension > 128 else 256 if target.dimension > LOW_DIMENSION else 1024
    value, error, points = temper(posterior, start, size, rng)
    tempered, (fitted, held) = Evidence(value, error, "tempering"), np.split(points, 2)
    bridged = bridge(target, Mixture([from_points(fitted, rough)], np.ones(1)), held, rng)
    return _widened(tempered, _gap(tempered, bridged))


def _gap(first: Evidence, check: Evidence) -> float:
    """How much further apart two estimates are than their errors explain."""
    if not check.standard_error < _USELESS:
        return 0.0
    noise = 3.5 * np.hypot(first.standard_error, check.standard_error)
    return np.sqrt(max((first.value - check.value) ** 2 - noise**2, 0))


def _widened(estimate: Evidence, doubt: float) -> Evidence:
    rounding = 1e-14 * (1 + abs(estimate.value))
    return Evidence(float(estimate.value), math.hypot(estimate.standard_error, doubt, rounding), estimate.method)


def _unseen_share(posterior: Posterior, mixture: Mixture, log_total: float, rng: np.random.Generator) -> float:
    """The mass that the mixture never proposes, over the total that it gives, by a short tempering from the prior."""
    target = posterior.target
    if target.dimension > 16 or target.calls_python or target.data_size > 2**16:
        return 0.0
    try:
        value, _, points = temper(posterior, None, 64, rng, most_rounds=1)
    except ValueError:  # the prior's draws cannot reach the posterior, so they have nothing to say
        return 0.0
    is_unseen = log_densities(target, points) - mixture.log_density(points) > log_total + np.log(_BATCH)
    return is_unseen.mean() * np.exp(min(value - log_total, 50))


def bridge(target: Target, mixture: Mixture, draws: np.ndarray, rng: np.random.Generator) -> Evidence:
    """Bridge sampling (Meng and Wong, 1996), about each mode in turn, since the draws need not be in proportion."""
    points, _, proposed = mixture.weighted_draws(target, len(draws) if target.calls_python else _BATCH, rng)
    drawn = log_densities(target, draws) - mixture.log_density(draws)
    nearest, nearest_to_draw = mixture.log_parts(points).argmax(0), mixture.log_parts(draws).argmax(0)
    values, errors = [], []
    for mode in range(len(mixture.gaussians)):
        own = drawn[(nearest_to_draw == mode) & np.isfinite(drawn)]
        if len(own) >= _RUNS:
            value, error = _balance(np.where(nearest == mode, proposed, -np.inf), own)
            values.append(value)
            errors.append(error)
    if not values:
        return Evidence(-np.inf, np.inf, "bridge")
    return Evidence(logsumexp(values), float(np.linalg.norm(softmax(values) * errors)), "bridge")


def _balance(proposed: np.ndarray, drawn: np.ndarray) -> tuple[float, float]:
    """The constant at which each side's log weights give the other the same mean share, and its error."""
    centre = np.median(drawn)
    proposed, drawn = (proposed - centre).clip(-100, 100), (drawn - centre).clip(-100, 100)
    value = brentq(lambda c: np.log(expit(proposed - c).mean() / expit(c - drawn).mean()), -200, 200, xtol=1e-6)
    shares = expit(proposed - value)
    runs = np.array([run.mean() for run in np.array_split(expit(value - drawn), _RUNS)])
    variance = (shares / shares.mean()).var() / len(shares) + (runs / runs.mean()).var(ddof=1) / _RUNS
    return centre + value, np.sqrt(variance) if shares.sum() > 10 else np.inf


def _by_importance(target: Target, mixture: Mixture, draws: np.ndarray, rng: np.random.Generator) -> Evidence | None:
    """None if the weights are too uneven for their spread to be trusted."""
    # Weights that are rare among proposals are common among posterior draws, where their mean is E[w^2] / E[w].
    log_second = logsumexp(log_densities(target, draws) - mixture.log_density(draws)) - np.log(len(draws))
    most = 2 * _BATCH if target.calls_python else max(min(_MOST_DRAWS, _MOST_NUMBERS // target.dimension), _BATCH)
    log_weights = np.empty(0)
    while True:
        count = min(_BATCH, 2**22 // target.dimension + 1)
        log_weights = np.append(log_weights, mixture.weighted_draws(target, count, rng)[2])
        value = logsumexp(log_weights) - np.log(len(log_weights))
        variance = np.exp(log_weights - value).var() if np.isfinite(value) else np.inf
        error = np.sqrt(variance / len(log_weights))
        hidden = np.exp(min(log_second - value, 50)) - 1
        if not max(variance, hidden) < 0.04**2 * most:
            return None
        if len(log_weights) >= _BATCH and (
            max(variance, hidden) <= _WANTED_ERROR**2 * len(log_weights) or len(log_weights) >= most
        ):
            break
    if variance > 0.5 and not (_pareto_k(log_weights) < 0.7 or error < _WANTED_ERROR):
        return None
    return Evidence(value, max(error, np.sqrt(hidden / len(log_weights))) if hidden > 1 else error, "importance")


def _pareto_k(log_weights: np.ndarray) -> float:
    """ArviZ's estimate of the tail index of importance weights; from 0.7 their mean is unreliable."""
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        return float(array_stats.pareto_khat(np.exp(log_weights - log_weights.max())[None], r_eff=1.0, tail="right"))
