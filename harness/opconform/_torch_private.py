"""All that opconform takes from the private parts of torch and its ONNX exporter.

Each says why the public way does not serve. Its tests name the part that a new torch has changed.
"""

import functools
import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FunctionType
from typing import Any
from unittest import mock

import torch
from torch._library.custom_ops import OPDEFS, CustomOpDef
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only


class PlainDispatchMode(TorchDispatchMode):
    """A mode that is never used under torch.compile, and so need not import the compiler."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def decomposition(operator: Any) -> Callable[..., Any] | None:
    """torch's own formula for a fused operator. The public table holds only those for export."""
    from torch._decomp import decomposition_table

    return decomposition_table.get(operator)


def import_compiler() -> None:
    """Imports what the first opcheck would, so that each new worker need not."""
    import torch._dynamo
    import torch._inductor.pattern_matcher
    import torch.testing._internal.optests  # noqa: F401


def import_exporter() -> None:
    """Imports and parses what the first export would, so that each new worker need not."""
    import onnxscript.function_libs.torch_lib.ops  # noqa: F401
    import torch._dynamo
    import torch.onnx._internal.exporter._compat  # noqa: F401

    with translations_kept():
        pass


@contextmanager
def translations_kept() -> Iterator[None]:
    """Exports in here reuse onnxscript's list of functions, which is half of an export's time."""
    from onnxscript.function_libs.torch_lib.registration import default_registry
    from torch.onnx._internal._lazy_import import onnxscript_apis  # type: ignore[attr-defined]

    overloads = sum(len(entry.overloads) for _, entry in default_registry.items())
    listed = _listed(onnxscript_apis.get_torchlib_ops, overloads)
    with mock.patch.object(onnxscript_apis, "get_torchlib_ops", lambda: listed):
        yield


@functools.lru_cache(1)
def _listed(list_functions: Callable[[], Any], overloads: int) -> Any:
    """Listed anew only if the number of overloads has changed."""
    return list_functions()


def register_translation(operator: Any, translate: Callable[..., Any]) -> None:
    """Adds to the table that every dynamo export reads. The public one serves a single call."""
    from torch.onnx._internal.exporter._torchlib._torchlib_registry import onnx_impl

    onnx_impl(operator, no_compile=True)(translate)


@contextmanager
def filling_empty_tensors() -> Iterator[None]:
    """In deterministic mode torch fills what C++ code allocates with NaN."""
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    # The public setter also imports the compiler, which takes seconds.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(enabled, warn_only=warn_only)


def keep_stream_busy(cycles: int) -> None:
    """Queues a delay on the current CUDA stream. torch has no public one."""
    torch.cuda._sleep(cycles)


def was_updated(tensor: torch.Tensor) -> bool:
    """Whether a fresh tensor was written to, even with the same values. No public way tells."""
    return bool(tensor._version)


def has_imported_compiler() -> bool:
    return "torch._dynamo" in sys.modules


def compiling_every_call() -> AbstractContextManager[Any]:
    """Lifts the limits on recompiling, in this thread, and makes an error of any fallback."""
    limits: dict[str, Any] = dict.fromkeys(
        ["recompile_limit", "accumulated_recompile_limit"], 2**20
    )
    found: AbstractContextManager[Any] = torch._dynamo.config.patch(
        **limits, fail_on_recompile_limit_hit=True, suppress_errors=False
    )
    return found


def compiled_graphs() -> int:
    """How many torch.compile has made since its caches were last emptied, or more."""
    utils = sys.modules.get("torch._dynamo.utils")
    return int(utils.counters["stats"]["unique_graphs"]) if utils else 0


def forget_compilations() -> None:
    """The public reset imports all the backends, so it is called only if there is a need."""
    if torch._dynamo.convert_frame.input_codes.seen:
        torch.compiler.reset()


