"""What the hypothesis is in each replicate of a batch: the same in all, or fitted to each one's reference."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from likeliest._closeness.space import Space
from likeliest._hypothesis.belief import Belief, Uncertain
from likeliest._hypothesis.hypothesis import Hypothesis
from likeliest._hypothesis.refits import LEAST_ESS, Refitter
from likeliest._hypothesis.simulate import draw_many_parameters
from likeliest._hypothesis.weighted import FOR_INFLUENCE, Draws, log_density_sums, weighted_log_density
from likeliest._laws.family import Family
from likeliest._laws.protocol import Rows
from likeliest._simulation.sources import take

_DRAWS = 1024
_ESS_FOR_EVIDENCE = 50
_UNITS_AT_ONCE = 512


def joined(first: Rows | None, second: Rows) -> Rows:
    """Each sample of ``second`` after the matching one of ``first``."""
    return second if first is None else {n: np.concatenate([first[n], column], axis=1) for n, column in second.items()}


def known_rows(hypothesis: Uncertain, count: int) -> Rows | None:
    """The data that a hypothesis has already been fitted to, once for each replicate."""
    if not hypothesis.belief.is_fitted or hypothesis.belief.example is None:
        return None
    rows = {name: hypothesis.belief.example[name].reshape(-1, *shape) for name, shape in hypothesis.columns.items()}
    return {name: np.broadcast_to(column, (count, *column.shape)) for name, column in rows.items()}


class Beliefs(NamedTuple):
    """Weighted draws of the parameters in each replicate, and the rows that they were fitted to, if any."""

    hypothesis: Uncertain
    draws: Draws
    rows: Rows | None
    converged: np.ndarray

    @property
    def family(self) -> Family:
        return self.hypothesis.family

    @classmethod
    def as_given(cls, hypothesis: Uncertain, count: int, rng: np.random.Generator) -> "Beliefs":
        drawn = draw_many_parameters(hypothesis.family, count * _DRAWS, rng)
        parameters = {name: values.reshape(count, _DRAWS, *values.shape[1:]) for name, values in drawn.items()}
        draws = Draws(parameters, np.full((count, _DRAWS), -np.log(_DRAWS)))
        return cls(hypothesis, draws, known_rows(hypothesis, count), np.ones(count, bool))

    @classmethod
    def fitted(cls, hypothesis: Uncertain, refitter: Refitter, rows: Rows, wanted: slice, seed: list[int]) -> "Beliefs":
        """A fit that importance sampling cannot manage is done again by MCMC, if its replicate is ``wanted``."""
        draws, ess, _ = refitter.quickly(rows, np.random.default_rng(seed))
        converged = ess >= LEAST_ESS
        draws.log_weights[~converged] = -np.log(refitter.num_draws)
        for index in np.flatnonzero(~converged[wanted]) + wanted.start:
            own, converged[index] = refitter.by_mcmc(take(rows, index), np.random.default_rng([index + 1, *seed]))
            for name, values in own.parameters.items():
                draws.parameters[name][index] = values
        return cls(hypothesis, draws, rows, converged)

    def resampled(self, index: int) -> dict[str, np.ndarray]:
        """One replicate's draws, with equal weights."""
        draws = self.draws.only([index])
        return take(draws.resampled(draws.log_weights.shape[1]).parameters, 0)

    def for_user(self, index: int) -> Hypothesis:
        hypothesis = Hypothesis(self.hypothesis.belief.model, self.resampled(index))
        vars(hypothesis).update(example=take(self.rows or {}, index), is_fitted=True)
        return hypothesis

    def space(self, index: int, samples: list[np.ndarray]) -> Space:
        return Space(Belief(self.hypothesis.belief.model, self.resampled(index)).law(self.family), samples)


class Evidences:
    """The evidence for subsamples given their replicate's belief, up to a term that is the same within a replicate."""

    def __init__(self, hypothesis: Uncertain, pilots: Rows) -> None:
        self.hypothesis, self._pilots = hypothesis, pilots

    @cached_property
    def _refitter(self) -> Refitter | None:
        """Where the parameters' density is known, each subsample is fitted: few plain draws may lie near it."""
        family, belief = self.hypothesis.family, self.hypothesis.belief
        if (belief.draws is not None and not belief.is_fitted) or any(
            k.dtype.kind != "f" for k in family.parameters.values()
        ):
            return None
        refitter = Refitter(family, self._pilots)
        return refitter if refitter.start else None

    def __call__(self, beliefs: Beliefs, units: Rows, owners: np.ndarray, rng: np.random.Generator) -> Any:
        """The log evidence of each unit, each row's influence on it, and whether it can be trusted."""
        family, parts = self.hypothesis.family, []
        for start in range(0, len(owners), _UNITS_AT_ONCE):
            own, replicates = take(units, slice(start, start + _UNITS_AT_ONCE)), owners[start : start + _UNITS_AT_ONCE]
            if self._refitter:
                known = beliefs.rows and take(beliefs.rows, replicates)
                draws, ess, log_evidence = self._refitter.quickly(joined(known, own), rng)
            else:
                draws = beliefs.draws.only(replicates)
                terms = draws.log_weights + log_density_sums(family, draws, own)[0]
                log_evidence = logsumexp(terms, axis=1)
                draws = draws._replace(log_weights=terms - np.maximum(log_evidence, -1e300)[:, None])
                ess = 1 / np.maximum(np.exp(2 * draws.log_weights).sum(1), 1e-300)
            influence = weighted_log_density(family, draws.resampled(FOR_INFLUENCE), own)
            parts.append((log_evidence, influence, (ess >= _ESS_FOR_EVIDENCE) | np.isneginf(log_evidence)))
        return tuple(map(np.concatenate, zip(*parts)))
