"""One test for each private name of JAX or NumPyro that the library uses."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.contrib.control_flow import scan

from likeliest._jax import private


def test_tracers_are_recognised_and_known_values_can_be_computed_under_them():
    seen = []

    def function(x):
        seen.extend([private.is_traced({"x": x}), private.is_traced(jnp.sin(1.0))])
        with private.eagerly():
            seen.append(private.is_traced(jnp.sin(1.0)))

    jax.make_jaxpr(function)(1.0)
    assert seen == [True, True, False]


def test_scan_counts():
    def function(a, b, rows):
        return jax.lax.scan(lambda total, row: (total + a * b * row, None), 0.0, rows)

    assert private.scan_counts(jax.make_jaxpr(function)(1.0, 2.0, np.ones(3)).jaxpr.eqns[-1]) == (2, 1)


def test_rule_source():
    (equation,) = jax.make_jaxpr(jax.scipy.special.xlogy)(1.0, 2.0).jaxpr.eqns
    assert "special.py" in private.rule_source(equation)


def test_sites_inside_scan():
    def model():
        start = numpyro.sample("start", dist.Normal())
        scan(lambda x, _: (numpyro.sample("step", dist.Normal(x)), None), start, None, length=2)

    sites = handlers.trace(handlers.seed(model, 0)).get_trace()
    assert [private.is_inside_scan(sites[name]) for name in ("start", "step")] == [False, True]


def test_without_validation():
    assert private.without_validation(dist.Exponential(validate_args=True)).log_prob(-1.0) == 1


def test_no_other_file_uses_a_private_name():
    names = re.compile(r"jax\._src|jax\.core\b|take_current_trace|\b_validate_args|_MixtureBase|_control_flow_done")
    files = Path(private.__file__).parents[1].rglob("*.py")
    assert {file.name for file in files if names.search(file.read_text())} == {"private.py"}


def test_mask_of():
    assert private.mask_of(dist.Normal(np.zeros(2)).mask(np.array([True, False]))).tolist() == [True, False]
