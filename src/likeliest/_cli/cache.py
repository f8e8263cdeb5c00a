"""Compiled code, kept between runs in JAX's own cache, which has no cap and never replaces a damaged entry."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs

_MOST_BYTES = 100 * 2**20
_COMPLAINT = r"Error \w+ persistent compilation cache entry for '(\w+)'"


def keep_compiled_code() -> None:
    """In the user's cache folder, unless they have chosen another."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("likeliest") / "compiled"
        if os.access(next(path for path in (folder, *folder.parents) if os.path.exists(path)), os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            _trim(folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    show = warnings.showwarning

    def heal_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        if not (complaint := re.match(_COMPLAINT, str(message))):
            return show(message, *details, **named)
        with contextlib.suppress(OSError):  # JAX goes on to compile the function, and stores it if it is absent
            for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{complaint[1]}-*-cache"):
                entry.unlink()
        return None

    warnings.showwarning = heal_or_show
    warnings.filterwarnings("always", _COMPLAINT)


def _trim(folder: Path) -> None:
    """Keep the newest entries."""
    with contextlib.suppress(OSError):  # the folder is new, or another run is trimming it
        room = _MOST_BYTES
        for entry in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True):
            room -= entry.stat().st_size
            if room < 0:
                entry.unlink()
