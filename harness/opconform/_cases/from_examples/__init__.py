"""A generator that is learnt from example calls, by asking their reference what else it takes."""

from .attributes import NONSENSE
from .example import Example, Hints
from .generator import NearExamples
from .reference import Reference, results_of, same_results
