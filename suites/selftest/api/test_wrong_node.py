"""After a model has failed, the node that is named, and the small case that is saved."""

import re
from pathlib import Path

import numpy as np
import pytest

import opconform
from opconform import Backend, OnnxAdapter

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.random.default_rng(0).standard_normal((3, 4), np.float32)
BLOCK = """<ir_version: 8, opset_import: ["": 17]>
    block (float[3, 4] x) => (float[3, 4] y)
    <float[4] gain = {1, 2, 3, 4}, float half = {0.5}> {
        [squash] a = Tanh(x)
        [norm] b = LayerNormalization<epsilon = 1e-5>(a, gain)
        [halve] c = Mul(b, half)
        [leak] d = LeakyRelu<alpha = 0.1>(c)
        [weigh] e = Softmax<axis = 1>(d)
        [skip] y = Add(e, x)
    }"""
CHANGES = [
    ("norm", "1e-5", "1e-3"),
    ("halve", "0.5", "0.505"),
    ("weigh", "axis = 1", "axis = 0"),
    ("skip", "Add", "Sub"),
]


def block(old="", new=""):
    import onnx

    return onnx.parser.parse_model(BLOCK.replace(old, new))


def saved_node(failure):
    return Path(re.search(r"opconform replay (\S+node-\S+)", failure.message)[1])


def saved_names(failure):
    import onnx

    return [node.name for node in onnx.load(saved_node(failure) / "model.onnx").graph.node]


def passes_again(failure, backends=()):
    from opconform._api.model_files import replay_model

    (report,) = replay_model(saved_node(failure), list(backends))
    return report.ok


def test_a_model_alone_is_held_against_its_own_graph():
    report = opconform.check_model(block(), X)
    assert (report.ok, report.cases) == (True, 1)
    assert "its own graph, evaluated node by node in float64" in str(report)


@pytest.mark.parametrize(("node", "old", "new"), CHANGES)
def test_a_node_that_differs_from_another_models(node, old, new):
    (failure,) = opconform.check_model(block(old, new), X, reference=block()).failures
    assert failure.node == node
    assert "the graph is wrong" in failure.message
    assert "arithmetic" not in failure.message
    assert saved_names(failure) == [node]
    assert not passes_again(failure)


@pytest.mark.parametrize(("node", "old", "new"), CHANGES)
def test_a_node_that_differs_from_a_function_of_other_steps(node, old, new):
    import torch

    def twin(x):
        a = x.tanh()
        b = (a - a.mean(1, True)) / (a.var(1, False, True) + 1e-5).sqrt() * torch.arange(1, 5)
        return torch.where(b > 0, b / 2, b / 2 * 0.1).softmax(1) + x

    assert opconform.check_model(block(), X, reference=twin).ok
    (failure,) = opconform.check_model(block(old, new), X, reference=twin).failures
    assert failure.node == node


class Spoils(OnnxAdapter):
    """It runs Softmax along the wrong axis, in models that have all these types of node."""

    def __init__(self, *kinds):
        self.kinds = set(kinds)

    def load(self, model):
        import onnx

        model = onnx.load_from_string(model)
        if self.kinds <= {node.op_type for node in model.graph.node}:
            next(x for x in model.graph.node if x.op_type == "Softmax").attribute[0].i = 0
        return opconform.OnnxRuntimeAdapter().load(model.SerializeToString())


def test_a_node_that_a_runtime_gets_wrong():
    backend = Backend("mine", Spoils("Softmax"), [])
    (failure,) = opconform.check_model(block(), X, backends=[backend]).failures
    assert failure.node == "weigh"
    assert "the runtime is wrong" in failure.message
    assert "Softmax(axis=1)" in failure.message
    assert [share > 1 for share in failure.node_shares.values()] == [False] * 4 + [True]
    assert [passes_again(failure, [x]) for x in (backend, "onnxruntime")] == [False, True]


class Fuses(opconform.OnnxRuntimeAdapter):
    def load(self, model):
        from opconform._backends.onnxruntime.sessions import MAY_OPTIMISE

        if MAY_OPTIMISE.get():
            return Spoils("LeakyRelu", "Softmax").load(model)
        return super().load(model)


def test_nodes_that_are_wrong_only_when_fused():
    (failure,) = opconform.check_model(block(), X, backends=[Backend("mine", Fuses(), [])]).failures
    assert saved_names(failure) == ["leak", "weigh"]
    assert "only with graph optimisation on" in failure.message


@pytest.mark.parametrize("exporter", ["dynamo", "legacy"])
def test_the_submodule_that_exports_wrongly(exporter):
    import torch
    from torch import nn

    class Gain(nn.Module):
        def forward(self, x):
            return x * (1.51 if torch.onnx.is_in_onnx_export() else 1.5)

    module = nn.Sequential(nn.Linear(4, 5), nn.Sequential(nn.Tanh(), Gain()), nn.Linear(5, 2))
    (failure,) = opconform.check_model(module, torch.tensor(X), exporter=exporter).failures
    assert "the export is wrong" in failure.message
    assert "a Mul(), in the module 1.1" in failure.message
    assert (Path(__file__).name in failure.message) == (exporter == "dynamo")


@pytest.mark.parametrize("scopes", ["[", "[]", "__import__('os')", "['a'"])
def test_metadata_of_another_form_names_no_module(scopes):
    import onnx

    from opconform._models.node_text import describe_node

    node = onnx.helper.make_node("Relu", ["x"], ["y"], "clip")
    node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    assert describe_node(node) == "clip, a Relu()"


