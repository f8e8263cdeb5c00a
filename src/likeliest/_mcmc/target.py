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
import numpyro.distributions as dist
from jax import Array
from jax.nn import log_sigmoid
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln
from jax.tree_util import Partial
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from likeliest._jax.compiling import compiled
from likeliest._jax.seeds import as_key, example_key, key_bits
from likeliest._jax.traced import Traced, trace
from likeliest._laws import safe
from likeliest._laws.evaluate import pad_rows
from likeliest._laws.protocol import Shape
from likeliest._laws.running import Site, from_prior, is_factor, run_model, site_log_density, site_shape

_PRIOR_BLOCK = 1024
_LARGEST_LOG = 230.0
_HALF_LOG_TAU = math.log(2 * math.pi) / 2


class Evaluation(NamedTuple):
    """The model at one point."""

    log_prior: Array
    log_likelihood: Array
    values: dict[str, Array]
    """Of the latent and deterministic sites."""
    observed: dict[str, Array]
    pointwise: dict[str, Array]
    prior_shapers: dict[str, Array]
    """A summary of each Gaussian prior's parameters, to tell whether other latents affect them."""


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

    def map(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """``function`` over the first axis of ``arrays``."""
        return jax.lax.map(lambda row: function(*row), arrays) if self.calls_python else jax.vmap(function)(*arrays)


def _with_term(evaluate: Traced, term: Callable[[dict[str, Array]], Array], point: Array) -> Evaluation:
    found = evaluate(point)
    return found._replace(log_likelihood=found.log_likelihood + term(found.values))


class _Gaussian(NamedTuple):
    loc: Array
    root: Array
    is_matrix: bool

    def forward(self, white: Array) -> Array:
        return self.loc + ((self.root @ white[..., None])[..., 0] if self.is_matrix else self.root * white)

    def inverse(self, value: Array) -> Array:
        if not self.is_matrix:
            return (value - self.loc) / self.root
        root = jnp.broadcast_to(self.root, (*value.shape, value.shape[-1]))
        return solve_triangular(root, (value - self.loc)[..., None], lower=True)[..., 0]


def _gaussian_prior(site: Site) -> _Gaussian | None:
    core = safe.unwrap(site["fn"], masks=False)
    if site["scale"] is None and type(core).log_prob is dist.Normal.log_prob:
        return _Gaussian(core.loc, core.scale, False)
    if site["scale"] is None and type(core) in (dist.MultivariateNormal, dist.LowRankMultivariateNormal):
        return _Gaussian(core.loc, core.scale_tril, True)
    return None


def _bijection(site: Site) -> Any:
    name, fn = site["name"], site["fn"]
    if safe.is_discrete(fn) or isinstance(safe.unwrap(fn), dist.Delta):
        raise ValueError(
            f"The latent site {name!r} is discrete, and only continuous parameters can be sampled. "
            "Sum it out, for example with MixtureSameFamily, or observe it."
        )
    try:
        return biject_to(safe.true_support(fn))
    except NotImplementedError:
        raise ValueError(
            f"The latent site {name!r} has a support that NumPyro cannot map to the real line. Reparameterise it."
        ) from None


def _log_prior_on_the_line(site: Site, piece: Array) -> Array | None:
    """For priors such as Gamma(0.001, 0.001), which hold real mass where the value itself underflows."""
    core = safe.unwrap(site["fn"], masks=False)
    if site["scale"] is None and type(core) in (dist.Gamma, dist.InverseGamma):
        log_value = (piece if type(core) is dist.Gamma else -piece) + jnp.log(core.rate)
        return core.concentration * log_value - jnp.exp(log_value) - gammaln(1.0 * core.concentration)
    if site["scale"] is None and type(core) is dist.Beta:
        a, b = 1.0 * core.concentration1, 1.0 * core.concentration0
        return a * log_sigmoid(piece) + b * log_sigmoid(-piece) - (gammaln(a) + gammaln(b) - gammaln(a + b))
    return None


def _draw_on_the_line(site: Site, key: Array) -> Array:
    """A draw from a prior that :func:`_log_prior_on_the_line` knows."""
    core, shape = safe.unwrap(site["fn"], masks=False), site_shape(site)
    if type(core) is dist.Beta:
        above, below = jax.random.split(key)
        return jax.random.loggamma(above, core.concentration1, shape) - jax.random.loggamma(
            below, core.concentration0, shape
        )
    log_value = jax.random.loggamma(key, core.concentration, shape) - jnp.log(core.rate)
    return log_value if type(core) is dist.Gamma else -log_value


class Posterior:
    """A model with its data, read once.

    A Gaussian prior is whitened even if other latents set its mean or scale, which straightens the
    usual funnels. Sites named in ``centred`` are left as written.
    """

    def __init__(self, call: Callable[[], Any], centred: Collection[str] = ()) -> None:
        self.call, self.centred = call, centred
        self.shapes: dict[str, Shape] = {}
        self.dims: dict[str, list[str]] = {}
        self.improper: list[str] = []
        self.unnormalised: list[str] = []
        """The observed sites whose density lacks its constant."""
        self.scanned: dict[str, Any] = {}
        """The bijections of latents inside NumPyro's ``scan``, which must be given all their steps beforehand."""
        jax.eval_shape(lambda: self._survey())
        if not self.shapes:
            raise ValueError(
                "The model has no parameters to sample: every site is observed. Give it a site with a prior."
            )
        dimension = sum(map(math.prod, self.shapes.values()))
        self._traced = trace(self._evaluate, jax.ShapeDtypeStruct((dimension,), float))
        self.target = Target(self._traced, dimension, self._traced.calls_python)
        self._likelihood: Any = None
        if not self.is_abstract:
            self.target = jax.device_put(self.target)

    def with_likelihood(self, likelihood: Any) -> "Posterior":
        """With one more term, a pytree that is a function of the sites' values and says if it ``calls_python``."""
        posterior = copy.copy(self)
        vars(posterior).pop("has_gradient", None)
        evaluate, calls_python = Partial(_with_term, self._traced, likelihood), self._traced.calls_python
        posterior.target = jax.device_put(
            Target(evaluate, self.target.dimension, calls_python or likelihood.calls_python)
        )
        posterior._likelihood = likelihood
        return posterior

    def as_written(self) -> "Posterior":
        """The same posterior, with its hierarchical sites not whitened."""
        centred = Posterior(self.call, self.hierarchical)
        return centred.with_likelihood(self._likelihood) if self._likelihood else centred

    @property
    def is_abstract(self) -> bool:
        """Whether the data are being traced by the caller, so that nothing can be computed yet."""
        return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self.target))

    @property
    def hierarchical(self) -> list[str]:
        """The whitened sites whose prior depends on other latents."""
        return [name for name, sources in self._traced.sources("point").prior_shapers.items() if sources]

    @functools.cached_property
    def has_gradient(self) -> bool:
        try:
            jax.eval_shape(_gradient, self.target, np.zeros(self.target.dimension))
        except (ValueError, NotImplementedError):  # a callback, or a loop of unknown length
            return False
        return True

    def _transform(self, site: Site) -> Any:
        return (site["name"] not in self.centred and _gaussian_prior(site)) or _bijection(site)

    def _survey(self) -> None:
        def fill(site: Site) -> Array:
            transform, shape = self._transform(site), site_shape(site)
            if not safe.is_proper(site["fn"]) or site["scale"] is not None:
                self.improper.append(site["name"])
            if isinstance(transform, _Gaussian):
                self.shapes[site["name"]] = shape
                return jnp.zeros(shape)
            self.shapes[site["name"]] = transform.inverse_shape(shape)
            return transform(jnp.zeros(self.shapes[site["name"]]))

        for name, site in run_model(handlers.seed(self.call, 0), fill).items():
            if site["type"] == "sample" and site.get("_control_flow_done") and not site["is_observed"]:
                self.scanned[name] = _bijection(site)
                self.shapes[name] = self.scanned[name].inverse_shape(jnp.shape(site["value"]))
                if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self.scanned[name])):
                    raise ValueError(
                        f"The latent site {name!r} inside scan has a support that varies. Give it a fixed one."
                    )
            if site["type"] == "sample" and site["is_observed"] and safe.lacks_constant(site["fn"]):
                self.unnormalised.append(name)
            if site["type"] == "sample":
                shape, event_dim = jnp.shape(site["value"]), site["fn"].event_dim
                plates = {len(shape) - event_dim + frame.dim: frame for frame in site["cond_indep_stack"]}
                self.dims[name] = [
                    f"{plates[axis].name}" if axis in plates and plates[axis].size == size else f"{name}_dim_{axis}"
                    for axis, size in enumerate(shape)
                ]

    def _evaluate(self, point: Array) -> Evaluation:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1]
        pieces = {
            name: piece.reshape(shape) for (name, shape), piece in zip(self.shapes.items(), jnp.split(point, ends))
        }
        priors, shapers = [], {}

        def fill(site: Site) -> Array:
            transform, piece = self._transform(site), pieces[site["name"]]
            if isinstance(transform, _Gaussian):
                priors.append(-jnp.square(piece).sum() / 2 - piece.size * _HALF_LOG_TAU)
                shapers[site["name"]] = jnp.sum(transform.loc) + jnp.sum(transform.root)
                return transform.forward(piece)
            if (log_prior := _log_prior_on_the_line(site, piece)) is not None:
                priors.append(log_prior.sum())
                return transform(piece.clip(-_LARGEST_LOG, _LARGEST_LOG))
            value = transform(piece)
            priors.append(
                site_log_density(site | {"value": value}).sum() + transform.log_abs_det_jacobian(piece, value).sum()
            )
            return value

        steps = {name: transform(pieces[name]) for name, transform in self.scanned.items()}
        sites = run_model(handlers.substitute(self.call, steps) if steps else self.call, fill)
        for name, transform in self.scanned.items():
            sites[name]["is_latent"] = True
            priors.append(
                site_log_density(sites[name]).sum() + transform.log_abs_det_jacobian(pieces[name], steps[name]).sum()
            )
        given = {name: site for name, site in sites.items() if site["type"] == "sample" and not site.get("is_latent")}
        terms = {name: site_log_density(site) for name, site in given.items()}
        data = [name for name, site in given.items() if site["is_observed"] and not is_factor(site)]
        return Evaluation(
            functools.reduce(jnp.add, priors),
            functools.reduce(jnp.add, (term.sum() for term in terms.values()), jnp.zeros(())),
            {
                name: jnp.asarray(s["value"])
                for name, s in sites.items()
                if s.get("is_latent") or s["type"] == "deterministic"
            },
            {name: jnp.asarray(given[name]["value"]) for name in data},
            {name: terms[name] for name in data},
            shapers,
        )

    def locate(self, value_of: Callable[[Site], Array], key: Array | None = None) -> Array:
        """The point at which each latent site has the value ``value_of(site)``.

        With a ``key``, sites that are better drawn from their prior here are.
        """
        pieces: dict[str, Array] = {}

        def fill(site: Site) -> Array:
            transform, name = self._transform(site), site["name"]
            if key is not None and _log_prior_on_the_line(site, jnp.zeros(())) is not None:
                pieces[name] = _draw_on_the_line(site, jax.random.fold_in(key, len(pieces)))
                return transform(pieces[name].clip(-_LARGEST_LOG, _LARGEST_LOG))
            value = jnp.broadcast_to(value_of(site), site_shape(site)).astype(float)
            pieces[name] = (transform.inverse if isinstance(transform, _Gaussian) else transform.inv)(value)
            return value

        seed = 0 if key is None else jax.random.fold_in(key, len(self.shapes))
        sites = run_model(handlers.seed(self.call, seed) if self.scanned else self.call, fill)
        for name, transform in self.scanned.items():
            pieces[name] = transform.inv(value_of(sites[name]) if key is None else sites[name]["value"])
        return jnp.concatenate([pieces[name].ravel() for name in self.shapes])

    def draw_from_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points drawn from the prior."""

        def draw(key: Array) -> Array:
            first, second = jax.random.split(key)
            return self.locate(from_prior(first), second)

        sampler = trace(draw, example_key())
        points = np.vstack([_draw_points(sampler, key_bits(rng)) for _ in range(0, count, _PRIOR_BLOCK)])[:count]
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1]
        for name, piece in zip(self.shapes, np.split(points, ends, axis=1)):
            if (~np.isfinite(piece)).mean() > 1e-3:
                raise ValueError(f"The prior of {name!r} is so vague that its draws underflow. Give it a tighter one.")
        return np.nan_to_num(points).clip(-1e6, 1e6)


@compiled
def _draw_points(sampler: Traced, bits: Array) -> Array:
    return jax.vmap(sampler)(jax.random.split(as_key(bits), _PRIOR_BLOCK))


@jax.jit
def _gradient(target: Target, point: Array) -> Array:
    return jax.grad(target.log_density)(point)


def in_blocks(function: Callable[..., Any], target: Target, points: np.ndarray, size: int, **static: Any) -> Any:
    """``function(target, block)`` on blocks of exactly ``size`` points, joined again."""
    blocks = [
        function(target, pad_rows(points[start : start + size], size), **static)
        for start in range(0, len(points), size)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(points)], *blocks)


@compiled
def values_at(target: Target, points: Array) -> dict[str, Array]:
    """The latent and deterministic sites at each point."""
    return target.map(target.evaluate, points).values


@compiled
def _log_densities(target: Target, points: Array) -> Array:
    return target.map(target.log_density, points)


def log_densities(target: Target, points: np.ndarray) -> np.ndarray:
    """The log density of many points, with NaN as -inf."""
    data_size = sum(leaf.size for leaf in jax.tree.leaves(target))
    found = in_blocks(_log_densities, target, points, 16 if target.calls_python or data_size > 2**18 else 256)
    return np.where(found < np.inf, found, -np.inf)
