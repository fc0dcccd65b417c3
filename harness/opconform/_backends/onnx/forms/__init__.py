"""Standard nodes written from the specification, where onnx.reference would blame a right kernel.

Each takes the operator's tensors in order, and its attributes by name.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opconform._spec import Array, as_list

from .fourier import dft, stft
from .picking import max_pool, one_hot
from .recurrent import gru, lstm, rnn
from .resizing import affine_grid, resize

FORMS: dict[str, Callable[..., Any]] = {
    "AffineGrid": affine_grid,
    "DFT": dft,
    "GRU": gru,
    "LSTM": lstm,
    "MaxPool": max_pool,
    "OneHot": one_hot,
    "RNN": rnn,
    "Resize": resize,
    "STFT": stft,
}


def first_answer(
    references: Iterable[Callable[..., Any] | None], inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> list[Array]:
    """A reference that raises NotImplementedError leaves the call to the next, as does the last."""
    for reference in filter(None, references):
        with contextlib.suppress(NotImplementedError):
            return list(map(np.asarray, as_list(reference(*inputs, **attrs))))
    raise NotImplementedError("no reference of ours takes this call")
