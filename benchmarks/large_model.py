"""check_model on a model whose external weights take over 2 GB: its time, and its memory."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from models import timed_check

WORDS, WIDTH, HIDDEN = 32_000, 2048, 8192


def write_model(layers, rng):
    """A language model without attention. Gives the size of its weights."""
    lines, shapes = ["h0 = Gather(table, tokens)"], {"table": (WORDS, WIDTH), "gain": (WIDTH,)}
    for i in range(layers):
        shapes |= {f"up{i}": (WIDTH, HIDDEN), f"down{i}": (HIDDEN, WIDTH)}
        lines.append(
            f"n{i} = LayerNormalization(h{i}, gain) a{i} = MatMul(n{i}, up{i}) "
            f"[act{i}] b{i} = Relu(a{i}) c{i} = MatMul(b{i}, down{i}) h{i + 1} = Add(h{i}, c{i})"
        )
    shapes["head"] = WIDTH, WORDS
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 19]> g (int64[1, 16] tokens) => (float[] logits)
        {{ {" ".join(lines)} logits = MatMul(h{layers}, head) }}"""
    )
    with Path("weights").open("wb") as file:
        for name, shape in shapes.items():
            values = (rng.random(shape, np.float32) - 0.5) * 3 / shape[0] ** 0.5
            tensor = model.graph.initializer.add(name=name, dims=shape, data_type=TensorProto.FLOAT)
            tensor.data_location = TensorProto.EXTERNAL
            where = {"location": "weights", "offset": file.tell(), "length": values.nbytes}
            for key, value in where.items():
                tensor.external_data.add(key=key, value=str(value))
            values.tofile(file)
    onnx.save(model, "right.onnx")
    node = next(x for x in model.graph.node if x.name == f"act{layers // 2}")
    node.CopyFrom(helper.make_node("LeakyRelu", node.input, node.output, node.name))
    onnx.save(model, "wrong.onnx")
    return Path("weights").stat().st_size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=14)
    options, rng = parser.parse_args(), np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        size = write_model(options.layers, rng) / 1e9
        for name in ("right.onnx", "wrong.onnx"):
            report, seconds, memory = timed_check(
                name, rng.integers(WORDS, size=(1, 16)), "right.onnx"
            )
            outcome = [x.node for x in report.failures] or report.results[0].status
            print(f"{name}: {outcome} in {seconds:.0f} s and {memory:.1f} GB, for {size:.1f} GB")


if __name__ == "__main__":
    main()
