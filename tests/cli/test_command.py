import io
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

from likeliest._cli import cache, commands
from likeliest._cli.expression import parse_distribution
from likeliest._cli.main import main
from likeliest._cli.tables import Format, read_groups

CLEAN = "lab,x\n01,1.5\n01,-0.25\nNA,0.5\nNA,0.125\nNA,1\n"
SCORES = {"01": stats.norm.logpdf([1.5, -0.25]).mean(), "NA": stats.norm.logpdf([0.5, 0.125, 1]).mean()}
ASSIGN = ["--by", "lab", "--value", "x", "--hypothesis", "Normal(0, 1)"]


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(commands, "keep_compiled_code", lambda: None)
    monkeypatch.chdir(tmp_path)

    def run(content, *arguments, command="assign"):
        (tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return main([command, "data.csv", *arguments]), *capsys.readouterr()

    return run


def scores_in(output):
    return {row["label"]: row["score"] for row in json.loads(output)["samples"]}


def test_text_json_and_plot(run, tmp_path):
    status, output, _ = run(CLEAN, *ASSIGN, "--plot", "scores.png")
    assert status == 0
    assert "typicality" in output and "Sample NA fits best" in output
    assert (tmp_path / "scores.png").read_bytes().startswith(b"\x89PNG")
    answer = json.loads(run(CLEAN, *ASSIGN, "--json")[1])
    assert list(answer) == ["best", "risk", "confidence_set", "samples"]
    assert (answer["best"], answer["confidence_set"]) == ("NA", ["01", "NA"])


def test_closest(run, tmp_path):
    status, output, _ = run(CLEAN, *ASSIGN, "--criterion", "ks", "--json", "--plot", "ecdf.svg", command="closest")
    assert (status, scores_in(output)["01"]) == (0, pytest.approx(-stats.kstest([1.5, -0.25], "norm").statistic))
    assert "cumulative probability" in (tmp_path / "ecdf.svg").read_text()


def test_the_risk_of_another_criterion(capsys):
    laws = ["--hypothesis", "Normal(0, 1)", "--candidate", "Normal(0, 0.3)", "Normal(0, 1)", "-n", "5", "--rtol", "0.3"]
    assert main(["risk", *laws, "--criterion", "ks", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["best"] == ["Normal(0, 1)"]


def test_risk_and_sample_size(run, capsys, tmp_path):
    laws = ["--hypothesis", "Normal(0, 1)", "--candidate", "Normal(loc=0, scale=1)", "--candidate", "wide=Normal(0, 2)"]
    assert main(["risk", *laws, "-n", "5", "--json", "--plot", "risk.png"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer["value"] == pytest.approx(stats.f(5, 5).sf(4), rel=0.02)
    assert list(answer["expected_scores"]) == ["Normal(loc=0, scale=1)", "wide"]
    assert (tmp_path / "risk.png").exists()
    assert main(["sample-size", *laws, "--risk", "0.01", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["n"] == next(n for n in range(1, 99) if stats.f(n, n).sf(4) < 0.01)
    # From pilots of one row each: 01 wins only with -0.25 against 0.5 or 1.
    assert json.loads(run(CLEAN, *ASSIGN, "-n", "1", "--json", command="risk")[1])["value"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--candidate", "Normal(1, 1)"], "At least two candidates"),
        (["--candidates", "Normal(1, 1)", "Normal(1, 1)"], "Two candidates are labelled"),
        (["data.csv"], "--value"),
        (["--plot", "risk.doc"], "must end in"),
    ],
)
def test_risk_refusals(run, capsys, arguments, message):
    assert main(["risk", "-n", "5", "--hypothesis", "Normal(0, 1)", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_json_has_null_for_an_impossible_score(run):
    assert scores_in(run(CLEAN, *ASSIGN[:-1], "Exponential(1)", "--json")[1])["01"] is None


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.replace("\n", "\r"), []),
        (CLEAN.replace(",", ";"), []),
        (CLEAN.replace(",", "\t"), []),
        (CLEAN.replace(",", " , "), []),
        (CLEAN.replace("lab,x", " LAB ,X"), []),
        (CLEAN.replace("\n", ",\n\n,,\n"), []),
        ("Results, 2020\n\n" + CLEAN, []),
        (CLEAN.replace(",", ";").replace(".", ","), ["--decimal", ","]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
        (CLEAN + "01,\nNA,NA\n", ["--nan-policy", "omit"]),
        (CLEAN + "01,-nan\nNA,+NaN\n01,-nan(ind)\n01,-1.#IND\n", ["--nan-policy", "omit"]),
        ("PAR1," + CLEAN.replace("\n", "\n0,").removesuffix("0,"), []),
    ],
)
def test_files_as_people_save_them(run, content, flags):
    assert scores_in(run(content, *ASSIGN, "--json", *flags)[1]) == pytest.approx(SCORES)


@pytest.mark.slow
def test_a_model_file_with_a_reference(run, tmp_path):
    arguments = [*ASSIGN[:-1], f"{Path(__file__).resolve().parents[2]}/models/fisher.py:unknown_mean", "--json"]
    (tmp_path / "known.csv").write_text("X\n4\n6\n")
    expected = stats.norm.logpdf([1.5, -0.25], 10 / 2.01, (1 + 1 / 2.01) ** 0.5).mean()
    for content, flags in [(CLEAN, ["--reference", "known.csv"]), (CLEAN + "r,4\nr,6\n", ["--reference-group", "r"])]:
        scores = scores_in(run(content, *arguments, *flags)[1])
        assert (list(scores), scores["01"]) == (["01", "NA"], pytest.approx(expected, abs=0.01))
    assert "No sample is labelled 'q'" in run(CLEAN, *arguments, "--reference-group", "q")[2]
    assert "known_mean, unknown_mean" in run(CLEAN, *ASSIGN[:-1], arguments[-2] + "s")[2]


@pytest.mark.parametrize("row", ["Total,2.875", "TOTAL:,2.9", "Sum,", " Grand total ,2.875\n,"])
def test_a_row_of_totals_is_not_a_sample(run, row):
    status, output, error = run(f"{CLEAN}{row}\n", *ASSIGN, "--json")
    assert (status, scores_in(output)) == (0, pytest.approx(SCORES))
    assert error == "likeliest: note: data.csv, line 7 is a row of totals, and is left out.\n"


def read(tmp_path, content, values, **form):
    (path := tmp_path / "x.csv").write_text(content)
    (rows,) = read_groups([str(path)], None, values, Format(**form)).values()
    return rows.to_dict("list")


def test_totals_are_known_without_labels(tmp_path):
    assert read(tmp_path, "id,x\n1,2\n2,3\nTotal,5\n", ["x"]) == {"x": [2, 3]}
    assert read(tmp_path, "x,n\n0,2\n1,3\nTotal,5\n", ["x"], weights="n") == {"x": [0, 1], "n": [2, 3]}
    assert read(tmp_path, "firm,x\nTotal,2\nBP,3\nTotal,5\n", ["x"]) == {"x": [2, 3, 5]}


def test_flags_and_text(tmp_path):
    content = "dead,arm,x\nTRUE,none,1\nno, drug ,2\nYes,drug,3\n0,none,4\n"
    expected = {"dead": [1, 0, 1, 0], "arm": ["none", "drug", "drug", "none"], "x": [1, 2, 3, 4]}
    assert read(tmp_path, content, ["dead", "arm", "x"], takes_text=True) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1.5 2.O 3", "line 3: column 'x' holds '2.O'"),
        ("one two 3", "line 2: column 'x' holds 'one'"),
        ("1,5 2,5", "--decimal ,"),
        ("3kg 4kg", "without units"),
        ("true ture false", "line 3: column 'x' holds 'ture' among flags"),
        ("Drug sham drug", "line 4: column 'x' holds 'drug', and earlier 'Drug'"),
        ("a NA b", "line 3: column 'x' has no value"),
    ],
)
def test_a_slip_makes_no_categories(tmp_path, cells, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, "\n".join(["x", *cells.split()]), ["x"], takes_text=True)


def test_a_model_gets_flags_and_text(run, tmp_path):
    (tmp_path / "model.py").write_text(
        "import numpy as np, numpyro, numpyro.distributions as dist\n"
        "def life(arm, censored, t):\n"
        "    law = dist.Exponential(np.array([1.0, 2.0])[arm])\n"
        "    numpyro.sample('t', dist.RightCensoredDistribution(law, censored), obs=t)\n"
    )
    content = "lab,arm,censored,t\na,drug,no,1\na,sham,no,2\nb,sham,FALSE,3\nb,drug,FALSE,1\n"
    output = run(content, "--by", "lab", "--value", "arm", "censored", "t", "--hypothesis", "model.py:life", "--json")[
        1
    ]
    assert scores_in(output) == pytest.approx({"a": (np.log(2) - 5) / 2, "b": (np.log(2) - 7) / 2})


def test_weights(run):
    content = "lab,x,n\n01,1.5,2\n01,-0.25,2\n01,9,0\nNA,0.5,1\nNA,0.125,3\n"
    expected = {"01": SCORES["01"], "NA": stats.norm.logpdf([0.5, 0.125, 0.125, 0.125]).mean()}
    assert scores_in(run(content, *ASSIGN, "--weights", "n", "--json")[1]) == pytest.approx(expected)
    assert "line 7: column 'n' is a negative weight" in run(content + "NA,1,-1\n", *ASSIGN, "--weights", "n")[2]


def test_parquet(run):
    table = pd.read_csv(io.StringIO(CLEAN), dtype={"lab": str}, keep_default_na=False)
    for saved in (table, table.set_index("lab")):
        assert scores_in(run(saved.to_parquet(), *ASSIGN, "--json")[1]) == pytest.approx(SCORES)
    assert "seems to be 'lab', 'y'" in run(table.rename(columns={"x": "y"}).to_parquet(), *ASSIGN)[2]


def test_standard_input_several_files_and_several_columns(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"y,x\n5,0\n")))
    output = run("x,y\n1,5\n", "-", "--value", "x", "y", "--hypothesis", "Normal([0, 5], 1)", "--json")[1]
    assert scores_in(output) == pytest.approx({"data.csv": -np.log(2 * np.pi) - 0.5, "-": -np.log(2 * np.pi)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("lab,x\n", "no rows"),
        (CLEAN.replace("lab,x", "lab,y"), "no column 'x'; its header seems to be 'lab', 'y'"),
        ("lab,x,x\na,1,2\n", "2 columns named 'x'"),
        (CLEAN + "01,\n", "line 7: column 'x' has no value. Pass --nan-policy omit"),
        (CLEAN + "01,-nan\n", "line 7: column 'x' has no value"),
        (CLEAN + "01,-\n", "holds '-'"),
        (CLEAN + "Total,0.575\n", "line 7 is marked as a row of totals, but column 'x' does not add up"),
        ("lab,x\na,low\nb,high\n", "line 2: column 'x' holds 'low'"),
        (CLEAN + ",3\n", "line 7: column 'lab' is empty"),
        (CLEAN + "01,3 kg\n", "line 7: column 'x' holds '3 kg'"),
        (CLEAN + "01,inf\n", "line 7: column 'x' is infinite"),
        (CLEAN + "01,3,5\n", "line 7: the row has 3 fields"),
        (CLEAN + '"01,3\nNA,4\n', "quotation marks"),
        (CLEAN.replace(",", ";").replace(".", ","), "--decimal ,"),
        ("lab;x\na;1.250\nb;900\n", "decimals or thousands"),
        (CLEAN.replace("NA", "é").encode("cp1252"), "--encoding"),
        ("lab,x\na,1\n", "At least two samples"),
    ],
)
def test_bad_files_get_one_line(run, content, message):
    status, output, error = run(content, *ASSIGN)
    assert (status, output, error.count("\n")) == (1, "", 1)
    assert message in error


@pytest.mark.parametrize(
    "flag", ["--reference", "--reference-group", "--by", "--value", "--plot", "--encoding", "--hypothesis", "--seed"]
)
@pytest.mark.parametrize("value", ["", " "])
def test_an_empty_value_is_an_error(run, capsys, flag, value):
    with pytest.raises(SystemExit, match="2"):
        run(CLEAN, *ASSIGN, flag, value)
    assert flag in capsys.readouterr().err


def test_a_quoted_empty_cell_in_a_lone_column_is_a_missing_value(tmp_path):
    (path := tmp_path / "x.csv").write_text('x\n1\n""\n\n  \n2\n')
    (rows,) = read_groups([str(path)], None, ["x"], Format(omit_missing=True)).values()
    np.testing.assert_array_equal(rows["x"], [1, np.nan, 2])
    with pytest.raises(ValueError, match="line 3: column 'x' has no value"):
        read_groups([str(path)], None, ["x"], Format())


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_only_the_wanted_columns_are_held(tmp_path, ending):
    text = np.random.default_rng(0).bytes(2**21).hex()
    table = pd.DataFrame({"lab": "a", "x": 1.5, "notes": [text[start::512] for start in range(512)]})
    getattr(table, f"to_{ending}")(path := tmp_path / "wide")
    read_groups([str(path)], "lab", ["x"], Format())  # what is imported is not counted
    tracemalloc.start()
    rows = read_groups([str(path)], "lab", ["x"], Format())["a"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows["x"].tolist() == [1.5] * 512
    assert peak < path.stat().st_size / 3


def test_expressions():
    assert parse_distribution("dist.gamma(2, rate=1/4)").rate == 0.25
    assert parse_distribution("TruncatedNormal(-1, 2, low=0)").low == 0
    assert parse_distribution("MultivariateNormal([0, 0], [[2, 1], [1, 2]])").event_shape == (2,)
    mixture = parse_distribution("Mixture(Categorical([0.5, 0.5]), [Normal(-1, 1), Normal(1, 1)])")
    assert isinstance(mixture, dist.MixtureGeneral)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("open('made', 'w')", "no distribution named 'open'"),
        ("Normal(0, 1).sample", "not allowed"),
        ("Normal(9**9**9, 1)", "not allowed"),
        ("Normal(1/0)", "division by zero"),
        ("Normal(0, 1", "Cannot read"),
        ("Nromal(0, 1)", "Did you mean Normal"),
        ("Normal(0, -1)", "invalid scale"),
        ("Normal(mean=0)", "Normal takes loc, scale"),
        ("3", "not a distribution"),
    ],
)
def test_bad_expressions(text, message):
    with pytest.raises(ValueError, match=message):
        parse_distribution(text)


def test_help_does_not_import_numpyro():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "likeliest", "--help"], capture_output=True, text=True
    )
    assert "assign" in done.stdout
    assert "numpyro" not in done.stderr


