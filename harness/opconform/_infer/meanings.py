"""What each input holds, as far as the example and the reference show."""

import re

import numpy as np

from opconform._cases.signatures.floats import Floats
from opconform._cases.signatures.integers import Bits, Integers, Quantised
from opconform._cases.signatures.masks import Mask
from opconform._cases.signatures.sizes import Size
from opconform._cases.signatures.structures import structures_of
from opconform._cases.signatures.values import Unused, Values
from opconform._spec import Array, dtype_name, is_float, widen

from .example import Hints
from .indices import Inquiry, is_binary
from .probes import Prober
from .uses import Uses

MASKED = -1e4  # Entries from here down hide what they are added to.
# These are loaded whole from a checkpoint, or computed whole, and so never hold stale memory.
WEIGHTS = re.compile(r"^(self_.*|w\d*|w_.*)$|weight|bias|emb|expert|lora|cos|sin", re.IGNORECASE)


def values_of_inputs(prober: Prober, hints: Hints) -> tuple[dict[str, Values], bool]:
    """Also whether some indices have a limit that no size explains, so that none may shrink."""
    example, only_grows = prober.example, False
    uses = prober.reference.uses(example)
    has_integers = any(x.dtype.kind in "iu" and x.itemsize > 2 for x in example.present.values())
    found: dict[str, Values] = {}
    for name, array in example.present.items():
        if name in hints.fixed_values or (not array.size and array.dtype.kind in "iu"):
            found[name] = Values(name=name)
        elif name in hints.unread:
            found[name] = Unused(name=name)
        elif is_float(array):
            is_pool = has_integers and not WEIGHTS.search(name) and array.ndim > 0
            may_be_nan = is_pool and bool(prober.reference.with_unread_nan(example, [name]))
            found[name] = _floats(name, widen(array), uses, may_be_nan)
        elif array.itemsize < 4:
            found[name] = _narrow(name, array, name in (*uses.unpacked, *hints.packed))
        elif name in hints.numbers:
            found[name] = Integers((Size(int(array.max())),), int(array.min()), name=name)
        else:
            inquiry = Inquiry(name, prober, uses, hints)
            found[name] = inquiry.values()
            only_grows |= inquiry.has_hidden_limit
    return {name: x.like(_wide(example.present[name])) for name, x in found.items()}, only_grows


def _wide(array: Array) -> Array:
    return widen(array) if is_float(array) else array


def _floats(name: str, array: Array, uses: Uses, nan_if_unread: bool) -> Values:
    is_low = array <= MASKED
    # A mask repeats one value, far from all else. Data that is merely large does not.
    is_masked = is_low.any() and (array[is_low] == array.min()).all()
    masked = None
    if is_masked and (np.abs(array[~is_low]) < -array.min() / 100).all():
        masked = float(array.min())
        array = np.where(is_low, array.max() if (~is_low).any() else 0, array)
    elif is_binary(array):
        return Mask(name=name)
    finite = array[np.isfinite(array)]
    sign = int((finite >= 0).all()) - int((finite <= 0).all())
    structure = structures_of(array)
    # What is never above 0 is the logarithm of a gate, whose sums a kernel may subtract.
    is_gate = sign < 0 and name in uses.exponentiated - uses.normalised
    logits = name in uses.exponentiated and not (is_gate or structure) and masked is None
    ties, log_gate = name in uses.decided, is_gate and masked is None and not structure
    return Floats(sign, structure, masked, logits, ties, nan_if_unread, log_gate, name=name)


def _narrow(name: str, array: Array, is_packed: bool) -> Values:
    """Codes in the example's range, or all of its dtype if that holds most of them."""
    if array.dtype == bool or (is_binary(widen(array)) and not is_packed):
        return Mask(name=name)
    if is_packed:
        return Bits(name=name)
    if not (finite := widen(array)[np.isfinite(widen(array))]).size:
        return Values(name=name)
    every = Quantised(dtype_name(array), name=name)
    within = Quantised(every.dtype, finite.min().item(), finite.max().item(), name=name)
    is_most = array.dtype.kind in "iu" and 2 * len(within.codes) > len(every.codes) + 2
    return every if is_most else within
