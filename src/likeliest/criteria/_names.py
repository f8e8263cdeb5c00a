"""The built-in criteria by name. Each loads on first use."""

from collections.abc import Collection
from typing import Any

from likeliest import criteria
from likeliest._data.checks import check_choice
from likeliest.criteria._criterion import Criterion

DISTANCES = {"energy": "Energy", "stein": "Stein", "kl": "KullbackLeibler", "ks": "KolmogorovSmirnov"}
CLASSES = {"predictive": "Predictive", "posterior": "Posterior", "evidence": "Evidence", **DISTANCES}


def read_criterion(criterion: Any, names: Collection[str] = CLASSES) -> Criterion:
    """From one of these names, or a criterion itself."""
    if isinstance(criterion, Criterion):
        return criterion
    if callable(criterion):
        raise TypeError(
            f"criterion must be a name or one of lk.criteria, not {criterion!r:.60}. Wrap a function f(x, law) as "
            "lk.criteria.RowMean(f) if it gives a number for each row, or as lk.criteria.Statistic(f) if it gives one."
        )
    check_choice("criterion", criterion, names)
    return getattr(criteria, CLASSES[criterion])()
