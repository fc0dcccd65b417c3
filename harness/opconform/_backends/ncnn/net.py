"""A real ncnn Net from .param text, and that text for one layer."""

import tempfile
from collections.abc import Mapping, Sequence

import ncnn

from . import kernel_layer

Params = Mapping[int, int | float | bytes]

# Packing and the other defaults stay as users have them.
COARSE_OPTIONS = (
    "use_fp16_storage",
    "use_fp16_packed",
    "use_fp16_arithmetic",
    "use_bf16_storage",
    "use_winograd_convolution",
)


def param_text(layer_type: str, params: Params, inputs: int, outputs: int) -> str:
    bottoms, tops = [f"in{i}" for i in range(inputs)], [f"out{i}" for i in range(outputs)]
    fields = [_field(key, value) for key, value in params.items()]
    lines = [
        "7767517",
        f"{inputs + 1} {inputs + outputs}",
        *(f"Input {name} 0 1 {name}" for name in bottoms),
        " ".join([f"{layer_type} layer {inputs} {outputs}", *bottoms, *tops, *fields]),
    ]
    return "\n".join(lines) + "\n"


def _field(key: int, value: int | float | bytes) -> str:
    if isinstance(value, bytes):
        return f"{-23300 - key}={','.join(map(str, [len(value), *value]))}"
    if isinstance(value, float):
        return f"{key}={value:.8e}"  # Enough for float32, and within the parser's 15 characters.
    if not -(2**31) <= value < 2**31:
        raise ValueError(f"ncnn's parameters have 32 bits, too few for {value}")
    return f"{key}={value:d}"


class Net:
    """An ncnn network that is loaded from the text of a .param file.

    `weights` is the content of the .bin file.
    """

    def __init__(self, text: str, weights: bytes = b"") -> None:
        self._net = ncnn.Net()
        self._net.opt.num_threads = 1
        self._net.opt.lightmode = False  # Or a layer that works in place overwrites its input.
        for option in COARSE_OPTIONS:
            setattr(self._net.opt, option, False)
        kernel_layer.register(self._net)
        _check("load_param", self._net.load_param_mem(text))
        if not weights:
            _check("load_model", self._net.load_model(ncnn.DataReaderFromEmpty()))
            return
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(weights)
            _check("load_model", self._net.load_model(file.name))

    def run(self, inputs: Sequence[ncnn.Mat], *, raw: bool = False) -> list[ncnn.Mat]:
        named = dict(zip(self._net.input_names(), inputs, strict=True))
        return self.run_named(named, self._net.output_names(), raw=raw)

    def run_named(
        self, inputs: Mapping[str, ncnn.Mat], wanted: Sequence[str], *, raw: bool = False
    ) -> list[ncnn.Mat]:
        """Unless `raw`, ncnn unpacks each result, and turns one of bytes into float32."""
        extractor = self._net.create_extractor()
        for name, mat in inputs.items():
            _check("input", extractor.input(name, mat))
        outputs = {name: ncnn.Mat() for name in wanted}
        for name, mat in outputs.items():
            _check("extract", extractor.extract(name, mat, type=int(raw)))
        return list(outputs.values())


def _check(step: str, status: int) -> None:
    if status:
        raise RuntimeError(f"ncnn's {step} returned {status}")
