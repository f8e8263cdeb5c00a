"""A user's model at one value of its parameters, with its covariates."""

import dataclasses
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.tree_util import Partial
from numpyro.primitives import Messenger

from likeliest._data.rows import Columns
from likeliest._data.samples import is_table
from likeliest._jax.seeds import key_bits
from likeliest._jax.traced import Traced, trace
from likeliest._laws.evaluate import draw_rows, row_width, rows_within
from likeliest._laws.family import Family, RowDensity, RowSampler, available
from likeliest._laws.independence import as_one_row
from likeliest._laws.law import Law
from likeliest._laws.model import read_model
from likeliest._laws.placeholder import read_without_data
from likeliest._laws.protocol import Sampler
from likeliest._laws.running import Model, Reading, Site, arguments, model_name, moderate_value
from likeliest.stats._data import read_data
from likeliest.stats._parameters import Parameter, read_parameter, unpack

_MOST_COORDINATES = 2000
_PROBE_ROWS = 9


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Likelihood:
    """The law of a row as a function of the free coordinates."""

    unpack: Traced
    density: RowDensity
    row_sampler: RowSampler

    def __call__(self, theta: jax.Array, rows: Columns) -> jax.Array:
        return self.density(self.unpack(theta), rows)

    def sampler(self, theta: np.ndarray) -> Sampler:
        return Partial(_draw, self, theta)


def _draw(likelihood: Likelihood, theta: jax.Array, key: jax.Array, size: int, covariates: Columns) -> Columns:
    return likelihood.row_sampler(likelihood.unpack(theta), key, size, covariates)


@dataclass(frozen=True)
class Parametric:
    """A model, and the point ``theta`` in its parameter space."""

    likelihood: Likelihood
    reading: Reading
    parameters: list[Parameter]
    theta: np.ndarray

    @property
    def labels(self) -> list[str]:
        return [label for parameter in self.parameters for label in parameter.labels]

    @property
    def covariates(self) -> Columns:
        return self.likelihood.row_sampler.example

    @property
    def blank(self) -> Columns:
        """One row of zeros."""
        return {name: np.zeros(shape) for name, shape in self.reading.shapes.items()}

    @property
    def block_size(self) -> int:
        """How many rows are drawn or differentiated at once. One size serves every step, to compile only once."""
        return min(rows_within(2**20, len(self.theta) + row_width(self.reading.shapes)), 2048)

    def draw(self, rng: np.random.Generator, covariates: Columns | None = None) -> Columns:
        """A block of rows, with these covariates or else with some of the example's."""
        if covariates is None:
            picks = rng.random(self.block_size)
            covariates = {name: column[(picks * len(column)).astype(int)] for name, column in self.covariates.items()}
        sampler = self.likelihood.sampler(self.theta)
        return jax.device_get(draw_rows(sampler, key_bits(rng), covariates, size=self.block_size))

    def sites(self, theta: jax.Array, row: Columns) -> dict[str, Site]:
        """The model's sample sites, for one row."""
        values = self.likelihood.unpack(theta)
        row = as_one_row(self.likelihood.row_sampler.blank | row)
        return self.reading.sites(row, lambda site: values[site["name"]])


def read_parametric(model: Any, params: Any, example: Any) -> Parametric:
    """``model`` may also be a ``Hypothesis``, which brings its own example."""
    if hasattr(model, "model") and hasattr(model, "example"):
        model, example = model.model, model.example if example is None else example
    if isinstance(model, dist.Distribution | type) or not callable(model):
        raise TypeError(
            f"model must be a NumPyro model, a function whose sites name its parameters, not {type(model).__name__}."
        )
    if not isinstance(params, Mapping | pd.Series):
        raise TypeError(f"params must be a dict of values by site, as in {{'rate': 2.0}}, not {params!r:.60}.")
    params = dict(params.items())
    law, rows = _read_law(_with_params_as_sites(model, list(params)), example)
    family = law.require_density().model
    parameters = _read_parameters(family, family.density, params)
    theta = np.concatenate([parameter.value[parameter.free] for parameter in parameters])
    if len(theta) > _MOST_COORDINATES:
        raise ValueError(f"params has {len(theta):,} coordinates, but at most {_MOST_COORDINATES:,} can be handled.")

    unused = {name: np.ones(kind.shape, kind.dtype) for name, kind in family.parameters.items()}
    covariates = {name: rows[name].reshape(-1, *law.columns[name]) for name in law.covariates}
    likelihood = Likelihood(
        trace(lambda theta: jax.tree.map(jnp.asarray, unused | unpack(parameters, theta)), theta),
        family.density,
        dataclasses.replace(available(family.row_sampler), example=covariates),
    )
    return Parametric(likelihood, family.reading, parameters, theta)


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
    wrapped.__signature__ = inspect.Signature(list(arguments(model).values()))  # type: ignore[attr-defined]
    return wrapped


def _read_law(model: Model, example: Any) -> tuple[Law, Columns]:
    """The model as read on the example, which may hold covariates alone, and the example's columns."""
    if example is None:
        return read_model(model, read_without_data(model, None)[0]), {}
    expected = arguments(model)
    named = [name for name in expected if is_table(example) and name in example]
    rows = {name: read_data(example[name], f"Column {name!r} of the example") for name in named}
    rows = rows or {name: read_data(example, "example") for name in list(expected)[:1]}
    if len({len(column) for column in rows.values()}) != 1:
        raise ValueError(f"example must have columns of one length for the model's arguments, {list(expected)}.")
    probe = {name: column[np.linspace(0, len(column) - 1, _PROBE_ROWS).astype(int)] for name, column in rows.items()}
    absent = [name for name, p in expected.items() if name not in rows and (p.default is None or p.default is p.empty)]
    try:
        return read_model(model, probe), rows
    except ValueError:
        if not absent:
            raise
    law = read_model(model, probe | {name: np.ones(_PROBE_ROWS) for name in absent})
    for name in set(absent) & set(law.covariates):
        raise ValueError(
            f"example has no column {name!r}, which {law.model.reading.name} takes as a covariate. Add it."
        )
    return law, rows


def _read_parameters(family: Family, density: RowDensity, params: dict[str, Any]) -> list[Parameter]:
    reading, known = family.reading, [*family.parameters, *sorted(family.reading.optimised)]
    if not known:
        raise ValueError(f"There are no parameters in {reading.name}. Give it a numpyro.sample or numpyro.param site.")
    for name in params.keys() - family.parameters.keys():
        raise ValueError(f"params names {name!r}, which is not a parameter of {reading.name}. It has {known}.")
    names = {name: name for name in family.parameters}, dict.fromkeys(reading.example(1), "")
    sources = density.one_row.sources(*names)[0]
    missing = [n for n in family.parameters if n not in params and any(n in sources[s] for s in density.counted)]
    if missing or not params:
        raise ValueError(f"params has no value for {missing or known}, of {reading.name}. Add one for each.")

    parameters = []

    def read_all(rows: Columns) -> None:
        sites = reading.sites(rows, moderate_value)
        for name, value in params.items():
            parameters.append(read_parameter(name, value, family.parameters[name].shape, sites[name]["fn"].support))

    jax.eval_shape(read_all, reading.example(1))
    return parameters
