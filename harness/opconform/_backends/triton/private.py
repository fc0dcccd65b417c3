"""All that opconform takes from Triton's private parts: hooks, and mends of its interpreter."""

import ast
import contextlib
import dataclasses
import functools
import inspect
import operator
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import GridExecutor, InterpretedFunction, TensorHandle
from triton.runtime.interpreter import InterpreterBuilder as Builder
from triton.runtime.jit import JITFunction

from opconform._spec import Array
from opconform._spec.errors import CannotRun, one_line

from .accesses import Argument, Line, current_line
from .libdevice import libdevice_function
from .watch import Watch

# The interpreter holds these as their bits, and computes on the bits.
NARROW = {
    "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
}
WRAPPING = {np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul}
UNUSABLE_CONFIG = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")
NEEDS_A_GPU = (
    "active drivers",
    "NVIDIA driver",
    "not compiled with CUDA",
    "No CUDA GPUs",
    "is_cuda",
)
NOT_INTERPRETED = (
    "this Triton kernel is compiled, and there is no GPU. Set TRITON_INTERPRET=1 before Triton is "
    "imported, or pass interpret=True"
)
Wrapper = Callable[..., Any]  # It is given the original, and then that one's arguments.

_rewritten: dict[Any, Any] = {}
_interpreted = functools.cache(InterpretedFunction)


@contextlib.contextmanager
def watched(watch: Watch, interpret: bool) -> Iterator[None]:
    """Triton reports to the watch meanwhile. `interpret` sends compiled kernels there too."""
    hooks = _Hooks(watch)
    try:
        with contextlib.ExitStack() as stack:
            for owner, name, wrapper in hooks.wrappers(interpret):
                original = inspect.getattr_static(owner, name, None)
                _put(stack, owner, name, _wrapped(wrapper, original))
            options = dataclasses.replace(_builder().options, sanitize_overflow=False)
            _put(stack, _builder(), "options", options)  # It is slow, and reports nothing.
            _put(stack, InterpretedFunction, "rewritten_fn", _rewritten)
            _put(stack, interpreter.FunctionRewriter, "ast_transformer", _Transformer())
            _put(stack, interpreter.interpreter_semantic, "opconform", hooks)
            if interpret:
                stack.enter_context(triton.knobs.runtime.scope())
                triton.knobs.runtime.interpret = True
            yield
    except Exception as error:
        if not watch.finding and (interpret or triton.knobs.runtime.interpret):
            with contextlib.suppress(CannotRun):
                _blame_the_interpreter(error, watch)
        if not watch.finding:
            raise
    if watch.finding:  # Triton wraps what is raised in a kernel, and its caller may catch that.
        raise watch.finding from None


def _builder() -> Any:
    return interpreter.interpreter_builder


def _put(stack: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    if name in vars(owner):
        stack.callback(setattr, owner, name, vars(owner)[name])
    else:
        stack.callback(delattr, owner, name)
    setattr(owner, name, value)


def _wrapped(wrapper: Wrapper, original: Any) -> Any:
    return lambda *args, **keywords: wrapper(original, *args, **keywords)


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, interpreter.InterpreterError) and error.__cause__:
        error = error.__cause__
    return error


def _blame_the_interpreter(error: BaseException, watch: Watch) -> None:
    """For an error that a GPU would not have given."""
    inner, is_in_kernel = _innermost(error), isinstance(error, interpreter.InterpreterError)
    frames = traceback.extract_tb(inner.__traceback__)
    own = [x for x in frames if not x.filename.startswith((triton.__path__[0], __file__))]
    line = Line(own[-1].filename, own[-1].lineno or 0) if own else None
    text = f"{type(inner).__name__}: {one_line(str(inner), 200)}"
    if not is_in_kernel and any(words in f"{text} {line}" for words in NEEDS_A_GPU):
        watch.gap(f"has no GPU, and the code around the kernel asks for one ({text})", line)
    is_inside = frames[-1].filename in (interpreter.__file__, __file__)
    # It has Python's numbers in some places where the compiler has tensors.
    is_number = any(f"'{name}' object" in text for name in ("int", "float", "bool"))
    if is_in_kernel and (is_number or is_inside) and not isinstance(inner, AssertionError):
        watch.gap(f"cannot run this ({text})", line)


class _Transformer(interpreter.ASTTransformer):  # type: ignore[misc]
    """Lets the hooks see the function of each call, and give each loop its variable."""

    def visit_Assign(self, node: ast.Assign) -> Any:
        return super().visit_Assign(self.generic_visit(node))

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        node.func = ast.copy_location(ast.Call(_hook("function"), [node.func], []), node.func)
        return node

    def visit_For(self, node: ast.For) -> ast.For:
        call = node.iter
        is_range = isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] == "range"
        self.generic_visit(node)
        if is_range and isinstance(call, ast.Call):
            call.func = _hook("loop")
        return node


