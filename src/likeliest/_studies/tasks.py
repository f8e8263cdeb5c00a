"""Pieces of a study, run in this process or on a Dask cluster."""

import contextlib
import functools
import itertools
import math
import pickle
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

from likeliest._simulation.cell import Cell
from likeliest._simulation.fingerprint import fingerprint, is_same
from likeliest._simulation.outcomes import Outcomes, Rule, StudyBatch

_IN_FLIGHT_FOR_EACH_THREAD = 4
_FIRST_PIECE, _SECONDS_FOR_A_PIECE = 8, 1.0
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
    fingerprint: list[float]


class Failure(NamedTuple):
    text: str
    error: Any

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(f"{type(error).__name__}: {str(error).rstrip('.')}", error)


Result = dict[str, Outcomes | Failure]
Finished = Generator[tuple[Task, str, Outcomes | Failure], None, None]


def _run(cell: Callable[[], Cell], task: Task, rule: Callable[[str], Rule], level: float) -> Result:
    """A criterion that fails does so alone."""
    batch = functools.cache(lambda: StudyBatch(cell(), task.entropy, task.wanted))
    result: Result = {}
    for name in task.criteria:
        try:
            result[name] = batch().judge(rule(name), level)
        except Exception as error:
            result[name] = Failure.of(error)
    return result


def run_here(
    tasks: Iterable[Task], cells: Callable[[str], Cell], rules: dict[str, Rule], level: float, in_pieces: bool
) -> Finished:
    """In pieces, a slow batch can be saved as it goes. They grow while they are quick, or growing costs little."""
    for key, own in itertools.groupby(tasks, lambda task: task.cell):
        size, at_last_size = _FIRST_PIECE if in_pieces else 2**31, math.inf
        for task in own:
            first, names = task.wanted.start, list(task.criteria)
            while first < task.wanted.stop and names:
                wanted, started = slice(first, min(first + size, task.wanted.stop)), time.monotonic()
                piece = Task(key, task.entropy, task.start + first - task.wanted.start, wanted, tuple(names))
                result = _run(functools.partial(cells, key), piece, rules.__getitem__, level)
                seconds = max(time.monotonic() - started, 1e-3)
                if wanted.stop == first + size and seconds < max(_SECONDS_FOR_A_PIECE / 2, 1.5 * at_last_size):
                    size, at_last_size = size * max(2, int(_SECONDS_FOR_A_PIECE / seconds)), seconds
                for name, outcomes in result.items():
                    yield (task if isinstance(outcomes, Failure) else piece), name, outcomes
                first, names = wanted.stop, [name for name in names if isinstance(result[name], Outcomes)]


@functools.lru_cache(maxsize=1)
def _unpack(packed: bytes) -> Cell:
    recipe, _ = pickle.loads(packed)
    cell = Cell(recipe.scenario(**recipe.arguments))
    if not is_same(fingerprint(cell), recipe.fingerprint):
        raise ValueError(
            "The scenario has other laws on a worker than in this process. Give the workers the same modules and "
            "package versions, seed anything random in the scenario function, and do not change a module's globals"
        )
    return cell


def _run_packed(recipe: bytes, rules: dict[str, bytes], task: Task, level: float) -> Result:
    """Users' objects are unpickled here, once importing this module has turned on 64-bit mode."""
    with _LOCK:
        result = _run(lambda: _unpack(recipe), task, lambda name: pickle.loads(rules[name]), level)
    return {name: _packed_failure(own) if isinstance(own, Failure) else own for name, own in result.items()}


def _packed_failure(failure: Failure) -> Failure:
    """With only text and bytes in it, since an exception may not survive the journey."""
    import cloudpickle

    packed = b""
    with contextlib.suppress(Exception):
        packed = cloudpickle.dumps(failure.error)
    return Failure(failure.text, (packed, "".join(traceback.format_exception(failure.error))))


def _unpacked_failure(failure: Failure) -> Failure:
    (packed, trace), error = failure.error, RuntimeError(failure.text)
    with contextlib.suppress(Exception):
        error = pickle.loads(packed)
    error.add_note(f"On the worker:\n{trace}")
    return Failure(failure.text, error)


def run_on_cluster(
    client: Any, tasks: Iterable[Task], recipes: Callable[[str], Recipe], rules: dict[str, Rule], level: float
) -> Finished:
    """Dask runs a dead worker's tasks again elsewhere. Only a few are sent at a time, so memory stays bounded."""
    import cloudpickle
    from distributed import as_completed

    study = uuid.uuid4().hex  # a worker must not take a cell from an earlier study, whose globals may have differed
    pack = functools.lru_cache(maxsize=1)(lambda cell: cloudpickle.dumps((recipes(cell), study)))
    packed_rules = {name: cloudpickle.dumps(rule) for name, rule in rules.items()}
    waiting, running, finished = iter(tasks), dict[Any, Task](), as_completed(loop=client.loop)

    suspects: list[Task] = []  # Dask blames every task that a dying worker held, so each is tried again alone
    is_alone = False

    def send() -> None:
        nonlocal is_alone
        room = _IN_FLIGHT_FOR_EACH_THREAD * max(sum(client.nthreads().values()), 2) - len(running)
        is_alone = bool(suspects) and not running
        for task in [suspects.pop(0)] if is_alone else [] if suspects else itertools.islice(waiting, max(room, 0)):
            work = functools.partial(_run_packed, pack(task.cell), packed_rules, task, level)
            future = client.submit(work, key=f"likeliest-{uuid.uuid4().hex}")
            running[future] = task
            finished.add(future)

    try:
        send()
        for future in finished:
            task = running.pop(future)
            try:
                result = future.result()
            except Exception as error:
                result = dict.fromkeys(task.criteria if is_alone else (), _packed_failure(Failure.of(error)))
                suspects += [task._replace(criteria=(name,)) for name in task.criteria if name not in result]
            for name, own in result.items():
                yield task, name, _unpacked_failure(own) if isinstance(own, Failure) else own
            send()
    finally:
        client.cancel(list(running))
