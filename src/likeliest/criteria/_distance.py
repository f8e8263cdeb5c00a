"""What the distances from a hypothesis share. Their scores are the distances with their signs changed."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

from likeliest._data.rows import Columns, Rows, thinned
from likeliest._laws.design import design_of
from likeliest._laws.distribution import read_distribution
from likeliest._laws.evaluate import as_points, score_rows
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._numerics.shared_nodes import Integrals
from likeliest.criteria._criterion import Criterion, Entropy
from likeliest.criteria._curves import Curves, find_curves
from likeliest.criteria._residuals import Residuals
from likeliest.criteria._scores import Scores
from likeliest.criteria._space import Space
from likeliest.criteria._tally import mean_of_rows
from likeliest.criteria._typicality import Typicality, among

_NUMBERS_AT_ONCE = 2**18
_REPLICATES = 1000
_NULL_SIZES = np.array([1, 2, 3, 4, 6, 10, 20, 48, 128])


class Distances(NamedTuple):
    """One entry for each sample."""

    value: np.ndarray
    size: np.ndarray
    variance: np.ndarray
    """From sampling the data."""
    skewness: np.ndarray
    """Of one observation's influence on the value."""
    monte_carlo_variance: np.ndarray
    rise: np.ndarray
    """How fast the variance would grow with the true distance."""
    fall: np.ndarray
    """How fast it would shrink if that distance were less."""
    pivot: np.ndarray
    """A statistic whose law under the hypothesis hardly depends on the size."""
    pivot_noise: np.ndarray
    """Its Monte Carlo standard error under the hypothesis."""


class Distance(Criterion):
    """A distance from the law of a whole row. A law with parameters stands for its predictive law."""

    is_distance = True
    needs_support = False
    """Whether a sample that leaves the hypothesis's support is at an infinite distance."""
    rate = 1.0
    """The power of the size with which the pivot grows for a sample from another law."""

    @cached_property
    def residuals(self) -> Residuals | None:
        """These stand for the rows if the law does not say how whole rows are distributed."""
        design = design_of(self.law)
        return Residuals(self.law, design) if design and (self.law.covariates or design.censored) else None

    @cached_property
    def space(self) -> Space:
        if self.residuals:
            standard = read_distribution(dist.Normal(np.zeros(sum(self.residuals.widths))))
            space = Space(standard, [thinned(standard.some_rows(), 64)])
        else:
            space = Space(self.law, self.seen)
        self._check(space)
        return space

    def _check(self, space: Space) -> None:
        """Refuse a hypothesis to which the distance does not apply."""

    def _measure(self, samples: Sequence[np.ndarray], entropy: Entropy) -> Distances:
        """Of samples of shape (size, dimension). Their order and number do not affect the random choices made."""
        raise NotImplementedError

    def _score(self, samples: Sequence[Rows], entropy: Entropy, only_values: bool) -> Scores:
        if not self.residuals:
            return self._of_samples(samples, entropy)
        residuals, window, imputed = self.residuals.of(
            samples, entropy, self._seen_window(self.residuals.design, samples)
        )
        scores = self._of_samples(residuals, entropy)
        if self.needs_support:  # a residual is finite whatever the value
            impossible = self.residuals.impossible(samples)
            value = np.where(impossible, -np.inf, scores.value)
            scores = scores._replace(value=value, pieces=scores.pieces - impossible, impossible=impossible)
        return scores._replace(
            error=scores.error / np.sqrt(1 - imputed.clip(max=0.9)),
            omitted=np.array([[rows.size - own.size for rows, own in zip(samples, residuals)]] * len(scores.value)),
            window=window and np.broadcast_to(window, (*scores.value.shape, 2)),
        )

    def _of_samples(self, samples: Sequence[Rows], entropy: Entropy) -> Scores:
        checked, space = [rows.checked() for rows in samples], self.space
        sizes = np.tile([rows.size for rows in checked], (samples[0].replicates, 1))
        impossible = mean_of_rows(samples, space.law).impossible if self.needs_support else 0 * sizes
        stacks = [as_points(rows.stacked, space.columns) for rows in checked]
        fields = np.zeros((len(Distances._fields), *sizes.shape))
        fields[0] = np.inf
        if possible := [stacks[index][replicate] for replicate, index in np.argwhere(impossible == 0).tolist()]:
            fields[:, impossible == 0] = self._measure(possible, entropy)
        found = Distances(*fields)
        return Scores(
            -found.value,
            sizes - impossible,
            np.sqrt(found.variance),
            -found.skewness,
            np.sqrt(found.monte_carlo_variance),
            found.rise,
            found.fall,
            pivot=np.where(impossible, -np.inf, -found.pivot),
            pivot_error=found.pivot_noise,
            impossible=impossible,
            omitted=[rows.size for rows in samples] - sizes,
        )

    def curves(self, samples: Sequence[Rows], names: list[str], entropy: Entropy) -> Curves:
        """The distribution function of each named coordinate, in each sample and under the law."""
        samples = [rows.repeated() for rows in samples]
        if self.residuals:
            samples, names = self.residuals.of(samples, entropy)[0], self.residuals.names
        return find_curves(
            self.space, [as_points(rows.checked().columns, self.space.columns) for rows in samples], names
        )

    def typicality(self, scores: Scores, covariates: Sequence[Columns], entropy: Entropy) -> Typicality:
        if self.residuals and (self.law.parameters or scores.window is not None):
            return Typicality.unknown(
                len(scores.value), "Residuals that share parameters or were imputed are not independent."
            )
        return self._typicality(scores, [], entropy) if self.residuals else super().typicality(scores, [], entropy)

    def _typicality(self, scores: Scores, covariates: Sequence[Columns], entropy: Entropy) -> Typicality:
        """Each sample's pivot among those of simulated samples that are no larger."""
        rng, sizes = (
            np.random.default_rng([4, *entropy]),
            _NULL_SIZES[_NULL_SIZES.searchsorted(scores.pieces, "right") - 1],
        )
        noise, law = rng.standard_normal(_REPLICATES), self.space.hypothesis

        @functools.cache
        def pivots(size: int) -> np.ndarray:
            rows = law.draw(_REPLICATES, size, rng, law.draw_parameters(_REPLICATES, rng))
            return self._measure(list(as_points(rows.stacked, self.space.columns)), entropy).pivot

        def simulated(index: int) -> np.ndarray:
            own = pivots(int(sizes[index]))
            if self.law.parameters:  # what is due to a sample's own parameters does not shrink as it grows
                own = own + np.maximum(own - np.median(own), 0) * (
                    (scores.pieces[index] / sizes[index]) ** self.rate - 1
                )
            return -own - scores.pivot_error[index] * noise

        return among(simulated, scores.pivot)

    def integrate(self, candidate: Law, parameters: Parameters) -> Integrals | None:
        """The distance is 0 for a candidate that has the very density of the law."""
        if parameters or self.law.parameters or self.residuals or not (rows := candidate.some_rows()):
            return None
        own, wanted = (score_rows(law.log_density, rows) for law in (candidate, self.law))
        return Integrals(*np.zeros((4, 1))) if np.allclose(own, wanted, rtol=1e-12, atol=1e-12) else None


