"""Following a reference step by step, to see what rounding errors would do to its results."""

from .kinds import Call, Kind
from .live import LiveRun
from .picks import Picks
from .trace import Trace
from .work import Work, count_work
