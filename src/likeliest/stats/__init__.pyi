from ._band import Band as Band
from ._band import ks_band as ks_band
