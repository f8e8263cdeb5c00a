"""One cell of a study, as a user states it."""

from dataclasses import dataclass
from typing import Any

from likeliest._data.checks import check_count
from likeliest._data.samples import labelled
from likeliest._hypothesis.reading import check_is_law


@dataclass(frozen=True, eq=False)
class Scenario:
    """What to simulate in one cell of :func:`experiment`.

    Attributes
    ----------
    hypothesis
        A NumPyro distribution or model, or a :class:`Hypothesis`.
    candidates
        A sequence or mapping of the laws that produce the samples, as in :func:`risk`. A model with priors draws its
        parameters once in each replicate, and a pilot sample is resampled.
    n
        One sample size, or one for each candidate (a sequence, or a mapping by label).
    reference
        A pair ``(law, size)``. In each replicate the hypothesis is fitted afresh to that many observations from the
        law, and the best candidates are judged under the law.
    indifference
        A candidate whose expected score or distance is within this much of the best is not a wrong answer.
    """

    hypothesis: Any
    candidates: Any
    n: Any
    reference: tuple[Any, int] | None = None
    indifference: float = 0.0

    def __post_init__(self) -> None:
        check_is_law(self.hypothesis, "hypothesis")
        labels, members = labelled(self.candidates, "candidates")
        if iter(self.candidates) is self.candidates:  # a generator can be read only once
            object.__setattr__(self, "candidates", dict(zip(labels, members)))
        if self.reference is not None:
            if not isinstance(self.reference, tuple | list) or len(self.reference) != 2:
                raise TypeError(f"reference must be a pair (law, size), not {self.reference!r:.60}.")
            check_is_law(self.reference[0], "The reference's law")
            check_count("The reference's size", self.reference[1])
