"""Reading a NumPyro model.

The model is traced on one row and vectorised over the rows, so it needs no plate and compiles
once for all sample sizes. That equals the model's own joint density only if rows do not depend on
one another, which is checked on a few of them.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likeliest._data.rows import Columns
from likeliest._jax.compiling import compiled
from likeliest._jax.seeds import example_key
from likeliest._jax.traced import Traced, trace
from likeliest._laws import safe
from likeliest._laws.family import Family, RowDensity, RowSampler
from likeliest._laws.habits import Levels, accommodated
from likeliest._laws.independence import several, sites_for_each_row
from likeliest._laws.law import Law
from likeliest._laws.protocol import CannotSimulate, Parameters
from likeliest._laws.running import (
    Model,
    Reading,
    Site,
    Unsuitable,
    arguments,
    from_prior,
    model_name,
    moderate_value,
    run_model,
    site_log_density,
)

_MOST_LATENT_VALUES = 4096
_PARAMETER, _KEY = "<parameter>", "<key>"


def read_model(model: Model, probe: Columns, levels: Levels | None = None) -> Law:
    """The model's law of rows like ``probe``, which holds at least one whole row.

    The data's ``levels`` are asked for only if the model cannot be traced as it stands.
    """
    try:
        return _read_somehow(model, probe)
    except Unsuitable:
        raise
    except ValueError:
        pass
    known = functools.cache(levels or (lambda name: np.unique(probe[name])))
    wholes = [
        name for name, column in probe.items() if levels and column.size == len(column) and not (column % 1).any()
    ]
    sizing = _sizing_columns(model, probe, wholes, known)
    return _read_somehow(accommodated(model, sizing, known), probe, sizing)


def _sizing_columns(model: Model, probe: Columns, wholes: list[str], levels: Levels) -> tuple[str, ...]:
    """Those for which one more level changes an array's shape. In any other, ``x.max()`` ties the rows together."""

    def shapes(reading: Reading, longer: str | None) -> list[Any] | None:
        def stretched(name: str) -> np.ndarray:
            return np.append(levels(name), levels(name)[-1] + 1) if name == longer else levels(name)

        def run(row: Columns) -> list[jax.Array]:
            sites = run_model(lambda: own.call(row), moderate_value).values()
            return [site_log_density(site) for site in sites if site["type"] == "sample"]

        own = dataclasses.replace(reading, model=accommodated(model, wholes, stretched))
        try:
            jaxpr = jax.make_jaxpr(run)(own.example(1)).jaxpr
        except Exception:  # the reading that follows will say why
            return None
        return [getattr(atom.aval, "shape", None) for step in jaxpr.eqns for atom in step.invars]

    for reading in _readings(model, probe) if wholes else ():
        if found := shapes(reading, None):
            return tuple(name for name in wholes if shapes(reading, name) != found)
    return tuple(wholes)


def _read_somehow(model: Model, probe: Columns, sizing: tuple[str, ...] = ()) -> Law:
    errors = []
    for reading in _readings(model, probe):
        try:
            return _read(dataclasses.replace(reading, sizing=sizing) if sizing else reading, probe)
        except (TypeError, ValueError, IndexError) as error:
            errors.append(error)
    # A refusal comes from a reading that ran, so it says more than the failures before it.
    first_error = next((error for error in errors if isinstance(error, Unsuitable)), errors[0])
    if isinstance(first_error, Unsuitable):
        raise first_error
    absent = [name for name, p in arguments(model).items() if p.default is None and name not in probe]
    if absent and "NoneType" in str(first_error):
        raise ValueError(
            f"The model {model_name(model)} needs {', '.join(map(repr, absent))}, but the samples have no such column."
        )
    shapes = {name: (1, *column.shape[1:]) for name, column in probe.items()}
    cause = str(first_error).splitlines()[0] if str(first_error) else type(first_error).__name__
    raise ValueError(
        f"The model {model_name(model)} failed on one row of the samples, with shapes {shapes}: {cause} "
        "A model must use jax.numpy on its arguments, "
        "accept any number of rows (size a plate with len(x)), "
        "and describe each row without reference to the others."
    ) from first_error


