"""A user's function of rows and a law, as a criterion."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from likeliest._data.rows import Columns, Rows
from likeliest._hypothesis.pool import predictive_law
from likeliest._jax.traced import Traced, trace
from likeliest._laws.law import Law
from likeliest.criteria._criterion import Criterion, Entropy
from likeliest.criteria._scores import Scores


def _as_argument(columns: Columns) -> Any:
    return next(iter(columns.values())) if len(columns) == 1 else columns


class LawView:
    """What a user's function gets as ``law``. It also has the attributes of a NumPyro distribution, if it is one."""

    def __init__(self, law: Law) -> None:
        self._law = law

    def log_prob(self, x: Any) -> jax.Array:
        """The log density of each row of an array, or of a dict of columns. Rows may lie along several axes."""
        shapes = self._law.require_density().columns
        given = x if isinstance(x, Mapping) else dict.fromkeys(shapes, x)
        name, shape = next(iter(shapes.items()))
        rows = {name: jnp.asarray(given[name], float).reshape(-1, *shape) for name, shape in shapes.items()}
        return self._law.log_density(rows).reshape(jnp.shape(given[name])[: jnp.ndim(given[name]) - len(shape)])

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> Any:
        """Independent rows."""
        rows = self._law.sampler()(key, int(np.prod(sample_shape)), {})
        return _as_argument({name: rows[name].reshape(*sample_shape, *s) for name, s in self._law.columns.items()})

    def __getattr__(self, name: str) -> Any:
        if self._law.distribution is None:
            raise AttributeError(f"The law has no {name!r}, only log_prob and sample, because it is a model.")
        return getattr(self._law.distribution, name)


class FunctionCriterion(Criterion):
    """A law with parameters stands for its predictive law."""

    pool_seed = 0

    def __init__(self, function: Callable[[Any, Any], Any], name: str | None = None) -> None:
        try:
            inspect.signature(function).bind(None, None)
        except TypeError:
            raise TypeError(f"{type(self).__name__} takes a function of (x, law), not {function!r:.60}.") from None
        own = getattr(getattr(function, "func", function), "__name__", "")
        self.function, self.name = function, name or (own if own.isidentifier() else type(self).__name__)

    @cached_property
    def predictive(self) -> Law:
        return predictive_law(self.law, self.seen, np.random.default_rng(self.pool_seed), self.has_fine_pool)

    def score(self, samples: Sequence[Rows], entropy: Entropy, only_values: bool = False) -> Scores:
        """Averaging over the law's parameters a second time shows how much the first average errs."""
        scores = super().score(samples, entropy, only_values)
        if only_values or self.fits or not (self.law.parameters and self.law.model.has_known_density):
            return scores
        with np.errstate(invalid="ignore"):
            gap = scores.value - self._with_other_pool.score(samples, entropy, only_values=True).value
        return scores._replace(monte_carlo_error=np.nan_to_num(np.abs(gap), posinf=0) / np.sqrt(2))

    @cached_property
    def _with_other_pool(self) -> Self:
        other = self.unbound.under(self.law, lambda: self.seen)
        other.pool_seed = 1
        return other

    def snapshot(self, size: int, wanted: tuple[int, ...], remedy: str) -> Traced:
        """The function for ``size`` rows, which must give a result of the ``wanted`` shape."""
        view = LawView(self.predictive)

        def call(rows: Columns) -> jax.Array:
            result = jnp.asarray(self.function(_as_argument(rows), view), float)
            if result.shape != wanted:
                raise ValueError(f"For {size} rows, the criterion {self.name!r} gave shape {result.shape}. {remedy}")
            return result

        rows = {name: jax.ShapeDtypeStruct((size, *shape), float) for name, shape in self.law.columns.items()}
        try:
            return trace(call, rows, check_indices=True)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                f"The criterion {self.name!r} cannot be compiled: {str(error).splitlines()[0]} Write it with "
                "jax.numpy, and with jnp.where in place of if and of masks."
            ) from error
