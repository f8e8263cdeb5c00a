"""One tail of the law of a sample's mean score, as a table that is filled in where it is needed."""

from typing import NamedTuple

import numpy as np

from likeliest._numerics.atoms import ScoreLaw
from likeliest._numerics.listing import list_sums
from likeliest._numerics.ties import rounding
from likeliest._numerics.tilting import Summand, tail_panel

NEVER = -1e200
"""Stands for the log of 0, so that differences and interpolation stay finite."""


class Lookup(NamedTuple):
    """A table's log tail probabilities on a grid, in each version."""

    inclusive: np.ndarray
    exclusive: np.ndarray
    least: np.ndarray
    most: np.ndarray
    """Bounds on the first version in each cell of the grid, which are equal where the table is filled in."""


class Tail:
    """log P(mean >= t) if ``side`` is 1, and log P(mean <= t) if it is -1.

    Inside, everything is the upper tail of ``side * mean``. Between neighbouring points the tail is
    flat (for a discrete mean), interpolated, or, if they are further apart than their ``reach``, only
    bounded by them.
    """

    def __init__(self, law: ScoreLaw, size: int, side: int, fineness: int = 1) -> None:
        self.law, self.size, self.side, self.fineness = law, size, side, fineness
        self.summands = [Summand(side * a.values[::side], a.weights[:, ::side], size * k) for a, k in law.parts]
        self.lumpiness, self.lost, self._aimed_at = 0.0, 0.0, set[float]()
        if any(not len(summand.values) for summand in self.summands):
            self._set(np.zeros(1), np.full((1, 1), NEVER), np.inf, True)
            return
        whole = sum(s.copies * np.log(s.weights.sum(1)) for s in self.summands) * any(
            a.impossible for a, _ in law.parts
        )
        ends = np.array([sum(s.copies * s.values[end] for s in self.summands) for end in (0, -1)]) / size
        if ends[0] == ends[1]:
            self._set(ends[:1], np.transpose([whole]), np.inf, True)
        elif sum(summand.copies for summand in self.summands) == 1:
            values, weights, _ = self.summands[0]
            tails = weights[:, ::-1].cumsum(1)[:, ::-1]
            # A node of a quadrature stands for the values on both sides of it.
            middles = tails if law.is_discrete else np.hstack([tails[:, :1], (tails - weights / 2)[:, 1:]])
            self._set(values, np.log(np.maximum(middles, 1e-305)), np.inf, law.is_discrete)
        else:
            top = sum(s.copies * np.log(np.maximum(s.weights[:, -1], 1e-305)) for s in self.summands)
            self._set(ends, np.transpose([whole, top]), 0.0, law.is_discrete)

    def _set(self, points: np.ndarray, log_tails: np.ndarray, reach: float, is_flat: bool) -> None:
        self.points, self.log_tails = points, log_tails
        self.reach, self.is_flat = np.full(len(points), reach), np.full(len(points), is_flat)

    @property
    def _open(self) -> np.ndarray:
        """Which intervals between neighbouring points are only bounded."""
        return np.diff(self.points) > 1.01 * np.maximum(self.reach[:-1], self.reach[1:])

    def knots(self) -> tuple[np.ndarray, np.ndarray]:
        """The values of the mean at which the table has an entry, and which of them must be on any grid."""
        edge = np.append(True, self._open) | np.append(self._open, True)
        return self.side * self.points, edge | self.is_flat

    def fill(self, near: float) -> bool:
        """Fill the table in around a value of the mean, and say whether that added anything."""
        target = float(np.clip(self.side * near, self.points[0], self.points[-1]))
        if not self._open.any() or target in self._aimed_at:
            return False
        self._aimed_at.add(target)
        with np.errstate(all="ignore"):
            panel = tail_panel(self.summands, target * self.size, self.law.spacing, self.law.is_discrete, self.fineness)
        if panel is None:
            return False
        points = panel.points / self.size
        after = np.searchsorted(self.points, points).clip(1, len(self.points) - 1)
        clear = np.minimum(points - self.points[after - 1], self.points[after] - points) > rounding(points)
        new = self._open[after - 1] & clear
        if panel.is_lattice and len(points):  # the table's own ends are lattice points too
            self.reach[[0, -1]] = self.law.spacing / self.size
        self.points = np.insert(self.points, after[new], points[new])
        self.log_tails = np.insert(self.log_tails, after[new], np.maximum(panel.log_tails[:, new], NEVER), axis=1)
        self.reach = np.insert(self.reach, after[new], panel.step / self.size)
        self.is_flat = np.insert(self.is_flat, after[new], panel.is_lattice)
        self.lumpiness = max(self.lumpiness, panel.lumpiness)
        return bool(new.any())

    def list_values(self, depth: float) -> None:
        """Fill the whole table by listing the values of a discrete sum, but for those rarer than exp(-depth)."""
        if not self._open.any():
            return
        sums, chances, self.lost = list_sums(self.summands, depth)
        self._set(sums / self.size, np.log(np.maximum(chances[:, ::-1].cumsum(1)[:, ::-1], 1e-305)), np.inf, True)

    def look_up(self, grid: np.ndarray) -> Lookup:
        """The tail at each point of a rising grid, with and without the point itself."""
        at = self.side * grid[:: self.side]
        slack = rounding(at)
        # Entry i + 1 of these belongs to point i; the ends stand for all that lies beyond.
        tails = np.hstack([self.log_tails[:, :1], self.log_tails, np.full((len(self.log_tails), 1), NEVER)])
        points = np.concatenate([self.points[:1] - 1, self.points, self.points[-1:] + 1])
        is_open = np.concatenate([[False], self._open, [False]])
        is_flat = np.concatenate([[True], self.is_flat[:-1] & self.is_flat[1:], [True]])

        def between(index: np.ndarray) -> np.ndarray:
            share = np.where(is_flat[index], 1.0, ((at - points[index]) / np.diff(points)[index]).clip(0, 1))
            return (1 - share) * tails[:, index] + share * tails[:, index + 1]

        with np.errstate(divide="ignore", invalid="ignore"):
            inclusive = between(np.searchsorted(self.points, at - slack))
            following = np.searchsorted(self.points, at + slack, side="right")
            exclusive = between(following)
        cell = following[:-1]
        least = np.where(is_open[cell], tails[0, cell + 1], exclusive[0, :-1])
        most = np.where(is_open[cell], tails[0, cell], exclusive[0, :-1])
        return Lookup(*(array[..., :: self.side] for array in (inclusive, exclusive, least, most)))
