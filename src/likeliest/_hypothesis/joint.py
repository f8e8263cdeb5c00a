"""The posterior of a model's parameters given rows, compiled once for all similar numbers of rows."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from likeliest._jax.traced import trace
from likeliest._laws.evaluate import pad_rows
from likeliest._laws.family import Family, RowDensity
from likeliest._laws.protocol import Parameters, Rows
from likeliest._laws.running import Site, run_model
from likeliest._mcmc.target import Posterior


def size_class(count: int) -> int:
    """The number of rows that code for this many is compiled for."""
    return next(size for size in (256, 1024, *(2**power for power in range(12, 64))) if size >= count)


class Prior(Posterior):
    """The priors of a family's parameters. The model is run on the first of ``rows``, which only shows the shapes."""

    def __init__(self, family: Family, rows: Rows) -> None:
        assert isinstance(family.density, RowDensity)
        self.family = family
        hidden = {name: values[:1].astype(int) for name, values in family.density.latent_values.items()}
        of_rows = [*family.density.counted, *_computed_from_rows(family)]

        def model() -> None:
            with handlers.block(hide=of_rows), handlers.substitute(data=hidden):
                family.reading.call({name: jnp.asarray(column[:1], float) for name, column in rows.items()})

        super().__init__(model)

    def given(self, rows: Rows) -> Posterior:
        """The posterior, for which the model need not be traced again."""
        count = len(next(iter(rows.values())))
        padded = {name: pad_rows(column, size_class(count)) for name, column in rows.items()}
        is_real = np.arange(size_class(count)) < count
        return self.with_likelihood(_OfRows(self.family.density, padded, is_real, tuple(self.family.parameters)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _OfRows:
    density: Any
    rows: Rows
    is_real: np.ndarray
    names: tuple[str, ...] = field(metadata={"static": True})

    @property
    def calls_python(self) -> bool:
        return self.density.one_row.calls_python

    def __call__(self, values: Parameters) -> jax.Array:
        return jnp.where(self.is_real, self.density({name: values[name] for name in self.names}, self.rows), 0.0).sum()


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
