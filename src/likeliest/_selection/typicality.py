"""Whether a score is one that the hypothesis itself would give to a sample of that size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from likeliest._jax.seeds import key_bits
from likeliest._laws.evaluate import block_sizes, draw_scores, pad_rows, row_width
from likeliest._laws.integration import empirical_law, integrated_laws
from likeliest._laws.protocol import CannotSimulate, Law, Rows
from likeliest._numerics.atoms import ScoreLaw
from likeliest._numerics.contest import chance_of_upset
from likeliest._numerics.ties import rounding

_DRAWS = 2**22
_FEWEST_REPLICATES, _MOST_REPLICATES = 1000, 10000
_LONG = 4000  # from this size the mean is taken to be nearly normal, if its skewness agrees
_FEW_REPLICATES = 16
_MOST_DRAWS_WITHOUT_COVARIATES = 2**26


class Typicality(NamedTuple):
    """Two-sided p-values, their Monte Carlo standard errors, and whether each score is on the high side."""

    p_value: np.ndarray
    error: np.ndarray
    is_high: np.ndarray
    unavailable: str = ""
    """Why the p-values are NaN, if they are."""

    @classmethod
    def unknown(cls, count: int, reason: str) -> "Typicality":
        return cls(np.full(count, np.nan), np.full(count, np.nan), np.zeros(count, bool), reason)


def two_sided(simulated: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The p-value of each score in its column of ``simulated``, its error, and whether the score is high."""
    below, above = (simulated <= scores + rounding(scores)).sum(0), (simulated >= scores - rounding(scores)).sum(0)
    tail = np.minimum((np.minimum(below, above) + 1) / (len(simulated) + 1), 1)
    return np.array([np.minimum(2 * tail, 1), 2 * np.sqrt(tail * (1 - tail) / len(simulated)), above < below])


def _from_convolution(law: ScoreLaw, score: float, size: int) -> tuple[float, float, bool]:
    """The nearer tail is the chance that a sample matches a constant score, or is matched by it."""
    constant, is_high = empirical_law(np.array([score])), score > law.means[0]
    if abs(score - law.means[0]) > 40 * np.sqrt(law.variance / size) + rounding(score):
        return 0.0, 0.0, is_high
    laws, sizes = ([law, constant], [size, 1]) if is_high else ([constant, law], [1, size])
    tail, low, high = np.exp(chance_of_upset(laws, np.array(sizes), np.array([False, True]), rtol=0.05))
    return min(2 * tail, 1.0), (high - low) / 2, is_high


@dataclass(frozen=True)
class TypicalityJob:
    """All that is needed to work out the typicality later, if it is asked for."""

    law: Law
    scores: np.ndarray
    sizes: np.ndarray
    covariates: Sequence[Rows]
    """Each sample's own, or nothing if the law has none."""
    entropy: tuple[int, ...]

    def __call__(self) -> Typicality:
        result = np.zeros((3, len(self.scores)))
        try:
            self.law.sampler()
        except CannotSimulate as error:
            return Typicality.unknown(len(self.scores), str(error))
        possible = np.flatnonzero(np.isfinite(self.scores))
        if self.covariates:
            groups = [(np.array([index]), self.covariates[index]) for index in possible.tolist()]
        else:  # one simulation serves all the short samples, and one all the long
            groups = [(possible[side], {}) for side in (self.sizes[possible] < _LONG, self.sizes[possible] >= _LONG)]
        for members, covariates in groups:
            if len(members):
                result[:, members] = self._judge(self.scores[members], self.sizes[members], covariates, len(groups))
        return Typicality(result[0], result[1], result[2] > 0)

    def _judge(self, scores: np.ndarray, sizes: np.ndarray, covariates: Rows, shares: int) -> np.ndarray:
        if sizes.min() >= _LONG:
            (law,) = [None] if covariates else integrated_laws(self.law, [self.law])
            if law:
                return np.transpose([_from_convolution(law, score, size) for score, size in zip(scores, sizes)])
            result = self._from_cumulants(scores, sizes, covariates)
            if result is not None:
                return result
        replicates = int(np.clip(_DRAWS // (sizes.max() * shares), _FEWEST_REPLICATES, _MOST_REPLICATES))
        means, running, done = np.zeros((replicates, len(sizes))), np.zeros((replicates, 1)), 0
        for block in self._simulate(replicates, sizes.max(), covariates):
            totals = running + block.cumsum(1)
            ending = (sizes > done) & (sizes <= done + block.shape[1])
            means[:, ending] = totals[:, sizes[ending] - done - 1] / sizes[ending]
            running, done = totals[:, -1:], done + block.shape[1]
        return two_sided(means, scores)

    def _from_cumulants(self, scores: np.ndarray, sizes: np.ndarray, covariates: Rows) -> np.ndarray | None:
        """A skew-corrected normal tail, or None if the mean is too far from normal for one."""
        r = _FEW_REPLICATES
        rows = sizes.max() if covariates else min(4 * sizes.max(), _MOST_DRAWS_WITHOUT_COVARIATES // r)
        sums = np.zeros(3)
        for block in self._simulate(r, rows, covariates):
            centre = block.mean(0)  # each row has its own law, given its covariates
            squares = np.square(deviations := block - centre)
            sums += centre.sum(), squares.sum() / (r - 1), (squares * deviations).sum() * r / ((r - 1) * (r - 2))
        mean, variance, third = sums / rows
        deviation = max(np.sqrt(variance), rounding(mean))
        skew = third / deviation**3 / np.sqrt(sizes)
        if not (np.abs(skew) < 0.3).all():
            return None
        z = (scores - mean) / deviation * np.sqrt(sizes) * (np.abs(scores - mean) > rounding(mean))
        half = np.where(np.abs(skew) < 1e-6, 1e-6, skew) / 2
        z = 3 / half * (np.cbrt(1 + half * z) - 1) + half / 3  # Wilson and Hilferty's cube root
        noise = np.sqrt(sizes / (r * rows)) * (variance > rounding(mean) ** 2)  # of z, from the simulated mean
        nodes, weights = np.polynomial.hermite_e.hermegauss(21)
        p_value = 2 * ndtr(-np.abs(z))
        shifted = 2 * ndtr(-np.abs(z + np.outer(nodes, noise)))
        return np.array([p_value, np.sqrt(weights @ (shifted - p_value) ** 2 / weights.sum()), z > 0])

    def _simulate(self, replicates: int, rows: int, covariates: Rows) -> Iterator[np.ndarray]:
        """The scores of simulated samples, as blocks of shape (replicates, some of the rows)."""
        rng, sampler = np.random.default_rng(self.entropy), self.law.sampler()
        size = block_sizes(row_width(self.law.columns))[-1]
        step = max(4 * size // replicates, 1)
        for start in range(0, rows, step):
            count = replicates * (min(start + step, rows) - start)
            window = {name: column[start : start + step] for name, column in covariates.items()}
            row_of = np.arange(count) % (count // replicates) if covariates else None
            draws = []
            for first in range(0, count, size):
                given = {name: pad_rows(c[row_of[first : first + size]], size) for name, c in window.items()}  # type: ignore[index]
                draws.append(draw_scores(self.law.log_density, sampler, key_bits(rng), given, size=size))
            yield np.concatenate(draws)[:count].reshape(replicates, -1)
