"""opconform.assert_close: the verdict on a result that the user has computed."""

from collections.abc import Callable
from typing import Any

from opconform._run.hints import Failed
from opconform._run.hints.error_patterns import Mismatch, value_hint
from opconform._spec import Case, Verdict, precision, require_known
from opconform._spec.arithmetic import ARITHMETICS, default_precisions
from opconform._verdict import Oracle, require_repeatable_case

UNTOLD = "zeros would pass as well, since the bound is wider than the result: use other inputs"


def assert_close(
    result: Any,
    reference: Callable[..., Any],
    /,
    *args: Any,
    cotangent: Any = None,
    arithmetic: str | None = None,
    **kwargs: Any,
) -> None:
    """Raises AssertionError unless `result` is `reference(*args, **kwargs)`, within its bound.

    With a `cotangent`, the gradients of the arguments that require one are judged too.
    """
    __tracebackhide__ = True
    import torch

    from opconform._backends.torch.settings import CallersSettings
    from opconform._infer.single_call import as_case

    require_known("arithmetic", arithmetic or "float32", ARITHMETICS)
    op, case, got = as_case(result, reference, args, kwargs, cotangent)
    named = {arithmetic: precision(arithmetic, case.dtype)} if arithmetic else None
    with torch.inference_mode(False), CallersSettings.of_this_thread("cpu").suspended():
        oracle = Oracle(op)
        # The coarsest comes first, since a pass takes no rerun of the reference and a failure many.
        *finer, coarsest = (named or default_precisions(case.dtype, may_overflow=False)).values()
        verdict = oracle.judge(case, got, coarsest)
        if verdict.problem or not verdict.discriminating:
            others = (oracle.judge(case, got, exactness) for exactness in finer)
            verdict = next((x for x in others if not x.problem), verdict)
        if verdict.problem:
            require_repeatable_case(op, case)
            raise AssertionError(
                "\n".join(
                    [verdict.problem, *verdict.notes, *_hints(case, verdict), f"case: {case}"]
                )
            )
    if not verdict.discriminating:
        raise AssertionError(UNTOLD)


def _hints(case: Case, verdict: Verdict) -> list[str]:
    mismatch = Mismatch.of(Failed(case, verdict))
    hint = mismatch and value_hint(str(verdict.wrong_tensor), case.dtype, [mismatch])
    return [f"hint: {hint.text}"] if hint else []
