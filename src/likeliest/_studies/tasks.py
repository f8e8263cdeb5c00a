"""Pieces of a study, run in this process or on a Dask cluster."""

import functools
import itertools
import threading
import uuid
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

from likeliest._simulation.batch import Batch
from likeliest._simulation.cell import Cell
from likeliest._simulation.fingerprint import fingerprint, is_same
from likeliest._simulation.rules import Outcomes, Rule, judge

_IN_FLIGHT_FOR_EACH_THREAD = 4
_LOCK = threading.Lock()  # NumPyro's stack of handlers is shared by all of a process's threads


class Task(NamedTuple):
    """Some replicates of one batch."""

    cell: str
    entropy: tuple[int, ...]
    start: int
    """The number of the first replicate in the whole cell."""
    wanted: slice
    criteria: tuple[str, ...]


class Recipe(NamedTuple):
    """All that a worker needs to make a cell, and to check that it has made the right one."""

    scenario: Callable[..., Any]
    arguments: dict[str, Any]
    rules: dict[str, Rule]
    fingerprint: list[float]


Result = dict[str, Outcomes | Exception]
Finished = Generator[tuple[Task, Result], None, None]


def _run(cell: Cell, task: Task, rules: dict[str, Rule], level: float) -> Result:
    """A criterion that fails gives its error in place of its outcomes."""
    batch = functools.cache(lambda: Batch(cell, task.entropy, task.wanted))
    result: Result = {}
    for name in task.criteria:
        try:
            result[name] = judge(batch(), rules[name], level)
        except Exception as error:
            result[name] = error
    return result


def run_here(tasks: Iterable[Task], cells: Callable[[str], Cell], rules: dict[str, Rule], level: float) -> Finished:
    for task in tasks:
        yield task, _run(cells(task.cell), task, rules, level)


@functools.lru_cache(maxsize=1)
def _unpack(packed: bytes) -> tuple[Cell, dict[str, Rule]]:
    import cloudpickle

    recipe, _ = cloudpickle.loads(packed)
    cell = Cell(recipe.scenario(**recipe.arguments))
    if not is_same(fingerprint(cell), recipe.fingerprint):
        raise ValueError(
            "The scenario has other laws on a worker than in this process. Give the workers the same modules and "
            "package versions, seed anything random in the scenario function, and do not change a module's globals"
        )
    return cell, recipe.rules


def _run_packed(packed: bytes, task: Task, level: float) -> Result:
    """The scenario is unpickled here, once importing this module has turned on 64-bit mode."""
    with _LOCK:
        cell, rules = _unpack(packed)
        return _run(cell, task, rules, level)


def run_on_cluster(client: Any, tasks: Iterable[Task], recipes: Callable[[str], Recipe], level: float) -> Finished:
    """Dask runs a dead worker's tasks again elsewhere. Only a few are sent at a time, so memory stays bounded."""
    import cloudpickle
    from distributed import as_completed

    study = uuid.uuid4().hex  # a worker must not take a cell from an earlier study, whose globals may have differed
    pack = functools.lru_cache(maxsize=1)(lambda cell: cloudpickle.dumps((recipes(cell), study)))
    waiting, running, finished = iter(tasks), dict[Any, Task](), as_completed(loop=client.loop)

    def send() -> None:
        room = _IN_FLIGHT_FOR_EACH_THREAD * max(sum(client.nthreads().values()), 2) - len(running)
        for task in itertools.islice(waiting, max(room, 0)):
            future = client.submit(
                functools.partial(_run_packed, pack(task.cell), task, level), key=f"likeliest-{uuid.uuid4().hex}"
            )
            running[future] = task
            finished.add(future)

    try:
        send()
        for future in finished:
            task = running.pop(future)
            try:
                result = future.result()
            except Exception as error:  # the task has killed several workers, or could not be unpickled
                result = dict.fromkeys(task.criteria, error)
            send()
            yield task, result
    finally:
        client.cancel(list(running))
