"""JAX's 64-bit mode: the one global setting that the package changes."""

import gc

import jax


def enable_float64() -> None:
    """Turn 64-bit mode on, and drop what JAX remembers from before."""
    if jax.enable_x64.value:
        return
    jax.config.update("jax_enable_x64", True)
    # A NumPy array keeps the precision it was first traced at for as long as that trace lives.
    jax.clear_caches()
    gc.collect()


def require_float64() -> None:
    """Refuse to compute if 64-bit mode has been turned off again."""
    if not jax.enable_x64.value:
        raise ValueError(
            "JAX's 64-bit mode has been turned off, and likeliest's results would be wrong without it. "
            'Call jax.config.update("jax_enable_x64", True), then build your distributions again.'
        )
