"""The posterior of a model's parameters given rows, compiled once for all similar numbers of rows."""

import functools
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from likeliest._data.rows import Columns, length
from likeliest._data.weights import runs
from likeliest._laws.family import Family
from likeliest._laws.model import dependences
from likeliest._laws.protocol import Parameters
from likeliest._mcmc.target import Posterior
from likeliest._numerics.blocks import pad_rows


def size_class(count: int) -> int:
    """The number of rows that code for this many is compiled for."""
    return next(size for size in (256, 1024, *(2**power for power in range(12, 64))) if size >= count)


class Prior(Posterior):
    """The priors of a family's parameters. The model is run on the first of ``rows``, which only shows the shapes."""

    def __init__(self, family: Family, rows: Columns) -> None:
        self.family, reading = family, family.reading
        hidden = {name: values[:1].astype(int) for name, values in family.density.latent_values.items()}
        data = reading.example(1).keys() - family.parameters.keys()
        of_rows = {name for name, sources in dependences(reading, family.parameters).items() if sources & data}
        for name in sorted(of_rows & family.parameters.keys()):
            raise ValueError(f"The prior of {name!r} in {reading.name} depends on the data. Give it fixed numbers.")
        hide = [*family.density.counted, *of_rows]

        def model() -> None:
            with handlers.block(hide=hide), handlers.substitute(data=hidden):
                reading.call({name: jnp.asarray(column[:1], float) for name, column in rows.items()})

        super().__init__(model)

    def given(self, rows: Columns, is_reference: bool = False) -> Posterior:
        """The posterior. The model need not be traced again unless a reference leaves no easy start."""
        rows, repeats = runs(rows)  # so that a table of frequencies costs no more than its own rows
        count = length(rows)
        padded = {name: pad_rows(column, size_class(count)) for name, column in rows.items()}
        weights = np.pad(repeats.astype(float), (0, size_class(count) - count))
        term = _OfRows(self.family.density, padded, weights, tuple(self.family.parameters))
        whole_model = functools.partial(self.family.reading.call, jax.device_put(rows)) if is_reference else None
        return self.with_likelihood(term, whole_model)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _OfRows:
    density: Any
    rows: Columns
    weights: np.ndarray
    names: tuple[str, ...] = field(metadata={"static": True})

    @property
    def calls_python(self) -> bool:
        return self.density.one_row.calls_python

    def __call__(self, values: Parameters) -> jax.Array:
        log_densities = self.density({name: values[name] for name in self.names}, self.rows)
        return jnp.where(self.weights > 0, self.weights * log_densities, 0.0).sum()
