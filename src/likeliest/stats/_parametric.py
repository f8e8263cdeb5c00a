"""A user's model, read as a function of its free coordinates, and as the law at one value of them."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.tree_util import Partial
from numpyro.primitives import Messenger

from likeliest._data.rows import Columns, Rows, length
from likeliest._jax.traced import Traced, trace
from likeliest._laws.binding import Binding, bind, probe_rows
from likeliest._laws.family import Family, available
from likeliest._laws.independence import as_one_row
from likeliest._laws.law import Law
from likeliest._laws.model import read_model
from likeliest._laws.placeholder import read_without_data
from likeliest._laws.running import Model, Site, arguments, model_name, moderate_value
from likeliest.stats._parameters import FreeCoordinates, read_ties


class Parametric:
    """A model at the point ``theta``. It may come as a ``Hypothesis``, which brings its own example."""

    def __init__(self, model: Any, params: Any, example: Any) -> None:
        known = None
        if hasattr(model, "model") and hasattr(model, "example"):
            known = model.binding if model.example else None
            model, example = model.model, model.example if example is None else example
        if isinstance(model, dist.Distribution | type) or not callable(model):
            raise TypeError(
                f"model must be a NumPyro model, with a site for each parameter, not {type(model).__name__}."
            )
        if not isinstance(params, Mapping | pd.Series):
            raise TypeError(f"params must be a dict of values by site, as in {{'rate': 2.0}}, not {params!r:.60}.")
        law, rows = _read_law(_with_params_as_sites(model, list(params.keys())), example, known)
        self.family = family = law.require_density().model
        self.coordinates = free = _read_coordinates(family, dict(params.items()))
        self.theta, self.labels, self.names = free.theta, free.labels, list(params.keys())
        self.covariates = {name: rows[name].reshape(-1, *law.columns[name]) for name in law.covariates}
        self.blank = {name: np.zeros(shape) for name, shape in law.columns.items()}

        unused = {name: np.ones(kind.shape, kind.dtype) for name, kind in family.parameters.items()}
        self.values = trace(lambda theta: jax.tree.map(jnp.asarray, unused | free.values(theta)), self.theta)
        self.log_density = Partial(_given_theta, self.values, family.density)
        sampler = dataclasses.replace(available(family.row_sampler), example=self.covariates)
        at_theta = Partial(_given_theta, self.values, sampler, self.theta)
        self.law = dataclasses.replace(law, sampler=lambda: at_theta, family=None)

    def sites(self, theta: jax.Array, row: Columns) -> dict[str, Site]:
        """The model's sample sites, for one row."""
        values, row = self.values(theta), as_one_row(self.family.row_sampler.blank | row)
        return self.family.reading.sites(row, lambda site: values[site["name"]])


def _given_theta(values: Traced, function: Any, theta: jax.Array, *others: Any) -> Any:
    return function(values(theta), *others)


class _ParamsAsSites(Messenger):
    """Turns the named ``numpyro.param`` sites into latent sites with flat priors."""

    def __init__(self, names: list[str]) -> None:
        super().__init__()
        self.names = names

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "param" and msg["name"] in self.names and msg["value"] is None:
            (start,) = msg["args"]
            shape = jax.eval_shape(start, jax.random.key(0)).shape if callable(start) else jnp.shape(start)
            flat = dist.ImproperUniform(msg["kwargs"].get("constraint", dist.constraints.real), (), shape)
            msg.update(type="sample", fn=flat, args=(), kwargs={}, is_observed=False, intermediates=[], scale=None)


def _with_params_as_sites(model: Model, names: list[str]) -> Model:
    def wrapped(*args: Any, **kwargs: Any) -> None:
        # The model is also run on trial values, which a vague prior may put where its likelihood is undefined.
        with _ParamsAsSites(names), numpyro.validation_enabled(False):
            model(*args, **kwargs)

    wrapped.__name__ = model_name(model).strip("'")
    optional = [p.replace(default=None) if p.default is p.empty else p for p in arguments(model).values()]
    wrapped.__signature__ = inspect.Signature(optional)  # type: ignore[attr-defined]
    return wrapped


def _read_law(model: Model, example: Any, known: Binding | None) -> tuple[Law, Columns]:
    """The model as read on the example, which may hold covariates alone, and the example's columns."""
    if example is None:
        return read_model(model, read_without_data(model, None)[0]), {}
    (table,), binding = bind(model, [example], ["example"], known=known)
    if not length(table):
        raise ValueError("example is empty. Give it at least one row.")
    rows = Rows(table, length(table), "example").checked().columns
    model, probe = binding.of(model), probe_rows([rows], ["example"])
    absent = [name for name, p in arguments(model).items() if name not in rows and p.default is None]
    try:
        return read_model(model, probe, functools.partial(binding.values_in, [rows])), rows
    except ValueError:
        ones = dict.fromkeys(absent, np.ones(length(probe)))
        law = read_model(model, probe | ones, functools.partial(binding.values_in, [rows | ones]))
    for name in sorted(set(absent) & set(law.covariates)):
        raise ValueError(f"example has no column {name!r}, a covariate of {law.model.reading.name}. Add it.")
    return law, rows


def _read_coordinates(family: Family, params: dict[str, Any]) -> FreeCoordinates:
    reading, known = family.reading, [*family.parameters, *sorted(family.reading.optimised)]
    if not known:
        raise ValueError(f"There are no parameters in {reading.name}. Give it a numpyro.sample or numpyro.param site.")
    for name in params.keys() - family.parameters.keys():
        raise ValueError(f"params names {name!r}, which is not a parameter of {reading.name}. It has {known}.")
    names = {name: name for name in family.parameters}, dict.fromkeys(reading.example(1), "")
    sources = family.density.one_row.sources(*names)[0]
    used = set().union(*(sources[site] for site in family.density.counted))
    missing = [name for name in family.parameters if name in used and name not in params]
    if missing or not params:
        raise ValueError(f"params has no value for {missing or known}, of {reading.name}. Add one for each.")

    def read(rows: Columns) -> None:
        sites = reading.sites(rows, moderate_value)
        for name in params:
            ties[name] = read_ties(name, family.parameters[name].shape, sites[name]["fn"].support)

    ties: dict[str, Any] = {}
    jax.eval_shape(read, reading.example(1))  # a support may depend on other sites, so it is read within the trace
    return FreeCoordinates(params, ties)
