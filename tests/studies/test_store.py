import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import cloudpickle
import dask
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr

import likeliest as lk
from likeliest._simulation.cell import Cell
from likeliest._simulation.fingerprint import fingerprint, is_same
from likeliest._studies import file, tasks
from likeliest._studies.series import Series
from likeliest._studies.store import Store

GRID = {"n": [5, 10, 20]}


def scenario(n, gap=0.7):
    return lk.Scenario(dist.Normal(0, 1), {"near": dist.Normal(0, 1), "far": dist.Normal(gap, 1)}, n)


@pytest.fixture(scope="module")
def unbroken():
    return lk.experiment(scenario, GRID, 600)


@pytest.fixture
def judged(monkeypatch):
    """The number of replicates in each call of a criterion, replays included."""
    counts, judge = [], tasks.StudyBatch.judge

    def counting(batch, *arguments):
        counts.append(batch.wanted.stop - batch.wanted.start)
        return judge(batch, *arguments)

    monkeypatch.setattr(tasks.StudyBatch, "judge", counting)
    return counts


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_refused(folder, message="holds a different study", **call):
    before = files_in(folder)
    with pytest.raises(ValueError, match=message):
        lk.experiment(**call, store=folder)
    assert files_in(folder) == before


KILLED_WHILE_SAVING = """
import os, signal, sys, likeliest as lk, numpyro.distributions as dist
from likeliest._studies import store
store._TIME_SHARE, saves = float("inf"), iter(range(4))
os.fsync = lambda file: next(saves, None) is None and os.kill(os.getpid(), signal.SIGKILL)
laws = {"near": dist.Normal(0, 1), "far": dist.Normal(0.7, 1)}
lk.experiment(lambda n: lk.Scenario(dist.Normal(0, 1), laws, n), {"n": [5, 10, 20]}, 600, store=sys.argv[1])
"""


@pytest.mark.slow
def test_a_killed_run_carries_on_to_the_same_numbers(tmp_path, unbroken):
    path = tmp_path / "study.nc"
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, path]).returncode == -signal.SIGKILL
    kept = int(lk.load_study(path)["num_replicates"].sum())
    assert 0 < kept < 1800
    assert lk.experiment(scenario, GRID, 600, store=path).identical(unbroken)
    assert list(files_in(tmp_path)) == ["study.nc"]


def test_more_replicates_cells_and_criteria_reuse_what_is_there(tmp_path, unbroken, judged):
    lk.experiment(scenario, {"n": [10]}, 100, store=tmp_path)
    lk.experiment(scenario, {"n": [5]}, 100, store=tmp_path)
    assert lk.experiment(scenario, GRID, 600, store=tmp_path).identical(unbroken)
    assert lk.experiment(scenario, GRID, 50, store=tmp_path).identical(lk.experiment(scenario, GRID, 50))
    judged.clear()
    lk.experiment(scenario, GRID, 600, ["evidence", "predictive"], store=tmp_path)
    assert 3 * 75 <= sum(judged) - 1800 <= 3 * (75 + 25)


def test_slow_work_is_saved_within_its_batch_and_while_a_later_call_blocks(tmp_path, monkeypatch):
    fsync, calls, seen = os.fsync, [], []
    monkeypatch.setattr(os, "fsync", lambda file: time.sleep(0.2) or fsync(file))  # a slow disk delays the next save
    monkeypatch.setattr(tasks, "_SECONDS_FOR_A_PIECE", 0)

    def blocking(samples, hypothesis):
        calls.append(1)
        time.sleep(1.8 * (len(calls) == 25))
        seen.extend(lk.load_study(tmp_path)["num_replicates"].item() for _ in range(len(calls) == 25))
        return "near"

    lk.experiment(scenario, {"n": [5]}, 30, blocking, store=tmp_path)
    assert seen == [24]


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
        {"criteria": {"first": lambda samples, hypothesis: "far"}, "grid": {"n": [77]}},
        {"criteria": {"first": lambda samples, hypothesis: 1 / 0}},
        {"criteria": {"first": "predictive"}},
    ],
)
def test_the_store_of_a_different_study_is_refused_and_left_alone(tmp_path, change):
    call = {"scenario": scenario, "grid": {"n": [5]}, "num_replicates": 20, "criteria": first}
    lk.experiment(**call, store=tmp_path)
    assert_refused(tmp_path, **call | change)


