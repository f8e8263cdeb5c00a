"""What each command does: read, call the library, print."""

import json
import math
import os
import runpy
from argparse import Namespace
from typing import Any

import jax
import platformdirs

from likeliest._assignment.assign import assign
from likeliest._cli.expression import parse_distribution
from likeliest._cli.tables import Format, read_groups
from likeliest._hypothesis.hypothesis import Hypothesis
from likeliest._runtime.checks import check_probability


def run(options: Namespace) -> None:
    """Carry out the command that ``options`` names."""
    _keep_compiled_code()
    {"assign": _assign}[options.command](options)


def _keep_compiled_code() -> None:
    """Use JAX's own cache, in the user's cache folder unless they have chosen another."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("likeliest") / "compiled"
        if os.access(next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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


def _assign(options: Namespace) -> None:
    level = check_probability("--level", options.level)
    hypothesis = _read_law(options.hypothesis)
    form = Format(options.encoding, options.decimal, options.nan_policy == "omit")
    samples = read_groups(options.files, options.by, options.value, form)
    if options.reference_group is not None and options.reference_group not in samples:
        raise ValueError(
            f"No sample is labelled {options.reference_group!r}; the labels are {', '.join(list(samples)[:30])}."
        )
    if options.reference or options.reference_group is not None:
        source = read_groups([options.reference], None, options.value, form) if options.reference else samples
        reference = source.pop(options.reference or options.reference_group)
        hypothesis = Hypothesis(hypothesis).fit(reference, options.seed, nan_policy=options.nan_policy)
    result = assign(samples, hypothesis, options.criterion, nan_policy=options.nan_policy, seed=options.seed)
    if options.json:
        rows = result.summary(level).rename_axis("label").reset_index().to_dict("records")
        _print_json(best=result.best, risk=result.risk, confidence_set=result.confidence_set(level), samples=rows)
    else:
        print(result.report(level))
    if options.plot:
        result.plot(level=level).figure.savefig(options.plot, dpi=150)  # type: ignore[union-attr]


def _print_json(**fields: Any) -> None:
    def strict(value: Any) -> Any:
        """JSON has no infinity or NaN."""
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [strict(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(strict(fields), indent=2))
