"""Finding out, site by site, why a model's density is undefined or zero."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions.util import sum_rightmost

from likeliest._jax.compiling import compiled
from likeliest._jax.traced import Traced, trace
from likeliest._laws import safe
from likeliest._laws.running import Site, is_factor, moderate_value, run_model
from likeliest._mcmc.charts import ends
from likeliest._mcmc.target import Posterior, Target, batch_size, in_blocks

_NEGLIGIBLE = 1e-3  # a share of the prior or the posterior


def rough_draws(posterior: Posterior, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points from the prior, or standard normal ones if it cannot be drawn from."""
    points = None if posterior.improper else posterior.raw_draws(count, rng)
    return rng.standard_normal((count, posterior.target.dimension)) if points is None else np.nan_to_num(points)


def _sites(posterior: Posterior, point: Array) -> dict[str, Site]:
    values = posterior.traced(point).values
    model = handlers.substitute(posterior.whole_model, {name: values[name] for name in posterior.shapes})
    sites = run_model(model, moderate_value)
    return {name: site for name, site in sites.items() if site["type"] == "sample" and not is_factor(site)}


def _is_invalid(site: Site) -> Array:
    """Whether the density is NaN, and overflow or a failed factorisation is not to blame."""
    numbers = jnp.concatenate([jnp.ravel(x) for x in jax.tree.leaves([site["fn"], site["value"]])])
    is_undefined = jnp.isnan(safe.log_density(site["fn"], site["value"])).any()
    if site["is_observed"] or safe.unwrap(site["fn"]).event_dim:
        return is_undefined & (jnp.abs(numbers) < 1e99).all()
    return (is_undefined | jnp.isnan(numbers).any()) & ~(jnp.abs(numbers) > 1e99).any()


@compiled
def _at_each(function: Traced, points: Array) -> Any:
    return jax.lax.map(function, points)


@compiled
def _has_bad_index(function: Traced, points: Array) -> Array:
    return jax.lax.map(function.has_bad_index, points)


def require_valid(posterior: Posterior, data_too: bool = False) -> None:
    """Refuse a bad index, and priors that let a latent site's parameters, or any site's, be invalid."""
    target, rng = posterior.target, np.random.default_rng(0)
    probes = rng.standard_normal((2 * batch_size(target), target.dimension))
    looks_up = not {"gather", "dynamic_slice"}.isdisjoint(posterior.traced.operations())
    if looks_up and np.any(_has_bad_index(posterior.traced, probes)):
        raise ValueError(
            "The model uses an index that is out of range, for which JAX would take the nearest entry. "
            "Check that group codes start at 0, and that each array has an entry for every code."
        )
    if not np.isnan(posterior.densities(3 * np.vstack([probes, -probes]))).any():
        return

    def invalid(point: Array) -> dict[str, Array]:
        sites = _sites(posterior, point)
        return {name: _is_invalid(sites[name]) for name in (sites if data_too else posterior.shapes)}

    count = 256 if target.calls_python or target.data_size > 2**16 else 4096
    found = _at_each(trace(invalid, probes[0]), rough_draws(posterior, count, rng))
    for name in posterior.dims:
        if (share := np.mean(np.asarray(found.get(name, 0)))) > _NEGLIGIBLE:
            raise ValueError(
                f"The site {name!r} has an invalid parameter, such as a negative scale, under {share:.1%} of the "
                f"prior of {', '.join(map(repr, posterior.shapes))}. Give those priors supports that keep it valid."
            )


@compiled
def _rounded(target: Target, points: Array) -> dict[str, Array]:
    return target.map(target.evaluate, points).is_rounded


def require_resolved(posterior: Posterior, draws: np.ndarray) -> None:
    """As :func:`refuse_rounded`, for the draws themselves."""
    if posterior.not_gaussian:
        refuse_rounded(in_blocks(_rounded, posterior.target, draws, 200))


def refuse_rounded(is_rounded: dict[str, np.ndarray]) -> None:
    """Refuse draws that crowd an edge so closely that float64 has cut off what lies beyond."""
    for name, flags in is_rounded.items():
        if flags.mean() > 2 * _NEGLIGIBLE:
            raise ValueError(
                f"The posterior of {name!r} has mass nearer to an edge of its support than float64 can tell. Give it "
                "a prior that keeps away from the edge, or build it from a Gamma, Beta or Dirichlet, which are exact."
            )


def _outside(site: Site, margin: Array) -> Array:
    """The squared distance by which the data lie outside the support drawn in by a margin, in margins."""
    fn, value = site["fn"], jnp.asarray(site["value"], float)
    low, high = ends(fn)
    distances = (jnp.square(jax.nn.relu(beyond / margin + 1)) for beyond in (low - value, value - high))
    is_masked = safe.log_density(fn, jnp.full_like(value, jnp.inf)) == 0
    return jnp.where(is_masked, 0, sum_rightmost(sum(distances), fn.event_dim)).sum()


@compiled
def _slopes(inside: Traced, points: Array, margin: Array) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(inside), (0, None))(points, margin)


def feasibility_slopes(posterior: Posterior) -> Callable[[float, np.ndarray], Any]:
    """For a margin and points, a height that is 0 only where the data are well inside their supports, and its slope."""

    def inside(point: Array, margin: Array) -> Array:
        observed = [site for site in _sites(posterior, point).values() if site["is_observed"]]
        return -functools.reduce(jnp.add, (_outside(site, margin) for site in observed), jnp.zeros(()))

    traced = trace(inside, np.zeros(posterior.target.dimension), np.ones(()))
    return lambda margin, points: jax.device_get(_slopes(traced, points, np.float64(margin)))
