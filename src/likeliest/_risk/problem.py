"""A hypothesis and its candidates: what all the methods need to know about them, at any sample sizes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from likeliest._data.checks import check_count, check_number
from likeliest._data.samples import Names
from likeliest._hypothesis.candidates import Pilot, WithPrior, read_candidates
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import Seed, read_seed
from likeliest._laws.coordinates import as_gaussian
from likeliest._laws.evaluate import row_width
from likeliest._laws.integration import empirical_law, integrated_laws, pooled_law
from likeliest._laws.protocol import CannotSimulate, Law
from likeliest._numerics.atoms import ScoreLaw, jackknife_error
from likeliest._numerics.ties import rounding

LARGEST_SIZE = 10**10
_FIRST_POOL, _MOST_POOLED_NUMBERS, _LARGEST_POOL = 2**17, 2**28, 2**23
_POOL_FOR_TIES = 2**21
_FINEST = 16
_ROUGH = 1e-5
_TIED_WITHIN = 4.5  # standard errors


class FisherModel(NamedTuple):
    """Gaussian laws with one covariance."""

    dimension: int
    squared_distances: np.ndarray
    """Of each candidate's mean from the hypothesis's, by Mahalanobis."""
    log_peak: float


class Problem:
    """The laws of the scores start rough where that saves time, and :meth:`sharpen` improves them."""

    def __init__(
        self, hypothesis: Any, candidates: Any, indifference: float, seed: Seed, fine_pool: bool = False
    ) -> None:
        require_float64()
        self.indifference = check_number("indifference", indifference)
        if not self.indifference >= 0:
            raise ValueError(f"indifference must be 0 or more, not {indifference!r}.")
        self.entropy = read_seed(seed)
        self.as_read, self.hypothesis, self.labels, self.candidates = read_candidates(hypothesis, candidates, fine_pool)
        self.names = Names("Candidate", self.labels)
        self.has_priors = any(isinstance(candidate, WithPrior) for candidate in self.candidates)
        self.has_pilots = any(isinstance(candidate, Pilot) for candidate in self.candidates)
        self.fineness, self._pool = 1, _FIRST_POOL

    def read_sizes(self, n: Any) -> np.ndarray:
        """One size for each candidate, from one for all, a sequence, or a mapping by label."""
        if isinstance(n, pd.Series | Mapping):
            if set(n.keys()) != set(self.labels):
                raise ValueError(f"n has sizes for {list(n.keys())}, but the candidates are {list(self.labels)}.")
            n = [n[label] for label in self.labels]
        sizes = [check_count("n", size) for size in (n if np.ndim(n) else [n] * len(self.labels))]
        if len(sizes) != len(self.labels):
            raise ValueError(f"n has {len(sizes)} sizes for {len(self.labels)} candidates. Give one, or one for each.")
        if max(sizes) > LARGEST_SIZE:
            raise ValueError(f"n must be at most {LARGEST_SIZE:,}, not {max(sizes):,}.")
        return np.array(sizes)

    @cached_property
    def fisher(self) -> FisherModel | None:
        """The problem as the paper's Fisher model, if it is one."""
        target, distances = as_gaussian(self.hypothesis.distribution), []
        for candidate in self.candidates:
            source = as_gaussian(getattr(candidate, "distribution", None))
            if target is None or source is None or not target.shares_covariance(source):
                return None
            loc = target.whiten(source).loc
            distances.append(loc @ loc)
        assert target is not None
        return FisherModel(len(target.loc), np.array(distances), target.log_peak)

    @cached_property
    def integrated(self) -> dict[int, ScoreLaw]:
        """The laws that need no simulation."""
        fixed = {i: candidate for i, candidate in enumerate(self.candidates) if isinstance(candidate, Law)}
        found = zip(fixed, integrated_laws(self.hypothesis, list(fixed.values()), self.fineness))
        pilots = {i: empirical_law(c.scores) for i, c in enumerate(self.candidates) if isinstance(c, Pilot)}
        return pilots | {index: law for index, law in found if law}

    @cached_property
    def laws(self) -> list[ScoreLaw]:
        """The law of the score under each candidate; none may have priors."""
        laws = []
        candidate: Any
        for index, candidate in enumerate(self.candidates):
            try:
                laws.append(
                    self.integrated.get(index) or pooled_law(self.hypothesis, candidate, self._pool, self.entropy)
                )
            except CannotSimulate as error:
                raise ValueError(f"{self.names[index]} can be neither integrated nor simulated. {error}") from None
        return laws

    def sharpen(self, shortfall: float) -> bool:
        """Aim to divide the error of the laws by ``shortfall``; false if they are as good as they can be."""
        if any(law.draws for law in self.laws):
            pooled = sum(law.draws > 0 for law in self.laws) * row_width(self.hypothesis.columns)
            largest = min(_LARGEST_POOL, _MOST_POOLED_NUMBERS // pooled)
            if 2 * self._pool > largest:
                return False
            self._pool = int(min(self._pool * max(1.5 * shortfall**2, 2), largest))
        elif self.fineness < _FINEST:
            self.fineness *= 4
            del self.integrated
        else:
            return False
        for stale in ("laws", "_ranking"):
            vars(self).pop(stale, None)
        return True

    @property
    def expected_scores(self) -> np.ndarray:
        """The paper's H_i."""
        if self.fisher:
            return self.fisher.log_peak - (self.fisher.dimension + self.fisher.squared_distances) / 2
        return np.array([law.means[0] for law in self.laws])

    @property
    def variances(self) -> np.ndarray:
        """The paper's G_i - H_i^2."""
        if self.fisher:
            return self.fisher.dimension / 2 + self.fisher.squared_distances
        return np.array([law.variance for law in self.laws])

    @property
    def is_best(self) -> np.ndarray:
        """The paper's D0."""
        while self._ranking[1] and self._pool < _POOL_FOR_TIES and self.sharpen(shortfall=3.3):
            pass
        return self._ranking[0]

    @property
    def doubt(self) -> float:
        """How far behind a candidate counted among the best may be, because its score is uncertain; usually 0."""
        return self._ranking[1]

    @cached_property
    def _ranking(self) -> tuple[np.ndarray, float]:
        scores = self.expected_scores
        top = int(scores.argmax())
        if scores[top] == -np.inf:
            raise ValueError(
                "Every candidate has an expected score of -inf, so none is best: the paper's condition (5) fails. "
                "Each can fall outside the hypothesis's support, or has tails too heavy for it. "
                "Use a hypothesis with a wider support or heavier tails."
            )
        slack, noise = np.full(len(scores), rounding(scores[top])), np.zeros(len(scores))
        for index in [] if self.fisher else np.flatnonzero(np.isfinite(scores)):
            own, best = (law.means for law in (self.laws[index], self.laws[top]))
            slack[index] += 4 * (abs(own[0] - own[1]) + abs(best[0] - best[1]))
            noise[index] = jackknife_error(own - best if len(own) == len(best) else max(own, best, key=len))
        behind = scores[top] - scores - self.indifference
        # A tie by quadrature is taken as exact unless the quadrature itself is rough.
        is_rough = (slack > _ROUGH * max(abs(scores[top]), 1)) & (np.arange(len(scores)) != top)
        margin = np.where(noise > slack, _TIED_WITHIN * noise, slack)
        unsure = (np.abs(behind) <= margin) & ((noise > slack) | is_rough)
        return (behind <= slack) | unsure, float(margin[unsure].max(initial=0))