def _hook(name: str) -> ast.expr:
    semantic = ast.Name("interpreter_semantic", ast.Load())
    return ast.Attribute(ast.Attribute(semantic, "opconform", ast.Load()), name, ast.Load())


class _Hooks:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._patched: dict[int, Any] = {}

    def wrappers(self, interpret: bool) -> Iterator[tuple[Any, str, Wrapper]]:
        yield from (
            (Autotuner, "run", self._tune),
            (JITFunction, "run", _interpret if interpret else self._launch_compiled),
            (GridExecutor, "__call__", self._launch),
            (GridExecutor, "_init_args_hst", self._take_arguments),
            (Builder, "set_grid_idx", self._start_program),
            (Builder, "create_masked_load", self._load),
            (Builder, "create_masked_store", self._store),
            (Builder, "create_atomic_rmw", self._atomic),
            (Builder, "create_atomic_cas", self._compare_and_swap),
            (Builder, "create_int_to_ptr", self._pointer),
            (Builder, "binary_op", self._binary),
            (Builder, "cast_impl", _cast),
            (Builder, "create_fp_to_fp", _cast),
            (Builder, "get_bf16", lambda _, __, x: _narrowed(np.full(1, x, "f4"), tl.bfloat16)),
            (interpreter.ReduceScanOpInterface, "apply", self._reduce),
            (interpreter, "_implicit_cvt", _argument),
            (interpreter, "_patch_lang", self._patch_once),
            (interpreter, "_patch_lang_tensor", _patch_tensor),
        )
        for name in ("unary_op", "ternary_op", "create_fma", "create_dot"):
            yield Builder, name, self._widely
        if interpret:
            yield JITFunction, "__call__", lambda _, f, *x, **y: _interpreted(f.fn)(*x, **y)
            # Such as tl.sum, which is a method of tensors too.
            yield (
                JITFunction,
                "__get__",
                lambda _, f, x, kind: f if x is None else functools.partial(f, x),
            )

    def function(self, function: Any) -> Any:
        if not str(getattr(function, "__module__", "")).endswith("libdevice"):
            return function
        if (own := libdevice_function(function.__name__)) is None:
            self._watch.gap(f"lacks libdevice's {function.__name__}", current_line())

        def call(*operands: Any) -> Any:
            tensors = list(map(interpreter.interpreter_semantic.to_tensor, operands))
            result = own(*(_widened(x.handle).data for x in tensors))  # type: ignore[misc]
            dtype = getattr(tl, result.dtype.name.replace("bool", "int1"))
            is_block = any(x.type.is_block() for x in tensors)
            kind = tl.block_type(dtype, list(result.shape)) if is_block else dtype
            return tl.tensor(TensorHandle(result, dtype), kind)

        return call

    def loop(self, arg1: Any, arg2: Any = None, step: Any = None, *_: Any, **__: Any) -> Any:
        """Its variable is a tensor, as wide as the widest bound."""
        bounds = (*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step)
        is_wide = any(getattr(getattr(x, "dtype", 0), "primitive_bitwidth", 0) > 32 for x in bounds)
        dtype, numpy_dtype = (tl.int64, np.int64) if is_wide else (tl.int32, np.int32)
        for value in range(*bounds):
            yield tl.tensor(TensorHandle(np.array([value], numpy_dtype), dtype), dtype)

    def _tune(self, original: Any, tuner: Any, /, *args: Any, **keywords: Any) -> Any:
        """Runs this case's config, as the tuner would once that one had won."""
        tuner.nargs = dict(zip(tuner.arg_names, args))
        allowed = tuner.prune_configs(keywords) if len(tuner.configs) > 1 else tuner.configs
        is_interpreted = triton.knobs.runtime.interpret
        # The interpreter has no warps and no stages.
        settings = [x.kwargs if is_interpreted else x.all_kwargs() for x in allowed]
        distinct = list({repr(x): (x, config) for x, config in zip(settings, allowed)}.values())
        order = self._watch.order([x for x, _ in distinct], list(allowed[0].kwargs))
        for setting, config in (distinct[number] for number in order):
            try:
                has_trial = self._watch.has_trial_runs and len(allowed) > 1
                return self._run_config(tuner, config, setting, has_trial, args, keywords)
            except Exception as error:
                frames = traceback.extract_tb(_innermost(error).__traceback__)
                is_unusable = (
                    type(error).__name__ in UNUSABLE_CONFIG or "static_assert" in frames[-1].name
                )
                if not is_unusable or config is distinct[order[-1]][1]:
                    raise
            finally:
                self._watch.choose("", None)

    def _run_config(
        self, tuner: Any, config: Any, setting: Any, has_trial: bool, args: Any, keywords: Any
    ) -> Any:
        keywords = {**keywords, **config.all_kwargs()}
        named = {**tuner.nargs, **keywords}
        for is_trial in [True] * has_trial + [False]:
            self._watch.choose(tuner.base_fn.__name__, setting, is_trial)
            if config.pre_hook:
                config.pre_hook(named)
            if is_trial:
                tuner.pre_hook(named)
            launched = tuner.fn.run(*args, **keywords)
            if is_trial:
                tuner.post_hook(named, exception=None)
                tuner.pre_hook(named, reset_only=True)
        tuner.best_config = config
        return launched

    def _launch_compiled(self, original: Any, kernel: Any, /, *args: Any, **keywords: Any) -> Any:
        named = dict(zip(kernel.arg_names, args)) | keywords
        tensors = list(filter(torch.is_tensor, named.values()))
        if all(x.is_cpu for x in tensors) and not torch.accelerator.is_available():
            self._watch.finding = CannotRun(NOT_INTERPRETED)
            raise self._watch.finding
        self._watch.compiled_launch(
            {x.name: named.get(x.name) for x in kernel.params if x.is_constexpr}
        )
        return original(kernel, *args, **keywords)

    def _launch(self, original: Any, executor: Any, /, *args: Any, **keywords: Any) -> None:
        grid, self._patched = executor.grid, {}
        executor.grid = lambda meta: tuple(map(int, grid(meta) if callable(grid) else grid))
        with np.errstate(all="ignore"):
            original(executor, *args, **keywords)
        self._watch.end_launch()

    def _take_arguments(self, original: Any, executor: Any, args: Any, keywords: Any) -> Any:
        on_host, named_on_host = original(executor, args, keywords)
        named = dict(zip(executor.arg_names, on_host)) | named_on_host
        constants = {name: named.get(name) for name in executor.constexprs}
        self._watch.launch(executor.fn.__name__, list(_tensors(named)), constants)
        return on_host, named_on_host

    def _start_program(self, original: Any, builder: Any, *index: int) -> None:
        original(builder, *index)
        self._watch.program(index, builder.grid_dim)

    def _patch_once(self, original: Any, function: Any) -> Any:
        """It would patch the whole language anew for each call of a function such as tl.sum."""
        if (key := id(function.__globals__)) not in self._patched:
            self._patched[key] = original(function)
        return self._patched[key]

    def _accessing(self, kind: str, pointers: Any, mask: Any, run: Any, stored: Any = None) -> Any:
        lanes = np.broadcast_to(True if mask is None else mask.data, pointers.data.shape).astype(
            bool
        )
        size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        access = self._watch.access(kind, pointers.data[lanes].astype(np.int64), size)
        result = run()
        if access:
            values = np.broadcast_to((result if stored is None else stored).data, lanes.shape)[
                lanes
            ]
            self._watch.record(
                access._replace(values=values.view(f"u{values.itemsize}").astype(np.int64))
            )
        return result

    def _load(
        self, original: Any, builder: Any, pointers: Any, mask: Any, *rest: Any, **more: Any
    ) -> Any:
        kind = "volatile load" if more.get("is_volatile", rest[3:] == (True,)) else "load"
        return self._accessing(
            kind, pointers, mask, lambda: original(builder, pointers, mask, *rest, **more)
        )

    def _store(
        self, original: Any, builder: Any, pointers: Any, values: Any, mask: Any, *rest: Any
    ) -> Any:
        run = functools.partial(original, builder, pointers, values, mask, *rest)
        return self._accessing("store", pointers, mask, run, values)

    def _atomic(self, original: Any, builder: Any, *operands: Any) -> Any:
        _, pointers, values, mask, *_ = operands
        if values.dtype.scalar.name in NARROW:
            self._watch.gap(f"has no atomics on {values.dtype.scalar}", current_line())
        return self._accessing("atomic", pointers, mask, lambda: original(builder, *operands))

    def _compare_and_swap(self, original: Any, builder: Any, pointers: Any, *rest: Any) -> Any:
        return self._accessing("atomic", pointers, None, lambda: original(builder, pointers, *rest))

    def _pointer(self, original: Any, *operands: Any) -> Any:
        self._watch.pointer_from_integer()
        return original(*operands)

    def _binary(self, original: Any, builder: Any, left: Any, right: Any, operation: Any) -> Any:
        result = self._widely(original, builder, left, right, operation)
        if result.data.dtype == np.int32 and operation in WRAPPING:
            exact = WRAPPING[operation](left.data.astype(np.int64), right.data)
            if (is_wrapped := exact != result.data).any():
                self._watch.wrapped(int(exact[is_wrapped][0]))
        return result

    def _widely(self, original: Any, builder: Any, *operands: Any) -> Any:
        """Computes in float32 on the dtypes that numpy lacks."""
        result = original(builder, *map(_widened, operands))
        self._watch.operation(result.data.size)
        last = [x for x in operands if isinstance(x, TensorHandle)][-1]
        if result.data.dtype == bool:
            return TensorHandle(result.data, tl.int1)
        return _narrowed(result.data, last.dtype.scalar) if _is_narrow(last) else result

    def _reduce(self, original: Any, reduction: Any, operands: Any) -> Any:
        if not isinstance(operands, tuple):
            return original(reduction, operands)
        is_builtin = reduction.combine_fn.fn.__module__.startswith("triton.")
        for _ in range(1 if is_builtin else operands[0].handle.data.size):  # It loops in Python.
            self._watch.operation(operands[0].handle.data.size * is_builtin)
        wide = (_retyped(x, _widened(x.handle)) if _is_narrow(x.handle) else x for x in operands)
        return tuple(
            _retyped(y, _narrowed(y.handle.data, x.dtype)) if _is_narrow(x.handle) else y
            for x, y in zip(operands, original(reduction, tuple(wide)))
        )