def _readings(model: Model, probe: Columns) -> Iterator[Reading]:
    """The ways to hand the columns over, likeliest first: (n, 1) as (n,), and whole numbers as floats."""
    floats = {name: bool if column.dtype == bool else float for name, column in probe.items()}
    wholes = [name for name, column in probe.items() if floats[name] is float and (column % 1 == 0).all()]
    flags: list[dict[str, type]] = [{name: bool} for name in wholes if np.isin(probe[name], (0, 1)).all()]
    options = [((), (1,)) if column.shape[1:] == (1,) else (column.shape[1:],) for column in probe.values()]
    for shapes in itertools.islice(itertools.product(*options), 8):
        as_integers = [[], *([name] for name in wholes), *([wholes] if len(wholes) > 1 else [])]
        retries: list[dict[str, type]] = [dict.fromkeys(names, int) for names in as_integers]
        retries[1:1] = flags
        retries += [retries[-1] | flag for flag in flags if len(wholes) > 1]
        for types in retries:
            yield Reading(model, dict(zip(probe, shapes)), floats | types)


def _read(reading: Reading, probe: Columns) -> Law:
    parameters: Parameters = {}
    latent_values: Columns | str = {}
    try:
        one_row = trace(reading.terms, parameters, reading.example(1), check_indices=True)
    except KeyError:  # the model asked for a parameter
        reading, parameters, probe, latent_values = _find_latents(reading, probe)
        one_row = trace(reading.terms, parameters, reading.example(1), check_indices=True)

    names = dict.fromkeys(parameters, _PARAMETER), {name: name for name in reading.example(1)}
    term_sources, value_sources = one_row.sources(*names)
    observed = _match_sites(reading, value_sources, one_row.sources(*names, unchanged=True)[1])
    covariates = tuple(name for name in reading.shapes if name not in observed.values())
    factors = [site for site in term_sources if site not in value_sources]
    of_data = [*observed, *(site for site in factors if term_sources[site] - {_PARAMETER})]
    if not set(of_data) - set(reading.hidden):
        raise Unsuitable(
            f"The model {model_name(reading.model)} observes none of its arguments. "
            "Give a site obs=, as in numpyro.sample('x', dist.Normal(0, 1), obs=x)."
        )
    # A latent's mask makes its prior flat only where a factor supplies one. Otherwise it would count once a value.
    weighted = {name for site in factors if site not in reading.masked for name in term_sources[site]}
    if flat := (reading.masked & weighted) - reading.flat:
        reading.flat.update(flat)
        one_row = trace(reading.terms, parameters, reading.example(1), check_indices=True)
    for name in reading.masked & reading.hidden.keys() - reading.discrete:
        if any(name in sources for site, sources in term_sources.items() if site != name):
            latent_values = (
                f"Other sites of {reading.name} use the values that {name!r} imputes. Pass NaN for them instead."
            )
    additive = sites_for_each_row(reading, one_row, parameters, probe, covariates, of_data)
    counted = (*observed, *(site for site in factors if site in additive or not term_sources[site]))
    casts = tuple((name, kind) for name, kind in reading.types.items() if kind is not float)

    weighting = [site for site in counted if site in factors and (term_sources[site] - set(covariates) or not observed)]
    reading.unnormalised.update(site for site in counted if site in factors)
    row_sampler = (
        f"The factor {weighting[0]!r} changes the density of a row, so the model has no sampler."
        if weighting
        else read_sampler(reading, parameters, observed, covariates)
    )
    on_prior = [site for site in term_sources if site not in counted and term_sources[site]]
    family = Family(
        {name: jax.ShapeDtypeStruct(value.shape, value.dtype) for name, value in parameters.items()},
        latent_values
        if isinstance(latent_values, str)
        else RowDensity(one_row, latent_values, counted, tuple(observed.items()), casts),
        row_sampler,
        f"Site {on_prior[0]!r} changes the prior of {reading.name}, so the prior cannot be drawn from."
        if on_prior
        else _prior_sampler(reading, parameters),
        reading,
    )
    return Law.of_family(family, dict(reading.shapes), covariates)


