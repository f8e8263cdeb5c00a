from ._band import Band as Band
from ._band import ks_band as ks_band
from ._bootstrap import BootstrapInterval as BootstrapInterval
from ._bootstrap import bootstrap_interval as bootstrap_interval
from ._information import fisher_information as fisher_information
from ._local import LocalLogRatio as LocalLogRatio
from ._local import local_log_ratio as local_log_ratio
