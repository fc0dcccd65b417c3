"""How far a kernel and a baseline are from float64, in units in the last place."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from opconform._process import Raised, WorkerCrash
from opconform._report.summary import table_lines
from opconform._spec import FLOATS, Array, Backend, Case, dtype_name, widen
from opconform._spec.dtypes import finfo
from opconform._verdict import expected_results
from opconform._verdict.neighbours import magnitude

from .checks import CHECKS
from .session import Session
from .subject import Subject

MOST_CASES, FAR = 40, 4


def accuracy_table(session: Session, subjects: Sequence[Subject], baseline: Backend) -> str:
    """On data like the examples', where both of them give results."""
    errors = defaultdict[tuple[str, str], list[list[Array]]](list)
    for subject in subjects:
        for case in itertools.islice(_usual_cases(session, subject), MOST_CASES):
            try:
                replies = [
                    session.runtime(x).run(x, subject.op, case) for x in (subject.backend, baseline)
                ]
            except (Raised, WorkerCrash):
                continue
            if not all(isinstance(reply, list) for reply in replies):
                continue
            wanted = session.judge(subject.op).apply(expected_results, case)
            for name, want in zip(subject.op.result_dtypes(case), wanted):
                got = [reply[-1].get(name) for reply in replies]
                if all(
                    x is not None and x.shape == want.shape and dtype_name(x) in FLOATS for x in got
                ):
                    errors[subject.dtype, name].append([_in_ulps(x, want, got[0]) for x in got])
    rows = [["dtype", "result", "kernel: largest", "rms", "baseline: largest", "rms"]]
    for key, pairs in errors.items():
        sides = [np.concatenate(side) for side in zip(*pairs)]
        figures = [(x.max(initial=0), np.linalg.norm(x) / max(x.size, 1) ** 0.5) for x in sides]
        rows.append([*key, *(f"{x:.3g}" for pair in figures for x in pair)])
    if not errors:
        return (
            "there is no table of errors, since the kernel and the baseline took no case in common"
        )
    return "\n  ".join(["errors against float64, in units in the last place:", *table_lines(rows)])


def _usual_cases(session: Session, subject: Subject) -> Iterator[Case]:
    corpus, guesses = session.corpus(subject), subject.op.guesses
    for case in subject.cases(CHECKS["gradients" if subject.has_gradients else "values"], corpus):
        if subject.claims(case) and not (guesses and guesses.far_inputs(case, FAR)):
            yield subject.as_sent(case, corpus.judge)


def _in_ulps(got: Array, want: Array, like: Array) -> Array:
    """A unit is at least that of the root mean square, or an element near 0 would decide."""
    info, is_known = finfo(dtype_name(like)), np.isfinite(want)
    sizes = magnitude(want * 1.0)
    sizes = np.maximum(
        sizes, max(np.linalg.norm(sizes) / max(sizes.size, 1) ** 0.5, float(info.tiny))
    )
    units = np.exp2(np.floor(np.log2(sizes))) * float(info.eps)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(widen(got) - want) / units, nan=np.inf, posinf=np.inf)[is_known]
