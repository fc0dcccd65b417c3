"""From a reference, a kernel and example calls to an operator."""

from .describe import Described, describe, describe_each
