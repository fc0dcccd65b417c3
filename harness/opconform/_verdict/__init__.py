"""Judging results against a reference. It knows no runtime, file or process."""

from .bound import ExpectedTensor
from .cache import Cache, DiskCache
from .compare import MOST_RUNS, Expectation, compare
from .differences import expected_results
from .judge import Judge, Outline, outlines_of
from .oracle import Oracle
from .randomness import require_repeatable, require_repeatable_case
from .reference import reference_results, with_declared_cotangents
from .sketches import Steps, WeightFile, sketch
from .steps import Work, count_work
