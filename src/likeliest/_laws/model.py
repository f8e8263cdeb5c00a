"""A NumPyro model as a law.

The model is traced on one row and vectorised over the rows, so it needs no plate and compiles
once for all sample sizes. That equals the model's own joint density only if rows do not depend on
one another, which is checked on a few rows of the data.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.tree_util import Partial
from numpyro import handlers
from numpyro.primitives import Messenger

from likeliest._laws import safe
from likeliest._laws.protocol import CannotSimulate, LogDensity, Rows, Sampler, Shape
from likeliest._runtime.seeds import example_key
from likeliest._runtime.traced import Traced, trace

Model = Callable[..., Any]
Site = dict[str, Any]


class Unsuitable(ValueError):
    """The model runs, but does not describe independent observations of its arguments."""


@dataclass(frozen=True)
class ModelLaw:
    """A model's law of one row, given its covariates."""

    columns: dict[str, Shape]
    covariates: tuple[str, ...]
    log_density: LogDensity
    draw_one: Traced | str
    """The sampler of one row, or the reason why there is none."""

    def sampler(self) -> Sampler:
        if isinstance(self.draw_one, str):
            raise CannotSimulate(self.draw_one)
        return Partial(_draw_each, self.draw_one)


def arguments(model: Model) -> dict[str, inspect.Parameter]:
    """The model's named arguments, in order."""
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {name: p for name, p in inspect.signature(model).parameters.items() if p.kind not in variadic}


def model_name(model: Model) -> str:
    """What errors call the model."""
    return repr(getattr(model, "__name__", None) or getattr(getattr(model, "func", None), "__name__", "model"))


@dataclass(frozen=True)
class _Reading:
    """A model with the shape and type in which it gets each column."""

    model: Model
    shapes: dict[str, Shape]
    types: dict[str, type]

    def example(self, size: int) -> Rows:
        return {name: jax.ShapeDtypeStruct((size, *shape), float) for name, shape in self.shapes.items()}

    def sites(self, rows: Rows) -> dict[str, Site]:
        """Run the model and return its sample sites."""
        given = {name: column.astype(self.types[name]) for name, column in rows.items()}
        leading = [given.pop(name) for name, p in arguments(self.model).items() if p.kind is p.POSITIONAL_ONLY]
        with handlers.block(), _RefuseLatents(self), handlers.trace() as sites:
            self.model(*leading, **given)
        return {name: site for name, site in sites.items() if site["type"] == "sample"}

    def terms(self, rows: Rows) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        """The log density and the value of each observed site and factor."""
        sites = {name: site for name, site in self.sites(rows).items() if site["is_observed"]}
        terms = {name: _site_log_density(site) for name, site in sites.items()}
        for name, column in rows.items():
            if self.types[name] is not float:  # a fraction must not be truncated to an index
                is_whole = (column == column.astype(self.types[name])).all()
                terms = {site: jnp.where(is_whole, term, jnp.nan) for site, term in terms.items()}
        return terms, {name: jnp.asarray(site["value"]) for name, site in sites.items() if not _is_factor(site)}


class _RefuseLatents(Messenger):
    def __init__(self, reading: _Reading) -> None:
        super().__init__()
        self.reading = reading

    def process_message(self, msg: Site) -> None:
        if msg["type"] != "sample" or msg["value"] is not None:
            return
        name, model = msg["name"], self.reading.model
        if name in arguments(model) and name not in self.reading.shapes:
            raise Unsuitable(f"The model {model_name(model)} observes {name!r}, but the samples have no such column.")
        if name in self.reading.shapes:
            raise Unsuitable(f"Site {name!r} of the model {model_name(model)} is not observed. Give it obs={name}.")
        raise Unsuitable(
            f"Site {name!r} of the model {model_name(model)} is a parameter with a prior, and only models without "
            "parameters can be used. Fix its value, for example with numpyro.handlers.substitute."
        )


def _is_factor(site: Site) -> bool:
    inner = site["fn"]
    while isinstance(inner, dist.ExpandedDistribution | dist.MaskedDistribution | dist.Independent):
        inner = inner.base_dist
    return isinstance(inner, dist.Unit)


def _site_log_density(site: Site) -> jax.Array:
    value = safe.log_density(site["fn"], site["value"])
    return value if site["scale"] is None else jnp.where(site["scale"] == 0, 0.0, site["scale"] * value)