def by_size(samples: Sequence[np.ndarray], measure: Callable[[np.ndarray], Distances]) -> Distances:
    """Run ``measure`` on stacks of samples of one size, in bounded memory."""
    groups = defaultdict(list)
    for index, sample in enumerate(samples):
        groups[sample.shape].append(index)
    order, parts = [], []
    for (size, dimension), members in groups.items():
        step = max(_NUMBERS_AT_ONCE // (size * dimension), 1)
        for start in range(0, len(members), step):
            chosen = members[start : start + step]
            found = measure(np.stack([samples[index] for index in chosen]) if step > 1 else samples[chosen[0]][None])
            parts.append([np.broadcast_to(field, len(chosen)) for field in found])
            order += chosen
    return Distances(*(np.concatenate(field)[np.argsort(order)] for field in zip(*parts)))


def spread_of(influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance of the mean of each row, and the skewness of its entries."""
    n = influence.shape[1]
    centred = (influence - influence.mean(1, keepdims=True)).clip(-1e70, 1e70)
    squares = centred * centred
    second = squares.mean(1)
    return second / max(n - 1, 1), (squares * centred).mean(1) / np.maximum(second, 1e-150) ** 1.5


def from_pairs(
    row_means: np.ndarray, mean_square: np.ndarray | float, diagonal: np.ndarray | float, partners: float
) -> Distances:
    """A mean over pairs of a positive definite kernel, whose expectation under the hypothesis is 0.

    ``row_means`` has each observation's mean with its ``partners``. ``mean_square`` is the variance of the kernel
    that single observations do not explain, and ``diagonal`` is its mean for an observation with itself.
    """
    n, value = row_means.shape[1], row_means.mean(1)
    first_order, skewness = spread_of(2 * row_means)
    degenerate, complete = 2 * mean_square / (n * max(partners, 1)), 2 * mean_square / (n * max(n - 1, 1))
    # The spread of the row means holds the degenerate part twice (Efron and Stein, 1981).
    total = np.maximum(first_order - degenerate, degenerate)
    fall = first_order / np.maximum(np.maximum(value, 0) + diagonal / max(partners, 1), 1e-300)
    # The variance grows by 4 / n times an eigenvalue of the kernel; the largest lies between these two.
    eigenvalue = np.sqrt(np.sqrt(mean_square) * mean_square / np.maximum(diagonal, 1e-300))
    rise, unit = np.maximum(fall, 4 * eigenvalue / n), np.sqrt(n * max(n - 1, 1))
    incomplete = np.maximum(degenerate - complete, 0) + 0 * value
    return Distances(
        value,
        np.array(n),
        total - incomplete,
        skewness,
        incomplete,
        rise,
        fall,
        value * unit,
        np.sqrt(incomplete) * unit,
    )
