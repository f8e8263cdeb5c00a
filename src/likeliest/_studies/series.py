"""The outcomes of one criterion in one cell, and which of them are run again before they are trusted."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from likeliest._simulation.outcomes import Outcomes

TYPES = Outcomes(np.int32, np.int8, np.float32, np.int8, np.int8, np.int32, np.float32)  # type: ignore[arg-type]
NOT_RUN = -2
_REPLAYED_SHARE, _LEAST_REPLAYED, _MOST_REPLAYED = 1 / 8, 64, 1024
_REPLAYED_OF_A_KIND = 8


@dataclass
class Series:
    about: dict[str, Any]
    """The cell's and the candidates' labels, and the scenario's fingerprint."""
    outcomes: Outcomes = field(default_factory=lambda: Outcomes(*(np.empty(0, kind) for kind in TYPES)))

    @property
    def length(self) -> int:
        """Up to the last replicate that has been run."""
        return len(np.trim_zeros(self.outcomes.picked != NOT_RUN, "b"))

    def first(self, count: int) -> Outcomes:
        """That many replicates, whether or not they have been run."""
        if count > len(self.outcomes.picked):
            spare = count - len(self.outcomes.picked)
            self.outcomes = Outcomes(*(np.pad(own, (0, spare), constant_values=NOT_RUN) for own in self.outcomes))
        return Outcomes(*(own[:count] for own in self.outcomes))

    def is_done(self, count: int) -> np.ndarray:
        return self.first(count).picked != NOT_RUN

    def add(self, start: int, outcomes: Outcomes) -> None:
        is_done = outcomes.picked != NOT_RUN
        for own, new in zip(self.first(start + len(is_done)), outcomes):
            own[start:][is_done] = new[is_done]

    def agrees(self, start: int, outcomes: Outcomes) -> bool:
        """Whether the replicates that both hold came out alike, but for rounding."""
        held = Outcomes(*(own[start:] for own in self.first(start + len(outcomes.picked))))
        both = (held.picked != NOT_RUN) & (outcomes.picked != NOT_RUN)
        return all(
            np.allclose(old[both], new[both], 1e-6 * (old.dtype.kind == "f"), 1e-6, equal_nan=True)
            for old, new in zip(held, outcomes)
        )

    def to_replay(self) -> np.ndarray:
        """A mask: the first replicates, the last, and some of each rare outcome, which an edit is apt to change."""
        done = np.flatnonzero(self.outcomes.picked != NOT_RUN)
        leading = int(np.clip(_REPLAYED_SHARE * len(done), _LEAST_REPLAYED, _MOST_REPLAYED))
        first_picks = np.sort(np.unique(self.outcomes.picked[done], return_index=True)[1])
        right, wrong = (done[self.outcomes.wrong[done] == kind][:_REPLAYED_OF_A_KIND] for kind in (0, 1))
        chosen = np.zeros(self.length, bool)
        chosen[np.concatenate([done[:leading], done[-1:], done[first_picks[-_REPLAYED_OF_A_KIND:]], right, wrong])] = 1
        return chosen
