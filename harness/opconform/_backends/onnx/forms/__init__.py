"""Standard nodes written from the specification, where onnx.reference would blame a right kernel.

Each takes the operator's tensors in order, and its attributes by name.
"""

from collections.abc import Callable
from typing import Any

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
