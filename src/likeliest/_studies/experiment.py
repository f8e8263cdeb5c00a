"""A simulation study: every criterion, on the same random samples, in every cell of a grid."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from likeliest._data.checks import check_count, check_probability
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import Seed, read_seed
from likeliest._mcmc.diagnostics import ConvergenceWarning
from likeliest._simulation.cell import Cell
from likeliest._simulation.fingerprint import fingerprint
from likeliest._simulation.rules import Rule
from likeliest._simulation.scenario import Scenario
from likeliest._studies.grid import Point, read_criteria, read_grid
from likeliest._studies.identity import describe
from likeliest._studies.store import Store
from likeliest._studies.summary import summarise
from likeliest._studies.tasks import Recipe, Task, run_here, run_on_cluster

_MOST_OUTCOMES = 10**8


class StudyError(ValueError):
    """Some cells of a study failed. The others have been run, and their results are in ``study``."""

    study: xr.Dataset


def experiment(
    scenario: Callable[..., Scenario],
    grid: Mapping[str, Any],
    num_replicates: int = 2000,
    criteria: Sequence[Any] | Mapping[str, Any] = ("predictive",),
    seed: Seed = 0,
    store: Any = None,
    client: Any = None,
    *,
    level: float = 0.95,
    progress_bar: bool = True,
) -> xr.Dataset:
    """Estimate the risk of several criteria over a grid of scenarios.

    Parameters
    ----------
    scenario
        A function that takes one value from each axis of the grid, by name, and returns a :class:`Scenario`.
    grid
        Each axis's name and its values. The values may be a mapping from labels to any objects, such as priors.
    num_replicates
        How many times each cell is simulated.
    criteria
        Names of criteria of :func:`assign` or :func:`closest`, or functions ``f(samples, hypothesis)`` that return a
        label or an :class:`Assignment`; or a mapping from names to either. A function aims at the best candidates of
        ``"predictive"``, and a pair such as ``(f, "energy")`` at those of another criterion.
    seed
        An int or a JAX key. A replicate depends only on the seed, its cell's labels and its own number.
    store
        The path of a file in which finished work is saved. The same call carries on from it, and one with more
        replicates, cells or criteria adds to it.
    client
        A ``dask.distributed.Client``. By default the study runs in this process.
    level
        That of the confidence sets whose coverage is measured.
    progress_bar
        Whether progress is shown, once the study has run for two seconds.

    Returns
    -------
    xarray.Dataset
        Over the grid's axes and ``criterion``: ``risk`` with its ``standard_error`` and 95% interval (``low``,
        ``high``), ``coverage``, the number of ``unconverged`` fits, how often each candidate was ``picked``, and the
        ``difference`` in risk between each two criteria with its own error.

    Raises
    ------
    StudyError
        If a cell fails, once all the others have been run.

    Examples
    --------
    >>> import likeliest as lk
    >>> import numpyro.distributions as dist
    >>> def scenario(n):
    ...     return lk.Scenario(dist.Normal(0, 1), [dist.Normal(0, 1), dist.Normal(1, 1)], n)
    >>> lk.experiment(scenario, {"n": [5, 20]})["risk"].round(1).values.ravel().tolist()
    [0.2, 0.1]
    """
    require_float64()
    (axes, points), rules = read_grid(grid), read_criteria(criteria)
    count, level, entropy = (
        check_count("num_replicates", num_replicates),
        check_probability("level", level),
        read_seed(seed),
    )
    if count * len(points) * len(rules) > _MOST_OUTCOMES:
        raise ValueError(f"A study can hold {_MOST_OUTCOMES:,} replicates over all its cells and criteria. Split it.")
    if client is not None and not (hasattr(client, "submit") and hasattr(client, "nthreads")):
        raise TypeError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")
    recorded = entropy[0] * 2**32 + entropy[1] if len(entropy) == 2 else list(entropy)
    outcomes = Store(store, {"seed": recorded, "axes": sorted(axes), "level": level})
    outcomes.versions |= {name: version(name) for name in ("likeliest", "numpyro", "jax", "numpy", "scipy")}
    study = _Study(scenario, points, rules, outcomes, client)
    outcomes.prepare()
    study.run(count, entropy, level, progress_bar)
    result = summarise(outcomes, axes, list(rules), count)
    if study.failures:
        raise study.error(result)
    if unconverged := int(result["unconverged"].max("criterion").sum()):
        message = (
            f"In {unconverged:,} replicates the fit did not converge. They count as they came out; see 'unconverged'."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    if tied := int(result["assumed_ties"].any("criterion").sum()):
        warnings.warn(
            f"In {tied:,} cells some candidates were too close to be told apart, and all count as best; see "
            "'assumed_ties'. If they are not really tied, the risk there is too low: set the Scenario's indifference.",
            stacklevel=2,
        )
    return result


class _Study:
    """Every cell is read and checked before any is run."""

    def __init__(
        self, scenario: Callable[..., Scenario], points: list[Point], rules: dict[str, Rule], store: Store, client: Any
    ) -> None:
        try:
            inspect.signature(scenario).bind(**points[0].arguments)
        except TypeError as error:
            names = ", ".join(points[0].arguments)
            raise TypeError(
                f"scenario must be a function that takes the grid's axes ({names}) by name: {error}."
            ) from None
        self.points, self.rules, self.store = {point.key: point for point in points}, rules, store
        self.failures: dict[tuple[str, str | None], Exception] = {}
        self.batch_sizes: dict[str, int] = {}
        self._make, self.client = scenario, client
        # A scenario's laws may read a global that the function sets, so each is made again just before it is used.
        self.cell = functools.lru_cache(maxsize=1)(lambda key: Cell(self._scenario(self.points[key])))
        abouts = {}
        for key, point in self.points.items():
            try:
                cell = self.cell(key)
                abouts[key], self.batch_sizes[key] = self._about(point, cell), cell.batch_size
            except _NotAScenario as error:
                raise TypeError(str(error)) from None
            except Exception as error:
                self._fail(key, None, error)
        store.check_cells(abouts)
        if store.series and not any(cell in abouts for cell, _ in store.series) and abouts:
            self._check_other_cell()
        described = {name: describe(rule) if store.path else "" for name, rule in rules.items()}
        for key, about in abouts.items():
            for name in rules:
                store.open_series(key, name, about | {"rule": described[name]})

    def _scenario(self, point: Point) -> Scenario:
        made = self._make(**point.arguments)
        if not isinstance(made, Scenario):
            raise _NotAScenario(
                f"For {point}, the scenario function returned {made!r:.60}. It must return an lk.Scenario."
            )
        return made

    def _recipe(self, key: str) -> Recipe:
        known = self.store.series[key, next(iter(self.rules))].about["fingerprint"]
        return Recipe(self._make, self.points[key].arguments, self.rules, known)

    def _about(self, point: Point, cell: Cell) -> dict[str, Any]:
        candidates = [label if isinstance(label, int | float | str) else str(label) for label in cell.labels]
        return {
            "labels": point.labels,
            "candidates": candidates,
            "fingerprint": fingerprint(cell) if self.store.path or self.client else [],
        }

    def _check_other_cell(self) -> None:
        """With no cell in common, the scenario function must give one of the stored cells."""
        (key, _), series = next(iter(self.store.series.items()))
        labels, known = series.about["labels"], self.points.values()
        values = {(name, point.labels[name]): point.arguments[name] for point in known for name in labels}
        point = Point(labels, {name: values.get((name, label), label) for name, label in labels.items()})
        try:
            about = self._about(point, Cell(self._scenario(point)))
        except Exception as error:
            raise self.store.refusal(
                f"the grids share no cell, and this scenario fails on the stored cell {point}"
            ) from error
        self.store.check_cells({key: about})

    def _fail(self, key: str, criterion: str | None, error: Exception) -> None:
        if not self.failures and len(self.points) > 1:
            warnings.warn(f"The cell {self.points[key]} failed ({error}). The other cells go on.", stacklevel=4)
        self.failures.setdefault((key, criterion), error)

    def error(self, result: xr.Dataset) -> StudyError:
        (key, criterion), cause = next(iter(self.failures.items()))
        cells = list(dict.fromkeys(cell for cell, _ in self.failures))
        more = f" {len(cells) - 1} more failed too, such as {self.points[cells[1]]}." if cells[1:] else ""
        error = StudyError(
            f"The cell {self.points[key]} failed{f' under the criterion {criterion!r}' * bool(criterion)}: "
            f"{type(cause).__name__}: {str(cause).rstrip('.')}.{more} "
            f"What finished is in this error's attribute 'study'{' and in the store' * bool(self.store.path)}."
        )
        error.study, error.__cause__ = result, cause
        return error

    def _tasks(self, count: int, entropy: tuple[int, ...]) -> Iterator[Task]:
        for key, size in self.batch_sizes.items():
            is_left = {name: ~self.store.series[key, name].is_done(count) for name in self.rules}
            for number, start in enumerate(range(0, count, size)):
                names = [
                    n for n in self.rules if is_left[n][start : start + size].any() and (key, n) not in self.failures
                ]
                if names:
                    left = np.flatnonzero(
                        np.any([is_left[name][start : start + size] for name in names], axis=0)
                    ).tolist()
                    own = (*entropy, *self.points[key].entropy, number)
                    yield Task(key, own, start + left[0], slice(left[0], left[-1] + 1), tuple(names))

    def run(self, count: int, entropy: tuple[int, ...], level: float, progress_bar: bool) -> None:
        tasks, total = self._tasks(count, entropy), count * len(self.batch_sizes)
        left = sum(task.wanted.stop - task.wanted.start for task in self._tasks(count, entropy))
        finished = (
            run_here(tasks, self.cell, self.rules, level)
            if self.client is None
            else run_on_cluster(self.client, tasks, self._recipe, level)
        )
        bar = tqdm(
            total=total, initial=total - left, delay=2, disable=not progress_bar, leave=False, unit=" replicates"
        )
        try:
            with bar, contextlib.closing(finished):
                for task, result in finished:
                    for name, outcomes in result.items():
                        if isinstance(outcomes, Exception):
                            self._fail(task.cell, name, outcomes)
                        else:
                            self.store.add(task.cell, name, task.start, outcomes)
                    self.store.save()
                    bar.update(task.wanted.stop - task.wanted.start)
        finally:
            self.store.save(now=True)


class _NotAScenario(Exception):
    pass
