"""Kullback-Leibler divergence from the hypothesis: the mean log of the sample's own density over the hypothesis's.

Every estimate of a density is biased by an amount that depends on the size. So the same estimate is made for samples
of that size from the hypothesis, where the truth is 0, and taken away.
"""

import functools
from collections.abc import Sequence

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial import KDTree
from scipy.special import digamma, ndtr

from likeliest._data.rows import Rows, thinned
from likeliest._hypothesis.refits import Fits
from likeliest._hypothesis.weighted import log_weighted_density
from likeliest._laws.coordinates import as_gaussian
from likeliest._laws.evaluate import score_rows
from likeliest._laws.integration import integrated_laws
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._numerics.atoms import jackknife_error
from likeliest._numerics.shared_nodes import Integrals
from likeliest.criteria._distance import Distance, Distances, by_size, spread_of
from likeliest.criteria._space import Space
from likeliest.criteria._tally import mean_of_values

# With none of a point's effect on its neighbours the standard error is up to 30% too small; with all, 70% too large.
_INDIRECT = 0.6
_LEAST_BLOCK = 256
_MOST_UNSEEN = 0.15
_LEAST_RADIUS = 1e-9
_NORMAL_SCORES = np.linspace(-3, 3, 13)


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
    """For each point: Kozachenko and Leonenko's estimate up to a constant, what it adds to the others', and its copies.

    A few repeats count as weight, not as nearness. Enough to fill a whole neighbourhood show an atom.
    """
    (n, dimension), (first, codes, counts) = points.shape, _distinct(points)
    # More neighbours give less noise, but reach too far in a high dimension.
    k = min(int(np.clip(0.7 * np.sqrt(len(first) / dimension), 4, 12 if dimension <= 2 else 6)), len(first) - 1)
    if not k:
        return np.tile([-dimension * np.log(_LEAST_RADIUS) * (n > 1), 0, n], (n, 1))
    radii, near = KDTree(points[first], balanced_tree=False).query(
        points[first], min(k + 2, len(first)), workers=-1 if n > 1000 else 1
    )
    log_volumes = dimension * np.log(np.maximum(radii[:, [k, -1]], _LEAST_RADIUS))
    weights = counts[near[:, : k + 1]].mean(1) * np.maximum(counts / (k + 1), 1)
    added = np.bincount(near[:, 1 : k + 1].ravel(), np.diff(log_volumes).repeat(k), len(first))
    return np.column_stack([digamma(k) + np.log(weights / n) - log_volumes[:, 0], added, counts])[codes]


