"""Kullback-Leibler divergence from the hypothesis: the mean log of the sample's own density over the hypothesis's.

Every estimate of a density is biased by an amount that depends on the size. So the same estimate is made for samples
of that size from the hypothesis, where the truth is 0, and taken away.
"""

import functools
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.special import digamma

from likeliest._closeness.distances import Distances, by_size, spread_of
from likeliest._closeness.space import Space

# With none of a point's effect on its neighbours the standard error is up to 30% too small; with all, 70% too large.
_INDIRECT = 0.6
_LEAST_BLOCK = 256
_MOST_UNSEEN = 0.15
_LEAST_RADIUS = 1e-9


def require_constant(space: Space, criterion: str) -> None:
    """Refuse a hypothesis whose density may not integrate to 1."""
    if space.hypothesis.lacks_constant:
        raise ValueError(
            f"criterion={criterion!r} needs the hypothesis's normalising constant, and an Unnormalized law, a factor "
            "or a scale leaves it unknown. Use criterion='stein'."
        )


def _distinct(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The index of each distinct row, which of them each row is, and how often each occurs."""
    codes = np.zeros(len(points), int)
    for column in points.T:
        own = np.unique(column, return_inverse=True)[1]
        _, first, codes, counts = np.unique(codes * len(points) + own, True, True, True)
        if len(first) == len(points):
            break
    return first, codes, counts


def _neighbour_log_density(points: np.ndarray) -> np.ndarray:
    """Kozachenko and Leonenko's estimate at each point, up to a constant, and what the point adds to the others'.

    Repeats count as weight, not as nearness.
    """
    (n, dimension), (first, codes, counts) = points.shape, _distinct(points)
    # More neighbours give less noise, but reach too far in a high dimension.
    k = min(int(np.clip(0.7 * np.sqrt(n) / np.sqrt(dimension), 4, 12)), len(first) - 1)
    if not k:
        return np.outer(np.full(n, -dimension * np.log(_LEAST_RADIUS) * (n > 1)), [1, 0])
    radii, near = KDTree(points[first], balanced_tree=False).query(points[first], min(k + 2, len(first)))
    log_volumes = dimension * np.log(np.maximum(radii[:, [k, -1]], _LEAST_RADIUS))
    own = digamma(k) + np.log(counts[near[:, : k + 1]].mean(1)) - log_volumes[:, 0]
    added = np.bincount(near[:, 1 : k + 1].ravel(), np.diff(log_volumes).repeat(k), len(first))
    return np.column_stack([own, added])[codes]


class KullbackLeibler:
    def __init__(self, space: Space) -> None:
        require_constant(space, "kl")
        self.space, self.rate = space, 1.0 if space.is_discrete.all() else 0.5
        bulk = space.standardise(space.typical)
        bulk = bulk[(np.abs(bulk) < 10 + 1e6 * space.is_discrete).all(1)]
        covariance = np.atleast_2d(np.cov(bulk.T)) if len(bulk) > 4 * space.dimension else np.eye(space.dimension)
        variances, axes = np.linalg.eigh(covariance + np.diag(space.is_discrete / 12))
        kept = variances > 1e-11 * variances[-1]  # proportions fill one dimension fewer
        self._whitening = axes[:, kept] / np.sqrt(variances[kept])
        self._longest_block = 2**14 if kept.sum() <= 3 else 2**12 if kept.sum() <= 8 else 2**10
        self._bias = functools.cache(self._neighbour_bias)

    def __call__(self, samples: Sequence[np.ndarray], entropy: tuple[int, ...]) -> Distances:
        sizes = [len(sample) for sample in samples]
        block = min(max(min(sizes), _LEAST_BLOCK), self._longest_block)
        if self.space.is_discrete.all() and self._unseen(max(min(sizes), 32)) < _MOST_UNSEEN:
            return by_size(samples, lambda stack: self._by_counts(stack, entropy))
        return by_size(samples, lambda stack: self._by_neighbours(stack, min(block, stack.shape[1]), entropy))

    @functools.cached_property
    def _chances(self) -> np.ndarray:
        counts = _distinct(self.space.typical)[2]
        return counts / counts.sum()

    def _unseen(self, n: int) -> float:
        """The chance that a draw from the hypothesis is not among n others. Counting fails where that is high."""
        n = min(n, len(self.space.typical) // 4)
        return float(self._chances @ (1 - self._chances) ** n)

    def _by_counts(self, stack: np.ndarray, entropy: tuple[int, ...]) -> Distances:
        n = stack.shape[1]
        own = np.array([counts[codes] for _, codes, counts in map(_distinct, stack)])
        terms = digamma(own) - digamma(n) - self.space.log_density(stack)
        replicates = int(np.clip(2**19 // len(self._chances), 16, 4096))
        counts = np.random.default_rng(entropy).multinomial(n, self._chances, replicates)
        null = (counts * (digamma(np.maximum(counts, 1)) - digamma(n) - np.log(self._chances))).sum(1) / n
        value, (first_order, skewness) = terms.mean(1) - null.mean(), spread_of(terms)
        variance, noise = np.maximum(first_order - null.var(), null.var()), null.var() / replicates
        fall = first_order / np.maximum(np.maximum(value, 0) + n * null.var() + 1e-300, first_order * n / 8)
        unit = 1 / max(null.std(), 1e-12)
        rise = np.maximum(fall, 2 / n)
        return Distances(value, np.array(n), variance, skewness, noise, rise, fall, value * unit, np.sqrt(noise) * unit)

    def _spread_out(self, block: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Standard coordinates, with each count or coarsely rounded value moved at random within its own cell."""
        points = self.space.standardise(block)
        gaps = np.diff(np.sort(points, axis=0), axis=0)
        cell = np.where(gaps > 1e-9, gaps, np.inf).min(0, initial=np.inf)
        is_coarse = (gaps <= 1e-9).any(0) & (cell > 0.6 * len(block) ** (-1 / block.shape[1])) & np.isfinite(cell)
        cell = np.where(self.space.is_discrete, self._own_cells, np.where(is_coarse, np.minimum(cell, 1), 0))
        return (points + cell * rng.uniform(-0.5, 0.5, block.shape) if cell.any() else points) @ self._whitening

    @functools.cached_property
    def _own_cells(self) -> np.ndarray:
        gaps = np.diff(np.sort(self.space.standardise(self.space.typical), axis=0), axis=0)
        return np.nan_to_num(np.where(gaps > 0, gaps, np.inf).min(0), posinf=1)

    def _own_log_density(self, sample: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        """At each row, from a block of ``size`` rows chosen at random; the last block is filled up from the first."""
        order = rng.permutation(len(sample))
        blocks = np.resize(order, (-(-len(order) // size), size))
        found = np.concatenate([_neighbour_log_density(self._spread_out(sample[rows], rng)) for rows in blocks])
        return found[: len(order)][order.argsort()]

    def _neighbour_bias(self, size: int, rows: int, entropy: tuple[int, ...]) -> tuple[float, float]:
        """The mean of the estimate under the hypothesis, and the variance with which that is known."""
        rng, count = np.random.default_rng([3, *entropy]), -(-rows // size) * size
        if self.space.why_no_draws:  # a Gaussian of about the same shape stands in
            white, (centre, scale) = rng.standard_normal((count, self._whitening.shape[1])), self.space.standard
            root = np.linalg.pinv(self._whitening) * scale
            draws, log_volume = centre + white @ root, np.linalg.slogdet(2 * np.pi * root @ root.T)[1] / 2
            log_density = -np.square(white).sum(1) / 2 - log_volume
        else:
            draws = self.space.draw(count, rng)
            log_density = self.space.log_density(draws)
        terms = self._own_log_density(draws, size, rng)[:, 0] - log_density
        terms = terms[np.isfinite(terms)]  # a draw may be rounded onto a pole
        return float(terms.mean()), float(terms.var() / len(terms))

    def _by_neighbours(self, stack: np.ndarray, size: int, entropy: tuple[int, ...]) -> Distances:
        n = stack.shape[1]
        own = np.array([self._own_log_density(sample, size, np.random.default_rng(entropy)) for sample in stack])
        terms = own[..., 0] - self.space.log_density(stack).clip(-1e60, 1e60)
        bias, noise = self._bias(size, int(np.clip(2 ** np.ceil(np.log2(8 * n)), 2**14, 2**20)), entropy)
        value, (variance, skewness), unit = terms.mean(1) - bias, spread_of(terms + _INDIRECT * own[..., 1]), np.sqrt(n)
        rise = np.array(2 / n)
        return Distances(
            value, np.array(n), variance, skewness, np.array(noise), rise, 0 * rise, value * unit, np.sqrt(noise) * unit
        )
