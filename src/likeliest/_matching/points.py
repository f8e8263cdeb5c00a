"""Error rates as sums over weighted points: every value of discrete laws, or simulated draws from any."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from likeliest._jax.seeds import key_bits
from likeliest._laws import safe
from likeliest._laws.evaluate import as_rows, block_sizes, draw_rows
from likeliest._laws.protocol import CannotSimulate
from likeliest._matching.populations import Laws
from likeliest._matching.rule import Rule
from likeliest._numerics.ties import rounding

_LARGEST_BOX, _MOST_BOX_NUMBERS = 2**20, 2**25


class Block(NamedTuple):
    """Points that stand for one population."""

    population: int
    log_densities: np.ndarray
    weights: np.ndarray
    """A row for the best estimate, and one for a cruder version."""


@dataclass(frozen=True)
class Points:
    """The blocks may be an iterator if they are needed only once."""

    blocks: Iterable[Block]
    method: str
    num_draws: int = 0
    tolerance = 1e-11

    def confusions(self, rules: Sequence[Rule]) -> np.ndarray:
        size = len(rules[0].prior)
        found = np.zeros((len(rules), 2, size, size))
        for population, log_densities, weights in self.blocks:
            for rule, versions in zip(rules, found):
                choices = rule.choose(log_densities)
                if self.num_draws:
                    versions[:, population] += np.bincount(choices, minlength=size)
                else:
                    versions[:, population] += [np.bincount(choices, row, size) for row in weights]
        return found / (self.num_draws or 1)

    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """For two populations, a threshold on log(f_first / f_second) in each gap, falling, and its error rates."""
        blocks = list(self.blocks)
        first, second = np.hstack([block.log_densities for block in blocks])
        masses = np.hstack([np.outer(np.eye(2)[block.population], block.weights[0]) for block in blocks])
        order = np.flatnonzero(masses.any(0))
        order = order[np.argsort(second[order] - first[order])]
        ratios, masses = (first[order] - second[order]).clip(-1e300, 1e300), masses[:, order]
        slack = 2 * rounding(np.maximum(first, second)[order])
        starts = np.flatnonzero(-np.diff(ratios, prepend=np.inf) > slack)
        ratios, masses = ratios[starts], np.add.reduceat(masses, starts, axis=1)
        errors = np.column_stack([np.append(masses[0, ::-1].cumsum()[::-1], 0), np.append(0, masses[1].cumsum())])
        thresholds = np.concatenate([[np.inf], (ratios[1:] + ratios[:-1]) / 2, [-np.inf]])
        # A value that only one population can take is given to it by every admissible rule.
        kept = slice(int(ratios[0] == 1e300), len(thresholds) - int(ratios[-1] == -1e300))
        thresholds = np.where(np.abs(thresholds) > 1e299, np.copysign(np.inf, thresholds), thresholds)
        return thresholds[kept], errors[kept].clip(0, 1)


def simulated_blocks(laws: Laws, num_draws: int, rng: np.random.Generator) -> Iterator[Block]:
    """``num_draws`` observations from each population."""
    size = block_sizes(laws.width)[1 if num_draws < 2**16 or len(laws.names) > 32 else 2]
    for index, law in enumerate(laws.laws):
        try:
            sampler = law.sampler()
        except CannotSimulate as error:
            raise ValueError(f"{laws.names[index]} can be neither integrated nor simulated. {error}") from None
        for start in range(0, num_draws, size):
            rows = jax.device_get(draw_rows(sampler, key_bits(rng), {}, size=size))
            found = laws.log_densities(rows)[:, : num_draws - start]
            if np.isnan(found).any():
                raise ValueError(
                    f"{laws.names[np.isnan(found).any(1).argmax()]} has an undefined (NaN) density at a value drawn "
                    f"from population {laws.populations.labels[index]!r}. Check the parameters of both."
                )
            yield Block(index, found, np.broadcast_to(1 / num_draws, (2, found.shape[1])))


def listed_blocks(laws: Laws) -> list[Block] | None:
    """Every vector of whole numbers in a box that holds all the mass, if a box of reasonable size does."""
    draws = np.vstack([laws.numbers(index) for index in range(len(laws.names))])
    if not len(draws) or draws.shape[1] < laws.width or (draws != np.round(draws)).any():
        return None
    least, most = _declared_bounds(laws)
    found, last_sides = None, None
    for margin in (0, 1, 2, 4, 16, 64, 256):
        low, high = np.maximum(draws.min(0) - margin, least), np.minimum(draws.max(0) + margin, most)
        sides = [int(side) for side in high - low + 1]
        if math.prod(sides) > min(_LARGEST_BOX, _MOST_BOX_NUMBERS // max(laws.width, len(laws.names))):
            break
        if sides != last_sides:
            found, last_sides = low, sides
    if found is None or last_sides is None:
        return None
    box = np.indices(last_sides).reshape(laws.width, -1).T + found
    log_densities = laws.log_densities(as_rows(box, sorted(laws.columns.items())))
    masses = np.exp(log_densities)
    if not np.abs(masses.sum(1) - 1).max() < 1e-9:
        return None
    return [Block(index, log_densities[:, own > 0], np.tile(own[own > 0], (2, 1))) for index, own in enumerate(masses)]


def _declared_bounds(laws: Laws) -> tuple[np.ndarray, np.ndarray]:
    ends = [
        np.reshape([np.broadcast_to(end, law.shape()) for end in safe.bounds(law.support)], (2, -1))
        if law is not None and safe.is_discrete(law) and law.support.is_discrete
        else np.outer([-np.inf, np.inf], np.ones(laws.width))
        for law in laws.distributions
    ]
    return np.min(ends, axis=0)[0], np.max(ends, axis=0)[1]
