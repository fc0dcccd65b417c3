"""torch's global settings, as a kernel is to meet them in its worker."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch

from opconform._torch_private import (
    compiling_every_call,
    forget_compilations,
    has_imported_compiler,
)

REDUCTIONS = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")


@dataclass(frozen=True)
class CallersSettings:
    """What a new interpreter, or another thread, would not inherit from the caller."""

    default_device: str = "cpu"
    default_dtype: torch.dtype = torch.float32
    current_device: str | None = None
    autocast: Mapping[str, torch.dtype] = field(default_factory=dict)  # By kind of device.

    @classmethod
    def of_this_thread(cls, device: str, is_named: bool = False) -> Self:
        """A device that the user `is_named` with its index becomes the current one."""
        kind = torch.device(device).type
        index: int | None = torch.device(device).index
        if kind != "cpu" and not (is_named and index is not None):
            module = torch.get_device_module(kind)
            is_started = getattr(module, "is_initialized", lambda: False)()
            index = module.current_device() if is_started else None
        kinds = [x for x in {"cpu", "cuda", kind} if torch.amp.is_autocast_available(x)]
        return cls(
            str(torch.get_default_device()),
            torch.get_default_dtype(),
            None if kind == "cpu" or index is None else f"{kind}:{index}",
            {x: torch.get_autocast_dtype(x) for x in kinds if torch.is_autocast_enabled(x)},
        )

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """For the harness's own work and the reference's, which are on the CPU and in float64."""
        with contextlib.ExitStack() as stack:
            if self.default_device != "cpu":
                stack.enter_context(torch.device("cpu"))
            for kind in self.autocast:
                stack.enter_context(torch.autocast(kind, enabled=False))
            yield

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """All but autocast, which is only for a forward pass."""
        with contextlib.ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self.default_dtype)
            if self.current_device:
                module = torch.get_device_module(device := torch.device(self.current_device))
                if module.current_device() != device.index:
                    stack.callback(module.set_device, module.current_device())
                    module.set_device(device.index)
            if self.default_device != "cpu":
                stack.enter_context(torch.device(self.default_device))
            yield

    def with_autocast(self, function: Callable[..., Any], on_cpu: bool = False) -> Any:
        """`on_cpu` moves an accelerator's autocast there, for a reference."""
        wanted = {"cpu" if on_cpu else kind: dtype for kind, dtype in self.autocast.items()}
        for kind, dtype in wanted.items():
            function = functools.partial(_autocast, kind, dtype, function)
        return function


def _autocast(kind: str, dtype: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
    with torch.autocast(kind, dtype):
        return function(*args, **keywords)


@contextlib.contextmanager
def declared_arithmetic(arithmetic: str) -> Iterator[None]:
    """Turns off TF32, and sums in 16 bits, unless the arithmetic allows them."""
    backends: Any = torch.backends
    # torch has two sets of flags, and raises where they disagree. The older ones set both.
    older = (backends.cuda.matmul, backends.cudnn)
    newer = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    before = [flags.fp32_precision for flags in newer]
    reductions = {name: getattr(backends.cuda.matmul, name) for name in REDUCTIONS}
    for flags in older:
        flags.allow_tf32 = arithmetic == "tf32"
    for name in REDUCTIONS:
        setattr(backends.cuda.matmul, name, arithmetic == "16bit_throughout")
    try:
        yield
    finally:
        for flags, value in zip(older, before):
            flags.allow_tf32 = value == "tf32"
        for flags, value in zip(newer, before):
            flags.fp32_precision = value
        for name, value in reductions.items():
            setattr(backends.cuda.matmul, name, value)


def always_compiled() -> contextlib.AbstractContextManager[Any]:
    """torch.compile runs eager code, in silence, once a function has been compiled eight times."""
    if not has_imported_compiler():
        return contextlib.nullcontext()
    _forget_the_callers(os.getpid())
    return compiling_every_call()


@functools.cache
def _forget_the_callers(pid: int) -> None:
    """Its compiler may have given a function up already."""
    forget_compilations()
