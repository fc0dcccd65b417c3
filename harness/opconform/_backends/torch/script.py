"""A failed case as a script for torch."""

import textwrap

import numpy as np

from opconform._backends.buffers import place
from opconform._backends.native import NativeLibrary
from opconform._backends.saved import SavedFailure
from opconform._spec import Array, Case, Operator, Verdict, cast, dtype_name, widen
from opconform._spec.requests import Invalid, asks_only_for

from .placement import Placement
from .source import NoSource, Source

KERNEL = "kernel_under_test"


def torch_script(saved: SavedFailure, placement: Placement) -> str | None:
    """None where a script would not show the failure, or the kernel cannot be written down."""
    call, op, case, verdict = saved.call, saved.judge.op, saved.case, saved.verdict
    if case.history or not asks_only_for(case, Invalid) or (case.stored and case.stored.atol):
        return None
    if isinstance(call, NativeLibrary):
        imports = [f"import {module}" for module in ("opconform", *saved.plugins)]
        definitions = [f"{KERNEL} = opconform.torch_function({op.name!r})"]
    else:
        try:
            source = Source(KERNEL, call)
        except NoSource:
            return None
        imports, definitions = source.imports, source.definitions
    body = [
        "tensors = {",
        *(f"    {name!r}: {_tensor(case, name, placement.of(name))}," for name in case.tensors),
        "}",
        *_call_lines(op, case),
        *_verdict_lines(op, case, verdict),
    ]
    # Python reads an encoding from a comment in the first two lines, so no message goes there.
    heading = f"{op.name} in {case.dtype}\nfailed with:\n{verdict.problem}"
    parts = [
        "\n".join(f"# {repr(line)[1:-1]}" for line in heading.split("\n")),
        "\n".join(dict.fromkeys(["from math import inf, nan", "import torch", *imports])),
        *definitions,
        # In a function, so that its names leave the kernel's own globals alone.
        "def _reproduce():\n" + textwrap.indent("\n".join(body), "    "),
        "_reproduce()",
    ]
    return "\n\n".join(parts) + "\n"


def _tensor(case: Case, name: str, device: str) -> str:
    def flat(array: Array) -> str:
        values = widen(array).ravel().tolist()
        return f"torch.tensor({values}, dtype=torch.{dtype_name(array)}, device={device!r})"

    array = case.tensors[name]
    if name not in case.layouts:
        return f"{flat(array)}.reshape({array.shape})"
    placed = place(array, case.layouts[name])
    return f"{flat(placed.buffer)}.as_strided({placed.shape}, {placed.strides}, {placed.offset})"


def _call_lines(op: Operator, case: Case) -> list[str]:
    """They leave the outputs, and then any gradients, in `results`."""
    leaves = [] if case.cotangent is None else op.differentiable(case)
    updated = [name for name in op.output_dtypes(case) if name in case.inputs]
    arguments = [str(x) for x in op.arguments({name: f"tensors[{name!r}]" for name in case.inputs})]
    arguments += [f"**{dict(case.attrs)!r}"] if case.attrs else []
    lines = [f"leaves = [tensors[name].requires_grad_() for name in {leaves}]"] if leaves else []
    lines += [
        f"tensors[{name!r}] = tensors[{name!r}].clone()" for name in updated if name in leaves
    ]
    lines += [
        f"results = {KERNEL}({', '.join(arguments)})",
        "results = [results] if torch.is_tensor(results) else list(results or ())",
    ]
    for position, name in enumerate(op.output_dtypes(case)):
        if name in updated:
            lines.append(
                f"results[{position}:{position} + (len(results) == {len(op.outputs)})]"
                f" = [tensors[{name!r}]]  # Updated in place."
            )
    if any(output.optional for output in op.outputs):
        lines.append(f"results += [None] * ({len(op.outputs)} - len(results))  # Left out.")
    if leaves:
        used, order = op.used_cotangents(case), list(op.output_dtypes(case))
        pairs = [f"(results[{order.index(x)}], tensors[{op.cotangent_name(x)!r}])" for x in used]
        lines += [
            f"pairs = [{', '.join(pairs)}]",
            "outputs, cotangents = zip(*(pair for pair in pairs if pair[0] is not None))",
            "results += torch.autograd.grad(outputs, leaves, cotangents, materialize_grads=True)",
        ]
    return lines


def _verdict_lines(op: Operator, case: Case, verdict: Verdict) -> list[str]:
    if verdict.wrong_tensor is None:
        return ["print(*results, sep='\\n')"]
    assert not (verdict.shares is None or verdict.bounds is None or verdict.expected is None)
    position = list(op.result_dtypes(case)).index(verdict.wrong_tensor)
    worst = tuple(map(int, np.unravel_index(verdict.shares.argmax(), verdict.shares.shape)))
    expected, bound = widen(verdict.expected)[worst], float(verdict.bounds[worst])
    if not bound:  # A copy matches exactly, once rounded.
        expected = widen(cast(expected, op.result_dtypes(case)[verdict.wrong_tensor]))
    return [
        f"got = results[{position}][{worst}].item()  # Of {verdict.wrong_tensor}.",
        f"expected, bound = {expected.item()!r}, {bound!r}",
        "assert got == expected or abs(got - expected) <= bound, f'got {got}, expected {expected}'",
    ]
