"""A simulation study: every criterion, on the same random samples, in every cell of a grid."""

import collections
import contextlib
import functools
import inspect
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from likeliest._simulation.outcomes import Rule
from likeliest._simulation.scenario import Scenario
from likeliest._studies.file import Contents
from likeliest._studies.grid import Point, read_criteria, read_grid
from likeliest._studies.series import Series
from likeliest._studies.store import Store
from likeliest._studies.summary import summarise
from likeliest._studies.tasks import Failure, Finished, Recipe, Task, run_here, run_on_cluster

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
        Criteria as in :func:`assign`, or functions ``f(samples, hypothesis)`` that return a
        label or an :class:`Assignment`; or a mapping from names to either. A function aims at the best candidates of
        ``"predictive"``, and a pair such as ``(f, "energy")`` at those of another criterion.
    seed
        An int or a JAX key. A replicate depends only on the seed, its cell's labels and its own number.
    store
        The path of a file in which finished work is saved. The same call carries on from it, and one with more
        replicates, cells or criteria adds to it. Some stored replicates are first run again, and the store is refused
        if they come out differently.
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
    versions = {name: version(name) for name in ("likeliest", "numpyro", "jax", "numpy", "scipy")}
    outcomes = Store(store, {"seed": recorded, "axes": sorted(axes), "level": level}, versions)
    study = _Study(scenario, points, rules, outcomes, client, entropy)
    study.replay()
    study.run(count, progress_bar)
    result = summarise(Contents(outcomes.settings, versions, study.finished()), axes, list(rules), count)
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
        self,
        scenario: Callable[..., Scenario],
        points: list[Point],
        rules: dict[str, Rule],
        store: Store,
        client: Any,
        entropy: tuple[int, ...],
    ) -> None:
        try:
            inspect.signature(scenario).bind(**points[0].arguments)
        except TypeError as error:
            names = ", ".join(points[0].arguments)
            raise TypeError(
                f"scenario must be a function that takes the grid's axes ({names}) by name: {error}."
            ) from None
        self.points, self.rules, self.store = {point.key: point for point in points}, rules, store
        self._make, self.client, self.entropy = scenario, client, entropy
        self.failures: dict[tuple[str, str | None], tuple[int, Failure]] = {}
        """By cell and criterion, with the replicate at which it stopped."""
        self.abouts: dict[str, dict[str, Any]] = {}
        self.batch_sizes: dict[str, int] = {}
        # A scenario's laws may read a global that the function sets, so each is made again just before it is used.
        self.cell = functools.lru_cache(maxsize=1)(lambda key: Cell(self._scenario(self.points[key])))
        for key in self.points:
            try:
                self._read_cell(key)
            except _NotAScenario as error:
                raise TypeError(str(error)) from None
            except Exception as error:
                self._fail(key, None, 0, Failure.of(error))
        self.sound = list(self.abouts)
        """The grid's cells, but for those that could not be read."""

    def _scenario(self, point: Point) -> Scenario:
        made = self._make(**point.arguments)
        if not isinstance(made, Scenario):
            raise _NotAScenario(
                f"For {point}, the scenario function returned {made!r:.60}. It must return an lk.Scenario."
            )
        return made

    def _read_cell(self, key: str) -> None:
        cell = self.cell(key)
        self.batch_sizes[key] = cell.batch_size
        self.abouts[key] = {
            "labels": self.points[key].labels,
            "candidates": [label if isinstance(label, int | float | str) else str(label) for label in cell.labels],
            "fingerprint": fingerprint(cell) if self.store.path or self.client else [],
        }

    def _read_one_of(self, stored: list[tuple[str, str]]) -> None:
        """Something must vouch for stored work that is added to, so read a cell of it even if the grid has none."""
        if not stored or any(key in self.abouts for key, _ in stored):
            return
        values = {
            (name, point.labels[name]): point.arguments[name] for point in self.points.values() for name in point.labels
        }
        key, labels = stored[0][0], self.store.series[stored[0]].about["labels"]
        self.points[key] = Point(labels, {name: values.get((name, label), label) for name, label in labels.items()})
        try:
            self._read_cell(key)
        except Exception as error:
            reason = f"the grids share no cell, and this scenario fails on the stored cell {self.points[key]}"
            raise self.store.refusal(reason) from error

    def replay(self) -> None:
        """Refuse the store unless its laws are these, and some of its replicates come out the same again."""
        stored = self.store.series
        if not stored or not self.sound:
            return
        for name in self.rules:
            self._read_one_of([pair for pair in stored if pair[1] == name])
        self._read_one_of(list(stored))
        self.store.check_cells(self.abouts)
        chosen = (
            (key, {n: stored[key, n].to_replay() for n in self.rules if (key, n) in stored}) for key in self.abouts
        )
        with contextlib.closing(self._carry_out(self._tasks(chosen), in_pieces=False)) as finished:
            for task, name, outcomes in finished:
                subject = f"replicates of {name!r} that it holds for the cell {self.points[task.cell]}"
                if isinstance(outcomes, Failure):
                    raise self.store.refusal(f"{subject} now fail ({outcomes.text})") from outcomes.error
                if not stored[task.cell, name].agrees(task.start, outcomes):
                    raise self.store.refusal(
                        f"{subject} now come out differently. The criterion, the scenario or the library has changed, "
                        "or the criterion is random, in which case seed it from its samples"
                    )

    def run(self, count: int, progress_bar: bool) -> None:
        left = {
            key: {
                name: ~self.store.series.setdefault((key, name), Series(self.abouts[key])).is_done(count)
                for name in self.rules
            }
            for key in self.sound
        }
        total = sum(int(mask.sum()) for masks in left.values() for mask in masks.values())
        bar = tqdm(total=total, delay=2, disable=not progress_bar, leave=False, unit=" choices")
        finished = self._carry_out(self._tasks(left.items()), in_pieces=bool(self.store.path))
        with self.store.saving(), bar, contextlib.closing(finished):
            for task, name, outcomes in finished:
                if isinstance(outcomes, Failure):
                    self._fail(task.cell, name, task.start, outcomes)
                else:
                    self.store.add(task.cell, name, task.start, outcomes)
                    bar.update(len(outcomes.picked))

    def _tasks(self, chosen: Iterable[tuple[str, dict[str, np.ndarray]]]) -> Iterator[Task]:
        """From a mask of replicates for each cell and criterion. Criteria that need the same ones share a task."""
        for key, masks in chosen:
            size, spans = self.batch_sizes[key], collections.defaultdict(list)
            for name, mask in masks.items():
                changes = np.flatnonzero(np.diff(mask, prepend=False, append=False))
                edges = np.union1d(changes, np.arange(0, len(mask), size)).tolist()
                for start, stop in itertools.pairwise(edges):
                    if mask[start]:
                        spans[start, stop].append(name)
            for (start, stop), names in sorted(spans.items()):
                if alive := tuple(name for name in names if (key, name) not in self.failures):
                    number, first = divmod(start, size)
                    entropy = (*self.entropy, *self.points[key].entropy, number)
                    yield Task(key, entropy, start, slice(first, first + stop - start), alive)

    def _carry_out(self, tasks: Iterable[Task], in_pieces: bool) -> Finished:
        def recipe(key: str) -> Recipe:
            return Recipe(self._make, self.points[key].arguments, self.abouts[key]["fingerprint"])

        level = self.store.settings["level"]
        if self.client is None:
            return run_here(tasks, self.cell, self.rules, level, in_pieces)
        return run_on_cluster(self.client, tasks, recipe, self.rules, level)

    def _fail(self, key: str, criterion: str | None, start: int, failure: Failure) -> None:
        if not self.failures and len(self.points) > 1:
            warnings.warn(f"The cell {self.points[key]} failed ({failure.text}). The other cells go on.", stacklevel=4)
        if start < self.failures.get((key, criterion), (np.inf,))[0]:
            self.failures[key, criterion] = start, failure

    def finished(self) -> dict[tuple[str, str], Series]:
        """A criterion that failed counts up to its first failure, however far a cluster had run ahead."""
        found = {(key, name): self.store.series[key, name] for key in self.sound for name in self.rules}
        for pair, series in found.items():
            if pair in self.failures:
                found[pair] = Series(series.about, series.first(self.failures[pair][0]))
        return found

    def error(self, result: xr.Dataset) -> StudyError:
        failed = [pair for pair in itertools.product(self.points, [None, *self.rules]) if pair in self.failures]
        (key, criterion), (_, failure) = failed[0], self.failures[failed[0]]
        cells = list(dict.fromkeys(cell for cell, _ in failed))
        more = f" {len(cells) - 1} more failed too, such as {self.points[cells[1]]}." if cells[1:] else ""
        error = StudyError(
            f"The cell {self.points[key]} failed{f' under the criterion {criterion!r}' * bool(criterion)}: "
            f"{failure.text}.{more} "
            f"What finished is in this error's attribute 'study'{' and in the store' * bool(self.store.path)}."
        )
        error.study, error.__cause__ = result, failure.error
        return error


class _NotAScenario(Exception):
    pass