class _Rounder:
    """A map under which the hypothesis is about standard normal, since edges and long tails bias the estimate most."""

    def __init__(self, space: Space) -> None:
        points = space.standardise(space.typical)
        self._curves: dict[int, PchipInterpolator] = {}
        self._whitening = self._whiten(points, space.is_discrete)
        is_full = self._whitening.shape[1] == space.dimension  # proportions fill one dimension fewer
        if is_full and not space.why_no_draws and not as_gaussian(space.law.distribution):
            knots = np.quantile(points, ndtr(_NORMAL_SCORES), axis=0).T
            smooth = np.flatnonzero((np.diff(knots) > 1e-12).all(1) & ~space.is_discrete).tolist()
            self._curves = {axis: PchipInterpolator(knots[axis], _NORMAL_SCORES) for axis in smooth}
            self._whitening = self._whiten(self._bend(points)[0], space.is_discrete)

    @staticmethod
    def _whiten(points: np.ndarray, is_discrete: np.ndarray) -> np.ndarray:
        bulk = points[(np.abs(points) < 10 + 1e6 * is_discrete).all(1)]
        covariance = np.atleast_2d(np.cov(bulk.T)) if len(bulk) > 4 * points.shape[1] else np.eye(points.shape[1])
        variances, axes = np.linalg.eigh(covariance + np.diag(is_discrete / 12))
        kept = variances > 1e-11 * variances[-1]
        return axes[:, kept] / np.sqrt(variances[kept])

    def _bend(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, log_stretch = points.copy(), np.zeros(len(points))
        for axis, curve in self._curves.items():
            x, inner = points[:, axis], points[:, axis].clip(curve.x[0], curve.x[-1])
            outer = np.diff(_NORMAL_SCORES)[0] / np.where(x < inner, curve.x[1] - curve.x[0], curve.x[-1] - curve.x[-2])
            log_stretch += np.log(np.where(x == inner, np.maximum(curve(inner, 1), 1e-300), outer))
            points[:, axis] = curve(inner) + outer * (x - inner)
        return points, log_stretch

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The images of standardised points, and the log of the Jacobian up to a constant."""
        bent, log_stretch = self._bend(points)
        return bent @ self._whitening, log_stretch


def _log_densities(law: Law, fits: Fits | None, rows: Rows) -> np.ndarray:
    if fits:
        return log_weighted_density(law.model, fits.draws, rows.stacked)
    return score_rows(law.log_density, rows.columns).reshape(rows.replicates, -1)


class KullbackLeibler(Distance):
    """``"kl"``: the Kullback-Leibler divergence of the sample's law from the hypothesis."""

    name, needs_support = "kl", True
    most_draws, longest_run = 10**7, 2**18

    def _check(self, space: Space) -> None:
        space.hypothesis.require_constant("The hypothesis", "criterion='kl' needs it; use criterion='stein'.")
        self.rate = 1.0 if space.is_discrete.all() else 0.5
        self._longest_block = 2**14 if space.dimension <= 3 else 2**11 if space.dimension <= 8 else 2**10
        self._bias = functools.cache(self._neighbour_bias)

    def _measure(self, samples: Sequence[np.ndarray], entropy: tuple[int, ...]) -> Distances:
        sizes = [len(sample) for sample in samples]
        block = min(max(min(sizes), _LEAST_BLOCK), self._longest_block)
        if self.space.is_discrete.all() and self._unseen(max(min(sizes), 32)) < _MOST_UNSEEN:
            found = by_size(samples, lambda stack: self._by_counts(stack, entropy))
        else:
            found = by_size(samples, lambda stack: self._by_neighbours(stack, min(block, stack.shape[1]), entropy))
        return found._replace(monte_carlo_variance=found.monte_carlo_variance + list(map(self._pool_variance, samples)))

    def _pool_variance(self, points: np.ndarray) -> float:
        """Of the mean log predictive density, from averaging over the parameters."""
        if not self.space.law.versions:
            return 0.0
        versions = self.space.law.versions(thinned(self.space.rows(points), 512))
        return float(jackknife_error(versions.mean(0))) ** 2 if np.isfinite(versions).all() else 0.0

    def integrate(self, candidate: Law, parameters: Parameters) -> Integrals | None:
        """The candidate's expected log density under the law, less that under itself."""
        if (
            (found := super().integrate(candidate, parameters))
            or self.fits
            or self.residuals
            or candidate.why_no_density
        ):
            return found
        (under_law,), (own,) = (integrated_laws(law, [candidate]) for law in (self.space.law, candidate))
        if not (under_law and own):
            return None
        fine, crude = under_law.means[:2] - own.means[:2]
        return Integrals(*np.array([[fine], [np.inf], [np.inf], [abs(fine - crude) if fine > -np.inf else 0]]))

    def long_run(
        self, candidate: Law, parameters: Parameters, count: int, draws: int, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A candidate's own density need not be estimated if it is known."""
        if self.residuals or candidate.why_no_density or candidate.lacks_constant:
            return super().long_run(candidate, parameters, count, draws, size, rng)
        rows = candidate.draw(count, draws, rng, parameters)
        own = _log_densities(candidate, Fits.known(parameters) if parameters else None, rows)
        under_law = _log_densities(self.law if self.fits else self.space.law, self.fits, rows)
        with np.errstate(invalid="ignore"):
            means = mean_of_values([np.where(np.isfinite(own), under_law - own, 0)])
        return means.value[:, 0], means.error[:, 0]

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

    @functools.cached_property
    def _round(self) -> _Rounder:
        return _Rounder(self.space)

    @functools.cached_property
    def _own_cells(self) -> np.ndarray:
        gaps = np.diff(np.sort(self.space.standardise(self.space.typical), axis=0), axis=0)
        return np.nan_to_num(np.where(gaps > 0, gaps, np.inf).min(0), posinf=1)

    def _spread_out(self, sample: np.ndarray, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Standardised points, each count or coarsely rounded value moved within its cell; and where to score them."""
        space, points = self.space, self.space.standardise(sample)
        gaps = np.diff(np.sort(points, axis=0), axis=0)
        cell = np.where(gaps > 1e-9, gaps, np.inf).min(0, initial=np.inf)
        is_coarse = (gaps <= 1e-9).any(0) & (cell > 0.6 * size ** (-1 / space.dimension)) & np.isfinite(cell)
        is_rounded = is_coarse & ~space.is_discrete
        if not (is_rounded | space.is_discrete).any():
            return points, sample
        cell = np.where(space.is_discrete, self._own_cells, np.where(is_coarse, np.minimum(cell, 1), 0))
        moves = cell * rng.uniform(-0.5, 0.5, sample.shape)
        if is_rounded.any():  # a move out of the support goes the other way
            moves[~np.isfinite(space.log_density(sample + moves * is_rounded * space.standard[1]))] *= -1
            moved = sample + moves * is_rounded * space.standard[1]
            sample = np.where(np.isfinite(space.log_density(moved))[:, None], moved, sample)
        return points + moves, sample

    def _own_log_density(self, points: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        """At each row, from a block of ``size`` rows chosen at random; the last block is filled up from the first."""
        (points, log_stretch), order = self._round(points), rng.permutation(len(points))
        blocks = np.resize(order, (-(-len(order) // size), size))
        found = np.concatenate([_neighbour_log_density(points[rows]) for rows in blocks])[: len(order)][order.argsort()]
        found[:, 0] += log_stretch
        return found

    def _neighbour_bias(self, size: int, rows: int, entropy: tuple[int, ...]) -> tuple[float, float]:
        """The mean of the estimate under the hypothesis, and the variance with which that is known."""
        space, rng, count = self.space, np.random.default_rng([3, *entropy]), -(-rows // size) * size
        if space.why_no_draws:  # a Gaussian of about the same shape stands in
            root = np.linalg.pinv(self._round(np.eye(space.dimension))[0])
            white, scaled = rng.standard_normal((count, len(root))), root * space.standard[1]
            points = white @ root
            log_density = -(np.square(white).sum(1) + np.linalg.slogdet(2 * np.pi * scaled @ scaled.T)[1]) / 2
        else:
            points, draws = self._spread_out(space.draw(count, rng), size, rng)
            log_density = space.log_density(draws)
        terms = self._own_log_density(points, size, rng)[:, 0] - log_density
        terms = terms[np.isfinite(terms)]  # a draw may be rounded onto a pole
        return float(terms.mean()), float(terms.var() / len(terms))

    def _by_neighbours(self, stack: np.ndarray, size: int, entropy: tuple[int, ...]) -> Distances:
        n, found, scored = stack.shape[1], [], []
        for sample in stack:
            points, rows = self._spread_out(sample, size, rng := np.random.default_rng(entropy))
            found.append(self._own_log_density(points, size, rng))
            scored.append(rows)
        own, added, copies = np.transpose(found, (2, 0, 1))
        terms = own - self.space.log_density(np.array(scored)).clip(-1e60, 1e60)
        # The bias is that of the number of distinct rows, to the nearest of a few sizes.
        sizes = np.maximum(size * 1.5 ** np.round(np.log((1 / copies).mean(1)) / np.log(1.5)), 1).round().astype(int)
        draws = int(np.clip(2 ** np.ceil(np.log2(8 * n)), 2**14, 2**20))
        bias, noise = np.transpose(
            [self._bias(distinct, min(draws, 2048 * distinct), entropy) for distinct in sizes.tolist()]
        )
        value, (variance, skewness), unit = terms.mean(1) - bias, spread_of(terms + _INDIRECT * added), np.sqrt(n)
        rise = np.array(2 / n)
        return Distances(
            value,
            np.array(n),
            variance * copies.mean(1),
            skewness,
            noise,
            rise,
            0 * rise,
            value * unit,
            np.sqrt(noise) * unit,
        )
