"""The squared kernel Stein discrepancy, with the kernel (1 + r^2)^(-1/2) (Gorham and Mackey, 2017).

Pairs are formed a tile at a time. A long sample is shuffled, and each of its tiles meets only its neighbours.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from likeliest._jax.compiling import compiled
from likeliest.criteria._distance import Distance, Distances, by_size, from_pairs
from likeliest.criteria._space import Space
from likeliest.criteria._unbounded import Unbounded

_TILE, _TILES_AT_ONCE = 128, 32
_MOST_PAIRS = 2**28


def _pair_terms(x: Array, s: Array, y: Array, t: Array) -> Array:
    """For points and gradients of shape (dimension, tile)."""
    squared = jnp.maximum((x * x).sum(0)[:, None] + (y * y).sum(0) - 2 * x.T @ y, 0)
    along = (x * s).sum(0)[:, None] + (y * t).sum(0) - jnp.vstack([x, s]).T @ jnp.vstack([t, y])
    near = 1 / (1 + squared)
    return jnp.sqrt(near) * (s.T @ t + near * (along + len(x) - 3 * squared * near))


@compiled
def _tile_sums(left: Array, right: Array, is_same: Array) -> tuple[Array, Array, Array]:
    """The kernel's sums by row and by column, and its sum of squares. A tile holds points, gradients and a mask."""

    def of_pair(pair: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, b, same = pair
        values = _pair_terms(*jnp.split(a[:-1], 2), *jnp.split(b[:-1], 2))
        values = jnp.where(same & jnp.eye(_TILE, dtype=bool), 0.0, values)
        return a[-1] * (values @ b[-1]), b[-1] * (a[-1] @ values), a[-1] @ (values * values) @ b[-1]

    return jax.lax.map(of_pair, (left, right, is_same))


def _pair_sums(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row of (samples, size, features), its sum over its partners and their number; and sums of squares."""
    count, n, width = features.shape
    each = -(-n // _TILE)
    tiles = np.zeros((count, each * _TILE, width + 1))
    tiles[:, :n, :-1], tiles[:, n:, :-1], tiles[:, :n, -1] = features, features[:, -1:], 1
    tiles = np.ascontiguousarray(tiles.reshape(-1, _TILE, width + 1).swapaxes(1, 2))
    reach = min(each // 2, max(_MOST_PAIRS // (each * _TILE**2), 1))
    first, offset = np.divmod(np.arange(each * (reach + 1)), reach + 1)
    is_new = (2 * offset < each) | (first < offset)  # opposite tiles meet only once
    starts = each * np.arange(count)[:, None]
    left, right = (starts + first[is_new]).ravel(), (starts + (first + offset)[is_new] % each).ravel()

    sums, partners, squares = np.zeros((len(tiles), _TILE)), np.zeros(len(tiles)), np.zeros(len(tiles))
    for start in range(0, len(left), 16 * _TILES_AT_ONCE):
        a, b = left[start : start + 16 * _TILES_AT_ONCE], right[start : start + 16 * _TILES_AT_ONCE]
        chunks = np.resize(np.arange(len(a)), (-(-len(a) // _TILES_AT_ONCE), _TILES_AT_ONCE))
        results = [_tile_sums(tiles[a[chunk]], tiles[b[chunk]], a[chunk] == b[chunk]) for chunk in chunks]
        by_row, by_column, square = (np.concatenate(part)[: len(a)] for part in zip(*results))
        np.add.at(sums, a, by_row)
        np.add.at(sums, b[a != b], by_column[a != b])
        np.add.at(squares, a, square * (1 + (a != b)))
    filled = tiles[:, -1].sum(1)
    np.add.at(partners, left, filled[right] - (left == right))
    np.add.at(partners, right, filled[left] * (left != right))
    partners = partners.repeat(_TILE).reshape(count, -1)[:, :n]
    return sums.reshape(count, -1)[:, :n], partners, squares.reshape(count, -1).sum(1)


class Stein(Distance):
    """``"stein"``: the squared Stein discrepancy, which needs only the gradient of the log density."""

    name, needs_support = "stein", True
    most_draws, longest_run = 2 * 10**7, 2**16

    def _check(self, space: Space) -> None:
        if space.is_discrete.any():
            raise ValueError(
                "criterion='stein' needs the gradient of the log density, which counts and classes do not have. "
                f"Use criterion={'kl' if space.why_no_draws else 'energy'!r}."
            )
        if not ((space.standard[1] > 1e-90) & (space.standard[1] < 1e250)).all():
            raise ValueError("criterion='stein' needs a spread between 1e-90 and 1e250. Rescale the data and the law.")
        try:
            self.coordinates = Unbounded(space)
        except NotImplementedError as error:
            raise ValueError(f"JAX cannot differentiate the log density ({error}). Use criterion='energy'.") from None
        if not space.why_no_draws:
            self._check_identity(space.typical[:8192])

    def _check_identity(self, draws: np.ndarray) -> None:
        """The hypothesis's own draws must be at distance 0. They are not if its density jumps."""
        z, gradients = self.coordinates(draws)
        bump = 1 / (1 + z * z)
        terms = np.hstack([bump * (gradients - 2 * z * bump), bump * (z * gradients + 2 * bump - 1)])
        if not (np.abs(terms.mean(0)) <= 6 * terms.std(0) / np.sqrt(len(terms))).all():
            raise ValueError(
                "criterion='stein' does not apply: the hypothesis's density has a jump, an atom or an edge that is not "
                "that of a box, so that even its own draws would seem far from it. Use criterion='energy'."
            )

    def _measure(self, samples: Sequence[np.ndarray], entropy: tuple[int, ...]) -> Distances:
        return by_size(samples, lambda stack: self._of_stack(stack, entropy))

    def _of_stack(self, stack: np.ndarray, entropy: tuple[int, ...]) -> Distances:
        n = stack.shape[1]
        z, gradients = self.coordinates(stack[:, np.random.default_rng(entropy).permutation(n)])
        if np.isnan(gradients).any():
            raise ValueError(
                "The gradient of the hypothesis's log density is undefined (NaN) at one of the observations. "
                "Look for a jnp.where whose unused branch is NaN, or use criterion='energy'."
            )
        z = z - np.median(z, axis=1, keepdims=True)  # or distances would be lost in the squares of positions
        z, gradients = z.clip(-1e30, 1e30), gradients.clip(-1e30, 1e30)
        diagonal = np.square(gradients).sum(2).mean(1) + z.shape[2]
        if n == 1:
            return from_pairs(diagonal[:, None], diagonal**2, diagonal, 1)
        sums, partners, squares = _pair_sums(np.concatenate([z, gradients], axis=2))
        means, mean_square = sums / partners, squares / partners.sum(1)
        residual = np.maximum(mean_square - means.mean(1) ** 2 - 2 * means.var(1), mean_square * (n < 8) / 2)
        return from_pairs(means, residual.clip(1e-6 * mean_square), diagonal, partners.mean())
