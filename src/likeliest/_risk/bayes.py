"""The Bayes risk: candidates draw their parameters once for each sample, and the best depends on them.

Each replicate needs its own expected scores. They are simulated too, with more and more draws for
only those replicates whose best candidate is still in doubt.
"""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from likeliest._hypothesis.candidates import Renaming, WithPrior
from likeliest._laws.evaluate import pad_rows, row_width, rows_within
from likeliest._laws.family import RowSampler, available
from likeliest._laws.protocol import CannotSimulate, LogDensity, Parameters
from likeliest._risk.problem import Problem
from likeliest._risk.simulate import ScoreStream, count_errors, pick
from likeliest._runtime.kernel import kernel, materialise
from likeliest._runtime.seeds import as_key, key_bits
from likeliest._runtime.ties import rounding
from likeliest._runtime.traced import Traced
from likeliest._scores.build import integrated_laws, pooled_law
from likeliest._scores.contest import Chance

_PRIOR_BLOCK = 4096
_GROUP = 32  # draws made at once for one value of the parameters
_FIRST_DRAWS, _MOST_DRAWS_FOR_EACH_ROW = 64, 64
_CLEAR = 4.0  # standard errors by which a ranking is settled
_HOPELESS = 9.0  # standard errors of a sample's mean, beyond which the rule is taken not to err
_FEW_VALUES = 64


@kernel
def _draw_parameters(prior: Traced, bits: jax.Array) -> Parameters:
    return jax.vmap(prior)(jax.random.split(as_key(bits), _PRIOR_BLOCK))


@kernel
def _group_scores(
    log_density: LogDensity, sampler: RowSampler, renaming: Renaming, parameters: Parameters, bits: jax.Array
) -> jax.Array:
    """The scores of a group of rows for each value of the parameters."""
    keys = jax.random.split(as_key(bits), len(next(iter(parameters.values()))))
    rows = materialise(
        lambda: jax.vmap(lambda one, key: sampler(one, key, _GROUP, {}))(parameters, keys),
        (bits[0] | bits[1]) >= bits[0],
    )
    return log_density(renaming.to_hypothesis(rows)).reshape(-1, _GROUP)