@pytest.mark.parametrize("count", [10, 1000, 1200])
@pytest.mark.parametrize(
    "edited",
    [
        lambda n, gap: "far",
        lambda n, gap: "near",  # mends only the few replicates that were wrong
        lambda n, gap: "far" if n == 10 or gap < -0.8 else "near",  # changes only the second cell
    ],
)
def test_an_edited_helper_is_caught_whatever_is_asked_for(tmp_path, edited, count):
    helpers = types.SimpleNamespace(choose=lambda n, gap: "far" if gap < -0.8 else "near")

    def criterion(samples, hypothesis):
        return helpers.choose(len(samples["far"]), samples["far"].mean() - samples["near"].mean())

    call = {"scenario": scenario, "grid": {"n": [5, 10]}, "criteria": criterion}
    assert 0 < lk.experiment(**call, num_replicates=1000, store=tmp_path)["risk"].max() < 0.03
    helpers.choose = edited
    assert_refused(tmp_path, "come out differently", **call, num_replicates=count)


def test_a_criterion_is_vouched_for_even_if_it_is_new_to_every_cell_of_the_grid(tmp_path):
    lk.experiment(scenario, {"n": [5, 10]}, 20, store=tmp_path)
    lk.experiment(scenario, {"n": [5]}, 20, first, store=tmp_path)
    edited = {"first": lambda samples, hypothesis: "far"}
    assert_refused(tmp_path, scenario=scenario, grid={"n": [10]}, num_replicates=20, criteria=edited)


def test_a_criterion_rewritten_to_the_same_effect_carries_on_and_a_random_one_does_not(tmp_path):
    log, rng = [], np.random.default_rng(0)
    lk.experiment(scenario, {"n": [5]}, 20, first, store=tmp_path)
    same = {"first": lambda samples, hypothesis: log.append(1) or next(iter(samples))}
    assert lk.experiment(scenario, {"n": [5]}, 30, same, store=tmp_path)["num_replicates"].item() == 30
    call = {"scenario": scenario, "grid": {"n": [5]}, "num_replicates": 50}
    call["criteria"] = {"coin": lambda samples, hypothesis: str(rng.choice(list(samples)))}
    lk.experiment(**call, store=tmp_path)
    assert_refused(tmp_path, "seed it from its samples", **call)


def test_a_replay_sees_other_scores_and_other_best_candidates_behind_the_same_picks(tmp_path):
    def clear(n):
        return scenario(n, 9.0)

    def scaled(scale):
        return {"own": lambda samples, hypothesis: lk.assign(samples, dist.Normal(0, scale))}

    def narrow(n):
        return lk.Scenario(dist.Normal(), [dist.Normal(0, 0.3), dist.Normal(), dist.Normal(3)], n)

    def worst(samples, hypothesis):
        return 2

    for name, made, old, new in [("a", clear, scaled(1), scaled(2)), ("b", narrow, [worst], [(worst, "kl")])]:
        lk.experiment(made, {"n": [5]}, 3, old, store=tmp_path / name / "study.nc")
        assert_refused(tmp_path / name, scenario=made, grid={"n": [5]}, num_replicates=3, criteria=new)


@pytest.mark.parametrize("common", [2, 300])
def test_a_hypothesis_changed_only_where_the_candidates_rarely_go_is_refused(tmp_path, common):
    def with_tail(*tail):
        head = np.linspace(2, 1, common) / np.linspace(2, 1, common).sum()
        candidates = [dist.Categorical(np.r_[own * (1 - 2e-7), 1e-7, 1e-7]) for own in (head, head[::-1])]
        return lambda n: lk.Scenario(dist.Categorical(np.r_[0.9 * head, tail]), candidates, n)

    lk.experiment(with_tail(0.09, 0.01), {"n": [5]}, 20, store=tmp_path)
    assert_refused(tmp_path, scenario=with_tail(0.0001, 0.0999), grid={"n": [5]}, num_replicates=20)


