"""Which candidates are really the best in each replicate: the set D0.

What is not known exactly is simulated, with more and more draws for only the cases that are still in doubt.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from likeliest._laws.protocol import Parameters
from likeliest._numerics.ties import rounding
from likeliest._simulation.sources import take
from likeliest._simulation.worth import Worth

_CLEAR = 4.5  # standard errors
_EXACT = 1e-6  # a tie to within this is no assumption
_FEW_CASES = 32
_ROWS_AT_ONCE = 2**21


class Best(NamedTuple):
    members: np.ndarray
    """As (replicates, candidates)."""
    is_assumed: np.ndarray
    """For each replicate, whether some of them are only too close for the simulation to tell apart."""


def _flat(parameters: Sequence[Parameters], count: int) -> np.ndarray:
    return np.hstack([np.zeros((count, 1)), *(v.reshape(count, -1) for own in parameters for v in own.values())])


class Truth:
    """In the methods, ``own`` and ``theirs`` are the parameters drawn for the truth and for each candidate."""

    def __init__(self, worth: Worth) -> None:
        self.worth, self.sources, self.indifference = worth, worth.cell.sources, worth.cell.problem.indifference
        self._known: dict[tuple[tuple[int, ...], bytes], tuple[np.ndarray, np.ndarray]] = {}

    def best(self, own: Parameters, theirs: Sequence[Parameters], count: int, rng: np.random.Generator) -> Best:
        everyone = tuple(range(len(theirs)))
        _, first, which = np.unique(_flat([own, *theirs], count), axis=0, return_index=True, return_inverse=True)
        if len(first) <= min(_FEW_CASES, max(count // 2, 1)):
            cases = [self._recurring(own, theirs, everyone, [case]) for case in first]
            values, is_moved = (np.vstack(part)[which.ravel()] for part in zip(*cases))
        else:
            steady = tuple(index for index in everyone if not own and not theirs[index])
            values, is_moved = (part.repeat(count, 0) for part in self._recurring(own, theirs, steady, [0]))
            moving = [index for index in everyone if index not in steady]
            stages = [factor * max(int(self.worth.cell.sizes.max()), 16) for factor in (4, 16, 64)]
            errors = self._fill(values, own, theirs, moving, stages, int(rng.integers(2**63)))
            is_moved |= _join_lasting_ties(values, errors, moving)
        top = values.max(1, keepdims=True)
        if np.isneginf(top).any():
            raise ValueError(
                "Every candidate can leave the support of the law that they are judged under, so none is best. "
                "Use a law with a wider support, or the criterion 'energy'."
            )
        members = values >= top - self.indifference - rounding(top)
        return Best(members, (members & is_moved).any(1))

    def _recurring(
        self, own: Parameters, theirs: Sequence[Parameters], members: tuple[int, ...], case: list[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The members' worth in a case that many replicates share, and which were raised into a tie by assumption."""
        own, theirs = take(own, case), [take(theirs[i], case) if i in members else {} for i in range(len(theirs))]
        key = members, _flat([own, *theirs], 1).tobytes()
        if key not in self._known:
            values, most = np.full((1, len(theirs)), -np.inf), self.worth.most_draws
            stages = [most // 8, most] if len(members) == len(theirs) else [most]
            margins = _margins(values, self._fill(values, own, theirs, members, stages, 0))
            edge = values.max() - self.indifference
            is_near = (values < edge) & (values >= edge - margins)
            self._known[key] = np.where(is_near, edge, values), is_near & (margins > _CLEAR * _EXACT)
        return self._known[key]

    def _fill(
        self,
        values: np.ndarray,
        own: Parameters,
        theirs: Sequence[Parameters],
        members: Sequence[int],
        stages: Sequence[int],
        seed: int,
    ) -> np.ndarray:
        """Put the members' worth into ``values``, and return the standard errors."""
        errors, doubtful, simulated = np.zeros(values.shape), np.arange(len(values)), []
        for index in members:
            if found := self.worth.exact(own, index):
                values[:, index], errors[:, index] = found
            else:
                simulated.append(index)
        for size in stages:
            pieces = np.array_split(doubtful, min(-(-len(doubtful) * size // _ROWS_AT_ONCE), len(doubtful)))
            for chosen, index in itertools.product(pieces, simulated):
                rng = np.random.default_rng([seed, size, chosen[0]])  # the same for all, so that equal laws tie
                given = take(theirs[index], chosen)
                samples = self.sources[index].draw(given, len(chosen), size, rng)
                values[chosen, index], errors[chosen, index] = self.worth.simulated(
                    take(own, chosen), index, given, samples
                )
            with np.errstate(invalid="ignore"):
                behind = values.max(1, keepdims=True) - values
            is_close = (np.abs(behind - self.indifference) < _margins(values, errors)) & (behind > 0)
            if not len(doubtful := np.flatnonzero(is_close.any(1))):
                break
        return errors


def _margins(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """By how much each value may be misplaced against the highest."""
    return _CLEAR * np.hypot(errors, np.take_along_axis(errors, values.argmax(1)[:, None], 1))


def _join_lasting_ties(values: np.ndarray, errors: np.ndarray, members: Sequence[int]) -> np.ndarray:
    """Tie two candidates if, whatever the parameters, they differ by no more than noise, as mirror images do."""
    is_moved = np.zeros(values.shape, bool)
    for first, second in itertools.combinations(members, 2):
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            gaps, noise = values[:, first] - values[:, second], np.hypot(errors[:, first], errors[:, second])
            is_noise = np.mean(np.square(gaps / noise)) < 1 + 6 * np.sqrt(2 / len(gaps))
        if is_noise:
            values[:, second], is_moved[:, second] = values[:, first], (gaps != 0) & (noise > _EXACT)
    return is_moved