def _interpret(original: Any, kernel: Any, /, *args: Any, **keywords: Any) -> Any:
    return _interpreted(kernel.fn).run(*args, **keywords)


def _tensors(named: Mapping[str, Any]) -> Iterator[Argument]:
    for name, value in named.items():
        if isinstance(value, tuple):
            yield from _tensors({f"{name}[{number}]": x for number, x in enumerate(value)})
        # A descriptor, and a tensor that is reinterpreted, have it as their base.
        x = value if torch.is_tensor(value) else getattr(value, "base", None)
        if torch.is_tensor(x):
            span = 1 + sum((extent - 1) * stride for extent, stride in zip(x.shape, x.stride()))
            yield Argument(name, x.data_ptr(), span * bool(x.numel()), x.itemsize, tuple(x.shape))


def _argument(original: Any, value: Any) -> Any:
    """A float is a float32 scalar, as in a compiled kernel."""
    if not isinstance(value, bool | float):
        return original(value)
    dtype, numpy_dtype = (tl.int1, bool) if isinstance(value, bool) else (tl.float32, np.float32)
    return tl.tensor(TensorHandle(np.array([value], numpy_dtype), dtype), dtype)


def _patch_tensor(original: Any, tensor: Any, scope: Any) -> None:
    original(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda x: int(x.handle.data.item()))  # For numpy 2.4.