def compiled_reduction(value: Any) -> tuple[Any, ...] | None:
    """How to pickle a compiled function or module. Left alone, some would lose their compiler."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    if frames is None:
        return None
    if isinstance(value, frames.OptimizedModule):
        original, context = value._orig_mod, value.dynamo_ctx
    elif isinstance(value, torch.nn.Module) and value._compiled_call_impl:
        return object.__new__, (type(value),), vars(value)
    elif isinstance(value, FunctionType) and vars(value).get("_torchdynamo_wrapper_id") == id(
        value
    ):
        original = vars(value)["_torchdynamo_orig_callable"]
        context = _closure(value)["self"]
    else:
        return None
    if not isinstance(context, frames.OptimizeContext):
        return torch.compiler.disable, (original,)
    backend = context.callback
    while inner := getattr(backend, "_torchdynamo_orig_backend", None):
        backend = inner
    return _compiled, (original, backend, context.fullgraph, context._dynamic)


def _compiled(original: Any, backend: Any, fullgraph: bool, dynamic: bool | None) -> Any:
    import torch._dynamo

    return torch._dynamo.optimize(backend, nopython=fullgraph, dynamic=dynamic)(original)


def registered_operators() -> set[str]:
    """All, as NAMESPACE::NAME. torch.ops lists only those that have been used."""
    return {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}


def dispatch_keys(name: str) -> list[str]:
    """Those for which an operator has kernels of its own, in any overload."""
    overloads = [x for x in torch._C._dispatch_get_all_op_names() if x.partition(".")[0] == name]
    lines = (line for x in overloads for line in torch._C._dispatch_dump(x).splitlines())
    keys = (line.partition(":")[0] for line in lines if " :: " in line or "boxed" in line)
    return sorted({key.removesuffix("[alias]") for key in keys if "inactive" not in key})


def operator_path(value: Any) -> list[str] | None:
    """The attributes that lead from torch.ops to a namespace, an operator or an overload."""
    if isinstance(value, torch._ops._OpNamespace):
        return [value.name]
    if isinstance(value, torch._ops.OpOverloadPacket):
        return value._qualified_op_name.split("::")
    if isinstance(value, torch._ops.OpOverload):
        return [*value._schema.name.split("::"), value._overloadname]
    return None


def python_formulas(name: str) -> dict[str, Any]:
    """What register_fake and register_autograd were given. Only C++ refers to the latter."""
    from torch._library.simple_registry import singleton

    fake = singleton.find(name).fake_impl.kernel
    found: dict[str, Any] = {"fake": fake and _closure(fake.func).get("func", fake.func)}
    for function in (x for x in gc.get_objects() if type(x) is FunctionType):
        if function.__qualname__ == "make_autograd_impl.<locals>.backward":
            variables = _closure(function)
            if variables["op"].name() == name:
                info = variables["info"]
                found["autograd"] = info._backward_fn, info._setup_context_fn
    return found


def add_python_formulas(name: str, formulas: dict[str, Any]) -> None:
    """Unless the modules that were imported have added them."""
    keys = dispatch_keys(name)
    if formulas["fake"] and "Meta" not in keys:
        torch.library.register_fake(name, formulas["fake"])
    if "autograd" in formulas and "Autograd" not in keys:
        backward, setup_context = formulas["autograd"]
        torch.library.register_autograd(name, backward, setup_context=setup_context)


def custom_op_named(name: str) -> Any:
    """The object that custom_op or triton_op returned, or None."""
    return OPDEFS.get(name)


def custom_op_reduction(value: Any) -> tuple[Any, ...] | None:
    """How to pickle such an object. Its functions are state, since they may well call it."""
    if not isinstance(value, CustomOpDef):
        return None
    kernels = {
        device: _closure(inspect.unwrap(wrapper))["fn"]
        for device, wrapper in value._backend_fns.items()
    }
    names = ("_init_fn", "_abstract_fn", "_backward_fn", "_setup_context_fn", "_torch_dispatch_fns")
    state = kernels, getattr(value, "_autocast_dtype", {}), {x: getattr(value, x) for x in names}
    made = value._namespace, value._name, value._schema, value._tags
    return _new_custom_op, made, state, None, None, _fill_custom_op


def _new_custom_op(namespace: str, name: str, schema: str, tags: Any) -> Any:
    return CustomOpDef(namespace, name, schema, print, tags)


def _fill_custom_op(operator: Any, state: tuple[Any, ...]) -> None:
    kernels, autocast, functions = state
    for kind, function in functions.pop("_torch_dispatch_fns").items():
        operator.register_torch_dispatch(kind, function)
    vars(operator).update(functions)
    for device, kernel in kernels.items():
        operator.register_kernel(device, kernel)
    for device, dtype in autocast.items():
        operator.register_autocast(device, dtype)


def _closure(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    return {name: cell.cell_contents for name, cell in cells}


def operator_of(target: Any) -> Any:
    """The registered operator that an overload or a `custom_op` belongs to, or None."""
    target = getattr(target, "_opoverload", target)
    target = target.overloadpacket if isinstance(target, torch._ops.OpOverload) else target
    return target if isinstance(target, torch._ops.OpOverloadPacket) else None
