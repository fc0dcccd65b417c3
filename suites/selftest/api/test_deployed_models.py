"""Models in 16 bits, quantised, with branches and caches, and with what cannot be judged."""

import re
from pathlib import Path

import numpy as np
import pytest

import opconform

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.random.default_rng(1).standard_normal((8, 32), np.float32)


def model(text, opset=19, **weights):
    import onnx

    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "acme": 1]> g '
    made = onnx.parser.parse_model(header + text)
    made.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return made


def changing(name, change):
    """A backend that changes the node of this name, and then runs the model rightly."""

    class Changes(opconform.OnnxAdapter):
        def load(self, data):
            import onnx

            graph = onnx.load_from_string(data)
            for node in (x for x in graph.graph.node if x.name == name):
                change(node)
            return opconform.OnnxRuntimeAdapter().load(graph.SerializeToString())

    return opconform.Backend("mine", Changes(), [])


def layers(old="", new="", dead=None):
    rng, lines, weights = np.random.default_rng(0), ["n0 = Identity(x)"], {}
    for i in range(1, 7):
        weights[f"w{i}"] = rng.standard_normal((32, 32), np.float32) / 6 * (i != dead)
        lines.append(
            f"[dense{i}] a{i} = MatMul(n{i - 1}, w{i}) [squash{i}] b{i} = Tanh(a{i}) "
            f"s{i} = Add(b{i}, n{i - 1}) n{i} = LayerNormalization(s{i}, gain)"
        )
    text = f"(float[8, 32] x) => (float[8, 32] n6) {{ {' '.join(lines)} }}"
    return model(text.replace(old, new), gain=np.ones(32, np.float32), **weights)


