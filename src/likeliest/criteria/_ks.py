"""The Kolmogorov-Smirnov distance. It shrinks as a sample grows, so all are judged at the size of the smallest."""

import functools
from collections.abc import Sequence

import numpy as np

from likeliest._data.rows import subsamples
from likeliest._laws.integration import scalar_cdf
from likeliest.criteria._distance import Distance, Distances, by_size, spread_of
from likeliest.criteria._space import Space

_FEWEST_SUBSAMPLES, _ROWS = 128, 2**22


def _gaps(below: np.ndarray, upto: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the CDF just before and at rising values: the distance, where it is found, and if the sample is above."""
    n = below.shape[-1]
    excess = np.concatenate([np.arange(1, n + 1) / n - upto, below - np.arange(n) / n], axis=-1)
    where = excess.argmax(-1)
    return excess.max(-1), where % n, where < n


class KolmogorovSmirnov(Distance):
    """``"ks"``: the Kolmogorov-Smirnov distance, for scalar data."""

    name, rate = "ks", 0.5

    def _check(self, space: Space) -> None:
        if space.dimension > 1:
            raise ValueError(
                f"criterion='ks' is for scalar data, but an observation has {space.dimension} numbers. "
                f"Use criterion={'stein' if space.why_no_draws else 'energy'!r}."
            )
        space.hypothesis.require_constant("The hypothesis", "criterion='ks' needs it; use criterion='stein'.")

    def _measure(self, samples: Sequence[np.ndarray], entropy: tuple[int, ...]) -> Distances:
        ordered = [np.sort(sample.ravel()) for sample in samples]
        below, upto, variance = self._cdf(np.concatenate(ordered), entropy)
        pairs = np.split(np.column_stack([below, upto]), np.cumsum([len(sample) for sample in samples])[:-1])
        return by_size(pairs, functools.partial(self._of_stack, min(map(len, samples)), variance, entropy))

    def _cdf(self, x: np.ndarray, entropy: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, float]:
        """The chances of less than and of at most each value, and their Monte Carlo variance."""
        found = scalar_cdf(self.space.law, x, self.space.typical.ravel())
        if found is not None:
            return *found, 0.0
        if self.space.why_no_draws:
            raise ValueError("The hypothesis's density does not integrate to 1. Use criterion='stein'.")
        draws = np.sort(self.space.draw(2**21, np.random.default_rng(entropy)).ravel())
        return draws.searchsorted(x) / len(draws), draws.searchsorted(x, "right") / len(draws), 0.25 / len(draws)

    @staticmethod
    def _of_stack(size: int, cdf_variance: float, entropy: tuple[int, ...], stack: np.ndarray) -> Distances:
        n = stack.shape[1]
        count = 1 if n == size else max(min(max(_FEWEST_SUBSAMPLES, 8 * n // size), _ROWS // size), 8)
        chosen = np.sort(subsamples(n, size, count, np.random.default_rng(entropy)), axis=1)
        values, steps = np.zeros((len(stack), count)), np.zeros((len(stack), n + 1))
        for index, (below, upto) in enumerate(stack.swapaxes(1, 2)):
            values[index], where, is_above = _gaps(below[chosen], upto[chosen])
            # A subsample's distance moves with the share of the rows on one side of the place where it is found.
            ranks = chosen[np.arange(count), where]
            ends = np.where(is_above, upto.searchsorted(upto[ranks], "right"), below.searchsorted(below[ranks]))
            steps[index] = np.bincount(ends, np.where(is_above, -1, 1) / count, n + 1)
        variance, skewness = spread_of(steps.cumsum(1)[:, :n])
        noise = cdf_variance + values.var(1) / max(count - 1, 1)
        whole = _gaps(stack[..., 0], stack[..., 1])[0] * np.sqrt(n) + 1 / (6 * np.sqrt(n))
        none = np.zeros(())
        return Distances(
            values.mean(1), np.array(n), variance, skewness, noise, none, none, whole, np.sqrt(cdf_variance * n)
        )
