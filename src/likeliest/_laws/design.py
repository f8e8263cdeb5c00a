"""A model taken apart into the law of complete rows, and what a study's design hides of them.

The complete law has no masks and no censoring. Its density has *parts*: one for each observed site, or for each element
of a masked one. Two more columns steer it: ``COUNTED`` says which parts count, and ``TIME`` is the censored value.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.tree_util import Partial
from numpyro.primitives import Messenger

from likeliest._data.rows import Columns, Shape, take
from likeliest._jax.private import mask_of
from likeliest._jax.traced import Traced, trace
from likeliest._laws import safe
from likeliest._laws.entropy import entropy
from likeliest._laws.families import CENSORED
from likeliest._laws.family import Family, RowDensity
from likeliest._laws.law import Law
from likeliest._laws.model import read_sampler
from likeliest._laws.protocol import Parameters
from likeliest._laws.running import Reading, Site, model_name

COUNTED, TIME = "<counted>", "<time>"
_PARAMETER = "<parameter>"


class Status(NamedTuple):
    """What the design shows of a row."""

    seen: Any
    """For each part."""
    ends: Any
    """The least and greatest value that the censored site can have had, which are equal if it was seen."""
    support: Any


def _shape(site: Site) -> Shape:
    """That of the site's log density, element by element."""
    core, value = safe.unwrap(site["fn"]), jnp.shape(site["value"])
    return jnp.broadcast_shapes(value[: len(value) - core.event_dim], site["fn"].shape()[: -core.event_dim or None])


def _seen(site: Site) -> jax.Array:
    fn, seen = site["fn"], jnp.ones(_shape(site), bool)
    core = safe.unwrap(fn)
    while fn is not core:
        if isinstance(fn, dist.MaskedDistribution):
            seen &= jnp.asarray(mask_of(fn), bool)[(..., *[None] * (fn.event_dim - core.event_dim))]
        fn = fn.base_dist
    return seen.ravel()


def _ends(site: Site) -> jax.Array:
    """NaN for a value that is known only to lie outside an interval."""
    fn, value = safe.unwrap(site["fn"]), jnp.asarray(site["value"], float).ravel()
    if isinstance(fn, dist.IntervalCensoredDistribution):
        is_open = jnp.stack([jnp.ravel(fn.left_censored)[0], jnp.ravel(fn.right_censored)[0]]) != 0
        value, is_open = jnp.where(is_open.all(), jnp.nan, value), is_open & ~is_open.all()
    else:
        is_right = isinstance(fn, dist.RightCensoredDistribution)
        is_open = jnp.array([not is_right, is_right]) & (jnp.ravel(fn.censored) != 0)
    return jnp.where(is_open, jnp.array([-jnp.inf, jnp.inf]), value)


class _Completing(Messenger):
    """Takes the masks and the censoring off some sites."""

    def __init__(self, sites: Any, time: Any, keeps_scale: bool) -> None:
        super().__init__()
        self.sites, self.time, self.keeps_scale = sites, time, keeps_scale

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "sample" and msg["name"] in self.sites:
            core = safe.unwrap(msg["fn"])
            if isinstance(core, CENSORED):
                core, msg["value"] = core.base_dist, self.time
            msg.update(fn=core, scale=msg["scale"] if self.keeps_scale else None)


