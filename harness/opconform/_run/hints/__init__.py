"""Experiments on a failed case, for sentences that say what it depends on and looks like."""

from .bench import Bench, Failed, Hint
from .search import find_hints
