"""From a reference, a kernel and example calls to an operator."""

from .describe import Described, Options, as_described, describe, describe_each
from .devices import device_of
from .drawn import example_of