def read_model(model: Model, probe: Rows) -> ModelLaw:
    """The law of a model on rows like ``probe``, which holds at least one whole row of the data."""
    first_error = None
    for reading in _readings(model, probe):
        try:
            return _read(reading, probe)
        except (TypeError, ValueError, IndexError) as error:
            first_error = first_error or error
    if isinstance(first_error, Unsuitable):
        raise first_error
    shapes = {name: (1, *column.shape[1:]) for name, column in probe.items()}
    cause = str(first_error).splitlines()[0] if str(first_error) else type(first_error).__name__
    raise ValueError(
        f"The model {model_name(model)} failed on one row of the samples, with shapes {shapes}: {cause} "
        "A model must use jax.numpy on its arguments, accept any number of rows (size a plate with len(x)), "
        "and describe each row without reference to the others."
    ) from first_error


def _readings(model: Model, probe: Rows) -> Iterator[_Reading]:
    """The ways to hand the columns over, likeliest first: (n, 1) as (n,), and whole numbers as floats."""
    shapes = {name: column.shape[1:] for name, column in probe.items()}
    floats = {name: bool if column.dtype == bool else float for name, column in probe.items()}
    wholes = {name: int for name, column in probe.items() if floats[name] is float and (column % 1 == 0).all()}
    options = [((), (1,)) if shape == (1,) else (shape,) for shape in shapes.values()]
    for choice in itertools.islice(itertools.product(*options), 8):
        yield _Reading(model, dict(zip(shapes, choice)), floats)  # type: ignore[arg-type]
        for names in [*([name] for name in wholes), *([list(wholes)] if len(wholes) > 1 else [])]:
            yield _Reading(model, dict(zip(shapes, choice)), floats | dict.fromkeys(names, int))  # type: ignore[arg-type]


def _read(reading: _Reading, probe: Rows) -> ModelLaw:
    one_row = trace(reading.terms, reading.example(1))
    observed, counted = _match_sites(reading, one_row)
    _check_rows_are_independent(reading, one_row, probe, observed)
    covariates = tuple(name for name in reading.shapes if name not in observed.values())
    draw_one = _trace_sampler(reading, observed, one_row, covariates)
    return ModelLaw(reading.shapes, covariates, _RowDensity(one_row, counted), draw_one)


def _match_sites(reading: _Reading, one_row: Traced) -> tuple[dict[str, str], tuple[str, ...]]:
    """The column that each site observes, and the sites that count in the density."""
    names = {name: name for name in reading.shapes}
    term_sources, sources = one_row.sources(names)
    unchanged = one_row.sources(names, unchanged=True)[1]
    observed: dict[str, str] = {}
    for site in filter(sources.get, sources):  # a site that is conditioned on a constant is a fixed parameter
        if not unchanged[site]:
            raise Unsuitable(
                f"Site {site!r} of the model {model_name(reading.model)} observes a function of "
                f"{', '.join(sorted(sources[site]))}, which would drop a Jacobian or tie rows together. Pass the "
                "argument itself as obs, and put any transform into the distribution (LogNormal for a logarithm)."
            )
        (column,) = unchanged[site]
        if column in observed.values():
            raise Unsuitable(f"The model {model_name(reading.model)} observes {column!r} twice. Keep one of the sites.")
        observed[site] = column
    factors = [site for site in term_sources if site not in sources]
    if not observed and not any(term_sources[site] for site in factors):
        raise Unsuitable(
            f"The model {model_name(reading.model)} observes none of its arguments. "
            "Give a site obs=, as in numpyro.sample('x', dist.Normal(0, 1), obs=x)."
        )
    return observed, (*observed, *factors)


@jax.jit
def _alone_and_together(one_row: Traced, several_rows: Traced, rows: Rows) -> tuple[dict, dict]:
    return jax.vmap(lambda row: one_row(_as_one_row(row))[0])(rows), several_rows(rows)[0]


