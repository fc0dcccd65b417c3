"""Whether an exception is a kernel's deliberate refusal of a call, or a slip in its code."""

import dis
import sys
from enum import Enum, auto
from types import ModuleType, TracebackType

from opconform._spec import Case, Invalid, dtype_name
from opconform._spec.errors import TableError

# No input excuses these.
BUGS = (NameError, ImportError, MemoryError, RecursionError, SyntaxError)
# Compilers and interpreters raise these around an error in the code that they run.
WRAPPERS = {
    "BackendCompilerFailed",
    "CompilationError",
    "InductorError",
    "InternalTorchDynamoError",
    "InterpreterError",
    "TorchRuntimeError",
}
REJECTED_SIZES = {"CompileTimeAssertionFailure", "OutOfResources"}
REFUSED_LAUNCHES = ("invalid configuration argument", "[CUDA]: invalid argument")
# Functions whose errors say that their caller has made tensors which do not fit each other.
PLUMBING = frozenset(
    """add addmm arange as_strided baddbmm bmm broadcast_to cat chunk concat concatenate dot einsum
    embedding empty full gather index_add index_select linear matmul mm mul narrow ones range
    reshape scatter scatter_add split stack take take_along_axis take_along_dim tensordot where
    zeros""".split()  # noqa: SIM905
)


class Cause(Enum):
    """What an exception says of the kernel that raised it."""

    REFUSAL = auto()  # It meant to turn the call down.
    SLIP = auto()  # It stumbled, which only a rank that it was not written for excuses.
    BUG = auto()  # It stumbled, and nothing excuses that.
    TABLE = auto()  # It never saw the call, since no model could be made for it.


def cause_of(error: BaseException, case: Case, is_device_error: bool) -> Cause:
    if Invalid.of(case):
        return _on_invalid_input(error)
    is_late = vars(error).get("is_past_refusing", False)
    while type(error).__name__ in WRAPPERS and (inner := error.__cause__ or error.__context__):
        error = inner
    if type(error).__name__.endswith("LinAlgError"):  # A matrix is singular in its precision.
        return Cause.REFUSAL
    # Branches for each known rank leave their variables unbound at another.
    is_bug = isinstance(error, BUGS) and not isinstance(error, UnboundLocalError)
    if is_late or is_bug or is_device_error or type(error).__name__ == "OutOfMemoryError":
        return Cause.BUG
    return Cause.REFUSAL if _is_deliberate(error, case) else Cause.SLIP


def _on_invalid_input(error: BaseException) -> Cause:
    """Any error will do, unless it shows that the code could not have run at all."""
    if isinstance(error, TableError):
        return Cause.TABLE
    is_mistyped = isinstance(error, TypeError | AttributeError) and _last_step(error)[0] not in (
        "raise",
        "call",
    )
    return Cause.BUG if isinstance(error, BUGS) or is_mistyped else Cause.REFUSAL


def _is_deliberate(error: BaseException, case: Case) -> bool:
    step, callee, is_method = _last_step(error)
    if step == "raise" or type(error).__name__ in REJECTED_SIZES:
        return isinstance(error, Exception)
    if isinstance(error, KeyError | AttributeError):
        key = error.name if isinstance(error, AttributeError) else next(iter(error.args), None)
        return _is_an_option(key, case)
    if any(words in str(error) for words in REFUSED_LAUNCHES):
        return True
    # What is left is a check in compiled code, such as a TORCH_CHECK.
    is_check = step == "call" and isinstance(error, RuntimeError | ValueError)
    return is_check and not (is_method or callee in PLUMBING)


def _is_an_option(key: object, case: Case) -> bool:
    """Whether a table lacks one of the call's attributes, extents or dtypes."""
    options = {str(value) for value in case.attrs.values()}
    for tensor in case.inputs.values():
        options |= {*map(str, tensor.shape), dtype_name(tensor)}
    parts = key if isinstance(key, tuple) else (key,)
    # A size may have been rounded up to its block, or divided among heads.
    return any(type(x) is int or str(x).removeprefix("torch.") in options for x in parts)


def _last_step(error: BaseException) -> tuple[str, str, bool]:
    """What Python was doing: "raise", "call" or "other"; what it called; and if on a tensor."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return "other", "", False
    before = [x for x in dis.get_instructions(last.tb_frame.f_code) if x.offset <= last.tb_lasti]
    if before[-1].opname.startswith(("RAISE", "RERAISE")):
        return "raise", "", False
    if not before[-1].opname.startswith(("CALL", "PRECALL")):
        return "other", "", False
    return "call", *_callee(before, last)


def _callee(instructions: list[dis.Instruction], last: TracebackType) -> tuple[str, bool]:
    """Its name is the last that was loaded from where the call's own text starts."""

    def start(instruction: dis.Instruction) -> object:
        at = instruction.positions
        return at and (at.lineno, at.col_offset)

    loads = [
        x
        for x in instructions
        if start(x) == start(instructions[-1]) and x.opname.startswith("LOAD") and x.argval
    ]
    if not loads:
        return "", False
    name, scope = str(loads[-1].argval), last.tb_frame.f_globals | last.tb_frame.f_locals
    is_attribute = loads[-1].opname in ("LOAD_ATTR", "LOAD_METHOD")
    # In `torch.sum(x).view(2)` the chain starts at a module too, but has a call in it.
    has_call = any(
        x.opname.startswith("CALL") and start(x) == start(loads[0]) and x.offset < loads[-1].offset
        for x in instructions
    )
    is_of_a_module = isinstance(scope.get(str(loads[0].argval)), ModuleType) and not has_call
    tensors = [sys.modules["numpy"].ndarray, getattr(sys.modules.get("torch"), "Tensor", None)]
    return name, is_attribute and not is_of_a_module and any(hasattr(x, name) for x in tensors)
