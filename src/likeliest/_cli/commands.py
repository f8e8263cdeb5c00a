"""What each command does: read, call the library, print."""

import json
import math
import re
import runpy
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpyro.distributions import Distribution

import likeliest as lk
from likeliest._cli.cache import keep_compiled_code
from likeliest._cli.expression import parse_distribution
from likeliest._cli.tables import Format, as_text, read_groups
from likeliest._data.checks import check_probability

_PLOT_ENDINGS = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")

Answer = tuple[str, dict[str, Any], Callable[[], Any]]
"""As text, as the fields of a JSON object, and as a function that draws it."""


def run(options: Namespace) -> None:
    """Carry out the command that ``options`` names."""
    keep_compiled_code()
    if options.plot:
        _check_plot_path(Path(options.plot))
    command = {"assign": _choose, "closest": _choose, "risk": _risk, "sample-size": _sample_size}[options.command]
    text, fields, plot = command(options)
    try:
        print(json.dumps(_strict(fields), indent=2) if options.json else text)
    finally:  # the plot is wanted even if nobody reads the text
        if options.plot:
            plot().figure.savefig(options.plot, dpi=150)


def _check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _PLOT_ENDINGS:
        raise ValueError(f"--plot {path} must end in one of {', '.join(_PLOT_ENDINGS)}.")
    if not path.parent.is_dir():
        raise ValueError(f"--plot {path} is in a folder that does not exist. Make the folder first.")


def _read_law(text: str) -> Any:
    """A distribution written out, or a function in a Python file, which is run as an import would run it."""
    path, _, name = text.rpartition(":") if ".py:" in text else (text, "", "")
    if not path.endswith(".py"):
        return parse_distribution(text)
    defined = runpy.run_path(path)
    models = [key for key, value in defined.items() if getattr(value, "__module__", None) == defined["__name__"]]
    if name not in defined:
        raise ValueError(f"Name one of the models in {path}, as {path}:NAME. It defines {', '.join(models) or 'none'}.")
    return defined[name]


def _weights(options: Namespace) -> str | None:
    name = getattr(options, "weights", None)
    return name and as_text(name)


def _read_inputs(options: Namespace) -> tuple[dict[str, Any], Any]:
    """The samples in the files, and the hypothesis, fitted if there is a reference."""
    hypothesis, weights = _read_law(options.hypothesis), _weights(options)
    takes_text = not isinstance(hypothesis, Distribution)
    form = Format(options.encoding, options.decimal, options.nan_policy == "omit", takes_text, weights)
    if (options.files or options.reference) and not options.value:
        raise ValueError("Name the column of observations with --value.")
    samples = read_groups(options.files, options.by, options.value, form) if options.files else {}
    if options.reference_group and as_text(options.reference_group) not in samples:
        labels = ", ".join(list(samples)[:30]) or "none"
        raise ValueError(f"No sample is labelled {options.reference_group!r}; the labels are {labels}.")
    if options.reference or options.reference_group:
        source = read_groups([options.reference], None, options.value, form) if options.reference else samples
        reference = source.pop(as_text(options.reference or options.reference_group))
        hypothesis = lk.Hypothesis(hypothesis).fit(
            reference, options.seed, nan_policy=options.nan_policy, weights=weights
        )
    return samples, hypothesis


def _read_problem(options: Namespace) -> tuple[Any, dict[str, Any]]:
    """The hypothesis and the candidates: pilot samples first, then laws, each labelled as it was typed."""
    pilots, hypothesis = _read_inputs(options)
    candidates = {label: rows.dropna() for label, rows in pilots.items()}
    for label, rows in pilots.items():
        if omitted := len(rows) - len(candidates[label]):
            warnings.warn(f"{omitted} rows of {label!r} have a missing value, and are left out.", stacklevel=1)
    for text in options.candidate:
        named = re.fullmatch(r"([^=(]+)=(.+)", text, re.DOTALL)
        label, law = (named[1].strip(), named[2]) if named else (text, text)
        if (label := as_text(label)) in candidates:
            raise ValueError(f"Two candidates are labelled {label!r}. Name each, as in --candidate 'a=Normal(0, 1)'.")
        candidates[label] = _read_law(law.strip())
    if len(candidates) < 2:
        raise ValueError("At least two candidates are needed. Give each with --candidate, or a file of pilot samples.")
    return hypothesis, candidates


def _choose(options: Namespace) -> Answer:
    level, rule = check_probability("--level", options.level), getattr(lk, options.command)
    counting = {"weights": _weights(options)} if options.weights else {}
    result = rule(*_read_inputs(options), options.criterion, options.nan_policy, options.seed, **counting)
    rows = result.summary(level).rename_axis("label").reset_index().to_dict("records")
    fields = {"best": result.best, "risk": result.risk, "confidence_set": result.confidence_set(level), "samples": rows}
    plot = result.plot if options.command == "assign" else result.plot_ecdf
    return result.report(level), fields, lambda: plot(level=level)


def _settings(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("criterion", "rtol", "indifference", "seed")}


def _risk(options: Namespace) -> Answer:
    problem, sizes = _read_problem(options), options.n[0] if len(options.n) == 1 else options.n
    result = lk.risk(*problem, sizes, options.method, **_settings(options))
    fields = vars(result) | {"expected_scores": result.expected_scores.to_dict()}
    return str(result), fields, lambda: _plot_up_to(2 * max(options.n), problem, options)


def _sample_size(options: Namespace) -> Answer:
    problem = _read_problem(options)
    n = lk.sample_size(*problem, options.risk, **_settings(options))
    text = f"From {n} observations in each sample, the risk stays at or below {options.risk:g}."
    return text, {"n": n, "risk": options.risk}, lambda: _plot_up_to(1.5 * n, problem, options)


def _plot_up_to(last: float, problem: tuple[Any, Any], options: Namespace) -> Any:
    return lk.plot_risk(*problem, np.linspace(1, max(last, 10), 16).round(), **_settings(options))


def _strict(value: Any) -> Any:
    """JSON has no infinity or NaN."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
