"""Energy distance, 2 E|X - Y| - E|X - X'| - E|Y - Y'|, in the hypothesis's standard units.

On a line it comes from sorting. The length of a vector is a constant times its mean length along random
directions, so in any dimension the distance is a mean of those on lines, and no pairs are ever formed.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from likeliest.criteria._distance import Distance, Distances, by_size, from_pairs
from likeliest.criteria._space import Space

_FEWEST_FRAMES, _MOST_DIRECTIONS, _WORK = 6, 192, 2**22
_FRAME = 32
_KEPT_NUMBERS = 2**22


class _Line(NamedTuple):
    """The hypothesis's draws along one direction."""

    direction: np.ndarray
    draws: np.ndarray
    reach: np.ndarray
    """The mean distance from each of the rising draws to them all."""


def _total_distances(ordered: np.ndarray) -> np.ndarray:
    """From each of some rising values to the others."""
    n, running = ordered.shape[-1], ordered.cumsum(-1)
    return ordered * np.arange(2 - n, n + 1, 2) + (running[..., -1:] - 2 * running)


def _row_means(values: np.ndarray, line: _Line) -> np.ndarray:
    """For each value in (samples, size), the mean of its pairs with the others, centred on the hypothesis."""
    n, m = values.shape[1], len(line.draws)
    order = values.argsort(1) + np.arange(0, values.size, n)[:, None]
    ordered = values.ravel()[order]
    if n > 1:  # how far out the very last value lies cancels from every pair, but its rounding error would not
        ordered[:, 0] = np.maximum(ordered[:, 0], np.minimum(ordered[:, 1], line.draws[0]))
        ordered[:, -1] = np.minimum(ordered[:, -1], np.maximum(ordered[:, -2], line.draws[-1]))
    reach = np.interp(ordered, line.draws, line.reach) + np.abs(ordered - ordered.clip(line.draws[0], line.draws[-1]))
    others = reach if n == 1 else (reach.sum(1, keepdims=True) - reach - _total_distances(ordered)) / (n - 1)
    means = np.empty(values.size)
    means[order] = reach + others - line.reach.sum() / (m - 1)
    return means.reshape(values.shape)


class Energy(Distance):
    """``"energy"``: the energy distance, which needs only draws from the hypothesis."""

    name = "energy"

    def _check(self, space: Space) -> None:
        if space.why_no_draws:
            other = "'stein'" if self.law.lacks_constant else "'stein' or 'kl'"
            raise ValueError(
                f"criterion='energy' needs draws from the hypothesis. {space.why_no_draws} Or use criterion={other}."
            )

    @cached_property
    def _kept(self) -> dict[tuple[object, ...], list[list[_Line]]]:
        return {}

    def _measure(self, samples: Sequence[np.ndarray], entropy: tuple[int, ...]) -> Distances:
        return by_size(samples, lambda stack: self._of_stack(self.space.standardise(stack), entropy))

    @cached_property
    def _pair_moments(self) -> tuple[float, float]:
        """Under the hypothesis, the mean square of the centred function of a pair and the mean of its diagonal."""
        draws = self.space.standardise(self.space.typical[:512]).clip(-30, 30)
        gaps = cdist(draws, draws)
        pairs = gaps.mean(0) + gaps.mean(1, keepdims=True) - gaps - gaps.mean()
        return float(np.mean((pairs - np.diag(np.diag(pairs))) ** 2)), float(np.diag(pairs).mean())

    def _effort(self, n: int) -> tuple[int, int]:
        """The numbers of frames and of draws. They depend on the sample's own size alone, through a few classes."""
        dimension, rounded = self.space.dimension, 2 ** max((n - 1).bit_length(), 8)
        if dimension == 1:
            return 1, min(max(8 * rounded, 2**17), 2**22)
        directions = min(_WORK // rounded, _MOST_DIRECTIONS, max(rounded // 8, 64))
        draws = min(max(min(8 * rounded, 2**14), 2 * rounded), 2**21, max(2**25 // dimension, 2**13))
        return max(directions // min(dimension, _FRAME), _FEWEST_FRAMES), draws

    def _frames(self, frames: int, draws: int, entropy: tuple[int, ...]) -> Iterator[list[_Line]]:
        """Sets of lines at right angles, which cancel most of the noise from choosing directions."""
        rng, dimension = np.random.default_rng([1, *entropy]), self.space.dimension
        drawn = self.space.standardise(self.space.draw(draws, np.random.default_rng([2, *entropy])))
        for _ in range(frames):
            directions = np.linalg.qr(rng.standard_normal((dimension, min(dimension, _FRAME))))[0].T
            ordered = (np.sort(drawn @ direction) for direction in directions)
            yield [_Line(d, values, _total_distances(values) / draws) for d, values in zip(directions, ordered)]

    def _of_stack(self, stack: np.ndarray, entropy: tuple[int, ...]) -> Distances:
        count, n, dimension = stack.shape
        frames, draws = self._effort(n)
        key = frames, draws, entropy
        if key not in self._kept and frames * min(dimension, _FRAME) * draws <= 2 * _KEPT_NUMBERS:
            self._kept[key] = list(self._frames(*key))
        length = math.sqrt(math.pi) * math.exp(math.lgamma((dimension + 1) / 2) - math.lgamma(dimension / 2))
        row_means, by_frame = np.zeros((count, n)), []
        for frame in self._kept.get(key) or self._frames(*key):
            means = sum(
                _row_means((stack.reshape(-1, dimension) @ line.direction).reshape(count, n), line) for line in frame
            )
            row_means += means * (length / len(frame) / frames)
            by_frame.append(np.mean(means, axis=1) * length / len(frame))
        found = from_pairs(row_means, *self._pair_moments, n - 1)
        # The hypothesis's draws are a second sample, whose error has the same two parts.
        degenerate = self._pair_moments[0] * (4 / (n * draws) + 2 / draws**2)
        from_draws = found.rise * np.maximum(found.value, 0) * n / draws + degenerate
        from_directions = np.var(by_frame, axis=0, ddof=1) / frames if frames > 1 else 0.0
        return found._replace(
            monte_carlo_variance=from_draws + from_directions,
            pivot_noise=np.sqrt(degenerate + from_directions * (found.value < 10 * self._pair_moments[1] / n)) * n,
        )
