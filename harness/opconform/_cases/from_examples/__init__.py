"""A generator that is learnt from example calls, by asking their reference what else it takes."""

from .attributes import NONSENSE
from .example import Example, Hints, Reference, same_results
from .generator import NearExamples
