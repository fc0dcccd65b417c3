"""Following a reference step by step, to see what rounding errors would do to its results."""

from .picks import Picks
from .trace import Trace

__all__ = ["Picks", "Trace"]
from .work import Work, count_work
