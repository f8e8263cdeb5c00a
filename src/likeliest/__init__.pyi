from ._assignment.assign import assign as assign
from ._assignment.result import Assignment as Assignment
