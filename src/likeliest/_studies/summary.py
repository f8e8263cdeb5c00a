"""From the outcomes of replicates to the labelled result of a study, and its plot."""

import itertools
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from likeliest._numerics.intervals import clopper_pearson
from likeliest._studies import file
from likeliest._studies.grid import Point
from likeliest._studies.series import NOT_RUN
from likeliest._studies.store import locate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DESCRIPTIONS = {
    "risk": "share of replicates in which the choice was not among the best",
    "standard_error": "standard error of the risk",
    "low": "lower end of the risk's 95% Clopper-Pearson interval",
    "high": "upper end of the risk's 95% Clopper-Pearson interval",
    "coverage": "how often the confidence set held a given best candidate",
    "coverage_error": "standard error of the coverage",
    "unconverged": "replicates whose fit did not converge; they are counted in every other figure",
    "assumed_ties": "replicates in which candidates too close to be told apart were all counted as best",
    "num_replicates": "replicates that were run",
    "picked": "share of replicates in which each candidate was chosen",
    "difference": "risk of criterion less that of versus, on the same samples",
    "difference_error": "standard error of the difference",
}


def _mean_and_error(values: np.ndarray) -> tuple[float, float]:
    """If all the values agree, the error is that of one which did not: none at all would claim certainty."""
    count = len(values)
    return values.mean(), np.sqrt(
        np.maximum(values.var(), (count - 1) / count**2 if np.ptp(values) == 0 else 0) / count
    )


def _coordinate(labels: Sequence[Any]) -> np.ndarray:
    """Labels of one kind, which every file format can hold."""
    is_numeric = all(isinstance(label, int | float) for label in labels)
    return np.array(labels if is_numeric else [str(label) for label in labels])


def summarise(store: file.Contents, axes: dict[str, list[Any]], criteria: Sequence[str], count: int) -> xr.Dataset:
    """The first ``count`` replicates of each cell, as far as they have been run."""
    keys = [Point(dict(zip(axes, labels)), {}).key for labels in itertools.product(*axes.values())]
    found = {
        (row, column): store.series[key, name]
        for (row, key), (column, name) in itertools.product(enumerate(keys), enumerate(criteria))
        if (key, name) in store.series and (store.series[key, name].outcomes.picked[:count] != NOT_RUN).any()
    }
    candidates = list(dict.fromkeys(label for series in found.values() for label in series.about["candidates"]))
    versus = {"versus": len(criteria)}
    extra = {"picked": {"candidate": len(candidates)}, "difference": versus, "difference_error": versus}
    values = {
        name: np.full(
            (len(keys), len(criteria), *extra.get(name, {}).values()),
            0 if name in ("unconverged", "assumed_ties", "num_replicates") else np.nan,
        )
        for name in _DESCRIPTIONS
    }
    for place, series in found.items():
        length = min(count, series.length)
        ours, is_done = series.first(length), series.is_done(length)
        picked, wrong, covered, converged, assumed, *_ = (own[is_done] for own in ours)
        figures = (
            *_mean_and_error(wrong),
            *clopper_pearson(int(wrong.sum()), len(wrong)),
            *_mean_and_error(covered.astype(float)),
        )
        for name, figure in zip(_DESCRIPTIONS, (*figures, (converged == 0).sum(), assumed.sum(), len(wrong))):
            values[name][place] = figure
        own = [candidates.index(label) for label in series.about["candidates"]]
        values["picked"][place][own] = np.bincount(picked[picked >= 0], minlength=len(own)) / len(picked)
        for column in range(len(criteria)):
            other = found.get((place[0], column))
            if not other or not (both := is_done & other.is_done(length)).any():
                continue
            theirs = other.first(length)
            if (ours.best == theirs.best)[both].all():  # or else the two risks are those of different mistakes
                mean, error = _mean_and_error((ours.wrong - theirs.wrong)[both])
                values["difference"][place][column] = mean
                values["difference_error"][place][column] = error * (other is not series)
    shape = tuple(map(len, axes.values()))
    variables = {
        name: (
            (*axes, "criterion", *extra.get(name, ())),
            own.reshape(shape + own.shape[1:]),
            {"long_name": _DESCRIPTIONS[name]},
        )
        for name, own in values.items()
    }
    labels = axes | {"criterion": criteria, "versus": criteria, "candidate": candidates}
    seed = store.settings["seed"]
    attributes = {
        "seed": seed if isinstance(seed, int) and seed < 2**31 else json.dumps(seed),
        "level": store.settings["level"],
    }
    versions = {f"{name}_version": number for name, number in store.versions.items()}
    return xr.Dataset(variables, {name: _coordinate(own) for name, own in labels.items()}, attributes | versions)