def test_session_options_and_providers_reach_onnx_runtime():
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    assert opconform.check_model(block(), X, session_options=options).ok
    assert Path("optimised.onnx").exists()
    report = opconform.check_model(block(), X, providers=["AbsentExecutionProvider"])
    assert (report.ok, report.results[0].status) == (False, "unavailable")


def test_keywords_reach_the_exporter():
    import torch

    options = {"export_params": False}
    report = opconform.check_model(
        torch.nn.Linear(4, 2), torch.tensor(X), exporter="legacy", export_options=options
    )
    assert "weight" in report.failures[0].message


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"strides": [2, 3], "pads": [0, 1, 2, 3], "dilations": [2, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID", "group": 2},
    ],
    ids=str,
)
def test_our_convolution_agrees_with_onnx_runtimes(attrs):
    import onnx

    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[2, 4, 7, 8] x, float[6, c, 2, 3] w, float[6] b) => (float[2, 6, h, v] y)
        { y = Conv(x, w, b) }""")
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*x) for x in attrs.items())
    shapes = (2, 4, 7, 8), (6, 4 // attrs.get("group", 1), 2, 3), (6,)
    inputs = [np.random.default_rng(1).standard_normal(shape, np.float32) for shape in shapes]
    report = opconform.check_model(model, inputs)
    assert report.ok, report
    assert str(report).endswith("in float64")


@pytest.mark.parametrize(
    ("node", "old", "new"), [("eps", "1e-5", "1e-2"), ("weigh", "axis = -1", "axis = -2")]
)
def test_a_node_inside_what_the_module_computes_in_one_step(node, old, new):
    import onnx
    import torch.nn.functional as F

    def twin(x):
        x = F.layer_norm(x, (4,))
        return F.scaled_dot_product_attention(x, x, x, scale=1)

    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[1, 1, 3, 4] x) => (float[1, 1, 3, 4] y) <float tiny = {1e-5}> {
            mean = ReduceMean<axes = [3]>(x) centred = Sub(x, mean) square = Mul(centred, centred)
            variance = ReduceMean<axes = [3]>(square) [eps] more = Add(variance, tiny)
            root = Sqrt(more) q = Div(centred, root) k = Transpose<perm = [0, 1, 3, 2]>(q)
            scores = MatMul(q, k) [weigh] p = Softmax<axis = -1>(scores) y = MatMul(p, q)
        }"""
    model = onnx.parser.parse_model(text.replace(old, new))
    (failure,) = opconform.check_model(model, X[None, None], reference=twin).failures
    assert failure.node == node


@pytest.mark.parametrize(("node", "old", "new"), [("weigh", "-1", "0"), ("skip", "Add", "Sub")])
def test_a_node_that_is_far_off_is_named_and_not_a_later_one_that_is_close_again(node, old, new):
    import onnx
    import torch

    weight = X.T @ X

    def twin(x):
        return ((x.softmax(-1) + x.tanh()) @ torch.tensor(weight)).sigmoid() + 9

    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[3, 4] x) => (float[3, 4] y) <float nine = {9}> {
            [weigh] p = Softmax<axis = -1>(x) t = Tanh(x) [skip] s = Add(p, t)
            d = MatMul(s, w) e = Sigmoid(d) y = Sum(e, nine) }"""
    model = onnx.parser.parse_model(text.replace(old, new))
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    assert opconform.check_model(model, X, reference=twin).failures[0].node == node


def test_a_node_that_only_moves_data_is_named():
    import onnx

    def graph(order):
        return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
            g (float[3, 4] x) => (float[6, 4] y) {{
                a = Tanh(x) b = Sin(x) [join] c = Concat<axis = 0>({order}) y = Exp(c) }}""")

    (failure,) = opconform.check_model(graph("b, a"), X, reference=graph("a, b")).failures
    assert failure.node == "join"


@pytest.mark.parametrize("has_huge_channel", [False, True])
def test_an_epsilon_that_changes_a_wide_norm_by_a_few_millionths(has_huge_channel):
    import onnx
    import torch

    def graph(eps):
        model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
            g (float[4, 768] x) => (float[4, 64] y) {{
                [norm] a = LayerNormalization<epsilon = {eps}>(x, gain) y = MatMul(a, w) }}""")
        weights = {"gain": np.ones(768, np.float32), "w": weight}
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(y, n) for n, y in weights.items()
        )
        return model

    def twin(x):
        return torch.nn.functional.layer_norm(x, (768,)) @ torch.tensor(weight)

    rng = np.random.default_rng(4)
    x, weight = (
        13 * rng.standard_normal((4, 768), np.float32),
        rng.standard_normal((768, 64), np.float32),
    )
    if has_huge_channel:
        x = np.where(np.arange(768) == 7, np.float32(360), x / 50)
    for reference in (graph(1e-5), twin):
        assert opconform.check_model(graph(1e-5), x, reference=reference)
        assert opconform.check_model(graph(1e-3), x, reference=reference).failures[0].node == "norm"


def test_large_sums_below_0_are_no_mask():
    import onnx

    def graph(floor):
        return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
            g (float[3, 4] x) => (float[3, 4] y) <float low = {{{floor}}}> {{
                [cut] a = Max(x, low) y = Neg(a) }}""")

    (failure,) = opconform.check_model(graph(-1e4), X * 1e5, reference=graph(-1e9)).failures
    assert failure.node == "cut"
