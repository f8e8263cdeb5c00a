import contextlib
from pathlib import Path

import hypothesis
import jax.monitoring
import matplotlib
import numpy as np
import pytest

import likeliest  # noqa: F401 (64-bit mode must be on before any test builds a distribution)

matplotlib.use("Agg")
hypothesis.settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")

_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, duration, **_: _compilations.append(event) if event.endswith("backend_compile_duration") else None
)


@pytest.fixture
def compilations():
    """`with compilations() as seen:` lists what XLA compiled inside the block."""

    @contextlib.contextmanager
    def watch():
        start, seen = len(_compilations), []
        yield seen
        seen.extend(_compilations[start:])

    return watch


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared():
    """Reference data that are kept beside the checkout and not distributed with it."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference data are not beside this checkout")
    return folder


@pytest.fixture(autouse=True)
def close_figures():
    yield
    matplotlib.pyplot.close("all") if hasattr(matplotlib, "pyplot") else None
