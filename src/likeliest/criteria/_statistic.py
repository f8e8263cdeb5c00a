"""A user's own number for a whole sample."""

import functools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from likeliest._data.rows import Columns, Rows, take
from likeliest._jax.compiling import compiled
from likeliest._jax.traced import Traced
from likeliest._laws.evaluate import row_width
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._numerics.blocks import map_blocks
from likeliest.criteria._criterion import Entropy
from likeliest.criteria._functions import FunctionCriterion
from likeliest.criteria._scores import Scores
from likeliest.criteria._typicality import Typicality, by_simulation

_REMEDY = "A Statistic must give one number for the sample. For one for each row, use RowMean."
_NUMBERS_AT_ONCE, _RESAMPLED_AT_ONCE = 2**15, 2**21
_RESAMPLES, _NULL_SAMPLES, _FEWEST = 400, 1000, 50
_MOST_WORK = 2**31  # bytes that all the resamples of a sample may touch, unless that leaves too few
_RUNS = 8
_BIAS_SHOWN = np.sqrt(2) - 1  # resamples show this share of a bias that falls as the root of the size


@compiled
def _of_each(statistic: Traced, stack: Columns) -> jax.Array:
    return jax.lax.map(statistic, stack)


class Statistic(FunctionCriterion):
    """A criterion whose score is any number for the whole sample. Its risk is simulated.

    Parameters
    ----------
    function
        ``function(x, law)``, written in JAX, gives one number; higher is better. Its arguments are as in
        :class:`RowMean`. It is compiled for each size of sample.
    name
        What results call the criterion; by default the function's own name.

    Notes
    -----
    Its standard error comes from the bootstrap. At unequal sizes that also counts the bias which the resamples show.
    The best candidates are those with the highest limit as the sample grows.

    Examples
    --------
    >>> import likeliest as lk
    >>> import jax.numpy as jnp, numpyro.distributions as dist
    >>> robust = lk.criteria.Statistic(lambda x, law: jnp.median(law.log_prob(x)))
    >>> lk.assign({"one wild": [0.0, 0.1, -0.1, 50.0], "all off": [2.0, 2.1, 1.9, 2.0]}, dist.Normal(), robust).best
    'one wild'
    """

    @cached_property
    def _traced(self) -> Callable[[int], Traced]:
        return functools.cache(lambda size: self.snapshot(size, (), _REMEDY))

    def _work(self, size: int) -> float:
        """About how many bytes the function touches, which may grow faster than the size."""
        rows = {name: jax.ShapeDtypeStruct((size, *shape), float) for name, shape in self.law.columns.items()}
        cost: Any = jax.jit(Traced.__call__).lower(self._traced(size), rows).cost_analysis()
        return max(cost.get("bytes accessed", 0), size)

    def _affordable(self, wanted: int, size: int) -> int:
        return wanted if size <= 256 else int(np.clip(_MOST_WORK // self._work(size), _FEWEST, wanted))

    def _values(self, stack: Columns) -> np.ndarray:
        size = next(iter(stack.values())).shape[1]
        block = max(_NUMBERS_AT_ONCE // (size * row_width(self.law.columns)), 1)
        return map_blocks(functools.partial(_of_each, self._traced(size)), stack, block)

    def _score(self, samples: Sequence[Rows], entropy: Entropy, only_values: bool) -> Scores:
        checked, each = [rows.checked() for rows in samples], []
        for given, rows in zip(samples, checked):
            value = self._values(rows.stacked)
            if not (value < np.inf).all():
                raise ValueError(
                    f"{rows.name or 'A simulated sample'} has the score {value.max()} under the criterion "
                    f"{self.name!r}, and that cannot be ranked. Check the function and the sample."
                )
            scores = Scores(value, np.full(len(value), rows.size), omitted=np.full(len(value), given.size - rows.size))
            if not only_values:
                error, skewness, bias = self._bootstrap(rows, value, np.random.default_rng(entropy))
                is_unequal = any(other.size != rows.size for other in checked)
                scores = scores._replace(error=np.hypot(error, is_unequal * bias / _BIAS_SHOWN), skewness=skewness)
            each.append(scores.indexed(np.s_[:, None]))
        return Scores.joined(each, axis=1)

    def _bootstrap(self, rows: Rows, value: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The standard error of each value, the skewness of a row's influence on it, and its bias."""
        n, count = rows.size, self._affordable(_RESAMPLES, rows.size)
        step, parts = max(_RESAMPLED_AT_ONCE // (n * row_width(self.law.columns)), 1), []
        for start in range(0, count, step):  # all the replicates are resampled alike
            chosen = rows.resampled_pieces((min(step, count - start), n), rng)
            parts.append([self._values(take(take(rows.stacked, index), chosen)) for index in range(rows.replicates)])
        resampled = np.ma.masked_invalid(np.hstack(parts))
        if n > 1 and (np.isfinite(value) & (resampled.count(1) < count / 4)).any():
            raise ValueError(
                f"The criterion {self.name!r} is not finite on resamples of {rows.name or 'a sample'}, so its error "
                "is unknown. It must allow for repeated rows."
            )
        spread = resampled.std(1)
        skewness = ((resampled.anom(1) / spread[:, None]) ** 3).mean(1) * np.sqrt(n) * count / (count + 1.5 * n)
        return tuple(
            np.ma.filled(x, 0) for x in (spread * np.sqrt(n / max(n - 1, 1)), skewness, resampled.mean(1) - value)
        )

    def _typicality(self, scores: Scores, covariates: Sequence[Columns], entropy: Entropy) -> Typicality:
        def simulate(size: int, given: Columns, rng: np.random.Generator) -> np.ndarray:
            count, step, values = self._affordable(_NULL_SAMPLES, size), max(_RESAMPLED_AT_ONCE // size, 1), []
            for start in range(0, count, step):
                some = min(step, count - start)
                own = take(given, np.tile(np.arange(size), some))
                values.append(
                    self._values(self.law.draw(some, size, rng, self.law.draw_parameters(some, rng), own).stacked)
                )
            return np.concatenate(values)

        return by_simulation(simulate, scores.value, scores.pieces, covariates, entropy)

    def long_run(
        self, candidate: Law, parameters: Parameters, count: int, draws: int, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean of a few long samples, and its error from their spread."""
        longest = max(draws // _RUNS, size)
        while not self.fits and longest > 256 and self._work(longest) > _MOST_WORK / _RUNS:
            longest //= 2
        runs = [self.score([candidate.draw(count, longest, rng, parameters)], (0,), True).value for _ in range(_RUNS)]
        with np.errstate(invalid="ignore"):
            return np.mean(runs, 0)[:, 0], np.nan_to_num(np.std(runs, 0, ddof=1)[:, 0]) / np.sqrt(_RUNS)
