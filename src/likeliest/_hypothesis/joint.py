"""The posterior of a model's parameters given rows, compiled once for all similar numbers of rows."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers

from likeliest._inference.target import Posterior
from likeliest._laws.evaluate import pad_rows
from likeliest._laws.family import Family, RowDensity
from likeliest._laws.protocol import Parameters, Rows
from likeliest._laws.running import Site, run_model
from likeliest._runtime.traced import trace


def size_class(count: int) -> int:
    """The number of rows that code for this many is compiled for."""
    return next(size for size in (256, 1024, *(2**power for power in range(12, 64))) if size >= count)


def posterior_given(family: Family, rows: Rows, use_rows: bool = True) -> Posterior:
    """The model is run on one row for its priors, and the rows' density is added as one factor.

    Without ``use_rows`` the rows only show the shapes, and this is the prior.
    """
    reading, density = family.reading, family.density
    assert isinstance(density, RowDensity)
    count = len(next(iter(rows.values())))
    padded = {name: pad_rows(column, size_class(count)) for name, column in rows.items()}
    is_real = np.arange(size_class(count)) < count
    hidden = {name: values[:1].astype(int) for name, values in density.latent_values.items()}
    of_rows = [*density.counted, *_computed_from_rows(family)]

    def model() -> None:
        with handlers.trace() as sites, handlers.block(hide=of_rows), handlers.substitute(data=hidden):
            reading.call({name: jnp.asarray(column[:1]) for name, column in padded.items()})
        if use_rows:
            parameters = {name: sites[name]["value"] for name in family.parameters}
            numpyro.factor("<rows>", jnp.where(is_real, density(parameters, padded), 0.0).sum())

    return Posterior(model)


def _computed_from_rows(family: Family) -> list[str]:
    """The deterministic sites that depend on the data; raises if a prior does."""
    reading = family.reading

    def run(parameters: Parameters, row: Rows) -> tuple[dict[str, jax.Array], dict[str, list]]:
        def fill(site: Site) -> jax.Array:
            return row[site["name"]].astype(int) if site["name"] in reading.hidden else parameters[site["name"]]

        sites = run_model(lambda: reading.call(row), fill)
        priors = {
            name: [x for x in jax.tree.leaves(sites[name]["fn"]) if isinstance(x, jax.Array)] for name in parameters
        }
        return {
            name: jnp.asarray(site["value"]) for name, site in sites.items() if site["type"] == "deterministic"
        }, priors

    example = reading.example(1)
    computed, priors = trace(run, family.parameters, example).sources(
        dict.fromkeys(family.parameters, False), dict.fromkeys(example, True)
    )
    for name, leaves in priors.items():
        if any(True in sources for sources in leaves):
            raise ValueError(f"The prior of {name!r} in {reading.name} depends on the data. Give it fixed numbers.")
    return [name for name, sources in computed.items() if True in sources]