def test_a_refusal_names_the_libraries_that_have_changed(tmp_path, monkeypatch):
    lk.experiment(scenario, {"n": [5]}, 20, store=tmp_path)
    stored = file.read(tmp_path / "study.nc")
    file.write(tmp_path / "study.nc", stored._replace(versions=stored.versions | {"likeliest": "0.0.1"}))
    monkeypatch.setattr(tasks.StudyBatch, "seed", lambda batch, purpose: [7, *batch.entropy])
    message = "libraries have changed.*made with likeliest 0.0.1"
    assert_refused(tmp_path, message, scenario=scenario, grid={"n": [5]}, num_replicates=20)


def location(x=None):
    numpyro.sample("x", dist.Normal(numpyro.sample("loc", dist.Normal(0, 2)), 1), obs=x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hypothesis", "reference"), [(dist.Normal(), None), (location, None), (location, (dist.Normal(), 8))]
)
def test_criteria_replay_alike_in_any_part_of_a_batch(tmp_path, hypothesis, reference):
    def made(n):
        return lk.Scenario(hypothesis, [dist.Normal(), dist.Normal(1.5)], [n, n + 2], reference)

    criteria = ["predictive", "posterior", "evidence", "energy", "kl", "ks"]
    in_pieces, replayed_whole = (lk.experiment(made, {"n": [6]}, 12, criteria, store=tmp_path) for _ in range(2))
    assert in_pieces.identical(replayed_whole)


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


def test_damage_anywhere_in_the_file_is_seen(tmp_path):
    content, path = Path(__file__).with_name("format_2.nc").read_bytes(), tmp_path / "study.nc"
    places = [*range(100), *range(100, len(content), 97)]
    flipped = [content[:at] + bytes([content[at] ^ 3]) + content[at + 1 :] for at in places]
    zeroed = [content[:at] + bytes(len(content[at : at + 4096])) + content[at + 4096 :] for at in (0, 4096)]
    for damaged in [*flipped, *zeroed, content[:-4], content[:50], content + b"more"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            lk.load_study(path)
    assert_refused(tmp_path, "damaged", scenario=scenario, grid=GRID)


@pytest.mark.parametrize("name", ["study.gz", "study.zarr", "st[u]dy"])
def test_a_store_keeps_its_name_its_permissions_and_a_link_to_it(tmp_path, name):
    path, link = tmp_path / name, tmp_path / "link"
    link.symlink_to(path)
    lk.experiment(scenario, {"n": [5]}, 10, store=path)
    path.chmod(0o600)
    study = lk.experiment(scenario, {"n": [5]}, 20, store=link)
    assert lk.load_study(path).identical(study)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)


def test_runs_that_save_at_the_same_moment_lose_nothing(tmp_path, monkeypatch):
    lk.experiment(scenario, {"n": [5]}, 10, store=tmp_path)
    stored, fsync = file.read(tmp_path / "study.nc"), os.fsync
    (((cell, _), series),) = stored.series.items()
    monkeypatch.setattr(os, "fsync", lambda file: time.sleep(0.02) or fsync(file))

    def add(store, name):
        store.series[cell, name] = Series(series.about)
        store.add(cell, name, 0, series.outcomes)

    runs = [threading.Thread(target=add, args=(Store(tmp_path, stored.settings, {}), name)) for name in "abcde"]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, runs))
    assert sorted(lk.load_study(tmp_path)["criterion"].to_numpy()) == [*"abcde", "predictive"]


