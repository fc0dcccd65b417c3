"""Operator.from_examples: an operator that is inferred only once a test needs it."""

import dataclasses
import fcntl
import os
import pickle
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from opconform._backends.torch.forking import safest_start
from opconform._cases.signatures.signature import Signature
from opconform._process import Start
from opconform._run.settings import PROFILES, Settings
from opconform._spec import FLOATS, Inferred, Operator, UsageError, as_list, require_known
from opconform._spec.dtypes import DTYPES
from opconform._spec.paths import beside_the_caller
from opconform._torch_private import tree_leaves

from . import drawn
from .calls import Function, is_tensor
from .describe import Examples, Options, describe
from .devices import device_of
from .fixed import Fixed

KNOWN_AT_ONCE = ("name", "dtypes", "golden", "judge", "device")
INFERRED = {field.name for field in dataclasses.fields(Inferred)} - {*KNOWN_AT_ONCE}


class Pending(Operator):
    """It has what collecting tests needs. On the first use of the rest it becomes an Inferred."""

    is_from_examples = True

    def __init__(
        self,
        name: str,
        reference: Function,
        examples: Examples | None,
        golden: Path | str | None,
        dtypes: Sequence[Any] | None,
        signature: Signature | None,
        fixed: Fixed,
        gradients: bool,
        no_gradient: Collection[str],
    ) -> None:
        if not (isinstance(name, str) and name.isidentifier() and callable(reference)):
            raise UsageError("from_examples takes an identifier, a function and then its examples")
        if examples is None and signature and signature.shapes:
            examples = [drawn.example_of(signature, reference)]
        calls = drawn.samples(name, examples, count=1) if callable(examples) else examples
        if not (isinstance(calls, list) and calls):
            raise UsageError("examples must be a list of calls, such as [(x, weight, 1e-5)]")
        given = as_list(dtypes) if dtypes else map(_tested_dtype, calls)
        tested = list(dict.fromkeys(str(dtype).removeprefix("torch.") for dtype in given))
        for dtype in tested:
            require_known("dtype", dtype, DTYPES)
        vars(self).update(
            name=name,
            dtypes=tested,
            golden=golden and beside_the_caller(golden),
            device=device_of(calls, None),
            _arguments=(reference, examples),
            _options=Options(
                fixed=fixed,
                gradients=gradients,
                no_gradient=as_list(no_gradient),
                signature=signature,
            ),
            _owner=os.getpid(),
        )

    def __getattribute__(self, name: str) -> Any:
        if name in INFERRED:
            self._infer(Settings())
        return object.__getattribute__(self, name)

    def has_gradient(self, dtype: str) -> bool:
        return bool(vars(self)["_options"].gradients) and dtype in FLOATS

    @property
    def has_written_gradient(self) -> bool:
        return True

    def _for_run(self, settings: Any, dtype: str | None) -> None:
        self._infer(settings)

    def _infer(self, settings: Settings) -> None:
        """A worker draws no cases, and so needs only what the examples themselves show."""
        known = vars(self)
        options, is_owner = known["_options"], known["_owner"] == os.getpid()
        options = replace(
            options,
            start=safest_start("cpu", options.gradients) if is_owner else Start.IN_PROCESS,
            effort=settings.count / PROFILES["default"],
            seed=settings.seed,
            infers=is_owner,
            remembered=_shared(settings.shared_folder, known["name"]),
        )
        reference, examples = known["_arguments"]
        with torch.inference_mode(False), torch.enable_grad():
            found = describe(reference, None, examples, options, known["name"])
        inputs = [replace(x, grad=x.grad and options.gradients) for x in found.op.inputs]
        op = replace(found.op, inputs=inputs, gradient=None)
        kept = {name: known[name] for name in KNOWN_AT_ONCE if name in known}
        known.clear()
        known.update(vars(op) | kept)
        object.__setattr__(self, "__class__", Inferred)


def _tested_dtype(example: Any) -> str:
    dtypes = [str(x.dtype).removeprefix("torch.") for x in tree_leaves(example) if is_tensor(x)]
    if not dtypes:
        raise UsageError("an example needs a torch tensor or a numpy array")
    return next((dtype for dtype in dtypes if dtype in FLOATS), dtypes[0])


def _shared(folder: Path | None, name: str) -> Callable[[int, Callable[[], Signature]], Signature]:
    """The first of a run's xdist workers infers a signature, and the others read it."""

    def remembered(number: int, infer: Callable[[], Signature]) -> Signature:
        if not (folder and folder.is_dir()):  # As on another machine.
            return infer()
        with (folder / f"{name}-{number}").open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not file.seek(0, os.SEEK_END):
                file.write(pickle.dumps(infer()))
            file.seek(0)
            signature: Signature = pickle.load(file)
        return signature

    return remembered
