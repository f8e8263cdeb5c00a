"""What a model's rows look like when no data are at hand to show it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likeliest._data.rows import Columns, Shape
from likeliest._laws.protocol import CannotSimulate
from likeliest._laws.running import Model, Site, arguments, model_name, moderate_value, run_model


def read_without_data(model: Model, hint: Shape | None) -> tuple[Columns, dist.Distribution | None]:
    """A few rows that the model could observe, and the distribution that it amounts to, if it is just that.

    ``hint`` is the shape of an observation under the other laws of the problem.
    """
    names = [name for name, p in arguments(model).items() if p.default is None or p.default is p.empty]
    if not names:
        raise ValueError(f"The model {model_name(model)} has no argument for the data. Give it one, as in x=None.")
    error = None
    for shape in dict.fromkeys([hint or () if len(names) == 1 else (), ()]):
        try:
            with jax.ensure_compile_time_eval():
                return _read(model, {name: jnp.ones((1, *shape)) for name in names})
        except (TypeError, IndexError) as caught:
            error = error or caught
    raise _needs_example(model, f"it fails on a placeholder row ({str(error).splitlines()[0]})")


def _needs_example(model: Model, reason: str) -> CannotSimulate:
    return CannotSimulate(
        f"The rows of the model {model_name(model)} cannot be simulated, because {reason}. "
        "Pass lk.Hypothesis(model, example=sample), which supplies shapes and covariates."
    )


def _read(model: Model, placeholder: Columns) -> tuple[Columns, dist.Distribution | None]:
    sites = {
        name: site
        for name, site in run_model(lambda: model(**placeholder), moderate_value).items()
        if site["type"] == "sample"
    }
    observed = [site for site in sites.values() if site["is_observed"] and jnp.size(site["value"])]
    rows: dict[str, Any] = {}
    for name, column in placeholder.items():
        site = sites.get(name) or next((s for s in observed if s["value"] is column or len(placeholder) == 1), None)
        if site is None:
            raise _needs_example(model, f"{name!r} is a covariate, or is not observed")
        shape = _shape_of_one(site, column.shape)
        value = site["fn"].support.feasible_like(jnp.zeros((1, *shape)))
        is_free = site["fn"].support in (dist.constraints.real, dist.constraints.positive, dist.constraints.real_vector)
        rows[name] = np.asarray(value, float).reshape(1, *shape) + np.multiply.outer(
            np.arange(3) / 4 * is_free, np.ones(shape)
        )
    (site, *others) = sites.values()
    is_plain = not others and site["scale"] is None and not isinstance(site["fn"], dist.MaskedDistribution)
    return rows, site["fn"] if is_plain else None


def _shape_of_one(site: Site, placeholder: Shape) -> Shape:
    shape = site["fn"].shape()
    shape = shape[1:] if shape[:1] == (1,) else shape
    return shape or placeholder[1:]
