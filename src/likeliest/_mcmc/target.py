"""A model's posterior as a density of one flat vector, in which every Gaussian prior is standard."""

import copy
import functools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from numpyro import handlers

from likeliest._jax.compiling import compiled
from likeliest._jax.private import is_inside_scan, is_traced
from likeliest._jax.seeds import as_key, example_key, key_bits
from likeliest._jax.traced import Traced, trace
from likeliest._laws import safe
from likeliest._laws.running import Site, is_factor, run_model, site_log_density, site_shape
from likeliest._mcmc.charts import Chart, InLogs, Pushed, Unconstrained, Whitened, chart_of, has_mixture, plain_chart
from likeliest._numerics.blocks import map_blocks

LOW_DIMENSION = 32
_PRIOR_BLOCK = 1024


class Evaluation(NamedTuple):
    """The model at one point. Compiled code drops the work of the fields that it does not read."""

    log_prior: Array
    log_likelihood: Array
    values: dict[str, Array]
    """Of the latent and deterministic sites."""
    observed: dict[str, Array]
    pointwise: dict[str, Array]
    prior_shapers: dict[str, Array]
    """A summary of each whitened or transformed prior's parameters, to tell whether other latents affect them."""
    is_rounded: dict[str, Array]
    """Whether each latent is about to be lost in the edge of its support."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target:
    """The unnormalised posterior. It is a pytree, with the data among its leaves."""

    evaluate: Callable[[Array], Evaluation]
    dimension: int = field(metadata={"static": True})
    calls_python: bool = field(metadata={"static": True})

    def log_density(self, point: Array) -> Array:
        found = self.evaluate(point)
        return found.log_prior + found.log_likelihood

    @property
    def data_size(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self))

    def map(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """``function`` over the first axis of ``arrays``."""
        return jax.lax.map(lambda row: function(*row), arrays) if self.calls_python else jax.vmap(function)(*arrays)


def _with_term(evaluate: Traced, term: Callable[[dict[str, Array]], Array], point: Array) -> Evaluation:
    found = evaluate(point)
    return found._replace(log_likelihood=found.log_likelihood + term(found.values))


def _without_likelihood(evaluate: Traced, point: Array) -> Evaluation:
    return evaluate(point)._replace(log_likelihood=jnp.zeros(()))


class Posterior:
    """A model with its data, read once.

    A Gaussian prior is whitened even if other latents set its mean or scale, which straightens the
    usual funnels. Sites named in ``centred`` are left as written.
    """

    def __init__(self, call: Callable[[], Any], centred: Collection[str] = ()) -> None:
        self.call, self.centred = call, centred
        self.whole_model = call
        """The model with all its data. It is run only to explain a density that is NaN, or zero at every start."""
        self.shapes: dict[str, tuple[int, ...]] = {}
        """Of each latent site's piece of the vector."""
        self.dims: dict[str, list[str]] = {}
        self.improper: list[str] = []
        self.unnormalised: list[str] = []
        """The observed sites whose density lacks its constant."""
        self.not_gaussian: list[str] = []
        self._in_logs: list[str] = []
        self.has_mixture = False
        self._scanned: dict[str, Unconstrained] = {}
        """Latents inside NumPyro's ``scan``, which must be given all their steps beforehand."""
        jax.eval_shape(lambda: self._survey())
        if not self.shapes:
            raise ValueError(
                "The model has no parameters to sample: every site is observed. Give it a site with a prior."
            )
        self.names = np.repeat(list(self.shapes), [math.prod(shape) for shape in self.shapes.values()])
        """The site that each coordinate belongs to."""
        dimension = len(self.names)
        self.traced = trace(self._evaluate, jax.ShapeDtypeStruct((dimension,), float))
        self.target = Target(self.traced, dimension, self.traced.calls_python)
        self._likelihood: Any = None
        self._has_gradient: bool | None = None
        if not self.is_abstract:
            self.target = jax.device_put(self.target)

    def _with(self, evaluate: Callable[[Array], Evaluation], calls_python: bool) -> "Posterior":
        posterior = copy.copy(self)
        posterior.target = jax.device_put(Target(evaluate, self.target.dimension, calls_python))
        posterior._has_gradient = None
        return posterior

    def with_likelihood(self, likelihood: Any, whole_model: Callable[[], Any] | None = None) -> "Posterior":
        """With one more term, a pytree that is a function of the sites' values and says if it ``calls_python``.

        ``whole_model`` runs the model on the term's data, so that a narrow feasible region can be found.
        """
        calls_python = self.traced.calls_python or likelihood.calls_python
        posterior = self._with(Partial(_with_term, self.traced, likelihood), calls_python)
        posterior._likelihood, posterior.whole_model = likelihood, whole_model or self.call
        return posterior

    def without_likelihood(self) -> "Posterior":
        """The prior alone, in the same coordinates."""
        return self._with(Partial(_without_likelihood, self.traced), self.traced.calls_python)

    def as_written(self) -> "Posterior":
        """The same posterior, with its hierarchical sites not whitened."""
        centred = Posterior(self.call, self.hierarchical)
        return centred.with_likelihood(self._likelihood, self.whole_model) if self._likelihood else centred

    @property
    def is_abstract(self) -> bool:
        """Whether the data are being traced by the caller, so that nothing can be computed yet."""
        return is_traced(self.target)

    @property
    def hierarchical(self) -> list[str]:
        """The whitened or transformed sites whose prior depends on other latents."""
        return [name for name, sources in self.traced.sources("point").prior_shapers.items() if sources]

    @property
    def has_gradient(self) -> bool:
        if self._has_gradient is None:
            try:
                values_and_gradients(self.target, np.zeros((1, self.target.dimension)))
                self._has_gradient = True
            except (ValueError, NotImplementedError):  # a callback, or a loop of unknown length
                self._has_gradient = False
        return self._has_gradient

    def is_sparse(self, scales: np.ndarray) -> bool:
        """Whether a share or a rate spreads over many orders of magnitude, as a long tail with a sharp shoulder."""
        return bool((scales[np.isin(self.names, self._in_logs)] > 4).any())

    def densities(self, points: np.ndarray) -> np.ndarray:
        """The log density at a few points, NaN included, by code that has to be compiled anyway."""
        if self.has_gradient:
            return values_and_gradients(self.target, points)[0]
        return in_blocks(_log_densities, self.target, points, _block(self.target))

    def _chart(self, site: Site) -> Chart:
        return plain_chart(site) if site["name"] in self.centred else chart_of(site)

    def _survey(self) -> None:
        latent = []

        def placeholder(site: Site) -> Array | None:  # unlike a handler of ours, substitute reaches inside scan
            if site["type"] != "sample" or site["value"] is not None:
                return None
            latent.append(site["name"])
            chart = self._chart(site)
            return chart.forward(jnp.zeros(chart.shape))

        for name, site in run_model(handlers.substitute(self.call, substitute_fn=placeholder), placeholder).items():
            if site["type"] != "sample":
                continue
            shape, event_dim = jnp.shape(site["value"]), site["fn"].event_dim
            plates = {len(shape) - event_dim + frame.dim: frame for frame in site["cond_indep_stack"]}
            self.dims[name] = [
                f"{plates[axis].name}" if axis in plates and plates[axis].size == size else f"{name}_dim_{axis}"
                for axis, size in enumerate(shape)
            ]
            if name in latent:
                self._note_latent(site)
            elif site["is_observed"] and safe.lacks_constant(site["fn"]):
                self.unnormalised.append(name)

    def _note_latent(self, site: Site) -> None:
        name, chart = site["name"], self._chart(site)
        self.shapes[name] = chart.shape
        if is_inside_scan(site):
            chart = self._scanned[name] = plain_chart(site)
            self.shapes[name] = chart.bijection.inverse_shape(jnp.shape(site["value"]))
            if is_traced(chart.bijection):
                raise ValueError(f"The latent site {name!r} inside scan has a support that varies. Fix its bounds.")
        if not safe.is_proper(site["fn"]) or site["scale"] is not None:
            self.improper.append(name)
        if not isinstance(chart, Whitened):
            self.not_gaussian.append(name)
        if isinstance(getattr(chart, "base", chart), InLogs):
            self._in_logs.append(name)
        self.has_mixture |= has_mixture(site["fn"])

    def split(self, point: Array) -> dict[str, Array]:
        """Each latent site's piece of a point."""
        unravel = ravel_pytree([np.zeros(shape) for shape in self.shapes.values()])[1]
        return dict(zip(self.shapes, unravel(point)))

    def _run(self, pieces: dict[str, Array]) -> tuple[dict[str, Site], dict[str, Chart]]:
        charts: dict[str, Chart] = {}

        def fill(site: Site) -> Array:
            chart = charts[site["name"]] = self._chart(site)
            return chart.forward(pieces[site["name"]])

        steps = {name: chart.forward(pieces[name]) for name, chart in self._scanned.items()}
        sites = run_model(handlers.substitute(self.call, steps) if steps else self.call, fill)
        return sites, charts | {name: chart._replace(site=sites[name]) for name, chart in self._scanned.items()}

    def _evaluate(self, point: Array) -> Evaluation:
        pieces = self.split(point)
        sites, charts = self._run(pieces)
        given = {name: site for name, site in sites.items() if site["type"] == "sample" and name not in charts}
        terms = {name: site_log_density(site) for name, site in given.items()}
        data = [name for name, site in given.items() if site["is_observed"] and not is_factor(site)]
        kept = [name for name, site in sites.items() if name in charts or site["type"] == "deterministic"]
        shapers, is_rounded = {}, {}
        for name, chart in charts.items():
            if isinstance(chart, Whitened | Pushed):
                shapers[name] = chart.forward(jnp.ones(chart.shape))
            if type(base := getattr(chart, "base", chart)) is Unconstrained:
                is_rounded[name] = base.is_rounded(pieces[name])
        return Evaluation(
            functools.reduce(jnp.add, (chart.log_prior(pieces[name]) for name, chart in charts.items())),
            functools.reduce(jnp.add, (term.sum() for term in terms.values()), jnp.zeros(())),
            {name: jnp.asarray(sites[name]["value"]) for name in kept},
            {name: jnp.asarray(given[name]["value"]) for name in data},
            {name: terms[name] for name in data},
            shapers,
            is_rounded,
        )

    def unconstrained(self, point: Array) -> dict[str, Array]:
        """Each latent site's value in the coordinates of NumPyro's own kernels."""
        pieces = self.split(point)
        sites, charts = self._run(pieces)
        changed = [name for name, chart in charts.items() if not isinstance(chart, Unconstrained)]
        return pieces | {name: plain_chart(sites[name]).inverse(sites[name]["value"]) for name in changed}

    def locate(self, value_of: Callable[[Site], Array]) -> Array:
        """The point at which each latent site has the value ``value_of(site)``."""
        pieces: dict[str, Array] = {}

        def fill(site: Site) -> Array:
            value = jnp.broadcast_to(value_of(site), site_shape(site)).astype(float)
            pieces[site["name"]] = self._chart(site).inverse(value)
            return value

        steps = {name: value_of(chart.site) for name, chart in self._scanned.items()}
        run_model(handlers.substitute(self.call, steps), fill)
        pieces |= {name: chart.inverse(steps[name]) for name, chart in self._scanned.items()}
        return ravel_pytree([pieces[name] for name in self.shapes])[0]

    def _draw(self, key: Array) -> Array:
        pieces: dict[str, Array] = {}

        def fill(site: Site) -> Array:
            chart = self._chart(site)
            pieces[site["name"]] = chart.draw(jax.random.fold_in(key, len(pieces) + 1))
            return chart.forward(pieces[site["name"]])

        sites = run_model(handlers.seed(self.call, jax.random.fold_in(key, 0)) if self._scanned else self.call, fill)
        pieces |= {name: chart.inverse(sites[name]["value"]) for name, chart in self._scanned.items()}
        return ravel_pytree([pieces[name] for name in self.shapes])[0]

    def raw_draws(self, count: int, rng: np.random.Generator) -> np.ndarray | None:
        """Points from the prior, which may not be finite; None if it has no sampler."""
        try:
            sampler = trace(self._draw, example_key())
        except NotImplementedError:
            return None
        return np.vstack([_draw_points(sampler, key_bits(rng)) for _ in range(0, count, _PRIOR_BLOCK)])[:count]

    def draw_from_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Finite points from the prior."""
        points = self.raw_draws(count, rng)
        if points is None:
            raise ValueError(f"One of the priors of {self.not_gaussian} cannot be drawn from. Give it a sample method.")
        is_lost = ~(np.abs(points) < 1e100)
        for name in self.names[is_lost.mean(0) > 1e-3]:
            raise ValueError(f"The prior of {str(name)!r} is so vague that its draws underflow. Give it a tighter one.")
        return np.resize(points[~is_lost.any(1)], points.shape)


@compiled
def _draw_points(sampler: Traced, bits: Array) -> Array:
    return jax.vmap(sampler)(jax.random.split(as_key(bits), _PRIOR_BLOCK))


def in_blocks(function: Callable[..., Any], target: Any, points: np.ndarray, size: int, **static: Any) -> Any:
    """``function(target, block)`` on blocks of exactly ``size`` points, joined again."""
    return map_blocks(functools.partial(function, target, **static), points, size)


@compiled
def values_at(target: Target, points: Array) -> dict[str, Array]:
    """The latent and deterministic sites at each point."""
    return target.map(target.evaluate, points).values


@compiled
def _log_densities(target: Target, points: Array) -> Array:
    return target.map(target.log_density, points)


def _block(target: Target) -> int:
    return 16 if target.calls_python or target.data_size > 2**18 else 256


def log_densities(target: Target, points: np.ndarray) -> np.ndarray:
    """The log density of many points, with NaN as -inf."""
    found = in_blocks(_log_densities, target, points, _block(target))
    return np.where(found < np.inf, found, -np.inf)


@compiled
def _values_and_gradients(target: Target, points: Array) -> tuple[Array, Array]:
    return target.map(jax.value_and_grad(target.log_density), points)


def batch_size(target: Target) -> int:
    """How many gradients one call takes."""
    return 16 if target.dimension <= LOW_DIMENSION and not target.calls_python else 4


def values_and_gradients(target: Target, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log density and its gradient at each point."""
    return in_blocks(_values_and_gradients, target, points, batch_size(target))