def _is_narrow(value: Any) -> bool:
    is_bits = isinstance(value, TensorHandle) and value.data.dtype.kind == "u"
    return is_bits and value.dtype.scalar.name in NARROW


def _widened(value: Any) -> Any:
    if not _is_narrow(value):
        return value
    return TensorHandle(
        value.data.view(NARROW[value.dtype.scalar.name]).astype(np.float32), tl.float32
    )


def _narrowed(values: Array, dtype: Any) -> Any:
    """To the nearest. float8 saturates, as it does on NVIDIA's GPUs."""
    narrow = np.dtype(NARROW[dtype.name])
    largest = float(ml_dtypes.finfo(narrow).max) if narrow.itemsize == 1 else np.inf
    rounded = np.asarray(values, np.float32).clip(-largest, largest).astype(narrow)
    return TensorHandle(rounded.view(f"u{narrow.itemsize}"), dtype)


def _retyped(tensor: Any, handle: Any) -> Any:
    is_block = tensor.type.is_block()
    return tl.tensor(
        handle, tl.block_type(handle.dtype, tensor.shape) if is_block else handle.dtype
    )


def _cast(original: Any, builder: Any, source: Any, kind: Any, *rounding: Any) -> Any:
    """Its own cuts bfloat16 off, and rounds float8's ties away from zero."""
    if "RTZ" in str(rounding) or not (_is_narrow(source) or kind.scalar.name in NARROW):
        return original(builder, source, kind, *rounding)
    if kind.scalar.name in NARROW:
        return _narrowed(_widened(source).data, kind.scalar)
    return TensorHandle(_widened(source).data.astype(interpreter._get_np_dtype(kind)), kind.scalar)
