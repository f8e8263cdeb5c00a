"""The Bayes risk: candidates draw their parameters once for each sample, and the best depends on them.

Each replicate needs its own expected scores. For a scalar candidate they are integrated, many at once.
Otherwise they are simulated, with more and more draws for only those replicates that are still in doubt.
"""

from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from likeliest._hypothesis.candidates import Renaming, WithPrior
from likeliest._hypothesis.simulate import draw_given, draw_many_parameters
from likeliest._jax.compiling import compiled, materialise
from likeliest._jax.seeds import as_key, key_bits
from likeliest._laws.evaluate import PRIOR_BLOCK, pad_rows, row_width, rows_within
from likeliest._laws.family import RowDensity, RowSampler, available
from likeliest._laws.integration import integrated_laws, pooled_law, scalar_log_density
from likeliest._laws.protocol import CannotSimulate, LogDensity, Parameters, Rows
from likeliest._numerics.atoms import ScoreLaw
from likeliest._numerics.contest import Chance
from likeliest._numerics.table import Moments, Table
from likeliest._numerics.ties import rounding
from likeliest._risk.problem import Problem
from likeliest._risk.simulate import ScoreStream, Tally, count_errors, pick

_GROUP = 32  # draws made at once for one value of the parameters
_FIRST_DRAWS, _MOST_DRAWS_FOR_EACH_ROW = 64, 64
_CLEAR = 4.0  # standard errors by which a ranking is settled
_HOPELESS = 9.0  # standard errors of a sample's mean, beyond which the rule is taken not to err
_FEW_VALUES = 64
_TABLE_BLOCK = 256
_TABLE_ERROR = 2e-3  # the most that is accepted, in standard errors of a sample's mean
_RAREST = 2**12  # expected scores are simulated long enough to measure events that occur once in this many draws


@compiled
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


@compiled
def _log_densities(density: RowDensity, parameters: Parameters, rows: Rows) -> jax.Array:
    return jax.vmap(lambda one: density(one, rows))(parameters)


def _moments(law: ScoreLaw | None) -> list[float]:
    """The fields of :class:`Moments` for one law."""
    if law is None:
        return [np.nan, np.nan, np.nan, np.inf]
    jump = max(atoms.jump for atoms, _ in law.parts)
    return [law.means[0], law.variance, jump, np.nan_to_num(abs(law.means[0] - law.means[1]))]


