"""The offsets check: rows so far apart that their offsets do not fit 32 bits."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from opconform._cases.corpus import Corpus
from opconform._spec import Case
from opconform._spec.requests import FarRows

from .check import Check

ROWS = range(4, 65)
CASES_PER_INPUT, LARGEST = 3, 2**14
ADVICE = (
    "only a tensor whose offsets pass 2^31 elements is affected. If yours never do, leave the "
    "check out: checks=['values', 'gradients', 'layouts', 'memory', 'reuse']"
)


def _chosen(case: Case) -> str | None:
    """The largest input of data. Scales and tables of indices never grow that large."""
    data = {n: x for n, x in case.inputs.items() if x.dtype.kind not in "iu" or x.itemsize < 4}
    most = max((x.size for x in data.values()), default=0)
    names = [n for n, x in data.items() if x.size == most > 0 and x.ndim > 1 and len(x) in ROWS]
    return names[case.seed % len(names)] if names else None


def _with_far_rows(corpus: Corpus, case: Case) -> Case:
    if (name := _chosen(case)) is None:
        return case
    return replace(FarRows(name).on(case), layouts={name: "padded"})


def _few_for_each_input(corpus: Corpus) -> Iterator[Case]:
    counts, guesses = Counter[str](), corpus.op.guesses
    for case in corpus.richest_first():
        if guesses and guesses.far_inputs(case, 16):
            continue  # It may tell nothing, and so few cases cannot spare one.
        if case.size <= LARGEST and (name := _chosen(case)) and counts[name] < CASES_PER_INPUT:
            counts[name] += 1
            yield case


OFFSETS_CHECK = Check(
    "offsets",
    _with_far_rows,
    _few_for_each_input,
    gradients=False,
    optional=True,
    one_dtype=True,
    has_hints=False,
    advice=ADVICE,
)