@compiled
def _evaluate(function: Traced, *arguments: Any) -> Any:
    return function(*arguments)


def _find_latents(reading: Reading, probe: Columns) -> tuple[Reading, Parameters, Columns, Columns | str]:
    """Tell parameters from the latents that each row has, by which of them grow with the number of rows."""
    is_listable = {}

    def latents(rows: Columns) -> tuple[Parameters, Columns]:
        sites = {name: site for name, site in reading.sites(rows, moderate_value).items() if site.get("is_latent")}
        is_listable.update({name: site["fn"].has_enumerate_support for name, site in sites.items()})
        lists = {name: site["fn"].enumerate_support(expand=False) for name, site in sites.items() if is_listable[name]}
        return {name: site["value"] for name, site in sites.items()}, lists

    size = several(reading)
    values, lists = jax.device_get(
        _evaluate(
            trace(latents, reading.example(1)),
            {n: np.resize(probe[n], e.shape).astype(float) for n, e in reading.example(1).items()},
        )
    )
    grown = jax.eval_shape(latents, reading.example(size))[0]
    hidden = {
        name: value.shape[1:] for name, value in values.items() if name not in grown or grown[name].shape != value.shape
    }
    for name in [*hidden, *(grown.keys() - values.keys())]:
        if name not in values or name not in grown or grown[name].shape != (size, *hidden[name]):
            raise Unsuitable(
                f"Site {name!r} of {reading.name} does not have one value for each row, yet changes with their number. "
                "The rule needs independent observations: put the rows on the first axis, in a plate of size len(x)."
            )
    parameters = {name: value for name, value in values.items() if name not in hidden}
    probe = probe | {name: values[name] for name in hidden}
    return dataclasses.replace(reading, hidden=hidden), parameters, probe, _combinations(reading, hidden, lists)


def _combinations(reading: Reading, hidden: dict[str, Any], lists: Columns) -> Columns | str:
    options: dict[str, list[Any]] = {}
    for name, shape in hidden.items():
        if name.endswith("_unobserved") and name not in lists:  # what obs_mask imputes has no part in a row's density
            options[name] = [np.ones(shape)]
            continue
        count = len(lists[name]) ** math.prod(shape) if name in lists else math.inf
        if count * math.prod(map(len, options.values())) > _MOST_LATENT_VALUES:
            return (
                f"Site {name!r} of {reading.name} is a latent for each observation, with too many values to sum over. "
                "Integrate it out by hand, as NegativeBinomial2 or StudentT do, or make it a small discrete choice."
            )
        options[name] = [np.reshape(v, shape) for v in itertools.product(lists[name].ravel(), repeat=math.prod(shape))]
    return {name: np.array(column, float) for name, column in zip(options, zip(*itertools.product(*options.values())))}


def _match_sites(reading: Reading, sources: dict[str, set[str]], unchanged: dict[str, set[str]]) -> dict[str, str]:
    """The column that each site observes. A site that is conditioned on a constant observes none."""
    observed: dict[str, str] = {}
    for site in filter(sources.get, sources):
        if not unchanged[site] - {_PARAMETER}:
            raise Unsuitable(
                f"Site {site!r} of {reading.name} observes a function of {', '.join(sorted(sources[site]))}, which "
                "would drop a Jacobian or tie rows together, as in a time series. Pass a whole argument as obs, one "
                "for each site, and put any transform into the distribution (LogNormal for a logarithm)."
            )
        (column,) = unchanged[site]
        if column in observed.values():
            raise Unsuitable(f"Two sites of {reading.name} observe {column!r}. Keep one of them.")
        observed[site] = column
    return observed


