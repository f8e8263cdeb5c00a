"""The marginal likelihood of a model, with its standard error."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from likeliest._data.checks import check_choice
from likeliest._jax.seeds import Seed, read_seed
from likeliest._mcmc.diagnostics import ConvergenceWarning
from likeliest._mcmc.mixture import Mixture, fit_mixture
from likeliest._mcmc.modes import find_modes
from likeliest._mcmc.posterior import read_posterior
from likeliest._mcmc.target import Posterior, Target, log_densities
from likeliest._mcmc.tempering import temper

_WANTED_ERROR, _DOUBTFUL_ERROR = 0.003, 0.2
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
        Its Monte Carlo standard error.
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
    result = estimate_evidence(read_posterior(model, data, named_data), np.random.default_rng(read_seed(seed)), method)
    if result.standard_error > _DOUBTFUL_ERROR:
        message = f"The log evidence has a standard error of {result.standard_error:.2g}, which may itself be too low."
        warnings.warn(f"{message} Try tighter priors or another parameterisation.", ConvergenceWarning, stacklevel=2)
    return result


def estimate_evidence(posterior: Posterior, rng: np.random.Generator, method: str = "auto") -> Evidence:
    """As :func:`log_evidence`, for a model that has been read."""
    for name in posterior.improper[:1]:
        if name.endswith("_unobserved"):
            raise ValueError(f"obs_mask makes the improper site {name!r}. Leave missing rows out with handlers.mask.")
    for name in posterior.unnormalised[:1]:
        raise ValueError(f"The density of {name!r} lacks its constant, which the evidence needs. Use AcceptReject.")
    if posterior.improper:
        raise ValueError(
            f"The prior of {posterior.improper[0]!r} is improper (flat, masked, scaled or unnormalised), so the "
            "model has no evidence. Give it a proper prior."
        )
    target, start = posterior.target, None
    if method == "auto":
        modes = find_modes(posterior, rng, effort=4 if target.dimension <= 32 else 1)
        if modes.is_complete:
            mixture, draws = fit_mixture(posterior, modes, rng)
            result = _by_importance(target, mixture, draws, rng)
            if result:
                return result
            start = mixture.gaussians[0] if len(mixture.gaussians) == 1 else None
    size = 128 if target.calls_python or target.dimension > 128 else 1024
    return Evidence(*temper(posterior, start, size, rng), "tempering")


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
    if variance > 0.5 and not (pareto_k(log_weights) < 0.7 or error < _WANTED_ERROR):
        return None
    return Evidence(
        float(value), float(max(error, np.sqrt(max(hidden, 0) / len(log_weights)) * (hidden > 1))), "importance"
    )


def pareto_k(log_weights: np.ndarray) -> float:
    """ArviZ's estimate of the tail index of importance weights; from 0.7 their mean is unreliable."""
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        return float(array_stats.pareto_khat(np.exp(log_weights - log_weights.max())[None], r_eff=1.0, tail="right"))
