"""Whether a score is one that the hypothesis itself would give to a sample of that size."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from likeliest._data.rows import Columns, Rows, length, take
from likeliest._jax.seeds import key_bits
from likeliest._laws.evaluate import block_sizes, draw_scores, row_width
from likeliest._laws.integration import empirical_law, integrated_laws
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._numerics.atoms import ScoreLaw
from likeliest._numerics.contest import chance_of_upset
from likeliest._numerics.ties import rounding
from likeliest.criteria._scores import Scores

_DRAWS = 2**22
_FEWEST_REPLICATES, _MOST_REPLICATES = 1000, 10000
_LONG, _WIDE = 4000, 2**15  # from this many rows, or numbers, the mean is nearly normal if its skewness agrees
_MOST_EXCHANGEABLE_ROWS = 128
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


def _two_sided(simulated: np.ndarray, score: float) -> tuple[float, float, bool]:
    """The p-value, its error, and whether the score is high. Two rows of ``simulated`` bracket the true law."""
    simulated = np.atleast_2d(simulated)
    count, slack = simulated.shape[1], rounding(score)
    below, above = (simulated <= score + slack).sum(1), (simulated >= score - slack).sum(1)
    tail = min((np.minimum(below, above).mean() + 1) / (count + 1), 1)
    error = np.hypot(2 * np.sqrt(tail * (1 - tail) / count), np.ptp(below) / count)
    return min(2 * tail, 1), error, above.sum() < below.sum()


def _without_score(score: float) -> tuple[float, float, bool]:
    """An impossible sample is not typical; one with no complete row cannot be judged."""
    return (np.nan, np.nan, False) if np.isnan(score) else (0, 0, False)


def among(simulated: Callable[[int], np.ndarray], scores: np.ndarray) -> Typicality:
    """Each finite score among the values that are ``simulated`` for its position."""
    found = [
        _two_sided(simulated(i), score) if np.isfinite(score) else _without_score(score)
        for i, score in enumerate(scores)
    ]
    p_value, error, is_high = np.transpose(found)
    return Typicality(p_value, error, is_high > 0)


def by_simulation(
    simulate: Callable[[int, Columns, np.random.Generator], np.ndarray],
    scores: np.ndarray,
    sizes: np.ndarray,
    covariates: Sequence[Columns],
    entropy: tuple[int, ...],
) -> Typicality:
    """``simulate`` scores many samples of a size, given any covariates; without them it runs once a size."""
    rng = np.random.default_rng([1, *entropy])
    of_size = functools.cache(lambda size: simulate(size, {}, rng))
    return among(
        lambda i: simulate(int(sizes[i]), covariates[i], rng) if covariates else of_size(int(sizes[i])), scores
    )


def of_exchangeable_rows(
    law: Law,
    score: Callable[[Rows, Parameters], np.ndarray],
    scores: Scores,
    covariates: Sequence[Columns],
    entropy: tuple[int, ...],
) -> Typicality:
    """Of mean scores, when the rows of each simulated sample share a draw of the parameters.

    ``score`` gives one or two versions of each simulated row's score.
    """
    longest = min(int(scores.pieces.max()), _MOST_EXCHANGEABLE_ROWS)
    shared: list[np.ndarray] = []

    def row_scores(size: int, given: Columns, rng: np.random.Generator) -> np.ndarray:
        if given:
            given = take(given, np.ravel([rng.choice(length(given), size, False) for _ in range(_FEWEST_REPLICATES)]))
        parameters = law.draw_parameters(_FEWEST_REPLICATES, rng)
        values = score(law.draw(_FEWEST_REPLICATES, size, rng, parameters, given), parameters)
        return np.nan_to_num(values, nan=-1e100, neginf=-1e100, posinf=1e100).reshape(-1, _FEWEST_REPLICATES, size)

    def simulate(n: int, given: Columns, rng: np.random.Generator) -> np.ndarray:
        if given or not shared:
            shared[:] = [row_scores(min(n, longest) if given else longest, given, rng)]
        means = shared[0][..., :n].mean(2)
        if n <= longest:
            return means
        # A longer sample has less of the noise within it, and as much of that between samples.
        centre, total = means.mean(1, keepdims=True), means.var(1, keepdims=True)
        within = shared[0].var(2, ddof=1).mean(1, keepdims=True)
        wanted = np.maximum(total - within * (1 / longest - 1 / n), within / n)
        return centre + (means - centre) * np.sqrt(wanted / np.maximum(total, 1e-300))

    return by_simulation(simulate, scores.value, scores.pieces, covariates, entropy)


def _from_convolution(law: ScoreLaw, score: float, size: int) -> tuple[float, float, bool]:
    """The nearer tail is the chance that a sample matches a constant score, or is matched by it."""
    constant, is_high = empirical_law(np.array([score])), score > law.means[0]
    if abs(score - law.means[0]) > 40 * np.sqrt(law.variance / size) + rounding(score):
        return 0.0, 0.0, is_high
    laws, sizes = ([law, constant], [size, 1]) if is_high else ([constant, law], [1, size])
    tail, low, high = np.exp(chance_of_upset(laws, np.array(sizes), np.array([False, True]), rtol=0.05))
    return min(2 * tail, 1.0), (high - low) / 2, is_high


def of_row_means(
    law: Law, source: Law, scores: Scores, covariates: Sequence[Columns], entropy: tuple[int, ...]
) -> Typicality:
    """Of the means of independent rows from ``source``, whose scores are the ``log_density`` of ``law``."""
    result, possible = np.zeros((3, len(scores.value))), np.flatnonzero(np.isfinite(scores.value))
    result[:2, np.isnan(scores.value)] = np.nan
    if covariates:
        groups = [(np.array([index]), covariates[index]) for index in possible.tolist()]
    else:  # one simulation serves all the short samples, and one all the long
        is_long = _is_long(scores.pieces[possible], law)
        groups = [(possible[side], {}) for side in (~is_long, is_long) if side.any()]
    for members, given in groups:
        result[:, members] = _IndependentRows(law, source, given, entropy).judge(
            scores.value[members], scores.pieces[members], len(groups)
        )
    return Typicality(result[0], result[1], result[2] > 0)


def _is_long(sizes: np.ndarray, law: Law) -> np.ndarray:
    return (sizes >= _LONG) | (sizes * row_width(law.columns) >= _WIDE)


class _IndependentRows(NamedTuple):
    law: Law
    source: Law
    covariates: Columns
    entropy: tuple[int, ...]

    def judge(self, scores: np.ndarray, sizes: np.ndarray, shares: int) -> Any:
        """The fields of :class:`Typicality`, with one of ``shares`` equal parts of the draws."""
        if _is_long(sizes, self.law).all():
            is_narrow = row_width(self.law.columns) <= 16 and not self.covariates  # each coordinate is integrated
            (law,) = integrated_laws(self.law, [self.source]) if is_narrow else [None]
            if law:
                return np.transpose([_from_convolution(law, score, size) for score, size in zip(scores, sizes)])
            result = self._from_cumulants(scores, sizes)
            if result is not None:
                return result
        replicates = int(np.clip(_DRAWS // (sizes.max() * shares), _FEWEST_REPLICATES, _MOST_REPLICATES))
        means, running, done = np.zeros((replicates, len(sizes))), np.zeros((replicates, 1)), 0
        for block in self._simulate(replicates, sizes.max()):
            totals = running + block.cumsum(1)
            ending = (sizes > done) & (sizes <= done + block.shape[1])
            means[:, ending] = totals[:, sizes[ending] - done - 1] / sizes[ending]
            running, done = totals[:, -1:], done + block.shape[1]
        return among(lambda index: means[:, index], scores)[:3]

    def _from_cumulants(self, scores: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
        """A skew-corrected normal tail, or None if the mean is too far from normal for one."""
        r = _FEW_REPLICATES
        rows = min(4 * sizes.max(), _MOST_DRAWS_WITHOUT_COVARIATES // r)
        rows = length(self.covariates) if self.covariates else rows
        sums = np.zeros(3)
        for block in self._simulate(r, rows):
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

    def _simulate(self, replicates: int, rows: int) -> Iterator[np.ndarray]:
        """The scores of simulated samples, as blocks of shape (replicates, some of the rows)."""
        rng, sampler = np.random.default_rng(self.entropy), self.law.sampler()
        size = block_sizes(row_width(self.law.columns))[-1]
        step = max(4 * size // replicates, 1)
        for start in range(0, rows, step):
            count = replicates * (min(start + step, rows) - start)
            window, draws = take(self.covariates, slice(start, start + step)), []
            for first in range(0, count, size):
                given = take(window, np.arange(first, first + size) % (count // replicates)) if window else {}
                draws.append(draw_scores(self.law.log_density, sampler, key_bits(rng), given, size=size))
            yield np.concatenate(draws)[:count].reshape(replicates, -1)