def _check_rows_are_independent(reading: _Reading, one_row: Traced, probe: Rows, observed: dict[str, str]) -> None:
    # A count of rows unlike any other axis, so that nothing broadcasts against the rows by accident.
    size = next(size for size in itertools.count(11, 2) if all(size not in shape for shape in reading.shapes.values()))
    rows = {name: np.resize(probe[name], (size, *shape)).astype(float) for name, shape in reading.shapes.items()}
    for name in rows.keys() - observed.values():
        # A covariate that is constant in these rows would hide a dependence.
        rows[name][-2:] = 1 - rows[name][-2:] if reading.types[name] is bool else rows[name][-2:] + 1
    alone, together = jax.device_get(_alone_and_together(one_row, trace(reading.terms, reading.example(size)), rows))
    term_sources = one_row.sources({name: name for name in rows})[0]
    for site in alone.keys() | together.keys():
        if site not in alone or site not in together:
            agrees = False
        elif site in observed or term_sources[site]:
            agrees = _terms_agree(alone[site].reshape(size, -1), together[site])
        else:
            continue
        if not agrees:
            raise Unsuitable(
                f"At site {site!r} of the model {model_name(reading.model)}, one row's density depends on other rows "
                "or on their number, as with x.mean(), a lag, or a plate or array of fixed length. The rule needs "
                "independent observations: compute such quantities beforehand, and size plates with len(x)."
            )


def _terms_agree(alone: np.ndarray, together: np.ndarray) -> bool:
    if alone.size != together.size and together.size > alone.shape[1]:
        return False
    with np.errstate(invalid="ignore"):
        if together.shape[:1] == alone.shape[:1]:
            return np.allclose(alone.sum(1), together.reshape(len(alone), -1).sum(1), rtol=1e-9, equal_nan=True)
        return np.allclose(alone.sum(), together.sum(), rtol=1e-9, equal_nan=True)


def _trace_sampler(
    reading: _Reading, observed: dict[str, str], one_row: Traced, covariates: Sequence[str]
) -> Traced | str:
    names = {name: name for name in reading.shapes}
    term_sources, sources = one_row.sources(names)
    for site in term_sources.keys() - sources.keys():
        if term_sources[site] - set(covariates) or not observed:
            return f"The factor {site!r} depends on the data, so the model has no sampler."

    def redraw(passes: int, key: jax.Array, row: Rows) -> Rows:
        # A site may read another's argument, not its return value; each pass settles one more link of such a chain.
        for _ in range(passes):
            sites, row = reading.sites(row), dict(row)
            for index, (site, column) in enumerate(observed.items()):
                if sites[site]["scale"] is not None:
                    raise CannotSimulate(f"Site {site!r} is scaled, so the model has no sampler.")
                fn, shape = sites[site]["fn"], jnp.shape(sites[site]["value"])
                batch_shape = jnp.broadcast_shapes(shape[: len(shape) - fn.event_dim], fn.batch_shape)
                draws = safe.draw(fn.expand(batch_shape), jax.random.fold_in(key, index))
                row[column] = draws.reshape(row[column].shape)
        return row

    try:
        for passes in range(1, len(observed) + 1):
            sampler = trace(functools.partial(redraw, passes), example_key(), reading.example(1))
            if all(found <= {"", *covariates} for found in sampler.sources("", names).values()):
                return sampler
    except CannotSimulate as error:
        return str(error)
    except (NotImplementedError, ImportError):
        return "NumPyro cannot draw from one of the model's distributions."
    return "An observed site's distribution depends on its own value, so the model has no sampler."


def _as_one_row(row: Rows) -> Rows:
    return {name: value[None] for name, value in row.items()}


@functools.partial(jax.tree_util.register_dataclass, data_fields=["one_row"], meta_fields=["counted"])
@dataclass(frozen=True)
class _RowDensity:
    one_row: Traced
    counted: tuple[str, ...]

    def __call__(self, rows: Rows) -> jax.Array:
        terms = jax.vmap(lambda row: self.one_row(_as_one_row(row))[0])(rows)
        return functools.reduce(jnp.add, (terms[site].reshape(len(terms[site]), -1).sum(1) for site in self.counted))


def _draw_each(draw_one: Traced, key: jax.Array, size: int, covariates: Rows) -> Rows:
    _, example = draw_one.program.input_tree.unflatten(draw_one.program.variables[len(draw_one.arrays) :])
    blanks = {name: jnp.zeros((size, *variable.aval.shape[1:])) for name, variable in example.items()}
    rows = jax.vmap(lambda key, row: draw_one(key, _as_one_row(row)))(jax.random.split(key, size), blanks | covariates)
    return {name: column[:, 0] for name, column in rows.items()}
