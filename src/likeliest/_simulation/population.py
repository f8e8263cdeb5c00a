"""Each candidate's population value in every replicate, where laws draw their parameters or nothing is exact.

Values are integrated where they can be. The rest are simulated, with more and more draws for only those replicates
that are still in doubt.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from likeliest._data.rows import take
from likeliest._hypothesis.refits import Fits
from likeliest._laws.evaluate import row_width
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._numerics.atoms import jackknife_error
from likeliest._simulation.best import CLEAR, BestSet, best_set
from likeliest._simulation.score_laws import POOL_FOR_TIES, ScoreLaws
from likeliest.criteria._criterion import Criterion

_FEW_CASES = 64
_FIRST_DRAWS, _MOST_DRAWS_FOR_EACH_ROW, _ROWS_AT_ONCE = 64, 64, 2**21
_INTEGRAL_ERROR = 2e-3  # the most that is accepted, in standard errors of a sample's score
_HOPELESS = 9.0  # standard errors of a sample's mean, beyond which the rule is taken not to err
_RAREST = 2**12  # values are simulated long enough to measure events that occur once in this many draws
_UNKNOWN = (np.nan, np.inf, np.inf, np.inf)


class Standing(NamedTuple):
    """How the candidates stand in each replicate."""

    values: np.ndarray
    errors: np.ndarray
    best: BestSet
    could_err: np.ndarray
    """Whether a candidate outside the best set has any chance of being picked."""
    unsettled: int
    """The number of replicates whose best set hangs on events too rare to have been simulated."""
    draws: int


class Populations:
    """``own`` holds any parameters drawn for the law in each replicate, and ``theirs`` each candidate's."""

    def __init__(self, criterion: Criterion, candidates: Sequence[Law], indifference: float) -> None:
        self.criterion, self.candidates, self.indifference = criterion, candidates, indifference
        self._cases: dict[tuple[object, ...], np.ndarray] = {}

    def standing(
        self,
        own: Parameters,
        theirs: Sequence[Parameters],
        count: int,
        sizes: np.ndarray,
        seed: int,
        is_rough: bool = False,
    ) -> Standing:
        """With ``is_rough``, the values are unbiased but no doubt about the best set is followed up."""
        for share in (8, 1):  # of the longest run, for the values that many replicates share
            known = [
                self._known(index, own, given, count, int(sizes.min()), share) for index, given in enumerate(theirs)
            ]
            found = _Refinement(self, own, theirs, sizes, known).run(seed, is_rough)
            if is_rough or not found.best.doubt.any():
                break
        return found

    def at(self, own: Parameters) -> Criterion:
        """The criterion under the law as it is in each replicate."""
        criterion = self.criterion
        return criterion.unbound.under(criterion.law, lambda: criterion.seen, Fits.known(own)) if own else criterion

    def _known(
        self, index: int, own: Parameters, theirs: Parameters, count: int, size: int, share: int
    ) -> tuple[np.ndarray, bool]:
        """The fields of :class:`Integrals` in each replicate, and whether they come from a few recurring cases."""
        numbers = np.hstack([np.zeros((count, 1)), *(v.reshape(count, -1) for v in (*own.values(), *theirs.values()))])
        cases, first, which = np.unique(numbers, axis=0, return_index=True, return_inverse=True)
        if (own or theirs) and len(cases) > min(_FEW_CASES, count // 2):
            found = None if own and theirs else self.at(own).integrate(self.candidates[index], theirs)
            return np.array(found) if found else np.tile(_UNKNOWN, (count, 1)).T, False
        keys = [(index, case.tobytes(), share, size * self.criterion.depends_on_size) for case in cases]
        for key, row in zip(keys, first):
            if key not in self._cases:
                criterion = self.criterion
                if own:
                    criterion = criterion.unbound.under(
                        criterion.law.given(take(own, row)), lambda: self.criterion.seen
                    )
                self._cases[key] = _of_fixed(criterion, self.candidates[index].given(take(theirs, row)), size, share)
        return np.array([self._cases[key] for key in keys])[which.ravel()].T, True


def _of_fixed(criterion: Criterion, candidate: Law, size: int, share: int) -> np.ndarray:
    """All candidates use the same random numbers, so that equal laws tie."""
    if criterion.row_law:
        (law,) = ScoreLaws(criterion.row_law, [candidate], (0,), pool=POOL_FOR_TIES // share).laws
        error = (
            np.nan_to_num(abs(law.means[0] - law.means[1]) + jackknife_error(law.means))
            if law.means[0] > -np.inf
            else 0
        )
        return np.array([law.means[0], law.variance, max(atoms.jump for atoms, _ in law.parts), error])
    if found := criterion.integrate(candidate, {}):
        return np.ravel(found)
    draws = max(criterion.longest_run >> max(row_width(candidate.columns).bit_length() - 3, 0), 2**14) // share
    (value,), (error,) = criterion.long_run(candidate, {}, 1, draws, size, np.random.default_rng(0))
    return np.array([min(value, -1e-9) if criterion.is_distance else value, np.inf, np.inf, error])


class _Refinement:
    """What is known so far, in arrays of shape (replicates, candidates)."""

    def __init__(
        self,
        populations: Populations,
        own: Parameters,
        theirs: Sequence[Parameters],
        sizes: np.ndarray,
        known: Sequence[tuple[np.ndarray, bool]],
    ) -> None:
        self.populations, self.own, self.theirs, self.sizes = populations, own, theirs, sizes
        self.values, self.variances, self.jumps, errors = np.transpose([fields for fields, _ in known], (1, 2, 0))
        self.recurs = np.array([recurs for _, recurs in known])
        is_accurate = errors <= _INTEGRAL_ERROR * np.sqrt(self.variances.clip(max=1e300) / sizes.max())
        self.is_simulated = ~self.recurs & ~is_accurate
        self.errors = np.where(self.is_simulated, 0, errors)
        self.wait, self.fewest_draws, self.jump = 0.0, 0.0, np.zeros(len(sizes))

    def run(self, seed: int, is_rough: bool) -> Standing:
        doubtful, spent, unsettled = np.flatnonzero(self.is_simulated.any(1)), 0, 0
        draws = _FIRST_DRAWS if self.populations.criterion.row_law else max(4 * int(self.sizes.max()), _FIRST_DRAWS)
        with np.errstate(invalid="ignore", over="ignore"):
            while len(doubtful):
                spent += self._simulate(doubtful, draws, seed)
                if is_rough:
                    break
                if draws >= self.fewest_draws:
                    is_close = np.abs(self._behind - self.populations.indifference) < CLEAR * self._gap_errors(
                        self.errors
                    )
                    # Only once the values are about as well known as the samples' scores is it worth drawing those.
                    is_open = (is_close & self._is_rival).any(1) | (
                        self._could_err(draws) & (draws < self.sizes.max() / 4)
                    )
                    doubtful = doubtful[is_open[doubtful]]
                if draws >= _MOST_DRAWS_FOR_EACH_ROW * max(self.sizes.max(), min(self.wait, _RAREST)):
                    unsettled = len(doubtful) if draws < _MOST_DRAWS_FOR_EACH_ROW * self.wait else 0
                    break
                draws *= 4
            best = best_set(self.values, self._tie_errors(), self.populations.indifference)
            return Standing(
                self.values, self.errors, best, self._could_err(draws) & ~best.members.all(1), unsettled, spent
            )

    def _simulate(self, doubtful: np.ndarray, draws: int, seed: int) -> int:
        """Estimate these replicates' unknown values afresh, and return how many rows that took."""
        for index, candidate in enumerate(self.populations.candidates):
            unknown = doubtful[self.is_simulated[doubtful, index]]
            step = max(_ROWS_AT_ONCE // draws, 1)
            stream = 1 + index if self.theirs[index] else 0  # fixed candidates share theirs, so that equal laws tie
            for start in range(0, len(unknown), step):
                chosen, rng = unknown[start : start + step], np.random.default_rng([seed, draws, start, stream])
                self.values[chosen, index], self.errors[chosen, index] = self.populations.at(
                    take(self.own, chosen)
                ).long_run(candidate, take(self.theirs[index], chosen), len(chosen), draws, int(self.sizes.min()), rng)
            if len(unknown) and self.populations.criterion.row_law:
                self._allow_for_rare_events(unknown, index, draws)
        return draws * int(self.is_simulated[doubtful].sum())

    def _allow_for_rare_events(self, chosen: np.ndarray, index: int, draws: int) -> None:
        """A replicate whose score has not varied shows no error, so it is allowed one event like the others'."""
        is_finite, variances = np.isfinite(self.values[chosen, index]), self.errors[chosen, index] ** 2 * draws
        varied = variances[is_finite] > 0
        if varied.any() and not varied.all() and not self.jump[index]:
            self.wait, self.jump[index] = (
                max(self.wait, draws / varied.mean()),
                np.sqrt(variances[is_finite].max() * draws),
            )
        self.fewest_draws = max(self.fewest_draws, min(4 * self.wait, _RAREST) if is_finite.all() else _RAREST)
        self.variances[chosen, index] = np.nan_to_num(variances + self.jump[index] ** 2 / draws) * is_finite
        self.errors[chosen, index], self.jumps[chosen, index] = (
            np.sqrt(self.variances[chosen, index] / draws),
            self.jump[index],
        )

    @property
    def _behind(self) -> np.ndarray:
        return self.values.max(1, keepdims=True) - self.values

    @property
    def _is_rival(self) -> np.ndarray:
        return np.arange(len(self.sizes)) != self.values.argmax(1)[:, None]

    def _of_leader(self, array: np.ndarray) -> np.ndarray:
        return np.take_along_axis(np.broadcast_to(array, self.values.shape), self.values.argmax(1)[:, None], 1)

    def _gap_errors(self, errors: np.ndarray) -> np.ndarray:
        return np.hypot(errors, self._of_leader(errors))

    def _could_err(self, draws: int) -> np.ndarray:
        sampling = self._gap_errors(np.sqrt(self.variances / self.sizes + (self.jumps / self.sizes) ** 2))
        caution = 8 if draws < 256 else 1  # a variance from few draws may be far too low
        is_near = ~(self._behind > caution * CLEAR * self._gap_errors(self.errors) + _HOPELESS * sampling)
        return ((is_near | np.isinf(self._behind)) & self._is_rival).any(1)

    def _tie_errors(self) -> np.ndarray:
        """The errors within which values count as tied. Values that vary freely tie only by symmetry."""
        errors = np.where(self.is_simulated | self._of_leader(self.is_simulated), 0, self._gap_errors(self.errors))
        errors = np.where(self.recurs == self._of_leader(self.recurs), errors / np.where(self.recurs, 1, CLEAR), 0)
        for pair in itertools.combinations(range(len(self.sizes)), 2) if self.own else ():
            # Mirror images differ by no more than noise, whatever the law's parameters.
            gaps, noise = np.diff(self.values[:, pair])[:, 0], np.hypot(*self.errors[:, pair].T)
            if noise.all() and np.mean(np.square(gaps / noise)) < 1 + 6 * np.sqrt(2 / len(gaps)):
                is_ahead = np.isin(self.values.argmax(1), pair)
                errors[:, pair] = np.maximum(errors[:, pair], (noise * is_ahead)[:, None])
        if self.populations.criterion.is_distance and not self.populations.indifference:
            errors *= self._of_leader(self.values) != 0  # any other law is further than the law itself, by however much
        return errors
