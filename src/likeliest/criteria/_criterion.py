"""A way to score a sample against a law, with all that decisions, risks and studies need to know of it."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from likeliest._data.rows import Columns, Rows, thinned
from likeliest._hypothesis.refits import Fits
from likeliest._laws.design import Design
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._numerics.censoring import common_window
from likeliest._numerics.shared_nodes import Integrals
from likeliest.criteria._observed import observe
from likeliest.criteria._scores import Scores
from likeliest.criteria._typicality import Typicality

Entropy = tuple[int, ...]
_ROWS_SEEN = 2**14


class Criterion:
    """The base of every criterion. To write your own, use :class:`RowMean` or :class:`Statistic`."""

    name: str
    ranks_by_chance = False
    """Whether the pick is the sample that is likeliest to be the best, with the parameters drawn too."""
    is_distance = False
    """Whether the law itself has the highest population value, which is 0."""
    depends_on_size = False
    """Whether the population value is that of samples of the smallest size, and not a limit."""
    needs_rows = True
    """Whether it needs to have seen some rows even if the law has no parameters."""
    most_draws = 10**8
    """How many rows a simulated risk may draw by default, which takes about a minute."""
    longest_run = 2**20
    """How many numbers a population value may be simulated from."""

    weighs_rows = False
    """Whether it takes weights as they are, and need not have the rows repeated."""
    scores_together = False
    """Whether a batch shares its averaging over parameters, so that a score can depend on the other replicates."""
    has_fine_pool = False
    """Whether an average over the law's parameters is made as accurate as it can be."""

    unbound: Self
    law: Law
    seen: list[Columns]
    fits: Fits | None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def under(self, law: Law, seen: Callable[[], Sequence[Columns]], fits: Fits | None = None) -> Self:
        """A copy that scores against this law, whose parameters are those of ``fits`` in each replicate if given.

        ``seen`` gives rows like those to be scored, near which any approximation of the law is made accurate.
        """
        bound = copy.copy(self)
        samples = [rows for rows in seen() if rows] if law.parameters or law.covariates or self.needs_rows else []
        bound.law, bound.fits, bound.unbound = law, fits, self
        bound.seen = [thinned(rows, max(_ROWS_SEEN // len(samples), 1)) for rows in samples]
        return bound

    def score(self, samples: Sequence[Rows], entropy: Entropy, only_values: bool = False) -> Scores:
        """The scores of users' samples, or of a simulated batch of each. ``only_values`` may skip their errors."""
        if self.fits is None:
            return self._score(
                samples if self.weighs_rows else [rows.repeated() for rows in samples], entropy, only_values
            )
        each = []
        for index in range(samples[0].replicates):
            own = [rows.only([index]) for rows in samples]
            bound = self.unbound.under(self.fits.law(self.law, index), lambda own=own: [rows.columns for rows in own])  # type: ignore[misc]
            each.append(bound.score(own, entropy, only_values))
        return Scores.joined(each, axis=0)

    def _score(self, samples: Sequence[Rows], entropy: Entropy, only_values: bool) -> Scores:
        raise NotImplementedError

    def _seen_window(self, design: Design, samples: Sequence[Rows]) -> tuple[float, float] | None:
        """A long run from one candidate needs the window that all the candidates share."""
        if len(samples) > 1 or not design.censored:
            return None
        seen = [observe(design, Rows.simulated(rows)) for rows in self.seen]
        return common_window([(sample.ends, sample.weights) for sample in seen])

    def typicality(self, scores: Scores, covariates: Sequence[Columns], entropy: Entropy) -> Typicality:
        """Of one replicate's scores, among those of samples from the law with the same ``covariates``, if any."""
        if why := self.law.why_no_draws:
            return Typicality.unknown(len(scores.value), why)
        return self._typicality(scores, covariates, entropy)

    def _typicality(self, scores: Scores, covariates: Sequence[Columns], entropy: Entropy) -> Typicality:
        raise NotImplementedError

    @cached_property
    def row_law(self) -> Law | None:
        """If the score is a mean over rows: the law, with each row's score in place of its log density."""
        return None

    def integrate(self, candidate: Law, parameters: Parameters) -> Integrals | None:
        """The population value without simulation, if that can be done, at each of the candidate's ``parameters``."""
        return None

    def long_run(
        self, candidate: Law, parameters: Parameters, count: int, draws: int, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """``count`` population values, each from ``draws`` rows, and their standard errors.

        ``size`` is that of the smallest sample, which the population value of some criteria depends on.
        """
        scores = self.score([candidate.draw(count, draws, rng, parameters)], (0,))
        noise = 0 if scores.monte_carlo_error is None else scores.monte_carlo_error
        return scores.value[:, 0], np.hypot(scores.error, noise)[:, 0]
