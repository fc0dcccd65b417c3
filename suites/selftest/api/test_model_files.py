"""Models with loops, with nodes that the catalogue has, and with weights that stay on disk."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import opconform
from api.test_deployed_models import X, layers, lowered, model

pytestmark = pytest.mark.usefixtures("in_tmp_path")
ENDS = "(float[8, 32] x) => (float[8, 32] y, float[?, ?, ?] every) "
BODY = """body = step (int64 i, bool go, float[8, 32] h)
    => (bool on, float[8, 32] k, float[8, 32] s) {
    [mix] a = MatMul(h, w) [squash] k = Tanh(a) s = Neg(k) on = Less(i, two) }"""
LOOPS = {
    "counted": f"{{ y, every = Loop(three, yes, x) <{BODY.replace('two', 'three')}> }}",
    "no condition": f'{{ y, every = Loop(three, "", x) <{BODY}> }}',
    "no limit": f'{{ y, every = Loop("", yes, x) <{BODY}> }}',
    "scan": """{ y, every = Scan(x, terms) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
        body = step (float[8, 32] h, float[8, 32] t) => (float[8, 32] k, float[8, 32] s) {
        [mix] a = MatMul(h, w) b = Add(a, t) [squash] k = Tanh(b) s = Neg(k) }> }""",
    "nested": """{ y, every = Loop(two, yes, x) <body = outer (int64 j, bool c, float[8, 32] g)
        => (bool d, float[8, 32] f, float[8, 32] e) { d = Identity(c) first = Less(j, one)
        p = If(first) <then_branch = t () => (float[8, 32] u) { u = Sin(g) },
                       else_branch = v () => (float[8, 32] z) { z = Cos(g) }>
        f, all = Loop(two, yes, p) <BODY> e = Abs(f) }> }""".replace("BODY", BODY),
}


def looping(kind, old="", new="", rounds=3):
    numbers = {"one": np.int64(1), "two": np.int64(2), "three": np.int64(rounds), "yes": np.True_}
    terms = np.stack([X, -X, X / 2], 1)
    return model((ENDS + LOOPS[kind]).replace(old, new), w=X.T @ X / 20, terms=terms, **numbers)


class Spoils(opconform.OnnxAdapter):
    """Takes each node of one type for another."""

    def __init__(self, old, new):
        self.kinds = old, new

    def load(self, data):
        def spoil(graph):
            for node in graph.node:
                node.op_type = self.kinds[1] if node.op_type == self.kinds[0] else node.op_type
                for attribute in node.attribute:
                    spoil(attribute.g)

        spoil((graph := onnx.load_from_string(data)).graph)
        return opconform.OnnxRuntimeAdapter().load(graph.SerializeToString())


@pytest.mark.parametrize("kind", LOOPS)
def test_a_node_inside_a_loop_is_named(kind):
    right = looping(kind)
    report = opconform.check_model(right, X)
    assert report and "not judged" not in repr(report), report
    (failure,) = opconform.check_model(looping(kind, "Tanh", "Atan"), X, reference=right).failures
    assert failure.node == "squash"
    backends = [opconform.Backend("mine", Spoils("Tanh", "Atan"), [])]
    (failure,) = opconform.check_model(right, X, backends=backends).failures
    assert failure.node == "squash" and "the runtime is wrong" in failure.message


@pytest.mark.parametrize("rounds", [0, 1000])
def test_a_loop_that_is_not_opened_is_not_blamed(rounds):
    graph = looping("counted", "MatMul(h, w)", "Cos(h)", rounds)
    graph.graph.output[1].type.tensor_type.ClearField("shape")
    assert [x.status for x in opconform.check_model(graph, X).results] == ["inconclusive"]


RNG = np.random.default_rng(2)
IMAGE = RNG.standard_normal((1, 8, 50, 60), np.float32)
OWN = {
    "GridSample<padding_mode='border'>(x, a)": [RNG.uniform(-1.2, 1.2, (1, 30, 40, 2))],
    "RoiAlign<output_height=3, output_width=2>(x, a, b)": [[[1.3, 2.1, 40.2, 33.7]], [0]],
    "Resize<mode='cubic'>(x, '', '', a)": [[1, 8, 71, 33]],
    "DeformConv(x, a, b)": [RNG.normal(size=(4, 8, 2, 2)), RNG.normal(size=(1, 8, 49, 59))],
}


def node_of_ours(node, values, opset=20):
    arrays = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in map(np.array, values)]
    text = f"(float[1, 8, 50, 60] x) => (float[] y) {{ y = {node} }}".replace("'", '"')
    return model(text, opset, **dict(zip("ab", arrays)))


@pytest.mark.parametrize(
    ("node", "opset"),
    [*((x, 20) for x in OWN), ("GridSample<mode='bilinear', padding_mode='border'>(x, a)", 16)],
)
def test_large_nodes_are_judged_without_the_runtime(node, opset):
    graph = node_of_ours(node, OWN.get(node) or next(iter(OWN.values())), opset)
    report = opconform.check_model(graph, IMAGE)
    assert report and "not judged" not in repr(report), report


def test_a_bidirectional_lstm_is_judged_without_the_runtime():
    text = """(float[4, 2, 32] x) => (float[] y, float[] last) {
        y, "", last = LSTM<hidden_size = 2, direction = "bidirectional">(x, w, r) }"""
    graph = model(text, w=np.stack([X, -X]) / 4, r=X[:, :4].reshape(2, 8, 2))
    report = opconform.check_model(graph, X.reshape(4, 2, 32))
    assert report and "not judged" not in repr(report), report


@pytest.mark.parametrize("ends", ["asymmetric", "half_pixel", "align_corners"])
@pytest.mark.parametrize("size", [(70, 84), (85, 66), (35, 110), (99, 26)])
def test_a_nearest_pixel_at_a_tie_may_be_either(ends, size):
    node = f"Resize<nearest_mode='floor', coordinate_transformation_mode='{ends}'>(x, '', '', a)"
    assert (report := opconform.check_model(node_of_ours(node, [[1, 8, *size]]), IMAGE)), report


def test_a_runtimes_fault_in_a_model_that_draws_random_numbers():
    text = """(float[8, 32] x) => (float[8, 32] y) {
        r = RandomUniform<shape = [32]>() a = Add(x, r) [squash] y = Tanh(a) }"""
    backends = [opconform.Backend("mine", Spoils("Tanh", "Atan"), [])]
    assert opconform.check_model(model(text), X, backends=backends).failures[0].node == "squash"


def saved(graph, name):
    Path(name).parent.mkdir(exist_ok=True)
    location = Path(name).name + "_data"
    onnx.save(graph, name, save_as_external_data=True, location=location, size_threshold=0)
    return name


@pytest.mark.parametrize("form", [None, "float16", "dynamic"])
def test_weights_that_are_too_large_to_load_stay_on_disk(form, monkeypatch):
    right, wrong = (lowered(x, form) if form else x for x in (layers(), layers(dead=4)))
    reference = saved(layers(), "old/model.onnx")
    right, wrong = saved(right, "new/right.onnx"), saved(wrong, "new/wrong.onnx")
    monkeypatch.setenv("OPCONFORM_MAX_FILE_BYTES", "6100")
    assert (report := opconform.check_model(right, X, reference=reference)), report
    (failure,) = opconform.check_model(wrong, X, reference=reference).failures
    assert failure.node.startswith("dense4")
    assert [x.parent.name for x in Path(".opconform").rglob("*.onnx")] == ["node-onnxruntime"]
    backends = [opconform.Backend("mine", Spoils("Tanh", "Atan"), [])]
    assert opconform.check_model(right, X, backends=backends).failures[0].node == "squash1"
    os.truncate(f"{right}_data", 3000)
    with pytest.raises(opconform.UsageError, match="cannot read the ONNX model"):
        opconform.check_model(right, X)


def test_a_failure_of_a_model_whose_weights_stay_on_disk_runs_again(monkeypatch):
    from opconform._api.model_files import check_model_file

    reference, name = saved(layers(), "other/model.onnx"), saved(layers(dead=4), "own/model.onnx")
    monkeypatch.setenv("OPCONFORM_MAX_FILE_BYTES", "6100")
    (failure,) = opconform.check_model(name, X, reference=reference).failures
    assert failure.node == "dense4"
    assert check_model_file(Path(name), failure.path, [], 0, {}).failures


def test_links_are_followed_as_far_as_the_models_own_folder():
    saved(layers(), "blobs/model.onnx")
    Path("snapshot").mkdir()
    for name, blob in {"model.onnx": "1a", "model.onnx_data": "2b"}.items():
        Path("snapshot", name).symlink_to(Path("blobs", name).rename(f"blobs/{blob}").absolute())
    assert opconform.check_model("snapshot/model.onnx", X)
    Path("blobs/2b").symlink_to(Path("blobs/2b").rename("secret").absolute())
    with pytest.raises(opconform.UsageError, match="outside its folder"):
        opconform.check_model("snapshot/model.onnx", X)


def test_a_nearest_pixel_at_twice_the_size_is_held_to_its_side():
    def graph(side):
        attrs = f"nearest_mode='round_prefer_{side}', coordinate_transformation_mode='asymmetric'"
        return node_of_ours(f"Resize<{attrs}>(x, '', '', a)", [[1, 8, 100, 120]])

    assert opconform.check_model(graph("ceil"), IMAGE)
    assert opconform.check_model(graph("ceil"), IMAGE, reference=graph("floor")).failures


def test_a_quantiser_at_a_tie_may_take_either_step():
    text = "(float[6] x) => (uint8[6] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }"
    assert opconform.check_model(model(text), np.float32([0, 2, -3, -2.5, 1.34, 0.5]))


def test_both_parts_of_a_complex_step_have_errors():
    text = "(float[1, 10, 10, 2] x) => (float[] y) { y = DFT<axis = 1, inverse = 1>(x) }"
    real = np.arange(100, dtype=np.float32).reshape(1, 10, 10)
    assert opconform.check_model(model(text), np.stack([real, 0 * real], -1))


def test_a_sum_of_a_mask_turns_no_comparison():
    text = """(float[8, 32] x) => (float[8, 32] y) { m = Sign(x) c = CumSum(m, axis)
        places = Range(start, end, step) early = Less(c, places) k = Cast<to = 1>(early)
        a = Mul(k, x) y = Tanh(a) }"""
    ends = {"start": np.float32(-16), "end": np.float32(16), "step": np.float32(1)}
    report = opconform.check_model(model(text, axis=np.int64(1), **ends), X)
    assert report and "0.0% of them are undecided" in repr(report)
    assert float(re.search(r"the bound (\S+) times", repr(report))[1]) < 1e-4


def test_a_dropout_in_training_mode_is_not_blamed():
    text = "(float[8, 32] x) => (float[8, 32] y) { y = Dropout(x, ratio, on) }"
    graphs = (model(text, ratio=np.float32(0.5), on=np.bool_(x)) for x in (True, False))
    statuses = [opconform.check_model(x, X).results[0].status for x in graphs]
    assert statuses == ["inconclusive", "passed"]


def test_an_input_of_a_dtype_that_operators_lack_does_not_stop_the_search():
    def graph(kind):
        return model(
            f"(uint16[4] x) => (float[4] y) {{ a = Cast<to = 1>(x) [wave] y = {kind}(a) }}"
        )

    inputs = np.arange(4, dtype=np.uint16)
    assert (
        opconform.check_model(graph("Sin"), inputs, reference=graph("Cos")).failures[0].node
        == "wave"
    )
