"""Coordinates in which the hypothesis fills the whole space and is roughly standard, found from its density alone.

Stein's identity fails at an edge where the density does not vanish, so edges are moved out to infinity.
"""

import functools
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints, transforms
from scipy import linalg, optimize

from likeliest._data.rows import Shape
from likeliest._jax.compiling import compiled
from likeliest._laws import safe
from likeliest._laws.evaluate import as_rows, block_sizes
from likeliest._laws.protocol import LogDensity
from likeliest._numerics.blocks import map_blocks
from likeliest._numerics.quadrature import last_inside
from likeliest.criteria._space import Space

_EDGE = 30.0  # where a point on an edge is put
_FURTHEST_EDGE = 1e12
_FAR = 1e4  # standard deviations
_FULL_RANK_UP_TO = 32
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Box:
    """The map from the whole space onto a box, any of whose sides may be missing."""

    low: Any
    high: Any

    def __call__(self, z: Array) -> tuple[Array, Array]:
        has_low, has_high = jnp.isfinite(self.low), jnp.isfinite(self.high)
        low, high, w = (
            jnp.where(has_low, self.low, 0),
            jnp.where(has_high, self.high, 0),
            jnp.where(has_low | has_high, z, 0),
        )
        between = jnp.where(w < 0, low + (high - low) * jax.nn.sigmoid(w), high - (high - low) * jax.nn.sigmoid(-w))
        x = jnp.select([has_low & has_high, has_low, has_high], [between, low + jnp.exp(w), high - jnp.exp(w)], z)
        return x, jnp.where(has_low & has_high, jax.nn.log_sigmoid(w) + jax.nn.log_sigmoid(-w), w).sum(-1)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        if not (has_low | has_high).any():
            return x
        with np.errstate(invalid="ignore"):
            least = [np.maximum(1e4 * np.spacing(np.abs(end)), 1e-100) for end in (self.low, self.high)]
            above, below = np.log(np.maximum(x - self.low, least[0])), np.log(np.maximum(self.high - x, least[1]))
            return np.select([has_low & has_high, has_low, has_high], [above - below, above, below], x)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Bijection:
    """NumPyro's map onto a support that is not a box."""

    transform: transforms.Transform
    shape: Shape = field(metadata=_STATIC)

    def __call__(self, z: Array) -> tuple[Array, Array]:
        z = z.reshape(len(z), *self.transform.inverse_shape(self.shape))
        x = self.transform(z)
        return x.reshape(len(z), -1), self.transform.log_abs_det_jacobian(z, x).reshape(len(z), -1).sum(1)

    def inverse(self, x: np.ndarray) -> np.ndarray:
        z = np.asarray(self.transform.inv(x.reshape(-1, *self.shape)))
        return np.nan_to_num(z, posinf=_EDGE, neginf=-_EDGE).reshape(*x.shape[:-1], -1)


@compiled
def _evaluate(log_density: LogDensity, onto: _Box | _Bijection, z: Array, *, columns: Any) -> tuple[Array, Array]:
    def of_points(z: Array) -> Array:
        x, log_jacobian = onto(z)
        return log_density(as_rows(x, columns)) + log_jacobian

    values, pull_back = jax.vjp(of_points, z)
    return values, pull_back(jnp.ones_like(values))[0]


