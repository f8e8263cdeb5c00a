"""Laws that NumPyro lacks. Each is a NumPyro distribution, usable wherever a law is."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
