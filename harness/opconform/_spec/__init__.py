"""The nouns that every other folder speaks in. docs/architecture.md has a glossary."""

from .arithmetic import Precision, precision
from .backend import Adapter, Backend, Implementation, NotRun, Runner
from .case import Case, Stored, as_list
from .coverage import Answer, Coverage
from .declarations import Arithmetic, Declaration, KnownFailure, Unsupported
from .dtypes import DTYPES, FLOATS, Array, cast, dtype_name, is_float, numpy_dtype, widen
from .errors import (
    DescriptionError,
    InvalidInput,
    UsageError,
    describe_error,
    require,
    require_known,
)
from .inferred import Inferred
from .operator import Attribute, Input, Operator, Output
from .outcome import Outcome, Record, decide
from .registry import Registry
from .requests import Export, Guarded, Invalid, Opcheck, SideStream
from .results import Failure, Result, Results, Verdict
