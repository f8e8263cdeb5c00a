"""Running a user's model on rows, with given values for its latent sites."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.primitives import Messenger

from likeliest._data.rows import Columns, Shape
from likeliest._laws import safe
from likeliest._laws.protocol import Parameters

Model = Callable[..., Any]
Site = dict[str, Any]


class Unsuitable(ValueError):
    """The model runs, but does not describe independent observations of its arguments."""


def _without_handlers(model: Model) -> Model:
    """A handler that is used as a decorator hides its model's name and arguments."""
    if isinstance(model, functools.partial):
        return functools.partial(_without_handlers(model.func), *model.args, **model.keywords)
    return _without_handlers(model.fn) if isinstance(model, Messenger) and model.fn else model


def arguments(model: Model) -> dict[str, inspect.Parameter]:
    """The model's named arguments, in order."""
    model = _without_handlers(model)
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    bound = model.keywords if isinstance(model, functools.partial) else {}
    parameters = inspect.signature(model).parameters
    return {name: p for name, p in parameters.items() if p.kind not in variadic and name not in bound}


def model_name(model: Model) -> str:
    """What errors call the model."""
    model = _without_handlers(model)
    return repr(getattr(model, "__name__", None) or getattr(getattr(model, "func", None), "__name__", "model"))


def call_by_name(model: Model, given: Mapping[str, Any]) -> Any:
    """Run the model on the arguments that are named, even if some are positional only."""
    leading = [name for name, p in arguments(model).items() if p.kind is p.POSITIONAL_ONLY]
    return model(*(given[name] for name in leading), **{name: given[name] for name in given if name not in leading})


def standing_for(model: Model, wrapper: Any, without: Collection[str] = ()) -> Model:
    """``wrapper``, which takes keywords, with the name and the arguments of ``model``."""
    kept = [p.replace(kind=p.KEYWORD_ONLY) for name, p in arguments(model).items() if name not in without]
    wrapper.__name__, wrapper.__signature__ = model_name(model).strip("'"), inspect.Signature(kept)
    return wrapper


class _Fill(Messenger):
    def __init__(self, fill: Callable[[Site], Any]) -> None:
        super().__init__()
        self.fill = fill

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "sample" and msg["value"] is None:
            msg["value"], msg["is_latent"] = self.fill(msg), True


def run_model(call: Callable[[], Any], fill: Callable[[Site], Any]) -> dict[str, Site]:
    """The sites that ``call`` makes, with ``fill(site)`` as the value of each latent one."""
    with handlers.block(), _Fill(fill), handlers.trace() as sites:
        call()
    return sites


def site_shape(site: Site) -> Shape:
    """The shape of a latent site's value."""
    return site["fn"].shape(site["kwargs"].get("sample_shape") or ())


def is_factor(site: Site) -> bool:
    """Whether ``numpyro.factor`` made the site."""
    return isinstance(safe.unwrap(site["fn"]), dist.Unit)


def site_log_density(site: Site) -> jax.Array:
    """What the site adds to the joint log density, not yet summed."""
    value = safe.log_density(site["fn"], site["value"])
    return value if site["scale"] is None else jnp.where(site["scale"] == 0, 0.0, site["scale"] * value)


def _has_value(site: Site) -> bool:
    """An interval is not an observed value, and its ends may come from two columns."""
    return not isinstance(safe.unwrap(site["fn"]), dist.Unit | dist.IntervalCensoredDistribution)


def _is_masked(site: Site) -> bool:
    return isinstance(safe.unwrap(site["fn"], masks=False), dist.MaskedDistribution)


def _without_mask(site: Site) -> jax.Array:
    """A latent's log probability. Masked rows may have invalid parameters, and then all its values count alike."""
    law, masked = safe.unwrap(site["fn"]), site_log_density(site)
    value = site_log_density(site | {"fn": law})
    if law.has_enumerate_support:
        value = jnp.where(jnp.isnan(value), -jnp.log(len(law.enumerate_support(expand=False))), value)
    return jnp.where(jnp.isnan(masked).reshape(masked.shape + (1,) * (value.ndim - masked.ndim)), jnp.nan, value)


def from_prior(key: jax.Array) -> Callable[[Site], jax.Array]:
    """A ``fill`` that draws each site from its prior."""
    counter = iter(range(2**31))

    def fill(site: Site) -> jax.Array:
        value = safe.draw(site["fn"], jax.random.fold_in(key, next(counter)), site["kwargs"].get("sample_shape") or ())
        return value.astype(int) if site["fn"].support.is_discrete else value

    return fill