def lowered(graph, form, **options):
    import onnx
    from onnxruntime import quantization
    from onnxruntime.transformers.float16 import convert_float_to_float16

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"x": X}])

        def get_next(self):
            return next(self.batches, None)

    if form == "float16":
        return convert_float_to_float16(graph, keep_io_types=True)
    if form == "dynamic":
        # With all 8 bits, ONNX Runtime's sums saturate on a CPU that has no VNNI.
        quantization.quantize_dynamic(graph, "lowered.onnx", reduce_range=True, **options)
    elif form in ("qdq", "operators"):
        if form == "operators":
            options |= {"quant_format": quantization.QuantFormat.QOperator}
            options |= {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
        quantization.quantize_static(graph, "lowered.onnx", Calibration(), **options)
    else:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        (quantiser := MatMulNBitsQuantizer(graph, block_size=16, **options)).process()
        return quantiser.model.model
    return onnx.load("lowered.onnx")


@pytest.mark.parametrize("form", ["float16", "dynamic", "qdq", "int4"])
def test_a_lowered_model_passes_and_its_wrong_node_is_named(form):
    report = opconform.check_model(lowered(layers(), form), X, reference=layers())
    assert report, report
    assert f"judged as a {'float16' if form == 'float16' else 'quantised'} model" in repr(report)
    assert "the largest error is" in repr(report)
    wrong = {"squash3": layers("Tanh(a3)", "Sigmoid(a3)"), "dense4": layers(dead=4)}
    for name, graph in wrong.items():
        (failure,) = opconform.check_model(lowered(graph, form), X, reference=layers()).failures
        assert failure.node.startswith(name), failure.message


def test_a_runtimes_fault_deep_in_a_quantised_model():
    class Spoils(opconform.OnnxAdapter):
        def load(self, data):
            import onnx

            graph = onnx.load_from_string(data)
            for node in (x for x in graph.graph.node if x.name == "squash2"):
                node.op_type = "Sin"
            return opconform.OnnxRuntimeAdapter().load(graph.SerializeToString())

    backends = [opconform.Backend("mine", Spoils(), [])]
    (failure,) = opconform.check_model(lowered(layers(), "dynamic"), X, backends=backends).failures
    assert failure.node == "squash2"


def test_clipping_is_told_from_a_fault():
    quantised = lowered(layers(), "qdq")
    some, much = (opconform.check_model(quantised, k * X, reference=layers()) for k in (1.3, 20))
    assert some and "at its calibrated range" in repr(some)
    assert [x.status for x in much.results] == ["inconclusive"]


def test_a_scale_that_was_folded_into_weights_is_no_fault():
    def graph(factor, last):
        text = f"(float[8, 32] x) => (float[8, 32] y) {{ a = MatMul(x, w) b = Relu(a) {last} }}"
        return model(text, w=X.T @ X * np.float32(factor), k=np.float32(0.9))

    plain, folded = graph(1, "c = Mul(b, k) y = Softmax(c)"), graph(0.9, "y = Softmax(b)")
    assert opconform.check_model(folded, X / 9, reference=plain)


def test_a_fault_that_a_residual_sum_drowns_is_told_from_a_scale_that_is_made_up_for():
    def graph(first, second):
        text = """(float[8, 32] x) => (float[8, 32] y) {
            [dense] a = MatMul(x, w) b = Mul(a, k) c = Add(b, x) y = Tanh(c) }"""
        return model(text, w=X.T @ X * np.float32(first / 40), k=np.float32(second / 7))

    def report(*factors):
        return opconform.check_model(lowered(graph(*factors), "float16"), X, reference=graph(1, 1))

    assert report(1.01, 1 / 1.01)
    assert [x.node for x in report(1.01, 1).failures] == ["dense"]


def drowning(eps):
    return model(
        f"""(float[8, 32] x) => (float[8, 32] y) {{
            [norm] a = LayerNormalization<epsilon = {eps}>(x, gain) b = Tanh(a)
            c = Softmax(b) y = Add(c, large) }}""",
        gain=np.ones(32, np.float32),
        large=np.float32(1000.1),
    )


def test_a_small_fault_that_the_outputs_hide():
    (failure,) = opconform.check_model(drowning(1e-3), X, reference=drowning(1e-5)).failures
    assert failure.node == "norm"


def test_a_small_fault_of_a_runtime_that_the_outputs_hide():
    backends = [changing("norm", lambda node: setattr(node.attribute[0], "f", 1e-3))]
    (failure,) = opconform.check_model(drowning(1e-5), X, backends=backends).failures
    assert failure.node == "norm" and "the runtime is wrong" in failure.message


def test_the_printed_bound_is_what_would_have_passed():
    """On a CPU this is computed in float32, and so passes before any error is imagined."""
    graph = model("(float[8, 32] x) => (float[8, 32] y) { y = MatMul(x, w) }", w=X.T @ X)
    report = opconform.check_model(lowered(graph, "float16"), X)
    assert 1e-3 < float(re.search(r"the bound (\S+) times", repr(report))[1]) < 2e-2


@pytest.mark.parametrize("is_centred", [True, False])
def test_fused_norms_are_judged_without_the_runtime(is_centred):
    kind, rest = ("Skip", "shift, bias") if is_centred else ("SkipSimplified", "bias")
    text = f"""(float[2, 4, 32] x) => (float[2, 4, 32] y, float[2, 4, 32] total) {{
        a = SimplifiedLayerNormalization<epsilon = 0.1>(x, gain)
        y, "", "", total = com.microsoft.{kind}LayerNormalization<epsilon = 0.2>(a, x, gain, {rest})
    }}"""
    graph = model(text, gain=X[0], shift=X[1], bias=X[2])
    del graph.opset_import[1:]  # ONNX Runtime's optimiser may leave its domain out.
    report = opconform.check_model(graph, X.reshape(2, 4, 32))
    assert report and "not judged" not in repr(report), report


def test_a_model_that_draws_random_numbers_is_judged_by_its_parts():
    def graph(kind):
        return model(
            f"""(float[8, 32] x) => (float[8, 32] y) {{
                [draw] r = RandomNormalLike(x) a = Add(x, r) [squash] y = {kind}(a) }}"""
        )

    for reference in (None, graph("Tanh")):
        report = opconform.check_model(graph("Tanh"), X, reference=reference)
        assert report and "draw draws random numbers" in repr(report), report
    (failure,) = opconform.check_model(graph("Sin"), X, reference=graph("Tanh")).failures
    assert failure.node == "squash"
    report = opconform.check_model(graph("Tanh"), X, expected=np.tanh(X))
    assert [x.status for x in report.results] == ["inconclusive"]


def test_a_stray_cast_is_named_and_can_be_allowed():
    stray = layers(
        "[squash3] b3 = Tanh(a3)", "[cut] h = Cast<to=10>(a3) f = Cast<to=1>(h) b3 = Tanh(f)"
    )
    (failure,) = opconform.check_model(stray, X, reference=layers()).failures
    assert failure.node == "cut"
    assert opconform.check_model(stray, X, reference=layers(), arithmetic="16bit_throughout")


def test_a_node_that_only_the_runtime_has_is_not_judged_against_itself():
    ends = "(float[8, 32] x) => (float[8, 32] y) "
    report = opconform.check_model(model(ends + "{ a = com.microsoft.Gelu(x) y = Neg(a) }"), X)
    assert report and "the node type Gelu was not judged" in repr(report)
    alone = model(ends + "{ y = com.microsoft.Gelu(x) }")
    assert [x.status for x in opconform.check_model(alone, X).results] == ["inconclusive"]
    assert opconform.check_model(alone, X, reference=model(ends + "{ y = Gelu(x) }", 20))


@pytest.mark.parametrize(
    "text",
    [
        "(float[8, 32] x) => (float[8, 32] y) { y = acme.Plugin(x) }",
        "(float[8, 32] x) => (optional(float[8, 32]) y) { y = Optional(x) }",
        "(float[8, 32] x) => (seq(map(int64, float)) y) { y = acme.ZipMap(x) }",
    ],
)
def test_what_cannot_be_judged_is_unsupported(text):
    report = opconform.check_model(model(text), X)
    assert [x.status for x in report.results] == ["unsupported"] and not report


def drawn(graph, reference=None, dims=()):
    import onnx

    from opconform._api.model_files import check_model_file

    onnx.save(graph, "drawn.onnx")
    return check_model_file(Path("drawn.onnx"), None, dims, 0, {"reference": reference})


DECODER = """(float[batch, new, 4] x, float[batch, past, 4] cache, float[batch, total, 1] weight,
    bool[1] use_cache) => (float[batch, total, 4] y) {
    all = If(use_cache) <
        then_branch = one () => (float[] a) { c = Concat<axis=1>(cache, x) [warm] a = Tanh(c) },
        else_branch = other () => (float[] b) { [cold] b = Sin(x) }>
    y = Mul(all, weight) }"""


@pytest.mark.parametrize("label", ["total", "past + new"])
def test_drawn_inputs_take_each_branch_and_an_empty_cache(label):
    def decoder(old="", new=""):
        graph = model(DECODER.replace(old, new))
        graph.graph.input[2].type.tensor_type.shape.dim[1].dim_param = label
        return graph

    report = drawn(decoder())
    assert report and "cache [2, 0, 4]" in repr(report), report
    assert drawn(decoder("Tanh", "Neg"), decoder()).failures[0].node == "warm"
    assert drawn(decoder("Sin", "Neg"), decoder()).failures[0].node == "cold"


def test_an_axis_that_takes_one_extent_is_no_pass():
    graph = model("(float[n, m] x) => (float[n, 3] y) { y = MatMul(x, w) }", w=X.T[:, :3].copy())
    assert "--dim m=32" in repr(drawn(graph)) and not drawn(graph)
    assert drawn(graph, dims=["x:1=32"])


def test_a_node_inside_a_function_is_named():
    def graph(kind):
        return model(
            f"""(float[8, 32] x) => (float[8, 32] y) {{ y = acme.Block(x) }}
            <domain: "acme", opset_import: ["": 19]>
            Block (a) => (c) {{ b = Neg(a) [inner] c = {kind}(b) }}"""
        )

    (failure,) = opconform.check_model(graph("Sin"), X, reference=graph("Tanh")).failures
    assert failure.node.startswith("inner")


def test_a_folder_keeps_the_users_own_files():
    Path("kept").mkdir()
    Path("kept/model.onnx").write_text("mine")
    for folder in ("kept", "fresh", "fresh"):
        assert opconform.check_model(layers(), X, folder=folder)
    assert Path("kept/model.onnx").read_text() == "mine"
    assert [len(list(Path(x).rglob("model.onnx"))) for x in ("kept", "fresh")] == [2, 1]


@pytest.mark.slow
def test_the_command_takes_a_baseline_and_writes_junit(cli):
    import onnx

    def run(graph, *options):
        onnx.save(graph, "new.onnx")
        return cli("model", "new.onnx", "--reference=old.onnx", *options).returncode

    onnx.save(layers(), "old.onnx")
    assert run(layers(dead=2), "--report=first", "--junit=junit.xml") == 1
    assert 'failures="1"' in Path("junit.xml").read_text()
    assert [run(layers(dead=n), "--baseline=first/report.json") for n in (2, 3)] == [0, 1]


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("MaxPool<kernel_shape=[3,2], strides=[2,3], pads=[1,0,1,1], ceil_mode=1>(x)", 19),
        ("AveragePool<kernel_shape=[3,2], strides=[2,3], pads=[1,0,1,1], ceil_mode=1>(x)", 19),
        ("AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)", 19),
        ("ConvTranspose<strides=[2,1], pads=[1,0,0,1], output_padding=[1,0], group=2>(x, w)", 19),
        ("Softmax<axis=2>(x)", 11),
        ("BatchNormalization(x, v, v, v, v)", 9),
    ],
)
def test_our_forms_of_nodes_agree_with_onnx_runtimes(node, opset):
    weights = {"w": X[:4, :18].reshape(4, 3, 2, 3), "v": np.abs(X[0, :4])}
    graph = model(f"(float[1, 4, 8, 8] x) => (float[] y) {{ y = {node} }}", opset, **weights)
    report = opconform.check_model(graph, X.reshape(1, 4, 8, 8))
    assert report and not report.results[0].coverage.unjudged, report