def read_sampler(
    reading: Reading, parameters: Parameters, observed: dict[str, str], covariates: tuple[str, ...]
) -> RowSampler | str:
    def redraw(passes: int, key: jax.Array, parameters: Parameters, row: Columns) -> Columns:
        # A site may read another's argument, not its return value; each pass settles one more link of such a chain.
        for _ in range(passes):
            sites, row = reading.sites(row, lambda site: parameters[site["name"]]), dict(row)
            for index, (name, column) in enumerate(observed.items()):
                if sites[name]["scale"] is not None:
                    raise CannotSimulate(f"Site {name!r} is scaled, so the model has no sampler.")
                fn, shape = sites[name]["fn"], jnp.shape(sites[name]["value"])
                batch_shape = jnp.broadcast_shapes(shape[: len(shape) - fn.event_dim], fn.batch_shape)
                row[column] = safe.draw(fn.expand(batch_shape), jax.random.fold_in(key, index)).reshape(
                    row[column].shape
                )
        return row

    example = reading.example(1)
    names = _KEY, dict.fromkeys(parameters, _PARAMETER), {name: name for name in example}
    try:
        for passes in range(1, len(observed) + 1):
            sampler = trace(functools.partial(redraw, passes), example_key(), parameters, example, check_indices=True)
            if all(found <= {_KEY, _PARAMETER, *covariates} for found in sampler.sources(*names).values()):
                blank = {name: np.zeros(column.shape[1:]) for name, column in example.items()}
                return RowSampler(sampler, blank, tuple(reading.shapes))
    except CannotSimulate as error:
        return str(error)
    except Exception:  # whatever a sampler does, the scores stand
        return "NumPyro cannot draw from one of the model's distributions."
    return "An observed site's distribution depends on its own value, so the model has no sampler."


def _prior_sampler(reading: Reading, parameters: Parameters) -> Traced | str:
    if not parameters:
        return "The model has no parameters."

    def checked(fill: Callable[[Site], Any], site: Site) -> Any:
        try:
            if site["scale"] is None and safe.is_proper(site["fn"]):
                return fill(site)
        except (NotImplementedError, ImportError):
            pass
        raise CannotSimulate(
            f"The prior of {site['name']!r} in {reading.name} is improper or cannot be drawn from. "
            "Give it a proper prior, or fit the model to reference data first."
        )

    def draw(key: jax.Array, row: Columns) -> Parameters:
        sites = reading.sites(row, functools.partial(checked, from_prior(key)))
        return {name: sites[name]["value"] for name in parameters}

    example = reading.example(1)
    try:
        sampler = trace(draw, example_key(), example)
    except CannotSimulate as error:
        return str(error)
    for name, sources in sampler.sources(_KEY, {name: name for name in example}).items():
        if sources - {_KEY}:
            return f"The prior of {name!r} in {reading.name} depends on the data. Give it fixed numbers."
    return trace(lambda key: sampler(key, {name: jnp.zeros(e.shape) for name, e in example.items()}), example_key())


def dependences(reading: Reading, parameters: Parameters) -> dict[str, set[str]]:
    """For each site, the parameters and columns that its law depends on, or its value if it has no law."""

    def run(parameters: Parameters, row: Columns) -> dict[str, list[jax.Array]]:
        def fill(site: Site) -> jax.Array:
            if site["name"] in reading.hidden:
                return row[site["name"]].astype(int if safe.is_discrete(site["fn"]) else float)
            return parameters[site["name"]]

        sites = run_model(lambda: reading.call(row), fill)
        parts = {name: site["fn" if site["type"] == "sample" else "value"] for name, site in sites.items()}
        return {name: [x for x in jax.tree.leaves(part) if isinstance(x, jax.Array)] for name, part in parts.items()}

    example = reading.example(1)
    names = ({name: name for name in group} for group in (parameters, example))
    return {name: set().union(*own) for name, own in trace(run, parameters, example).sources(*names).items()}