def moderate_value(site: Site) -> jax.Array:
    """A ``fill`` with unremarkable values, which even an improper or very vague prior has."""
    support, shape = site["fn"].support, site_shape(site)
    if support.is_discrete:
        return jnp.asarray(support.feasible_like(jnp.zeros(shape))).astype(int)
    transform = biject_to(support)
    free_shape = transform.inverse_shape(shape)
    size = jnp.zeros(free_shape).size
    return transform(0.7 * jnp.sin(1.0 + len(site["name"]) + jnp.arange(size)).reshape(free_shape))


@dataclass(frozen=True)
class Reading:
    """A model with the shape and type in which it gets each column."""

    model: Model
    shapes: Mapping[str, Shape]
    types: Mapping[str, type]
    hidden: Mapping[str, Shape] = field(default_factory=dict)
    """The latent sites that have a value for each row. They are passed as further columns."""
    optimised: set[str] = field(default_factory=set)
    """The ``numpyro.param`` sites that have been seen."""
    unnormalised: set[str] = field(default_factory=set)
    """The sites that have been seen to leave the density of a row without its constant."""

    masked: set[str] = field(default_factory=set)
    """The sites that have been seen under a mask."""
    discrete: set[str] = field(default_factory=set)
    """Those of them that are discrete latents of a row."""
    flat: set[str] = field(default_factory=set)
    """The masked latents of a row whose mask is obeyed. The others have their law whether or not they are masked."""
    sizing: tuple[str, ...] = ()
    """The columns whose levels give the size of a plate or an array."""

    @property
    def name(self) -> str:
        return f"the model {model_name(self.model)}"

    def example(self, size: int) -> Columns:
        return {
            name: jax.ShapeDtypeStruct((size, *shape), float) for name, shape in {**self.shapes, **self.hidden}.items()
        }

    def call(self, rows: Columns) -> None:
        """Run the model under whatever handlers are active."""
        call_by_name(self.model, {name: rows[name].astype(self.types[name]) for name in self.shapes})

    def sites(self, rows: Columns, fill: Callable[[Site], Any]) -> dict[str, Site]:
        """Run the model and return its sample sites."""

        def checked(site: Site) -> Any:
            name = site["name"]
            if name in self.hidden:
                return rows[name].astype(int if site["fn"].support.is_discrete else float)
            if name in self.shapes:
                raise Unsuitable(f"Site {name!r} of {self.name} is not observed. Give it obs={name}.")
            if name in arguments(self.model) and self._would_observe(name, rows):
                raise Unsuitable(f"The samples have no column {name!r}, but {self.name} observes {name!r}. Add it.")
            return fill(site)

        sites = run_model(lambda: self.call(rows), checked)
        self.optimised.update(name for name, site in sites.items() if site["type"] == "param")
        return {name: site for name, site in sites.items() if site["type"] == "sample"}

    def _would_observe(self, name: str, rows: Columns) -> bool:
        """Not so if the site only stands in for an absent argument, as after ``if sigma is None``."""
        given = dataclasses.replace(self, model=functools.partial(self.model, **{name: jnp.ones(1)}))
        try:
            return name in run_model(lambda: given.call(rows), moderate_value)
        except (TypeError, ValueError, IndexError):
            return True

    def terms(self, parameters: Parameters, rows: Columns) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        """The log density of each site that is not a parameter, and the value of each that is observed."""
        sites = self.sites(rows, lambda site: parameters[site["name"]])
        sites = {name: site for name, site in sites.items() if site["is_observed"] or name in self.hidden}
        terms = {name: site_log_density(site) for name, site in sites.items()}
        self.masked.update(name for name, site in sites.items() if _is_masked(site))
        masked_latents = sorted(self.masked & self.hidden.keys())
        self.discrete.update(name for name in masked_latents if safe.is_discrete(sites[name]["fn"]))
        for name in masked_latents:
            if name not in self.flat:
                terms[name] = _without_mask(sites[name]) if name in self.discrete else jnp.zeros(rows[name].shape)
        self.unnormalised.update(
            name for name, site in sites.items() if site["scale"] is not None or safe.lacks_constant(site["fn"])
        )
        return terms, {name: jnp.asarray(site["value"]) for name, site in sites.items() if _has_value(site)}