def in_a_process(folder, *arguments, content=CLEAN, stdout=subprocess.PIPE, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")} | {"XDG_CACHE_HOME": str(folder)}
    command = [sys.executable, "-m", "likeliest", *arguments]
    return subprocess.run(
        command, input=content.encode(), stdout=stdout, stderr=subprocess.PIPE, env=environment | variables
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is elsewhere")
def test_compiled_code_is_found_again_under_any_hash_seed_and_heals(tmp_path):
    def entries_after(seed):
        done = in_a_process(tmp_path, "assign", "-", *ASSIGN[:-1], "StudentT(4, 0.5, 2)", PYTHONHASHSEED=seed)
        assert (done.returncode, done.stderr) == (0, b"")
        return {path: path.stat().st_size for path in (tmp_path / "likeliest/compiled").iterdir()}

    first = entries_after("1")
    assert first and entries_after("6") == first
    for index, path in enumerate(first):
        path.write_bytes(path.read_bytes()[: 40 * index])
    healed = entries_after("3")
    assert healed.keys() == first.keys()
    assert all(healed[path] > 0.9 * size for path, size in first.items())


def test_the_cache_keeps_its_newest_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 25)
    for time, name in enumerate("cadb"):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (time, time))
    cache._trim(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "d"]


@pytest.mark.parametrize("arguments", [["--help"], pytest.param(["assign", "-", *ASSIGN], marks=pytest.mark.slow)])
def test_a_closed_pipe_is_quiet(tmp_path, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        assert in_a_process(tmp_path, *arguments, stdout=pipe, PYTHONUNBUFFERED="").stderr == b""


@pytest.mark.slow
def test_accents_where_the_locale_is_ascii(tmp_path):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    content = CLEAN.replace("lab", "équipe").replace("NA", "Zoé")
    done = in_a_process(tmp_path, "assign", "-", "--by", "équipe", *ASSIGN[2:], content=content, **locale)
    assert "Sample Zoé fits best" in done.stdout.decode()
