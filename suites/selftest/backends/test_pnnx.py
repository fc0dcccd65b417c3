"""Models on their way into ncnn through its converter."""

import importlib.util

import numpy as np
import pytest

import opconform
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import Settings
from ops_ref.runtimes.ncnn.converter import UNCONVERTED

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("pnnx"), reason="pnnx is not installed"),
    pytest.mark.usefixtures("in_tmp_path"),
]
X = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)


def check(body, inputs=X, signature="(float[2, 3, 4] x) => (float[2, 3, 4] y)", **keywords):
    import onnx

    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {body}')
    return opconform.check_model(model, inputs, backends="ncnn_pnnx", **keywords)


def test_a_batch_keeps_its_axis_and_integers_are_indices(torch):
    layers = torch.nn.Embedding(500, 4), torch.nn.Conv1d(3, 2, 3), torch.nn.Softmax(-1)
    report = opconform.check_model(
        torch.nn.Sequential(*layers),
        torch.tensor([[4, 0, 2], [1, 1, 3]]),
        backends="ncnn_pnnx",
        exporter="legacy",
    )
    assert (report.ok, report.cases) == (True, 1), report


def test_inputs_and_outputs_keep_their_order():
    signature = "(float[3] a, float[3] unused, float[3] b) => (float[3] z, float[3] y)"
    assert check("{ y = Sub(a, b) z = Tanh(b) }", tuple(X[0].T[:3]), signature).ok


def test_a_model_that_pnnx_reduces_to_its_input():
    assert check("<int64[1] zero = {0}, int64[1] end = {9}> { y = Slice(x, zero, end, zero) }").ok


def test_a_model_that_converts_and_does_not_load_fails_at_its_node():
    body = """<float[3] w = {1, 2, 3}> {
        a = Tanh(x) [norm] b = InstanceNormalization(a, w, w) y = Relu(b) }"""
    (failure,) = check(body).failures
    assert "pnnx reported success, but its model does not load" in failure.message
    assert failure.node == "norm"


def test_our_nodes_run_as_custom_layers_between_converted_pieces(torch, monkeypatch):
    from opconform._backends.ncnn import kernel_layer

    class Pooled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv2d(3, 4, 3)

        def forward(self, image, rois):
            pool = opconform.torch_function("roi_align")
            return pool(self.conv(image), rois, output_height=2, output_width=3).sigmoid()

    inputs = torch.randn(2, 3, 8, 8), torch.tensor([[1, 0.5, 1, 4, 5], [0, 1, 1, 3, 2]])
    keywords = {"backends": "ncnn_pnnx", "exporter": "legacy"}
    assert opconform.check_model(Pooled(), inputs, **keywords).ok
    monkeypatch.setattr(kernel_layer.KernelLayer, "forward", lambda *arguments: -1)
    (failure,) = opconform.check_model(Pooled(), inputs, **keywords).failures
    assert "OpconformRoiAlign" in failure.message


def test_a_standard_node_of_the_catalogue():
    registry = load_registry()
    op, backend = registry.operator("instance_norm"), registry.backend("ncnn_pnnx")
    with Session(registry, Settings(count=1)) as session:
        result = session.result(op, backend, "float32", "golden")
    assert result.status in ("passed", "known_failure") and result.cases


# pnnx first runs a model on small indices of its own, and crashes if they are out of range.
ROOMY = {
    "cross_entropy": {"logits": np.zeros((2, 99)), "target": [0, 1]},
    "rotary_embedding": {
        "input": np.ones((1, 1, 2, 4)),
        **dict.fromkeys(["cos", "sin"], np.ones((99, 2))),
        "positions": [[0, 1]],
    },
}


@pytest.mark.parametrize("name", sorted(set(UNCONVERTED) - {"shape"}))
def test_what_is_declared_unconverted_does_not_load(name):
    from opconform._cases.generate import generate

    registry = load_registry()
    op, adapter = registry.operator(name), registry.backend("ncnn_pnnx").adapter
    (call,) = (
        x.call for x in registry.implementations.values() if (x.dialect, x.op) == ("onnx", name)
    )
    cases = generate(op, "float32", seed=0, count=20)
    case = next(x for x in cases if all(tensor.size > 1 for tensor in x.inputs.values()))
    case = op.case("float32", **ROOMY[name]) if name in ROOMY else case
    with pytest.raises(RuntimeError, match="does not load"):
        adapter.prepare(call, op, case)(case)


def test_shape_is_not_converted_either():
    """Its model loads, but is the input and nothing more."""
    (failure,) = check("{ y = Shape(x) }", X, "(float[2, 3, 4] x) => (int64[3] y)").failures
    assert "y has dtype float32, expected int64" in failure.message
