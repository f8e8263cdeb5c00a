from ._assignment.assign import assign as assign
from ._assignment.result import Assignment as Assignment
from ._risk.planning import allocate as allocate
from ._risk.planning import plot_risk as plot_risk
from ._risk.planning import sample_size as sample_size
from ._risk.result import Risk as Risk
from ._risk.risk import risk as risk
