"""The checks. Each only chooses cases: a case says how it is to be run and judged."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ._buffers import GUARDS
from ._case import Case
from ._corpus import Corpus
from ._export_cases import for_dynamo_exporter, for_legacy_exporter
from ._invalid import invalid_cases
from ._variations import with_history, with_layouts


@dataclass(frozen=True)
class Check:
    name: str
    # Turns a generated case into this check's own. Such cases can be shrunk.
    derive: Callable[[Corpus, Case], Case] = lambda corpus, case: case
    source: Callable[[Corpus], Iterable[Case]] = Corpus.generated
    gradients: bool = True  # Whether its cases ask for gradients, where a backend has them.
    optional: bool = False  # Whether it applies only to adapters that list it.
    one_dtype: bool = False
    requires: tuple[str, ...] = ()  # Slow modules, imported once and not in each new worker.
    patience: float = 1  # Multiplies the time limit of a case.
    # A few more cases, too slow to waste: they are chosen among those that the backend claims.
    costly: Callable[[Corpus, Callable[[Case], bool]], Iterable[Case]] = lambda corpus, claims: ()
    nightly_only: bool = False


def _guarded(corpus: Corpus, case: Case) -> Case:
    return replace(case, options={"guard": GUARDS[case.seed % len(GUARDS)]})


def _for_opcheck(corpus: Corpus, case: Case) -> Case:
    return replace(case, options={"opcheck": True})


def _on_a_side_stream(corpus: Corpus, case: Case) -> Case:
    return replace(case, options={"stream": True})


def _every_fourth(corpus: Corpus) -> Iterable[Case]:
    return (case for number, case in enumerate(corpus.generated()) if number % 4 == 0)


def _richest(corpus: Corpus) -> Iterable[Case]:
    """opcheck compiles for each case, so it gets the one with the most axes longer than 1."""
    return itertools.islice(corpus.richest_first(), 1)


CHECKS = {
    check.name: check
    for check in (
        Check("values", gradients=False),
        Check("gradients", optional=True),
        Check("golden", source=lambda corpus: corpus.golden),
        Check("layouts", with_layouts, optional=True),
        Check("memory", _guarded, optional=True),
        Check("reuse", with_history, _every_fourth),
        Check("invalid", source=invalid_cases),
        Check(
            "export",
            for_legacy_exporter,
            gradients=False,
            optional=True,
            one_dtype=True,
            requires=("onnx", "onnxruntime", "onnxscript", "opconform._torch.exported"),
            patience=10,
            costly=for_dynamo_exporter,
        ),
        Check(
            "registration",
            _for_opcheck,
            _richest,
            optional=True,
            one_dtype=True,
            requires=(
                "torch._dynamo",
                "torch.testing._internal.optests",
                "torch._inductor.pattern_matcher",
            ),
            patience=10,
        ),
        Check(
            "stream",
            _on_a_side_stream,
            _every_fourth,
            optional=True,
            one_dtype=True,
            nightly_only=True,
        ),
    )
}
