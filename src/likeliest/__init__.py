"""Which of these samples best fits this distribution, and how likely is that answer to be wrong?

Importing the package turns on JAX's 64-bit mode. The public names are listed in ``__init__.pyi``
and load on first use.
"""

import lazy_loader

from likeliest._jax.precision import enable_float64

enable_float64()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