class _Drawn:
    """A candidate with priors."""

    def __init__(self, problem: Problem, index: int, rng: np.random.Generator) -> None:
        self.hypothesis, self.rng = problem.hypothesis, rng
        self.family, self.renaming = problem.candidates[index]  # type: ignore[misc]
        try:
            self.prior, self.sampler = available(self.family.prior_sampler), available(self.family.row_sampler)
        except CannotSimulate as error:
            raise ValueError(f"{problem.names[index]} cannot be simulated. {error}") from None
        self._known: dict[bytes, tuple[float, float]] = {}

    def redraw(self, replicates: int) -> None:
        blocks = [_draw_parameters(self.prior, key_bits(self.rng)) for _ in range(0, replicates, _PRIOR_BLOCK)]
        self.parameters = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def known(self, replicates: int) -> np.ndarray:
        """The mean and variance of the score, if the prior has so few values that each can be integrated."""
        table = np.hstack([value.reshape(len(value), -1) for value in self.parameters.values()])
        _, first, which = np.unique(table[:_PRIOR_BLOCK], axis=0, return_index=True, return_inverse=True)
        if len(first) > _FEW_VALUES:
            return np.full((2, replicates), np.nan)
        _, first, which = np.unique(table[:replicates], axis=0, return_index=True, return_inverse=True)
        for row in first:
            if table[row].tobytes() not in self._known:
                law = self.renaming.apply(
                    self.family.given({name: value[row] for name, value in self.parameters.items()})
                )
                (found,) = integrated_laws(self.hypothesis, [law])
                self._known[table[row].tobytes()] = (found.means[0], found.variance) if found else (np.nan, np.nan)
        return np.array([self._known[table[row].tobytes()] for row in first])[which.ravel()].T

    def sums(self, chosen: np.ndarray, size: int) -> np.ndarray:
        """The sum of ``size`` scores, and of their squares, in each chosen replicate."""
        groups, block = -(-size // _GROUP), rows_within(2**17, row_width(self.hypothesis.columns)) // _GROUP or 1
        sums = np.zeros((2, len(chosen)))
        for start in range(0, groups * len(chosen), block):
            owner, group = np.divmod(np.arange(start, min(start + block, groups * len(chosen))), groups)
            given = {name: pad_rows(v[chosen[owner]], block).astype(v.dtype) for name, v in self.parameters.items()}
            scores = _group_scores(self.hypothesis.log_density, self.sampler, self.renaming, given, key_bits(self.rng))
            scores = np.array(scores)[: len(owner)]
            scores[group == groups - 1, size - (groups - 1) * _GROUP :] = 0
            for total, part in zip(sums, (scores.sum(1), np.einsum("ij,ij->i", scores, scores))):
                total[owner[0] : owner[-1] + 1] += np.bincount(owner - owner[0], part)
        return sums


class _Fixed:
    """A candidate without priors, beside others that have them."""

    def __init__(self, problem: Problem, index: int, rng: np.random.Generator) -> None:
        candidate: Any = problem.candidates[index]
        law = problem.integrated.get(index) or pooled_law(problem.hypothesis, candidate, 2**21, problem.entropy)
        self.moments, self.stream = np.array([law.means[:1], [law.variance]]), ScoreStream(problem, index, rng)

    def redraw(self, replicates: int) -> None:
        pass

    def known(self, replicates: int) -> np.ndarray:
        return self.moments.repeat(replicates, axis=1)

    def sums(self, chosen: np.ndarray, size: int) -> np.ndarray:
        return size * self.stream.means(len(chosen), size)[None]


class BayesSimulation:
    """Runs the rule on candidates of which some have priors."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def _sources(self, stream: int) -> list[_Drawn | _Fixed]:
        rngs = np.random.default_rng([stream, *self.problem.entropy]).spawn(len(self.problem.candidates))
        kinds = (_Drawn if isinstance(candidate, WithPrior) else _Fixed for candidate in self.problem.candidates)
        return [kind(self.problem, index, rng) for index, (kind, rng) in enumerate(zip(kinds, rngs))]

    @cached_property
    def prior_average(self) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's expected score averaged over its prior, and the standard error of that."""
        replicates, found = 4 * _PRIOR_BLOCK, []
        with np.errstate(invalid="ignore"):
            for source in self._sources(0):
                if isinstance(source, _Drawn):
                    source.rng = np.random.default_rng(self.problem.entropy)  # like candidates then agree exactly
                source.redraw(replicates)
                means = source.known(replicates)[0]
                means = source.sums(np.arange(replicates), _GROUP)[0] / _GROUP if np.isnan(means).any() else means
                found.append((means.mean(), np.nan_to_num(means.std()) / np.sqrt(replicates)))
        return tuple(np.transpose(found))  # type: ignore[return-value]

    def risk(self, sizes: np.ndarray, rtol: float, max_draws: float, progress_bar: bool) -> tuple[Chance, int]:
        """The share of replicates in which the rule errs, and their number."""
        sources = self._sources(1)

        def run(replicates: int) -> tuple[int, int]:
            with np.errstate(invalid="ignore", over="ignore"):
                return self._run(sources, sizes, replicates)

        return count_errors(run, len(sizes) * _FIRST_DRAWS + int(np.sqrt(sizes).sum()), rtol, max_draws, progress_bar)

    def _run(self, sources: list[_Drawn | _Fixed], sizes: np.ndarray, replicates: int) -> tuple[int, int]:
        for source in sources:
            source.redraw(replicates)
        mean, variance = np.array([source.known(replicates) for source in sources]).transpose(1, 0, 2)
        unknown, noise, sums = np.isnan(mean), np.zeros(mean.shape), np.zeros((2, *mean.shape))
        winner, doubtful = np.full(replicates, -1), np.arange(replicates)
        drawn, spent, indifference = 0, 0, self.problem.indifference
        while len(doubtful):
            more = max(3 * drawn, _FIRST_DRAWS)
            drawn += more
            for index in np.flatnonzero(unknown.any(1)):
                sums[:, index, doubtful] += sources[index].sums(doubtful, more)
                first, second = sums[:, index, doubtful] / drawn
                mean[index, doubtful], variance[index, doubtful] = (
                    first,
                    np.nan_to_num(np.maximum(second - first**2, 0)),
                )
                noise[index, doubtful] = variance[index, doubtful] / drawn
                spent += more * len(doubtful)
            own, spread, columns = mean[:, doubtful], noise[:, doubtful], np.arange(len(doubtful))
            top = own.argmax(0)
            if np.isneginf(own.max(0)).any():
                raise ValueError(
                    "For some values of the parameters every candidate has an expected score of -inf, so the paper's "
                    "condition (5) fails. Use a hypothesis with a wider support."
                )
            behind, error = own[top, columns] - own, np.sqrt(spread + spread[top, columns])
            is_last = drawn >= _MOST_DRAWS_FOR_EACH_ROW * sizes.max()

            # Only once the expected scores are about as well known as the samples' means is it worth drawing those.
            sampling = variance[:, doubtful] / sizes[:, None]
            is_close = ~(behind - _CLEAR * error > _HOPELESS * np.sqrt(sampling + sampling[top, columns])) | (
                drawn < 256
            ) & (behind < 8 * _CLEAR * error)
            is_close &= (error > 0) | (behind > indifference + 1e3 * rounding(own[top, columns]))
            is_close[top, columns] = False
            is_open = is_close.any(0) | (winner[doubtful] >= 0) | np.isneginf(own).any(0)
            ready = doubtful[is_open & (winner[doubtful] < 0) & (drawn >= sizes.max() / 4 or not unknown.any())]
            if len(ready):
                winner[ready] = pick(np.array([s.sums(ready, int(n))[0] / n for s, n in zip(sources, sizes)]))
                spent += len(ready) * int(sizes.sum())

            # The verdict is settled when the winner is clearly inside or outside the best.
            chosen = winner[doubtful]
            lead = own - own[chosen, columns] - indifference
            margin = _CLEAR * np.sqrt(spread + spread[chosen, columns])
            lead[chosen, columns] = -np.inf
            is_settled = (chosen >= 0) & (
                (lead > margin).any(0) | ~(lead > -margin).any(0) | is_last | (margin == 0).all(0)
            )
            doubtful = doubtful[is_open & ~is_settled]
        judged = np.flatnonzero(winner >= 0)
        best = mean[:, judged].max(0)
        errors = (best - mean[winner[judged], judged] > indifference + 1e3 * rounding(best)).sum()
        return int(errors), max(spent, 4 * _FIRST_DRAWS * mean.size)  # the bookkeeping costs as much as some draws
