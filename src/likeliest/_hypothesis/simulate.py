"""Whole samples from a law, each with its own draw of the parameters."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from likeliest._hypothesis.belief import Uncertain
from likeliest._hypothesis.predictive import marginal_sampler
from likeliest._jax.compiling import compiled
from likeliest._jax.seeds import as_key, key_bits
from likeliest._laws.evaluate import PRIOR_BLOCK, block_sizes, draw_parameters, draw_rows, row_width
from likeliest._laws.family import Family, RowSampler, available
from likeliest._laws.protocol import Law, Parameters, Rows, Sampler, Shape


def as_sample(rows: Rows) -> Any:
    """Rows as users hold them: an array if there is one column, and otherwise a table."""
    if len(rows) == 1:
        return next(iter(rows.values()))
    return rows if any(column.ndim > 1 for column in rows.values()) else pd.DataFrame(rows)


def sampler_of(law: Law | Uncertain) -> Sampler:
    """Of independent rows, each with its own draw of any parameters."""
    if isinstance(law, Law):
        return law.sampler()
    return marginal_sampler(law.family) if law.family.parameters else law.family.given({}).sampler()


def draw_independent(sampler: Sampler, columns: dict[str, Shape], count: int, rng: np.random.Generator) -> Rows:
    """``count`` rows; those of a smaller count are the first of them."""
    size = block_sizes(row_width(columns))[1]
    blocks = [draw_rows(sampler, key_bits(rng), {}, size=size) for _ in range(0, count, size)]
    return {name: np.concatenate([block[name] for block in blocks])[:count] for name in columns}


def draw_many_parameters(family: Family, count: int, rng: np.random.Generator) -> Parameters:
    """``count`` draws from the family's prior or posterior."""
    sampler = available(family.prior_sampler)
    blocks = [draw_parameters(sampler, key_bits(rng)) for _ in range(0, count, PRIOR_BLOCK)]
    return {name: np.concatenate([block[name] for block in blocks])[:count] for name in family.parameters}


@compiled
def _draw_at(sampler: RowSampler, parameters: Parameters, bits: jax.Array) -> Rows:
    keys = jax.random.split(as_key(bits), len(next(iter(parameters.values()))))
    return jax.vmap(sampler.draw_one)(parameters, keys, {})


def draw_given(family: Family, parameters: Parameters, size: int, rng: np.random.Generator) -> Rows:
    """One sample for each value of the parameters, as (values, size, ...)."""
    count, sampler = len(next(iter(parameters.values()))), available(family.row_sampler)
    block = block_sizes(row_width(family.columns))[1]
    blocks = []
    for start in range(0, count * size, block):
        owners = np.minimum(np.arange(start, start + block) // size, count - 1)
        blocks.append(_draw_at(sampler, {name: values[owners] for name, values in parameters.items()}, key_bits(rng)))
    return {
        name: np.concatenate([block[name] for block in blocks])[: count * size].reshape(count, size, *shape)
        for name, shape in family.columns.items()
    }
