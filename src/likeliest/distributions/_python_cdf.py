"""A CDF that JAX cannot trace, such as SciPy's, which compiled code calls back."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback
from numpyro.distributions.constraints import Constraint

from likeliest._data.rows import Shape
from likeliest._jax.private import is_traced
from likeliest._laws import safe
from likeliest.distributions._cdf import LEAST, LEAST_ATOM

_PROBES = np.array([-1e3, -1.5, 0.0, 0.25, 0.75, 1.5, 3.0, 10.0, 1e3])


@jax.tree_util.register_static
@dataclass(frozen=True)
class PythonCdf:
    """Its methods with an underscore take and return NumPy arrays; the others are for JAX."""

    function: Callable[[Any], Any]
    shape: Shape
    takes_arrays: bool
    is_discrete: bool
    low: float
    high: float
    calls_python = True

    def __call__(self, x: Array) -> Array:
        return _with_slope(_callback(self, PythonCdf._at), lambda x: jnp.exp(self.log_prob(x)))(x)

    def log_prob(self, x: Array) -> Array:
        return _with_slope(_callback(self, PythonCdf._log_prob), _callback(self, PythonCdf._score))(x)

    def _at_one(self, x: float) -> float:
        try:
            return self.function(int(x) if self.is_discrete else x)
        except (ArithmeticError, ValueError):  # what `math` raises where NumPy gives NaN
            return np.nan

    def _at(self, x: np.ndarray) -> np.ndarray:
        function = self.function if self.takes_arrays else np.vectorize(self._at_one, [float])
        return np.where(x < self.low, 0.0, function(x.clip(self.low, self.high)))

    def _stride(self, x: np.ndarray, level: np.ndarray) -> np.ndarray:
        """The longest power of 2 over which the CDF is nearly straight, at whatever scale."""
        tail = np.minimum(level, 1 - level)
        rise = np.where(tail > 0, np.minimum(tail / 2, 4e-4 * tail ** (2 / 3)), 1e-7)
        stride = np.full(x.shape, LEAST)
        for power in 2 ** np.arange(10, -1, -1):
            longer = np.ldexp(stride, power)
            stride = np.where(self._at(x + longer) - self._at(x - longer) <= rise, longer, stride)
        return stride

    def _log_prob(self, x: np.ndarray) -> np.ndarray:
        owner = getattr(self.function, "__self__", None)
        exact = [getattr(owner, name)(x) for name in ("logpmf", "logpdf") if hasattr(owner, name)]
        if exact and self.function.__name__ == "cdf":
            return np.where(exact[0] > -np.inf, exact[0], exact[-1])  # SciPy's newer laws have both
        level = self._at(x)
        if self.is_discrete:
            return np.where(x == np.floor(x), np.log(level - self._at(x - 1)), -np.inf)
        least = np.maximum(np.spacing(np.abs(x)), LEAST)
        step = np.maximum(self._stride(x, level) / 64, least)

        def one_side(step: np.ndarray) -> np.ndarray:
            near, far = ((self._at(point) - level) / (point - x) for point in (x + step, x + 4 * step))
            return np.where(near < 2 * far, near, 0.0)  # or else it holds a jump

        left, right = one_side(-step), one_side(step)
        slope = np.where(np.abs(left - right) < (left + right) / 8, (left + right) / 2, np.maximum(left, right))
        jump = self._at(x + 2 * least) - self._at(x - 2 * least)
        return np.log(np.where(jump > 16 * slope * least + np.where(slope > 0, LEAST_ATOM, 0.0), jump, slope))

    def _score(self, x: np.ndarray) -> np.ndarray:
        step = np.maximum(self._stride(x, self._at(x)) / 4, np.spacing(np.abs(x)))
        score = (self._log_prob(x + step) - self._log_prob(x - step)) / ((x + step) - (x - step))
        return np.nan_to_num(score, posinf=0.0, neginf=0.0)


@functools.lru_cache(maxsize=128)
def _callback(cdf: PythonCdf, method: Callable[..., np.ndarray]) -> Callable[[Array], Array]:
    def fill(context: Any, output: Any, x: Any) -> None:
        with np.errstate(all="ignore"):
            np.asarray(output)[...] = method(cdf, np.asarray(x).copy())

    # pure_callback would pass JAX arrays, and reading those can wait on the threads that are waiting for us.
    return lambda x: buffer_callback(fill, jax.ShapeDtypeStruct(x.shape, float), vmap_method="expand_dims")(x)


def _with_slope(function: Callable[[Array], Array], slope: Callable[[Array], Array]) -> Callable[[Array], Array]:
    call = jax.custom_jvp(function)
    call.defjvps(lambda change, value, x: slope(x) * change)
    return call


def _refuse_endless(owner: Any) -> None:
    """Without a formula SciPy integrates, or adds up, the density anew for each point, however far out."""
    from scipy import stats  # a slow import

    method = getattr(type(getattr(owner, "dist", owner)), "_cdf", None)
    if method is stats.rv_continuous._cdf or (method is stats.rv_discrete._cdf and np.isinf(owner.support()).any()):
        raise TypeError(
            "SciPy has no formula for this cdf, so inverting it is too slow. Give AcceptReject its density."
        )


def read_python_cdf(function: Callable[[Any], Any], support: Constraint) -> PythonCdf | None:
    """None if the function uses JAX as well, which a callback must not, or if it or its support is traced."""
    _refuse_endless(getattr(function, "__self__", None))
    bounds = safe.bounds(support)
    if is_traced(bounds) or any(map(np.shape, bounds)):
        return None
    one_by_one = PythonCdf(function, (), False, support.is_discrete, *map(float, bounds))
    values: list[np.ndarray] = []
    probes = (np.floor(_PROBES) if support.is_discrete else _PROBES).clip(one_by_one.low, one_by_one.high)
    try:
        with np.errstate(all="ignore"):
            work = jax.make_jaxpr(lambda: values.extend(np.asarray(one_by_one._at_one(x), float) for x in probes))()
    except jax.errors.JAXTypeError:
        return None
    if work.eqns:
        return None
    expected = np.stack(np.broadcast_arrays(*values))
    together = replace(one_by_one, shape=expected.shape[1:], takes_arrays=True)
    with np.errstate(all="ignore"), contextlib.suppress(TypeError, ValueError, IndexError):
        found = together._at(np.broadcast_to(probes, expected.T.shape).T.copy())
        if found.shape == expected.shape and np.allclose(found, expected, equal_nan=True):
            return together
    return None if together.shape else one_by_one
