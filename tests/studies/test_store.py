import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr

import likeliest as lk
from likeliest._simulation.cell import Cell
from likeliest._simulation.fingerprint import fingerprint, is_same
from likeliest._simulation.rules import Rule
from likeliest._studies import tasks
from likeliest._studies.identity import describe

GRID = {"n": [5, 10, 20]}


def scenario(n, gap=0.7):
    return lk.Scenario(dist.Normal(0, 1), {"near": dist.Normal(0, 1), "far": dist.Normal(gap, 1)}, n)


@pytest.fixture(scope="module")
def unbroken():
    return lk.experiment(scenario, GRID, 600)


@pytest.fixture
def judged(monkeypatch):
    """The number of replicates in each call of a criterion."""
    counts, judge = [], tasks.judge

    def counting(batch, *arguments):
        counts.append(batch.wanted.stop - batch.wanted.start)
        return judge(batch, *arguments)

    monkeypatch.setattr(tasks, "judge", counting)
    return counts


KILLED_WHILE_SAVING = """
import os, signal, sys, likeliest as lk, numpyro.distributions as dist
from likeliest._studies import store
store._TIME_SHARE, saves = float("inf"), iter(range(4))
os.fsync = lambda file: next(saves, None) is None and os.kill(os.getpid(), signal.SIGKILL)
laws = {"near": dist.Normal(0, 1), "far": dist.Normal(0.7, 1)}
lk.experiment(lambda n: lk.Scenario(dist.Normal(0, 1), laws, n), {"n": [5, 10, 20]}, 600, store=sys.argv[1])
"""


def test_a_killed_run_carries_on_to_the_same_numbers(tmp_path, unbroken, judged):
    path = tmp_path / "study.nc"
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, path]).returncode == -signal.SIGKILL
    assert lk.load_study(path)["num_replicates"].to_numpy().ravel().tolist() == [600, 256]
    assert lk.experiment(scenario, GRID, 600, store=path).identical(unbroken)
    assert sum(judged) == 1800 - 856
    assert xr.load_dataset(path).attrs["format_version"] == 1


def test_more_replicates_cells_and_criteria_reuse_what_is_there(tmp_path, unbroken, judged):
    lk.experiment(scenario, {"n": [10]}, 100, store=tmp_path)
    lk.experiment(scenario, {"n": [5]}, 100, store=tmp_path)
    assert lk.experiment(scenario, GRID, 600, store=tmp_path).identical(unbroken)
    assert lk.experiment(scenario, GRID, 50, store=tmp_path).identical(lk.experiment(scenario, GRID, 50))
    lk.experiment(scenario, GRID, 10, ["evidence", "predictive"], store=tmp_path)
    assert sum(judged) == 1800 + 150 + 30


def first(samples, hypothesis):
    return "near"


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"level": 0.9},
        {"grid": {"n": [5], "gap": [0.7]}},
        {"scenario": lambda n: scenario(n, 0.7001)},
        {"scenario": lambda n: scenario(n, 0.8), "grid": {"n": [77]}},
        {"scenario": lambda n: scenario(n + 1)},
        {"scenario": lambda n: lk.Scenario(dist.Normal(0, 2), scenario(n).candidates, n)},
        {"criteria": {"first": lambda samples, hypothesis: "far"}},
    ],
)
def test_the_store_of_a_different_study_is_refused_and_left_alone(tmp_path, change):
    call = {"scenario": scenario, "grid": {"n": [5]}, "num_replicates": 20, "criteria": first, "store": tmp_path}
    lk.experiment(**call)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="holds a different study"):
        lk.experiment(**call | change)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_function_is_known_by_its_inner_code_and_the_values_that_it_reads():
    def weighted(weights, log):
        return lambda samples, hypothesis: log.append(1) or min(samples, key=lambda label: weights[label])

    functions = [
        lambda samples, hypothesis: min(samples, key=lambda label: samples[label].mean()),
        lambda samples, hypothesis: min(samples, key=lambda label: samples[label].std()),
        lambda samples, hypothesis: min(samples, key=lambda label: -samples[label].std()),
        *(weighted(weights, []) for weights in (np.array([1, 2]), np.array([2, 1]), {0: 1}, {0: 2})),
    ]
    names = [describe(Rule("predictive", function)) for function in functions]
    assert len(set(names)) == len(names)
    assert describe(Rule("predictive", weighted({0: 2}, [1, 1]))) == names[-1]


def test_a_rare_mode_is_part_of_a_laws_fingerprint():
    def of(place):
        parts = dist.Categorical(np.array([0.9999, 0.0001])), dist.Normal(np.array([0.0, place]), 1)
        return fingerprint(Cell(lk.Scenario(dist.Normal(), [dist.MixtureSameFamily(*parts), dist.Normal()], 5)))

    assert not is_same(of(20), of(60))


def test_another_kind_of_file_is_not_overwritten(tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes")
    with pytest.raises(ValueError, match="not the store of a study"):
        lk.experiment(scenario, GRID, 10, store=path)
    assert path.read_text() == "my notes"


def test_a_full_disk_loses_nothing(tmp_path, unbroken, monkeypatch):
    def full(file):
        raise OSError(28, "No space left on device")

    earlier = lk.experiment(scenario, GRID, 100, store=tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(UserWarning, match="No space left"):
        assert lk.experiment(scenario, GRID, 600, store=tmp_path).identical(unbroken)
    assert lk.load_study(tmp_path).identical(earlier)
    assert [path.name for path in tmp_path.iterdir()] == ["study.nc"]


def test_an_error_names_its_cell_and_keeps_the_others(tmp_path, unbroken, judged):
    def faulty(n):
        return scenario(n if n != 10 else 1 / 0)

    with pytest.warns(UserWarning, match="n=10"), pytest.raises(lk.StudyError, match="cell n=10 failed") as caught:
        lk.experiment(faulty, GRID, 600, store=tmp_path)
    assert caught.value.study["risk"].sel(n=[5, 20]).equals(unbroken["risk"].sel(n=[5, 20]))
    assert lk.experiment(scenario, GRID, 600, store=tmp_path).identical(unbroken)
    assert sum(judged) == 1800


def test_a_store_of_format_1_opens_and_carries_on(tmp_path, unbroken, judged):
    path = shutil.copy(Path(__file__).with_name("format_1.nc"), tmp_path)
    assert lk.load_study(path)["risk"].equals(lk.experiment(scenario, {"n": [5, 10]}, 300)["risk"])
    assert lk.experiment(scenario, GRID, 600, store=path).equals(unbroken)
    assert sum(judged) == 600 + 1800 - 600


def test_a_cluster_gives_the_same_numbers_even_if_a_worker_dies(tmp_path, unbroken):
    from distributed import Client, LocalCluster

    marker, here = tmp_path / "died", os.getpid()

    def nearest_mean(samples, hypothesis):  # local, like a function in a notebook, so it is sent by value
        if os.getpid() != here and len(samples["near"]) == 10 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return min(samples, key=lambda label: abs(samples[label].mean()))

    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        study = lk.experiment(scenario, GRID, 600, ["predictive", nearest_mean], client=client)
        with pytest.raises(lk.StudyError, match="other laws on a worker"):
            lk.experiment(lambda n: scenario(n, float(os.getpid() == here)), {"n": [5]}, 10, client=client)
    assert marker.exists()
    assert study.identical(lk.experiment(scenario, GRID, 600, ["predictive", nearest_mean]))
    assert study["risk"].sel(criterion=["predictive"]).to_numpy().tolist() == unbroken["risk"].to_numpy().tolist()