class Design:
    def __init__(self, family: Family) -> None:
        self.reading, self.density = family.reading, family.density
        self._parameters = family.parameters | family.fixed
        self.sizes: dict[str, int] = {}
        """How many parts each site has."""
        self.censored: list[str] = []
        self.has_masks = self.is_discrete = False
        self._entangled: set[str] = set()
        # A mask that the parameters or a latent set is a part of the law, not of the design.
        while entangled := self._read_status() - self._entangled:
            self._entangled |= entangled

    def _sources(self, traced: Traced, example: Columns) -> Any:
        return traced.sources(dict.fromkeys(self._parameters, _PARAMETER), {name: name for name in example})

    def _read_status(self) -> set[str]:
        def read(parameters: Parameters, row: Columns) -> Any:
            sites = self.reading.sites(row, lambda site: parameters[site["name"]])
            sites = {name: sites[name] for name in self.density.counted if name not in self.reading.hidden}
            self.censored = [name for name, site in sites.items() if isinstance(safe.unwrap(site["fn"]), CENSORED)]
            masked = self.reading.masked & sites.keys() - self._entangled
            seen = {name: _seen(site) if name in masked else jnp.ones(1, bool) for name, site in sites.items()}
            self.sizes, self.has_masks = {name: len(own) for name, own in seen.items()}, bool(masked)
            entropies = {name: self._entropy_of(site) for name, site in sites.items()}
            if not self.censored:
                return seen, jnp.zeros(2), jnp.zeros(2), entropies, jnp.zeros(())
            site = sites[self.censored[0]]
            if len(self.censored) > 1 or math.prod(_shape(site)) > 1:
                raise ValueError(
                    f"A row of {self.reading.name} has several censored values, at "
                    f"{', '.join(map(repr, self.censored))}. Samples can be compared on one: score each with a model "
                    "of its own."
                )
            base = safe.unwrap(site["fn"]).base_dist
            self.is_discrete = safe.is_discrete(base)
            support = jnp.stack([jnp.ravel(end)[0] for end in safe.bounds(safe.true_support(base))]).astype(float)
            return seen, _ends(site), support, entropies, site["value"]

        example = self.reading.example(1)
        self._status = trace(read, self._parameters, example, check_indices=True)
        self._mask_inputs, self._end_inputs, of_support, self._entropy_inputs, self.time_columns = self._sources(
            self._status, example
        )
        unknown = {_PARAMETER, *self.reading.hidden}
        self._has_fixed_support = not of_support & unknown
        if self._end_inputs & unknown:
            raise ValueError(f"In {self.reading.name}, a parameter decides which rows are censored. Let the data say.")
        return {name for name, inputs in self._mask_inputs.items() if inputs & unknown}

    def _entropy_of(self, site: Site) -> jax.Array | None:
        core = safe.unwrap(site["fn"])
        value = entropy(core.base_dist if isinstance(core, CENSORED) else core)
        if value is None or site["name"] in self._entangled:
            return None
        value = jnp.broadcast_to(value * (1 if site["scale"] is None else site["scale"]), _shape(site))
        return value.reshape(self.sizes[site["name"]], -1).sum(1)

    @property
    def status(self) -> Callable[[Columns], Status]:
        parameters = {name: np.ones(np.shape(kind), kind.dtype) for name, kind in self._parameters.items()}
        return Partial(
            _status,
            _Once(self._status, self.density.latent_values, tuple(self.sizes)),
            parameters,
            self._has_fixed_support,
        )

    @property
    def closed_form(self) -> Any:
        """The expected log density of each row's counted parts, from the parameters and the rows; or None."""
        inputs = list(self._entropy_inputs.values())
        if self.reading.hidden or any(own is None or own & self._observed_columns for own in inputs):
            return None
        return Partial(_expected, _Once(self._status, {}, tuple(self.sizes)))

    def expected_at(self, parameters: Parameters) -> Callable[[Columns], jax.Array]:
        """The closed form as a function of rows. A Partial of a Partial would be compiled afresh each time."""
        return Partial(_expected, *self.closed_form.args, parameters)

    @property
    def has_constant_spread(self) -> bool:
        """Whether the closed form shows that every row has one expectation, at any one value of the parameters."""
        return self.closed_form is not None and all(own <= {_PARAMETER} for own in self._entropy_inputs.values())

    @property
    def _observed_columns(self) -> set[str]:
        return {column for _, column in self.density.observed} | self.time_columns

    def _complete_reading(self, keeps_scale: bool) -> Reading:
        def model(**columns: Any) -> None:
            with _Completing(self.sizes.keys() - self._entangled, columns[TIME], keeps_scale):
                self.reading.call(columns)

        model.__name__, reading = model_name(self.reading.model).strip("'"), self.reading
        shapes, types = {**reading.shapes, TIME: ()}, {**reading.types, TIME: float}
        return Reading(model, shapes, types, reading.hidden, flat=reading.flat)

    @cached_property
    def _terms(self) -> tuple[Traced, Columns]:
        reading = self._complete_reading(keeps_scale=True)

        def terms(parameters: Parameters, row: Columns) -> Any:
            found, values = reading.terms(parameters, row)
            counted = np.split(row[COUNTED][0] != 0, np.cumsum(list(self.sizes.values()))[:-1])
            for (name, size), flags in zip(self.sizes.items(), counted):
                found[name] = jnp.where(flags, found[name].reshape(size, -1).sum(1), 0.0)
            return found, values

        example = reading.example(1) | {COUNTED: jax.ShapeDtypeStruct((1, sum(self.sizes.values())), float)}
        return trace(terms, self._parameters, example, check_indices=True), example

    @cached_property
    def inputs(self) -> dict[str, set[str]]:
        """For each site, the user's columns without which it has no density. A row's latents count for every site."""
        sources = self._sources(*self._terms)[0]
        shared = set().union(*(sources[name] for name in self.reading.hidden))
        return {name: (sources[name] | shared) & self.reading.shapes.keys() for name in self.sizes}

    @cached_property
    def covariates(self) -> list[str]:
        """The columns that change the complete law, as masks and flags of censoring do not."""
        return sorted(set().union(*self.inputs.values()) - self._observed_columns)

    @cached_property
    def flags(self) -> dict[str, set[str]]:
        """For each site, the columns that say whether it was seen."""
        return {
            name: own | (self._end_inputs - self.time_columns if name in self.censored else set())
            for name, own in self._mask_inputs.items()
        }

    @cached_property
    def observed(self) -> dict[str, str]:
        """The column of each site of the complete law, a row's latents included."""
        return dict(self.density.observed) | dict.fromkeys(self.censored, TIME)

    @cached_property
    def _complete(self) -> tuple[RowDensity, Any]:
        density = dataclasses.replace(self.density, one_row=self._terms[0], observed=tuple(self.observed.items()))
        if weighting := [
            name for name in self.sizes if name not in self.observed and self.inputs[name] & self._observed_columns
        ]:
            return density, f"The factor {weighting[0]!r} changes the density of a row."
        if not self.observed.keys() - self.reading.hidden.keys():
            return density, "The model has factors but no observed site."
        reading = self._complete_reading(keeps_scale=False)
        given = tuple(name for name in reading.shapes if name not in self.observed.values())
        return density, read_sampler(reading, self._parameters, self.observed, given)

    def complete(self, law: Law) -> Law:
        """The complete form of a law that has this design."""
        (density, sampler), columns = self._complete, {**law.columns, TIME: (), COUNTED: (sum(self.sizes.values()),)}
        family = dataclasses.replace(law.model, density=density, row_sampler=sampler)
        return Law.of_family(family, columns, tuple(name for name in columns if name not in self.observed.values()))

    @cached_property
    def cdf(self) -> Any:
        """From parameters and rows to P(X < x) and P(X <= x) for each observed number; None if a site has no CDF."""
        reading = self._complete_reading(keeps_scale=False)

        def read(parameters: Parameters, row: Columns) -> jax.Array:
            sites = reading.sites(row, lambda site: parameters[site["name"]])
            pairs = []
            for site in (sites[name] for name in self.sizes):
                if site["fn"].event_dim:
                    raise NotImplementedError
                value = jnp.asarray(site["value"], float)
                below = jnp.ceil(value) - 1 if safe.is_discrete(site["fn"]) else value
                pairs.append(jnp.stack([safe.cdf(site["fn"], x).ravel() for x in (below, value)], -1))
            return jnp.concatenate(pairs)

        try:
            return (
                None if self.reading.hidden else trace(read, self._parameters, reading.example(1), check_indices=True)
            )
        except NotImplementedError:
            return None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Once:
    """The traced status, for one row without its leading axis."""

    traced: Traced
    latent_values: Columns
    sites: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    def __call__(self, parameters: Parameters, row: Columns) -> Any:
        own = {name: value[None] for name, value in row.items() if name not in (COUNTED, TIME)}
        seen, ends, support, entropies, _ = self.traced(parameters, own | take(self.latent_values, slice(1)))
        return [seen[name] for name in self.sites], ends, support, [entropies[name] for name in self.sites]


def _status(once: _Once, parameters: Parameters, has_fixed_support: Any, rows: Columns) -> Status:
    seen, ends, support, _ = jax.vmap(functools.partial(once, parameters))(rows)
    return Status(jnp.hstack(seen), ends, jnp.where(has_fixed_support, support, jnp.array([-jnp.inf, jnp.inf])))


def _expected(once: _Once, parameters: Parameters, rows: Columns) -> jax.Array:
    entropies = jnp.hstack(jax.vmap(functools.partial(once, parameters))(rows)[3])
    return -jnp.where(rows.get(COUNTED, 1) != 0, entropies, 0.0).sum(1)


def design_of(law: Law) -> Design | None:
    """None for a law whose rows are alike and have one part, which needs no care."""
    if law.family is None or not isinstance(density := law.family.density, RowDensity):
        return None
    is_one_part = len(set(density.counted) - law.family.reading.hidden.keys()) == 1
    if is_one_part and not (law.covariates or law.family.reading.masked or isinstance(law.family.row_sampler, str)):
        return None
    if len(law.columns) == 1 and not density.observed:  # a factor's only column is the outcome
        return None
    if not law.family.designs:
        law.family.designs.append(Design(law.family))
    return law.family.designs[0]