def load_study(store: Any) -> xr.Dataset:
    """The result of :func:`experiment` for everything in a store, without running anything.

    Cells that have not been run are NaN, and ``num_replicates`` says how far each of the others has got.
    """
    if not (opened := file.read(locate(store))):
        raise FileNotFoundError(f"There is no stored study at {locate(store)}. Check the path.")
    cells = [series.about["labels"] for series in opened.series.values()]
    axes = {name: list(dict.fromkeys(cell[name] for cell in cells)) for name in cells[0]}
    count = max(series.length for series in opened.series.values())
    return summarise(opened, axes, list(dict.fromkeys(name for _, name in opened.series)), count)


def _with_unlike_marked(study: xr.Dataset) -> xr.Dataset:
    """Say in a criterion's name if, in any cell, its best candidates are not those of the first."""
    if "difference" not in study or "criterion" not in study.dims:
        return study
    names, versus = study["criterion"].to_numpy().tolist(), study["versus"].to_numpy()
    if not versus.ndim or (first := names[0]) not in versus:
        return study
    is_run = study["risk"].notnull() & study["risk"].sel(criterion=first, drop=True).notnull()
    is_unlike = is_run & study["difference"].sel(versus=first).isnull()
    marks = [f" (other best set than {first})" * bool(is_unlike.sel(criterion=name).any()) for name in names]
    return study.assign_coords(criterion=[name + mark for name, mark in zip(names, marks)])


def plot_study(study: xr.Dataset, x: str | None = None, ax: "Axes | None" = None, log: bool = False) -> "Axes":
    """Plot the risk against one axis of the grid, with 95% bands.

    A criterion is marked if its best candidates are not those of the first: its risk is that of another mistake.

    Parameters
    ----------
    study
        A result of :func:`experiment`, or a selection from one, such as ``study.sel(gap=0.5)``.
    x
        The axis; by default the first. There is a line for each criterion and each value of the other axes.
    ax
        The Matplotlib axes to draw on, which are returned. By default those of a new figure.
    log
        Whether the risk is on a logarithmic scale.
    """
    from likeliest._plots.risk import plot_risk_lines

    if not isinstance(study, xr.Dataset) or not {"risk", "low", "high"} <= set(study):
        raise TypeError("study must be a result of experiment, or a selection from one made with sel.")
    names = [str(name) for name in study["risk"].dims]
    if not names or (x is not None and x not in names):
        raise ValueError(f"x must be one of the study's axes, {names}, not {x!r}.")
    x, study = x or names[0], _with_unlike_marked(study)
    study = study.sortby(x) if study[x].dtype.kind in "if" else study
    others = [name for name in names if name != x and name != "criterion" and study.sizes[name] > 1]
    criteria = study["criterion"].to_numpy().ravel().tolist() if x != "criterion" else [""]
    curves = np.stack([study[name].transpose(*others, ..., x).to_numpy() for name in ("risk", "low", "high")], axis=-1)
    groups = [
        ", ".join(f"{name} = {label}" for name, label in zip(others, labels))
        for labels in itertools.product(*(study[name].to_numpy() for name in others))
    ]
    return plot_risk_lines(
        study[x].to_numpy(), curves.reshape(len(groups), len(criteria), -1, 3), groups, criteria, x, log, ax
    )