class _Drawn:
    """A candidate with priors."""

    def __init__(self, problem: Problem, index: int, rng: np.random.Generator) -> None:
        self.hypothesis, self.rng, candidate = problem.hypothesis, rng, problem.candidates[index]
        assert isinstance(candidate, WithPrior)
        self.family, self.renaming = candidate
        try:
            available(self.family.prior_sampler)
            self.sampler = available(self.family.row_sampler)
        except CannotSimulate as error:
            raise ValueError(f"{problem.names[index]} cannot be simulated. {error}") from None
        self._known: dict[bytes, list[float]] = {}
        self._groups, self._varied, self._widest, self._has_leaked = 0, 0, 0.0, False

    def redraw(self, replicates: int) -> None:
        self.parameters = draw_many_parameters(self.family, -(-replicates // PRIOR_BLOCK) * PRIOR_BLOCK, self.rng)

    def _block(self, chosen: np.ndarray, size: int) -> Parameters:
        return {name: pad_rows(value[chosen], size).astype(value.dtype) for name, value in self.parameters.items()}

    def known(self, replicates: int) -> np.ndarray:
        """The fields of :class:`Moments` in each replicate, as far as integration finds them."""
        values = np.hstack([value.reshape(len(value), -1) for value in self.parameters.values()])
        if len(np.unique(values[:PRIOR_BLOCK], axis=0)) <= _FEW_VALUES:
            return self._integrate_each(values[:replicates])
        if row_width(self.hypothesis.columns) > 1 or isinstance(self.family.density, str):
            return np.repeat(np.transpose([_moments(None)]), replicates, axis=1)
        rows = self.renaming.to_candidate(dict.fromkeys(self.hypothesis.columns, self._table.nodes))
        found = []
        for chosen in np.split(np.arange(replicates), range(_TABLE_BLOCK, replicates, _TABLE_BLOCK)):
            log_density = _log_densities(self.family.density, self._block(chosen, _TABLE_BLOCK), rows)
            found.append(self._table.moments(np.asarray(log_density)[: len(chosen)]))
        return np.hstack(found)

    @cached_property
    def _table(self) -> Table:
        given = self._block(np.arange(PRIOR_BLOCK), PRIOR_BLOCK)
        (draws,) = draw_given(self.family, given, 16, self.rng).values()
        return Table(partial(scalar_log_density, self.hypothesis), draws.ravel().astype(float))

    def _integrate_each(self, values: np.ndarray) -> np.ndarray:
        _, first, which = np.unique(values, axis=0, return_index=True, return_inverse=True)
        for row in first:
            if values[row].tobytes() not in self._known:
                law = self.family.given({name: value[row] for name, value in self.parameters.items()})
                (found,) = integrated_laws(self.hypothesis, [self.renaming.apply(law)])
                self._known[values[row].tobytes()] = _moments(found)
        return np.array([self._known[values[row].tobytes()] for row in first])[which.ravel()].T

    @property
    def rare_event(self) -> tuple[float, float]:
        """The draws between changes of the score, and the largest change, if whole groups go by without one."""
        if self._varied in (0, self._groups):
            return 0.0, 0.0
        return _GROUP * self._groups / self._varied, self._widest

    @property
    def fewest_draws(self) -> float:
        """Below this many draws, a replicate may have missed an event that others have shown."""
        return _RAREST if self._has_leaked else min(4 * self.rare_event[0], _RAREST)

    def _watch(self, scores: np.ndarray) -> None:
        ranges = np.ptp(scores, axis=1)
        self._has_leaked |= bool(np.isneginf(scores).any())
        ranges = ranges[np.isfinite(ranges)]
        self._groups, self._varied = self._groups + len(ranges), self._varied + int((ranges > 0).sum())
        self._widest = max(self._widest, ranges.max(initial=0))

    def sums(self, chosen: np.ndarray, size: int) -> np.ndarray:
        """The sum of ``size`` scores, and of their squares, in each chosen replicate."""
        groups, block = -(-size // _GROUP), rows_within(2**17, row_width(self.hypothesis.columns)) // _GROUP or 1
        sums = np.zeros((2, len(chosen)))
        for start in range(0, groups * len(chosen), block):
            owner, group = np.divmod(np.arange(start, min(start + block, groups * len(chosen))), groups)
            given = self._block(chosen[owner], block)
            scores = _group_scores(self.hypothesis.log_density, self.sampler, self.renaming, given, key_bits(self.rng))
            scores = np.array(scores)[: len(owner)]
            self._watch(scores[:PRIOR_BLOCK])
            scores[group == groups - 1, size - (groups - 1) * _GROUP :] = 0
            for total, part in zip(sums, (scores.sum(1), np.einsum("ij,ij->i", scores, scores))):
                total[owner[0] : owner[-1] + 1] += np.bincount(owner - owner[0], part)
        return sums


class _Fixed:
    """A candidate without priors, beside others that have them."""

    rare_event, fewest_draws = (0.0, 0.0), 0.0

    def __init__(self, problem: Problem, index: int, rng: np.random.Generator) -> None:
        candidate: Any = problem.candidates[index]
        law = problem.integrated.get(index) or pooled_law(problem.hypothesis, candidate, 2**21, problem.entropy)
        self.moments, self.stream = np.transpose([_moments(law)]), ScoreStream(problem, index, rng)
        self.moments[-1] = 0  # simulating it again in each replicate would do no better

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
        replicates, found = 4 * PRIOR_BLOCK, []
        with np.errstate(invalid="ignore"):
            for source in self._sources(0):
                if isinstance(source, _Drawn):
                    source.rng = np.random.default_rng(self.problem.entropy)  # like candidates then agree exactly
                source.redraw(replicates)
                known = Moments(*source.known(replicates))
                means, unknown = known.mean, np.flatnonzero(~(known.error <= _TABLE_ERROR * np.sqrt(known.variance)))
                means[unknown] = source.sums(unknown, _GROUP)[0] / _GROUP
                found.append((means.mean(), np.nan_to_num(means.std()) / np.sqrt(replicates)))
        return tuple(np.transpose(found))  # type: ignore[return-value]

    def risk(self, sizes: np.ndarray, rtol: float, max_draws: float, progress_bar: bool) -> tuple[Chance, int]:
        """The share of replicates in which the rule errs, and their number."""
        sources = self._sources(1)

        def run(replicates: int) -> Tally:
            with np.errstate(invalid="ignore", over="ignore"):
                return _Batch(sources, sizes, replicates, self.problem.indifference).run()

        return count_errors(run, len(sizes) * _FIRST_DRAWS + int(np.sqrt(sizes).sum()), rtol, max_draws, progress_bar)


class _Batch:
    """Some replicates, with what is known so far of their expected scores (candidates by replicates)."""

    def __init__(self, sources: list[_Drawn | _Fixed], sizes: np.ndarray, replicates: int, indifference: float) -> None:
        self.sources, self.sizes, self.indifference = sources, sizes, indifference
        for source in sources:
            source.redraw(replicates)
        known = np.array([source.known(replicates) for source in sources])
        self.mean, self.variance, self.jump, error = known.transpose(1, 0, 2)
        self.simulated = ~(error <= _TABLE_ERROR * np.sqrt(self.variance / sizes.max()))
        self.slack = np.where(self.simulated, 0, error)
        self.noise, self.sums = np.zeros(self.mean.shape), np.zeros((2, *self.mean.shape))
        self.winner, self.drawn, self.spent = np.full(replicates, -1), 0, 0

    def run(self) -> Tally:
        """Refine the expected scores until it is clear, in each replicate, whether the rule errs."""
        doubtful, unsettled = np.arange(len(self.winner)), 0
        while len(doubtful):
            self._refine(doubtful)
            if self.drawn < max(source.fewest_draws for source in self.sources) and self.simulated.any():
                continue
            doubtful = doubtful[(self.winner[doubtful] >= 0) | self._could_err(doubtful)]
            # Only once the expected scores are about as well known as the samples' means is it worth drawing those.
            is_ready = (self.drawn >= self.sizes.max() / 4) | ~self.simulated[:, doubtful].any(0)
            self._run_rule(doubtful[is_ready & (self.winner[doubtful] < 0)])
            doubtful = doubtful[~self._is_settled(doubtful)]
            wait = max(source.rare_event[0] for source in self.sources)
            if self.drawn >= _MOST_DRAWS_FOR_EACH_ROW * max(self.sizes.max(), min(wait, _RAREST)):
                unsettled = len(doubtful) if self.drawn < _MOST_DRAWS_FOR_EACH_ROW * wait else 0
                break
        judged = np.flatnonzero(self.winner >= 0)
        errors = (self._leads(judged, self.winner[judged]) > 0).any(0).sum()
        # The bookkeeping costs as much as some draws.
        return Tally(int(errors), max(self.spent, 4 * _FIRST_DRAWS * self.mean.size), unsettled)

    def _refine(self, doubtful: np.ndarray) -> None:
        """Quadruple the draws behind each expected score that is simulated."""
        more = max(3 * self.drawn, _FIRST_DRAWS)
        self.drawn += more
        for index, source in enumerate(self.sources):
            chosen = doubtful[self.simulated[index, doubtful]]
            if not len(chosen):
                continue
            self.sums[:, index, chosen] += source.sums(chosen, more)
            self.spent += more * len(chosen)
            first, second = self.sums[:, index, chosen] / self.drawn
            # One more rare event is allowed for, since a replicate that has seen none shows no variance.
            jump = source.rare_event[1]
            variance = np.nan_to_num(np.maximum(second - first**2, 0) + jump**2 / self.drawn) * np.isfinite(first)
            self.mean[index, chosen], self.variance[index, chosen], self.jump[index, chosen] = first, variance, jump
            self.noise[index, chosen] = variance / self.drawn
        if np.isneginf(self.mean[:, doubtful].max(0)).any():
            raise ValueError(
                "For some values of the parameters every candidate has an expected score of -inf, so the paper's "
                "condition (5) fails. Use a hypothesis with a wider support."
            )

    def _leads(self, chosen: np.ndarray, rival: np.ndarray) -> np.ndarray:
        """How far each expected score is above the rival's, beyond what counts as a tie."""
        mean, slack = self.mean[:, chosen], self.slack[:, chosen] + self.slack[rival, chosen]
        leads = mean - self.mean[rival, chosen] - self.indifference - slack - 1e3 * rounding(mean.max(0))
        leads[rival, np.arange(len(chosen))] = -np.inf
        return leads

    def _could_err(self, chosen: np.ndarray) -> np.ndarray:
        """Whether some candidate that may be outside the best has a chance of winning."""
        top, sizes = self.mean[:, chosen].argmax(0), self.sizes[:, None]
        behind = self.mean[top, chosen] - self.mean[:, chosen]
        error = np.sqrt(self.noise[:, chosen] + self.noise[top, chosen])
        sampling = self.variance[:, chosen] / sizes + (self.jump[:, chosen] / sizes) ** 2
        reach = _HOPELESS * np.sqrt(sampling + sampling[top, np.arange(len(chosen))])
        caution = 8 if self.drawn < 256 else 1  # a variance from few draws may be far too low
        is_close = ~(behind > caution * _CLEAR * error + reach) | np.isinf(behind)
        is_close &= (error > 0) | (behind > self.indifference + 1e3 * rounding(self.mean[top, chosen]))
        is_close[top, np.arange(len(chosen))] = False
        return is_close.any(0)

    def _run_rule(self, chosen: np.ndarray) -> None:
        if len(chosen):
            means = [source.sums(chosen, int(size))[0] / size for source, size in zip(self.sources, self.sizes)]
            self.winner[chosen] = pick(np.array(means))
            self.spent += len(chosen) * int(self.sizes.sum())

    def _is_settled(self, chosen: np.ndarray) -> np.ndarray:
        """Whether the rule has been run, and its winner is clearly inside or outside the best."""
        winner = self.winner[chosen]
        leads = self._leads(chosen, winner)
        margin = _CLEAR * np.sqrt(self.noise[:, chosen] + self.noise[winner, chosen])
        return (winner >= 0) & ((leads > margin).any(0) | ~(leads > -margin).any(0))
