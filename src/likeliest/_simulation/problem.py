"""A criterion, its law and the candidates: what is true of them at any sample sizes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from likeliest._data.checks import check_count, check_number
from likeliest._data.rows import Columns, thinned
from likeliest._hypothesis.reading import Comparison
from likeliest._laws.protocol import CannotSimulate, Parameters
from likeliest._simulation.best import BestSet, best_set
from likeliest._simulation.population import Populations, Standing
from likeliest._simulation.score_laws import POOL_FOR_TIES, ScoreLaws
from likeliest.criteria._criterion import Criterion

LARGEST_SIZE = 10**10


def read_sizes(n: Any, labels: Any) -> np.ndarray:
    """One size for each candidate, from one for all, a sequence, or a mapping by label."""
    if isinstance(n, pd.Series | Mapping):
        if set(n.keys()) != set(labels):
            raise ValueError(f"n has sizes for {list(n.keys())}, but the candidates are {list(labels)}.")
        n = [n[label] for label in labels]
    sizes = [check_count("n", size) for size in (n if np.ndim(n) else [n] * len(labels))]
    if len(sizes) != len(labels):
        raise ValueError(f"n has {len(sizes)} sizes for {len(labels)} candidates. Give one, or one for each.")
    if max(sizes) > LARGEST_SIZE:
        raise ValueError(f"n must be at most {LARGEST_SIZE:,}, not {max(sizes):,}.")
    return np.array(sizes)


def check_indifference(indifference: Any) -> float:
    if not (value := check_number("indifference", indifference)) >= 0:
        raise ValueError(f"indifference must be 0 or more, not {indifference!r}.")
    return value


class Problem:
    """With ``draws_truth``, the best set is judged at parameters that the law draws for each replicate."""

    def __init__(
        self,
        comparison: Comparison,
        criterion: Criterion,
        indifference: float,
        entropy: tuple[int, ...] = (0, 0),
        draws_truth: bool = False,
    ) -> None:
        self.comparison, self.indifference, self.entropy = comparison, indifference, entropy
        self.law, self.labels, self.candidates = comparison
        self.criterion = criterion.under(self.law, self._some_rows)
        self.draws_truth = draws_truth and bool(self.law.parameters)
        self.is_fixed = not self.draws_truth and not any(candidate.parameters for candidate in self.candidates)
        """Whether the best set is the same in every replicate."""
        self.populations = Populations(self.criterion, self.candidates, indifference)
        if not self.is_fixed:
            self.comparison.require_draws()
        if pilots := [candidate.pilot for candidate in self.candidates if candidate.pilot]:
            self.criterion.score(pilots, entropy, only_values=True)  # so that a row that cannot be scored is named

    def _some_rows(self) -> list[Columns]:
        return [thinned(rows, 64) for candidate in self.candidates if (rows := candidate.some_rows())]

    @cached_property
    def score_laws(self) -> ScoreLaws | None:
        """For a mean over rows and fixed laws. They are sharpened until the best set is as clear as it can be."""
        if not (self.is_fixed and self.criterion.row_law):
            return None
        laws = ScoreLaws(self.criterion.row_law, self.candidates, self.entropy)
        for law, candidate, name in [] if laws.fisher else zip(laws.integrated, self.candidates, self.comparison.names):
            if not law and (why := candidate.why_no_draws):
                raise CannotSimulate(f"{name} can be neither integrated nor simulated. {why}")
        while self._best_of(laws).doubt.any() and laws.pool < POOL_FOR_TIES and (sharper := laws.sharpened(3.3)):
            laws = sharper
        return laws

    @property
    def tail_sums(self) -> ScoreLaws | None:
        """The same, if the pick is the highest mean."""
        return None if self.criterion.ranks_by_chance else self.score_laws

    def _best_of(self, laws: ScoreLaws) -> BestSet:
        return best_set(laws.means[None], laws.gap_errors[None], self.indifference)

    def standing(self, own: Parameters, theirs: list[Parameters], count: int, sizes: np.ndarray, seed: int) -> Standing:
        """In ``count`` replicates, in which the law has the parameters ``own`` and the candidates ``theirs``."""
        if not (laws := self.score_laws):
            self.comparison.require_draws()
            return self.populations.standing(own if self.draws_truth else {}, theirs, count, sizes, seed)
        rows = (laws.means[None], laws.gap_errors[None], *self._best_of(laws))
        values, errors, members, doubt = (np.broadcast_to(row, (count, len(sizes))) for row in rows)
        return Standing(values, errors, BestSet(members, doubt), np.full(count, not members[0].all()), 0, 0)

    def is_best(self, sizes: np.ndarray) -> np.ndarray:
        """For each candidate, where the best set is fixed."""
        return self.standing({}, [{}] * len(sizes), 1, sizes, 0).best.members[0]
