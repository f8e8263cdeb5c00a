"""What each command does: read, call the library, print."""

import json
import math
import os
from argparse import Namespace
from typing import Any

import jax
import platformdirs

from likeliest._assignment.assign import assign
from likeliest._cli.expression import parse_distribution
from likeliest._cli.tables import Format, read_groups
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


def _assign(options: Namespace) -> None:
    level = check_probability("--level", options.level)
    hypothesis = parse_distribution(options.hypothesis)
    form = Format(options.encoding, options.decimal, options.nan_policy == "omit")
    samples = read_groups(options.files, options.by, options.value, form)
    result = assign(samples, hypothesis, nan_policy=options.nan_policy, seed=options.seed)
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
