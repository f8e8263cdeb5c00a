"""Models that count each row as many times as one of their columns says, through ``handlers.scale``."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
from numpyro.primitives import Messenger

from likeliest._data.rows import Columns
from likeliest._jax.traced import trace
from likeliest._laws.law import Law
from likeliest._laws.model import dependences
from likeliest._laws.protocol import Parameters
from likeliest._laws.running import Model, Site, standing_for


def scale_column(law: Law) -> str | None:
    """The column that is the scale of every site of a row, and that the model uses for nothing else."""
    if not (law.lacks_constant and law.covariates) or law.why_no_density:
        return None
    reading, of_row = law.model.reading, law.model.density.counted

    def scales(parameters: Parameters, row: Columns) -> dict[str, Any]:
        sites = reading.sites(row, lambda site: parameters[site["name"]])
        return {name: 1.0 if site["scale"] is None else site["scale"] for name, site in sites.items()}

    names = ({name: name for name in group} for group in (law.parameters, reading.example(1)))
    found = trace(scales, law.parameters, reading.example(1)).sources(*names, unchanged=True)
    for column in law.covariates:
        scaled = {site for site, sources in found.items() if sources == {column}}
        if law.columns[column] == () and scaled - set(reading.hidden) == set(of_row) - set(reading.hidden):
            return None if any(column in own for own in dependences(reading, law.parameters).values()) else column
    return None


class _Unscale(Messenger):
    def __init__(self, sites: Collection[str]) -> None:
        super().__init__()
        self.sites = sites

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "sample" and msg["name"] in self.sites:
            msg["scale"] = None


def without_scale(law: Law, column: str) -> Model:
    """The law's model for rows that count once, which has no argument ``column``."""
    reading = law.model.reading

    def unscaled(**columns: Any) -> None:
        with _Unscale([*law.model.density.counted, *reading.hidden]):
            reading.call(columns | {column: jnp.ones(len(next(iter(columns.values()))))})

    return standing_for(reading.model, unscaled, without=[column])
