"""RNN, GRU and LSTM, with their default activations and each sequence's own length."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opconform._spec import Array, require

# From the direction, the input's and the state's shares of each gate, and the state.
Cell = Callable[[int, Sequence[Array], Sequence[Array], Sequence[Array]], Sequence[Array]]


def _sigmoid(x: Array) -> Array:
    """In this form it is off by a rounding of 1, as a kernel's may be."""
    return (1 + np.tanh(x / 2)) / 2


def _run(cell: Cell, gates: int, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[Array]:
    x, w, r, bias, lengths, *initial = inputs
    if attrs["clip"] is not None or attrs.get("input_forget"):
        raise NotImplementedError
    backwards = {"forward": [0], "reverse": [1], "bidirectional": [0, 1]}[attrs["direction"]]
    if attrs["layout"]:
        x, *initial = (y if y is None else y.swapaxes(0, 1) for y in (x, *initial))
    (steps, batch, width), hidden, count = x.shape, attrs["hidden_size"], len(backwards)
    bias = np.zeros((count, 2 * gates * hidden), x.dtype) if bias is None else bias
    lengths = np.full(batch, steps) if lengths is None else lengths
    initial = [np.zeros((count, batch, hidden), x.dtype) if y is None else y for y in initial]
    shapes = [(count, gates * hidden, n) for n in (width, hidden)] + [(count, 2 * gates * hidden)]
    shapes += [(batch,)] + [(count, batch, hidden)] * len(initial)
    require([y.shape for y in (w, r, bias, lengths, *initial)] == shapes, "the shapes do not fit")
    require(bool(((lengths > 0) & (lengths <= steps)).all()), "a length is out of range")
    outputs, finals = [], []
    for way, is_backward in enumerate(backwards):
        state, (of_input, of_state) = [y[way] for y in initial], np.split(bias[way], 2)
        shares, rows = x @ w[way].T + of_input, []
        for step in range(steps)[:: 1 - 2 * is_backward]:
            own = np.split(state[0] @ r[way].T + of_state, gates, -1)
            new, is_live = cell(way, np.split(shares[step], gates, -1), own, state), step < lengths
            state = [np.where(is_live[:, None], *pair) for pair in zip(new, state)]
            rows.append(np.where(is_live[:, None], state[0], 0))
        outputs.append(np.stack(rows[:: 1 - 2 * is_backward]))
        finals.append(state)
    whole, ends = np.stack(outputs, 1), [np.stack(y, int(attrs["layout"])) for y in zip(*finals)]
    return [whole.transpose(2, 0, 1, 3) if attrs["layout"] else whole, *ends]


def rnn(*inputs: Any, **attrs: Any) -> list[Array]:
    return _run(lambda _, given, own, state: [np.tanh(given[0] + own[0])], 1, inputs, attrs)


def gru(*inputs: Any, **attrs: Any) -> list[Array]:
    r, bias, hidden = inputs[2], inputs[3], attrs["hidden_size"]

    def cell(way: int, given: Any, own: Any, state: Any) -> list[Array]:
        update, reset = (_sigmoid(given[i] + own[i]) for i in range(2))
        if attrs["linear_before_reset"]:
            carried = reset * own[2]
        else:
            carried = (reset * state[0]) @ r[way, -hidden:].T
            carried = carried if bias is None else carried + bias[way, -hidden:]
        return [(1 - update) * np.tanh(given[2] + carried) + update * state[0]]

    return _run(cell, 3, inputs, attrs)


def lstm(*inputs: Any, **attrs: Any) -> list[Array]:
    *rest, peepholes = inputs
    expected = len(inputs[1]), 3 * attrs["hidden_size"]
    require(peepholes is None or peepholes.shape == expected, "P does not fit")

    def cell(way: int, given: Any, own: Any, state: Any) -> list[Array]:
        into, out, forget, new = (a + b for a, b in zip(given, own))
        peeps = [0, 0, 0] if peepholes is None else np.split(peepholes[way], 3)
        memory = _sigmoid(forget + peeps[2] * state[1]) * state[1]
        memory = memory + _sigmoid(into + peeps[0] * state[1]) * np.tanh(new)
        return [_sigmoid(out + peeps[1] * memory) * np.tanh(memory), memory]

    return _run(cell, 4, rest, attrs)
