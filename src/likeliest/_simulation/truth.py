"""Which candidates are really the best in each replicate: the set D0.

Where that is not known exactly it is simulated, with more and more draws for only the cases still in doubt.
"""

from collections.abc import Callable, Sequence

import numpy as np

from likeliest._laws.protocol import Parameters, Rows
from likeliest._runtime.ties import rounding
from likeliest._simulation.sources import Source, take

Worth = Callable[[Parameters, Rows], tuple[np.ndarray, np.ndarray]]
"""From the truth's parameters and a long sample for each of their values, to the expected scores and their errors."""

_CLEAR = 4.5  # standard errors
_FEW_CASES = 32
_ROWS_AT_ONCE = 2**21


def _flat(parameters: Sequence[Parameters], count: int) -> np.ndarray:
    return np.hstack([np.zeros((count, 1)), *(v.reshape(count, -1) for own in parameters for v in own.values())])


class Truth:
    """``longest`` is the most draws to spend on a candidate that is the same in many replicates."""

    def __init__(self, worth: Worth, sources: Sequence[Source], indifference: float, size: int, longest: int) -> None:
        self.worth, self.sources, self.indifference = worth, sources, indifference
        self._for_few = [longest >> 8, longest >> 4, longest]
        self._for_each = [max(factor * size, 16 * factor) for factor in (4, 16, 64)]
        self._known: dict[tuple[tuple[int, ...], bytes], np.ndarray] = {}

    def is_best(
        self, own: Parameters, theirs: Sequence[Parameters], count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """As (replicates, candidates), given the truth's and the candidates' parameters in each replicate."""
        everyone = tuple(range(len(theirs)))
        _, first, which = np.unique(_flat([own, *theirs], count), axis=0, return_index=True, return_inverse=True)
        if len(first) <= min(_FEW_CASES, max(count // 2, 1)):
            values = np.array([self._settled(own, theirs, everyone, [case]) for case in first])[which.ravel()]
        else:
            steady = tuple(index for index in everyone if not own and not theirs[index])
            values = np.zeros((count, len(theirs)))
            values[:, steady] = self._settled(own, theirs, steady, [0]) if steady else 0
            moving = [index for index in everyone if index not in steady]
            self._refine(values, own, theirs, moving, np.arange(count), self._for_each, int(rng.integers(2**63)))
        top = values.max(1, keepdims=True)
        if np.isneginf(top).any():
            raise ValueError(
                "Every candidate can leave the support of the law that they are judged under, so none is best. "
                "Use a law with a wider support, or the criterion 'energy'."
            )
        return values >= top - self.indifference - rounding(top)

    def _settled(
        self, own: Parameters, theirs: Sequence[Parameters], members: tuple[int, ...], case: list[int]
    ) -> np.ndarray:
        """The expected scores in a case that recurs. Those that cannot be told from the highest are tied with it."""
        own, theirs = take(own, case), [take(theirs[i], case) if i in members else {} for i in range(len(theirs))]
        key = members, _flat([own, *theirs], 1).tobytes()
        if key not in self._known:
            values = np.full((1, len(theirs)), -np.inf)
            stages = self._for_few if len(members) == len(theirs) else self._for_few[-1:]
            margins = self._refine(values, own, theirs, members, np.zeros(1, int), stages, 0)
            is_tied = values >= values.max() - self.indifference - margins
            self._known[key] = np.where(is_tied, np.maximum(values, values.max() - self.indifference), values)[
                0, members
            ]
        return self._known[key]

    def _refine(
        self,
        values: np.ndarray,
        own: Parameters,
        theirs: Sequence[Parameters],
        members: Sequence[int],
        doubtful: np.ndarray,
        stages: Sequence[int],
        seed: int,
    ) -> np.ndarray:
        """Fill in the members' values, and return by how much each may be misplaced against the highest."""
        errors = np.zeros(values.shape)
        for size in stages:
            for chosen in np.array_split(doubtful, min(-(-len(doubtful) * size // _ROWS_AT_ONCE), len(doubtful))):
                for index in members:  # with the same random numbers, so that equal laws tie exactly
                    rng = np.random.default_rng([seed, size, chosen[0]])
                    samples = self.sources[index].draw(take(theirs[index], chosen), len(chosen), size, rng)
                    values[chosen, index], errors[chosen, index] = self.worth(take(own, chosen), samples)
            top = values.argmax(1)[:, None]
            margins = _CLEAR * np.hypot(errors, np.take_along_axis(errors, top, 1))
            with np.errstate(invalid="ignore"):
                behind = values.max(1, keepdims=True) - values
            doubtful = np.flatnonzero(((np.abs(behind - self.indifference) < margins) & (behind > 0)).any(1))
            if not len(doubtful):
                break
        return margins


def mean_and_error(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row, which is certain if it is -inf."""
    with np.errstate(invalid="ignore", over="ignore"):
        return scores.mean(1).clip(max=1e300), np.nan_to_num(scores.std(1) / np.sqrt(scores.shape[1]))
