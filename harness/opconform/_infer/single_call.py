"""One call that the user has made already, as an operator, a case and its results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opconform._spec import FLOATS, Case, Input, Operator, Output, Results, UsageError, dtype_name
from opconform._spec.torch_arrays import to_numpy
from opconform._spec.torch_reference import TorchReference

from .calls import Function, as_carried, leaves, read_calls
from .describe import example_from, tested_dtype
from .modules import on_its_own


def as_case(
    result: Any,
    reference: Function,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    cotangent: Any,
) -> tuple[Operator, Case, Results]:
    """With a cotangent for each float result, it has the gradients that inputs require."""
    plain = on_its_own(reference.function if isinstance(reference, TorchReference) else reference)
    form = read_calls(plain, lambda: None, [(*args, dict(keywords))])
    example, (flat,) = example_from(form, form.flat[0]), form.flat
    results, tested = list(map(as_carried, leaves(result))), tested_dtype(example)
    if not results:
        raise UsageError("the result has no tensor")
    names = ["result"] if len(results) == 1 else [f"result_{i}" for i in range(len(results))]
    got = dict(zip(names, map(_array, results)))
    wanted = {} if cotangent is None else _gradients(results, cotangent, flat)
    function = form.as_written(plain)
    is_torch = isinstance(reference, TorchReference) or any(map(torch.is_tensor, flat.values()))
    op = Operator(
        "reference",
        inputs=[
            Input(
                name,
                grad=name in wanted,
                dtype=dtype_name(x) if x is not None else None,
                optional=True,
            )
            for name, x in example.inputs.items()
        ],
        outputs=[Output(name, dtype=dtype_name(x)) for name, x in got.items()],
        attrs=form.attrs,
        reference=TorchReference(function) if is_torch else function,
        generator=dict,
        dtypes=[tested],
    )
    case = Case(op.name, tested, example.present, example.attrs, "given")
    _require_dtypes(got, case, lambda: reference(*args, **keywords))
    if wanted:
        given = dict(
            zip(
                (n for n, x in got.items() if dtype_name(x) in FLOATS),
                map(_array, leaves(cotangent)),
            )
        )
        first = given.pop(names[0], np.zeros_like(got[names[0]]))
        case = replace(case, cotangent=first, later_cotangents=given)
    return op, case, got | {f"grad_{name}": _array(x) for name, x in wanted.items()}


def _array(value: Any) -> Any:
    return to_numpy(value) if torch.is_tensor(value) else np.asarray(value)


def _gradients(results: Sequence[Any], cotangent: Any, flat: Mapping[str, Any]) -> dict[str, Any]:
    inputs = {name: x for name, x in flat.items() if getattr(x, "requires_grad", False)}
    floats = [x for x in results if torch.is_tensor(x) and x.is_floating_point()]
    if not inputs or [x.shape for x in floats] != [x.shape for x in leaves(cotangent)]:
        raise UsageError(
            "cotangent needs an input with requires_grad, and the shapes of the results"
        )
    if not all(x.requires_grad for x in floats):
        raise AssertionError("a result has no gradient")
    found = torch.autograd.grad(
        floats, list(inputs.values()), leaves(cotangent), retain_graph=True, materialize_grads=True
    )
    return dict(zip(inputs, found))


def _require_dtypes(got: Results, case: Case, as_given: Function) -> None:
    """A result must not earn a wider bound by a narrower dtype than the reference would give it."""
    usual = {case.dtype, "float32", "float64"} - ({"float32"} if case.dtype == "float64" else set())
    if any(dtype_name(x) not in usual and x.dtype.kind not in "biu" for x in got.values()):
        with torch.no_grad():
            natural = [_array(as_carried(x)) for x in leaves(as_given())]
        for (name, x), due in zip(got.items(), natural):
            if dtype_name(x) not in (*usual, dtype_name(due)):
                raise AssertionError(
                    f"{name} has dtype {dtype_name(x)}, expected {dtype_name(due)}"
                )