class Unbounded:
    def __init__(self, space: Space) -> None:
        self.space = space
        inside = self._inner_point()
        self.onto = _declared_bijection(space) or self._find_box(inside)
        self.centre = self.onto.inverse(inside[None])[0]
        self.root = np.eye(len(self.centre))
        if not space.why_no_draws:
            low, self.centre, high = np.quantile(self.onto.inverse(space.typical), [0.16, 0.5, 0.84], axis=0)
            self.root = np.diag(np.where(high > low, (high - low) / 2, 1))
        for _ in range(12):
            if self._fit_gaussian() < 0.5 or not np.abs(self.root).max() < 1e30:
                break
        self._check_fit()
        # Under a polynomial tail the gradient fades, and a sample that lies far out would seem to fit.
        axes = _FAR * np.eye(len(self.centre))
        values, gradients = self._evaluate(self.centre + np.vstack([axes, -axes]) @ self.root.T)
        slopes = (np.nan_to_num(gradients).clip(-1e100, 1e100) @ self.root * np.vstack([axes, axes])).sum(1) / _FAR
        self._is_heavy = (
            (np.isfinite(values) & np.isfinite(gradients).all(1) & (np.abs(slopes) < 0.1)).reshape(2, -1).any(0)
        )

    def _check_fit(self) -> None:
        nodes, seen = _nodes(len(self.centre)), self.space.seen[:: -(-len(self.space.seen) // 512)]
        values, gradients = self._evaluate(self.centre + nodes @ self.root.T)
        is_boxed = (seen >= getattr(self.onto, "low", -np.inf)) & (seen <= getattr(self.onto, "high", np.inf))
        if (~np.isfinite(values)).mean() > 0.01 or np.isfinite(self.space.log_density(seen))[~is_boxed.all(1)].any():
            raise ValueError(
                "criterion='stein' needs to know the shape of the hypothesis's support, which is not a box. Give it as "
                "a constraint, as in Unnormalized(f, constraints.ordered_vector), or use criterion='energy'."
            )
        slopes = (np.nan_to_num(gradients).clip(-1e100, 1e100) @ self.root * nodes).mean(0)  # -1 at the best fit
        if not (slopes < -0.01).all():
            raise ValueError(
                "criterion='stein' found a direction in which the log density does not fall off, so it may not be "
                "that of any law. Check its sign and its support, or use criterion='energy'."
            )

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points in standard coordinates, and the gradient of the log density there."""
        z = self.onto.inverse(points.reshape(-1, points.shape[-1]))
        white = linalg.solve_triangular(self.root, (z - self.centre).T, lower=True, check_finite=False).T
        gradients, heavy = self._evaluate(z)[1] @ self.root, self._is_heavy
        stretch = np.hypot(1, white[:, heavy])
        gradients[:, heavy] = gradients[:, heavy] * stretch + white[:, heavy] / stretch
        white[:, heavy] = np.arcsinh(white[:, heavy])
        return white.reshape(*points.shape[:-1], -1), gradients.reshape(*points.shape[:-1], -1)

    def _evaluate(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size, law = block_sizes(z.shape[1])[0], self.space.law
        evaluate = functools.partial(_evaluate, law.log_density, self.onto, columns=tuple(law.columns.items()))
        return map_blocks(evaluate, z, size)

    def _inner_point(self) -> np.ndarray:
        """Where the density is finite: if possible, a point that the samples have no part in choosing."""
        space, tried = self.space, [np.median(self.space.typical, axis=0)[None], self.space.typical[:512]]
        if space.why_no_draws:
            tried.insert(0, np.outer([0.5, 1.5, -0.5, 1 / space.dimension], np.ones(space.dimension)))
        points = np.vstack(tried)
        finite = np.isfinite(space.log_density(points))
        if not finite.any():
            raise ValueError("The hypothesis's density is 0 or undefined wherever it was tried. Check its support.")
        return points[finite.argmax()]

    def _find_box(self, inside: np.ndarray) -> _Box:
        """Follow each coordinate outwards to where the density ends."""
        ends = np.array([[-np.inf], [np.inf]]).repeat(len(inside), axis=1)
        steps = np.geomspace(1e-12, _FURTHEST_EDGE, 128)
        for axis, start in enumerate(inside):

            def along(values: np.ndarray, axis: int = axis) -> np.ndarray:
                return self.space.log_density(np.where(np.arange(len(inside)) == axis, values[:, None], inside))

            ladders = start + np.outer([-1, 1], steps * max(abs(start), 1))
            for side, (ladder, heights) in enumerate(zip(ladders, along(ladders.ravel()).reshape(2, -1))):
                if not heights[-1] > -np.inf:
                    last = np.flatnonzero(np.append(True, heights > -np.inf))[-1]
                    inner = np.append(start, ladder)[last]
                    edge = last_inside(along, inner, ladder[last])
                    # A density that has merely underflowed has no edge.
                    near, top = along(np.array([edge + (start - edge) * 1e-3, start]))
                    if edge == 0 or not near < top - 600:
                        ends[side, axis] = edge
        return _Box(*ends)

    def _fit_gaussian(self) -> float:
        """Move to the Gaussian that is nearest in Kullback-Leibler divergence; how far that was, in its own units."""
        size = len(self.centre)
        nodes = _nodes(size)
        is_free = np.tri(size, k=-1, dtype=bool) & (size <= _FULL_RANK_UP_TO)

        def unpack(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            root = np.diag(np.exp(vector[size : 2 * size]))
            root[is_free] = vector[2 * size :]
            return vector[:size], root

        def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
            shift, root = unpack(vector)
            values, gradients = self._evaluate(self.centre + (shift + nodes @ root.T) @ self.root.T)
            usable = np.isfinite(values) & np.isfinite(gradients).all(1)
            gradients = np.where(usable[:, None], gradients, 0).clip(-1e100, 1e100) @ self.root / len(nodes)
            of_root = gradients.T @ nodes
            heights = np.where(usable, values, values[usable].min(initial=0) - 10).clip(-1e100, 1e100)
            slope = np.concatenate([gradients.sum(0), np.diag(of_root) * np.diag(root) + 1, of_root[is_free]])
            return -heights.mean() - vector[size : 2 * size].sum(), -slope

        limits = [(None, None)] * size + [(-8, 8)] * size + [(None, None)] * is_free.sum()
        options = {"maxiter": 100, "ftol": 1e-15, "gtol": 1e-8}
        found = optimize.minimize(
            loss, np.zeros(len(limits)), jac=True, method="L-BFGS-B", bounds=limits, options=options
        ).x
        shift, root = unpack(found)
        self.centre, self.root = self.centre + self.root @ shift, self.root @ root
        return float(np.abs(found).max())


def _nodes(size: int) -> np.ndarray:
    """Standard normal points with exactly the right mean and covariance, so that a Gaussian is fitted exactly."""
    half = np.random.default_rng(0).standard_normal((max(256, size), size))
    half = np.linalg.qr(half)[0] * np.sqrt(len(half))
    return np.vstack([half, -half])


def _declared_bijection(space: Space) -> _Bijection | None:
    shape, *others = space.columns.values()
    distribution: dist.Distribution | None = space.law.distribution
    support = None if distribution is None else distribution.support
    is_simplex = shape and not others and np.abs(space.typical.reshape(-1, shape[-1]).sum(1) - 1).max() < 1e-9
    if is_simplex and not space.why_no_draws:
        support = constraints.simplex
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if support is None or support.event_dim == 0 or safe.bounds(support) != (-np.inf, np.inf):
        return None
    try:
        return _Bijection(transforms.biject_to(support), shape)
    except NotImplementedError:
        raise ValueError(f"criterion='stein' cannot work on the support {support}. Use criterion='energy'.") from None
