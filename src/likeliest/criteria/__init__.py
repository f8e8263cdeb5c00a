"""Ways to score a sample against a law. Wherever a criterion is taken, it is a name or one of these."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
