"""opconform.infer: the signature that `check` would draw its cases from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opconform._cases.signatures.signature import Signature
from opconform._spec import UsageError


def infer(
    reference: Callable[..., Any],
    examples: Sequence[Any],
    *,
    fixed: Sequence[str] | Mapping[str, int | Sequence[int] | None] = (),
    signature: Signature | None = None,
) -> Signature:
    """Finds which calls like its first example a reference takes. The result prints as Python.

    The arguments are those of `check`. docs/signatures.md explains the result.
    """
    import torch

    from opconform._backends.torch.forking import safest_start
    from opconform._backends.torch.settings import CallersSettings
    from opconform._infer import Options, describe_each

    if callable(examples):
        raise UsageError("infer needs a list of examples, and not a function that draws them")
    callers = CallersSettings.of_this_thread("cpu")
    with torch.inference_mode(False), torch.enable_grad(), callers.suspended():
        options = Options(safest_start("cpu", True), fixed=fixed, signature=signature)
        targets = describe_each(reference, reference, examples, options)
    for target in targets:
        target.close()
    assert targets[0].signature is not None
    return targets[0].signature