def test_a_run_with_other_code_that_saves_first_is_not_mixed_in(tmp_path):
    def overtaken(samples, hypothesis):
        lk.experiment(scenario, {"n": [5]}, 3, first, store=tmp_path)
        return "far"

    with pytest.raises(ValueError, match="another run has saved other outcomes"):
        lk.experiment(scenario, {"n": [5]}, 5, {"first": overtaken}, store=tmp_path)
    assert lk.load_study(tmp_path)["risk"].item() == 0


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
    assert sum(judged) <= 1800 + 2 * (75 + 25)


@pytest.mark.parametrize("number", [1, 2])
def test_a_store_of_each_format_loads_whole(number):
    path = Path(__file__).with_name(f"format_{number}.nc")
    study, raw = lk.load_study(path).squeeze(), xr.load_dataset(path)
    assert (raw.attrs["format_version"], study["n"].to_numpy().tolist()) == (number, [5, 10])
    for name, field in [("risk", "wrong"), ("coverage", "covered")]:
        assert study[name].to_numpy() == pytest.approx(raw[field].to_numpy().reshape(2, 300).mean(1))
    assert all(variable.notnull().all() for variable in study.values())


def test_a_store_of_format_1_is_not_added_to(tmp_path):
    shutil.copy(Path(__file__).with_name("format_1.nc"), tmp_path / "study.nc")
    assert_refused(tmp_path, "earlier release.*name another file", scenario=scenario, grid=GRID)


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # the workers cannot import this file
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(**settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_a_criterion_fails_on_a_cluster_as_it_does_here(tmp_path, client):
    class Awkward(Exception):
        def __init__(self, what, where):  # pickle cannot rebuild it from its args
            super().__init__(f"{what} at {where}")

    def failing(error):
        def criterion(samples, hypothesis):
            if samples["near"][0] > 2.9:
                raise error()
            return "near"

        return criterion

    def locked():
        error = KeyError("held")
        error.lock = threading.Lock()
        return error

    for error in (ZeroDivisionError, locked, lambda: Awkward("stuck", 3)):
        caught = []
        for where in (None, client):
            with pytest.raises(lk.StudyError) as raised:
                lk.experiment(scenario, {"n": [5]}, 3000, [failing(error), "predictive"], client=where)
            caught.append(raised.value)
        assert str(caught[0]) == str(caught[1])
        assert caught[0].study.identical(caught[1].study)
        assert caught[1].study["num_replicates"].sel(criterion="predictive").item() == 3000
    stored = [lk.experiment(scenario, GRID, count, client=client, store=tmp_path) for count in (100, 300)]
    assert stored[1].identical(lk.experiment(scenario, GRID, 300))


@pytest.mark.slow
def test_a_cluster_gives_the_same_numbers_even_if_a_worker_dies(tmp_path, unbroken, client):
    marker, here = tmp_path / "died", os.getpid()

    def nearest_mean(samples, hypothesis):  # local, like a function in a notebook, so it is sent by value
        if os.getpid() != here and len(samples["near"]) == 10 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return min(samples, key=lambda label: abs(samples[label].mean()))

    study = lk.experiment(scenario, GRID, 600, ["predictive", nearest_mean], client=client)
    with pytest.raises(lk.StudyError, match="other laws on a worker"):
        lk.experiment(lambda n: scenario(n, float(os.getpid() == here)), {"n": [5]}, 10, client=client)
    assert marker.exists()
    assert study.identical(lk.experiment(scenario, GRID, 600, ["predictive", nearest_mean]))
    assert study["risk"].sel(criterion=["predictive"]).to_numpy().tolist() == unbroken["risk"].to_numpy().tolist()


@pytest.mark.slow
def test_a_criterion_that_kills_its_workers_is_the_only_one_blamed(client):
    def fatal(samples, hypothesis):
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(lk.StudyError, match="criterion 'fatal'") as caught:
        lk.experiment(scenario, {"n": [5]}, 10, ["predictive", fatal], client=client)
    assert caught.value.study["num_replicates"].to_numpy().tolist() == [[10, 0]]
