"""The most exact way to find the error rates of rules for given populations."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from likeliest._data.checks import check_choice, check_count
from likeliest._matching.gaussian import GaussianPair
from likeliest._matching.line import on_the_line
from likeliest._matching.measure import common_kind
from likeliest._matching.points import Points, listed_blocks, simulated_blocks
from likeliest._matching.populations import Laws
from likeliest._matching.rule import Rule

_MOST_ON_A_LINE, _MOST_IN_A_SEARCH = 32, 12
_USUAL_DRAWS, _USUAL_POOLED_DRAWS, _LEAST_USUAL_DRAWS = 2**19, 2**15, 2**12
_USUAL_NUMBERS, _MOST_KEPT = 2**24, 2**27


class Table(Protocol):
    """Whatever can say how often a rule makes each choice in each population."""

    @property
    def method(self) -> str: ...

    @property
    def num_draws(self) -> int:
        """From each population, or 0 if nothing is simulated."""

    @property
    def tolerance(self) -> float:
        """The relative change in an error rate that is worth resolving, apart from any Monte Carlo error."""

    def confusions(self, rules: Sequence[Rule]) -> np.ndarray:
        """Probabilities with shape (rules, versions, true, chosen). The second version is cruder."""


def tabulate(laws: Laws, method: str, num_draws: Any, rng: np.random.Generator, reused: bool = True) -> Table:
    """A table for these laws. If it is not ``reused``, simulated draws are not kept."""
    check_choice("method", method, ("auto", "simulate"))
    count = len(laws.names)
    num_draws = usual_draws(laws) if num_draws is None else check_count("num_draws", num_draws)
    kind = common_kind(laws)
    if method == "auto" and (table := _without_draws(laws, kind, reused)):
        return table
    if reused and num_draws * count**2 > _MOST_KEPT:
        raise ValueError(
            f"{num_draws:,} draws from each of {count} populations are too many to keep. "
            f"num_draws times the square of their number must be at most {_MOST_KEPT:,}."
        )
    blocks = simulated_blocks(laws, num_draws, rng)
    return Points(list(blocks) if reused else blocks, "simulate", num_draws)


def usual_draws(laws: Laws) -> int:
    """As many as take a second or so."""
    affordable = _USUAL_NUMBERS // (len(laws.names) ** 2 * max(laws.width // 16, 1))
    return int(np.clip(affordable, _LEAST_USUAL_DRAWS, _USUAL_POOLED_DRAWS if laws.is_pooled else _USUAL_DRAWS))


def _without_draws(laws: Laws, kind: str, reused: bool) -> Table | None:
    if laws.linear and len(laws.names) == 2:
        return GaussianPair(float(laws.linear.distances[0]))
    most = _MOST_IN_A_SEARCH if reused and kind == "continuous" else _MOST_ON_A_LINE
    if laws.width == 1 and kind != "mixed" and len(laws.names) <= most:
        return on_the_line(laws, kind == "discrete")
    blocks = listed_blocks(laws) if kind == "discrete" and not laws.is_pooled else None
    return Points(blocks, "summation") if blocks else None
