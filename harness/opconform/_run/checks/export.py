"""The cases of the export check. Each is exported, then run on itself and on other shapes."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from opconform._cases.corpus import Corpus
from opconform._cases.variations import SHAPE_CHANGES, with_other_shapes
from opconform._run.registry import load_registry
from opconform._spec import Case, Export, KnownFailure, Operator
from opconform._spec.dtypes import FLOAT8, dtype_name

from .check import Check

LEGACY_OPSETS = (11, 13, 17, 20)
FLOAT8_OPSET = 19  # The first whose models can hold it.
DYNAMO_OPSET = 20
CASES_PER_DYNAMO_EXPORT = 64  # One takes as long as a hundred by the legacy exporter.
WEIGHT_CHANCE = 0.25  # Of each input, to be stored in the model.
STANDARD_NODES = "onnxruntime_builtin"


def for_legacy_exporter(corpus: Corpus, case: Case) -> Case:
    rng = np.random.default_rng([case.seed, 5])
    opset = int(rng.choice(LEGACY_OPSETS))
    dtypes = {*map(dtype_name, case.inputs.values()), *corpus.op.output_dtypes(case).values()}
    if dtypes.intersection(FLOAT8):
        opset = max(opset, FLOAT8_OPSET)
    request = Export("legacy", opset, bool(rng.integers(2)), bool(rng.integers(2)))
    weights = [name for name in case.inputs if rng.random() < WEIGHT_CHANCE]
    other = with_other_shapes(
        corpus, case, SHAPE_CHANGES, lambda other: set(weights) <= set(_same_shape(case, other))
    )
    return _exported(corpus, case, other, weights, request)


def for_dynamo_exporter(corpus: Corpus, claims: Callable[[Case], bool]) -> Iterable[Case]:
    """The first has no weights, so that every axis that can change does."""
    left = corpus.richest_first()
    for number in range(1 + corpus.count // CASES_PER_DYNAMO_EXPORT):
        request = Export("dynamo", DYNAMO_OPSET, number % 3 != 2, number % 4 == 3)
        found = (_for_dynamo(corpus, case, request, number % 2 == 1, claims) for case in left)
        yield from itertools.islice(filter(None, found), 1)


def _for_dynamo(
    corpus: Corpus,
    case: Case,
    request: Export,
    with_weights: bool,
    claims: Callable[[Case], bool],
) -> Case | None:
    def paired(other: Case | None) -> Case | None:
        weights = _same_shape(case, other) if with_weights else []
        exported = _exported(corpus, case, other, weights, request)
        usable = all(map(claims, exported.history)) and not _runtime_fault(
            corpus.op, exported.history
        )
        return exported if usable else None

    if paired(None) is None:
        return None
    changes = 1 if with_weights else len(case.choices)
    return paired(with_other_shapes(corpus, case, changes, lambda other: bool(paired(other))))


def _same_shape(case: Case, other: Case | None) -> list[str]:
    return [name for name, x in case.inputs.items() if x.shape == (other or case)[name].shape]


def _exported(
    corpus: Corpus, case: Case, other: Case | None, weights: Sequence[str], request: Export
) -> Case:
    """`weights` go into the model as initializers, so the other case must share their values."""
    if other and weights:
        shared = replace(other.with_values(**{name: case[name] for name in weights}), exact=False)
        other, weights = (shared, weights) if corpus.judge.is_valid(shared) else (other, [])
    steps = [case, other] if other else [case]
    changing = {
        name: np.flatnonzero(np.not_equal(x.shape, steps[-1][name].shape)).tolist()
        for name, x in case.inputs.items()
    }
    request = replace(
        request,
        initializers=list(weights),
        dynamic_axes={name: axes for name, axes in changing.items() if axes},
        runtime_fault=_runtime_fault(corpus.op, steps),
    )
    return replace(request.on(case), history=tuple(map(request.on, steps)))


def _runtime_fault(op: Operator, steps: Sequence[Case]) -> str | None:
    """A pinned fault of ONNX Runtime's own node, which a right export could meet in these cases."""
    registry = load_registry()
    if registry.operators.get(op.name) is not op:
        return None
    pins = registry.declared(KnownFailure, registry.backend(STANDARD_NODES), op)
    pairs = itertools.product((pin for pin in pins if pin.check != "invalid"), steps)
    return next((pin.reason for pin, step in pairs if pin._covers(step)), None)


EXPORT_CHECK = Check(
    "export",
    for_legacy_exporter,
    gradients=False,
    optional=True,
    one_dtype=True,
    requires=("onnx", "onnxruntime", "onnxscript", "opconform._backends.torch.exported"),
    patience=10,
    costly=for_dynamo_exporter,
)
