"""Changes that are smaller than a model's roundings, and converters that must not be blamed."""

import numpy as np
import onnx
import pytest

import opconform
from api.test_deployed_models import X, lowered, model
from api.test_wrong_node import passes_again, saved_node

pytestmark = pytest.mark.usefixtures("in_tmp_path")
RNG = np.random.default_rng(3)
WEIGHTS = {
    name: RNG.standard_normal(shape, np.float32) / 6
    for name, shape in {"up": (32, 64), "bias": 64, "down": (64, 32), "gain": 32}.items()
}
BLOCK = """(float[8, 32] x) => (float[8, 32] y) {
    [widen] a = MatMul(x, up) [shift] b = Add(a, bias) [gate] c = Gelu<approximate = "none">(b)
    [narrow] d = MatMul(c, down) e = Add(d, x)
    [norm] f = LayerNormalization<epsilon = 1e-5>(e, gain) y = Tanh(f) }"""
FORMS = {
    "float16": ("float16", {}),
    "dynamic": ("dynamic", {}),
    "dynamic by channel": ("dynamic", {"per_channel": True}),
    "qdq": ("qdq", {}),
    "qdq by channel": ("qdq", {"per_channel": True, "reduce_range": True}),
    "operators": ("operators", {}),
    "int4": ("int4", {"is_symmetric": True}),
}


def block(old="", new="", **weights):
    return model(BLOCK.replace(old, new), 20, **WEIGHTS | weights)


CHANGES = {
    "narrow": lambda: block(down=WEIGHTS["down"] * np.float32(1.02)),
    "gate": lambda: block('"none"', '"tanh"'),
    "norm": lambda: block("1e-5", "1e-3"),
}


def converted(graph, form):
    return lowered(graph, FORMS[form][0], **FORMS[form][1])


def with_weight(graph, name, change):
    (tensor,) = (x for x in graph.graph.initializer if x.name == name)
    values = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(change(values).astype(values.dtype), name))
    return graph


def named(graph, reference=None, **keywords):
    report = opconform.check_model(graph, X, reference=reference or block(), **keywords)
    assert report or report.failures, report
    return [failure.node.partition("_")[0] for failure in report.failures]


@pytest.mark.parametrize("form", FORMS)
def test_a_change_below_the_roundings_is_named(form):
    assert named(converted(block(), form)) == []
    for node, changed in CHANGES.items():
        assert named(converted(changed(), form)) == [node]


@pytest.mark.parametrize("form", ["float16", "dynamic"])
def test_against_a_module_whose_weights_are_transposed(form):
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 32, bias=False)
            self.norm = nn.LayerNorm(32, bias=False)
            for x, name in zip(self.parameters(), WEIGHTS, strict=True):
                x.data = torch.tensor(WEIGHTS[name].T.copy())

        def forward(self, x):
            return self.norm(self.down(nn.functional.gelu(self.up(x))) + x).tanh()

    assert named(converted(block(), form), Block()) == []
    for node, changed in CHANGES.items():
        assert named(converted(changed(), form), Block()) == [node]


def test_such_a_change_can_be_allowed_and_is_not_saved_as_a_case_that_would_pass():
    graph = converted(CHANGES["gate"](), "float16")
    (failure,) = opconform.check_model(graph, X, reference=block()).failures
    assert "smaller than this part's roundings" in failure.message
    assert "opconform replay" not in failure.message
    assert named(graph, arithmetic="16bit_throughout") == []


def test_weights_that_were_not_rounded_to_the_nearest_step_pass():
    def rounded_otherwise(steps):
        return steps + np.sign(-steps) * (RNG.random(steps.shape) < 0.1)

    graph = with_weight(converted(block(), "dynamic"), "down_quantized", rounded_otherwise)
    assert named(graph) == []


def test_a_bias_that_makes_up_for_the_rounding_of_its_matrix_passes():
    graph = converted(block(), "dynamic")
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in graph.graph.initializer}
    drift = (X @ (stored["up_quantized"] * stored["up_scale"] - WEIGHTS["up"])).mean(0)
    assert named(with_weight(graph, "bias", lambda bias: bias - drift)) == []
    assert named(with_weight(graph, "bias", lambda bias: bias + 0.3)) == ["shift"]


def test_a_reference_that_is_quantised_itself():
    assert named(converted(block(), "qdq"), converted(block(), "qdq")) == []


@pytest.mark.parametrize("form", ["dynamic by channel", "qdq by channel", "int4"])
def test_a_channel_of_zeros_is_no_rounding(form):
    assert named(converted(block(up=WEIGHTS["up"] * (np.arange(64) != 5)), form)) == ["widen"]


def test_a_scale_that_leaves_nothing_is_no_rounding():
    wide = with_weight(converted(block(), "qdq"), "c_scale", lambda scale: scale * 1000)
    assert named(wide)


def test_a_quantiser_with_the_range_of_the_relu_after_it_clips_nothing():
    def graph():
        text = "{ a = MatMul(x, up) b = Add(a, low) y = Relu(b) }"
        ends = "(float[8, 32] x) => (float[8, 64] y) "
        return model(ends + text, up=WEIGHTS["up"], low=WEIGHTS["bias"] - 2)

    symmetric = lowered(graph(), "qdq", extra_options={"ActivationSymmetric": True})
    assert named(symmetric, graph()) == []


def test_a_row_that_is_all_masked_follows_no_ones_number():
    text = """(float[8, 32] x) => (float[8, 32] y) {
        a = Add(x, mask) b = Softmax(a) y = Mul(b, keep) }"""
    keep = np.tri(8, 32, -1, np.float32)
    graph = model(text, mask=(1 - keep) * np.finfo(np.float32).min, keep=keep)
    assert named(lowered(graph, "float16"), graph) == []


@pytest.mark.parametrize("form", ["float16", "qdq"])
@pytest.mark.parametrize("eps", [1e-5, 1e-3])
def test_a_folded_factor_that_is_too_close_to_1_to_show(form, eps):
    import torch
    from torch import nn

    linear = nn.Linear(32, 4, bias=False)
    linear.weight.data = torch.tensor(WEIGHTS["up"][:, :4].T.copy())
    module = nn.Sequential(linear, nn.BatchNorm1d(4, eps), nn.ReLU(), nn.Tanh())
    text = "(float[8, 32] x) => (float[8, 4] y) { a = MatMul(x, w) b = Relu(a) y = Tanh(b) }"
    folded = model(text, w=WEIGHTS["up"][:, :4] / np.float32((1 + eps) ** 0.5))
    assert named(lowered(folded, form), module) == []


def test_a_convolution_whose_bias_is_rounded_to_the_steps_of_its_sums():
    weight, bias = WEIGHTS["up"][:4, :24].reshape(4, 8, 3), WEIGHTS["bias"][:4]
    ends = "(float[8, 32] x) => (float[1, 4, 30] y) { v = Unsqueeze(x, zero) BODY y = Tanh(c) }"
    body = """q, s, z = DynamicQuantizeLinear(v) both = Mul(s, step)
        steps = Div(bias, both) whole = Floor(steps) i = Cast<to = 6>(whole) r = Reshape(i, shape)
        [filter] p = ConvInteger(q, w, z, none) t = Add(p, r) f = Cast<to = 1>(t)
        c = Mul(f, both)"""
    zero, step = np.array([0]), np.abs(weight).max() / np.float32(63)
    plain = model(ends.replace("BODY", "c = Conv(v, w, bias)"), w=weight, bias=bias, zero=zero)

    def quantised(factor):
        rest = {"bias": bias, "zero": zero, "none": np.uint8(128), "shape": np.array([1, 4, 1])}
        steps = (np.rint(weight / step) + 128).astype(np.uint8)
        return model(ends.replace("BODY", body), w=steps, step=step * np.float32(factor), **rest)

    assert [named(quantised(factor), plain) for factor in (1, 1.01)] == [[], ["filter"]]


@pytest.mark.parametrize("form", ["dynamic", "qdq by channel", "int4"])
def test_a_few_changed_weights_are_named(form):
    down = WEIGHTS["down"].copy()
    down[3, :4] *= -1
    down[9, 7] = -down[:, 7].max()
    assert named(converted(block(down=down), form)) == ["narrow"]


def test_weights_that_were_clipped_pass():
    low, high = np.quantile(WEIGHTS["down"], [0.005, 0.995]).tolist()
    assert named(converted(block(down=WEIGHTS["down"].clip(low, high)), "dynamic")) == []


def test_one_changed_bias_among_many_is_no_correction():
    def graph(change):
        rng, lines, weights = np.random.default_rng(5), [], {}
        for i in range(6):
            weights[f"w{i}"], weights[f"b{i}"] = (rng.normal(0, 0.2, x) for x in ((32, 32), 32))
            lines.append(f"p{i} = MatMul(x{i}, w{i}) [shift{i}] s{i} = Add(p{i}, b{i})")
            lines.append(f"x{i + 1} = Tanh(s{i})")
        weights["b3"] += change
        text = f"(float[8, 32] x0) => (float[8, 32] x6) {{ {' '.join(lines)} }}"
        return model(text, **{name: x.astype(np.float32) for name, x in weights.items()})

    assert named(lowered(graph(1e-3), "dynamic"), graph(0)) == ["shift3"]


def test_outputs_whose_shapes_rounding_decides():
    exact = np.sort((X @ WEIGHTS["up"]).ravel())

    def graph():
        text = """(float[8, 32] x) => (float[?] y) { a = MatMul(x, up) b = Reshape(a, flat)
            low = Less(b, start) high = Greater(b, end) keep = Or(low, high)
            y = Compress(b, keep) }"""
        ends = {"start": exact[-1] - np.float32(1e-4), "end": exact[-1] + np.float32(1e-4)}
        return model(text, flat=np.array([-1]), up=WEIGHTS["up"], **ends)

    report = opconform.check_model(lowered(graph(), "int4"), X, reference=graph())
    assert report and "rounding decides the shapes" in repr(report), report


@pytest.mark.parametrize(
    ("name", "change"), [("zero_point", 1), ("zero_point", -1), ("quantized", None)]
)
def test_a_weight_that_was_spoilt_after_it_was_quantised(name, change):
    graph = converted(block(), "dynamic")
    with_weight(graph, f"down_{name}", lambda x: x + change if change else x * 0)
    (failure,) = opconform.check_model(graph, X, reference=block()).failures
    assert failure.node == "narrow_quant"


@pytest.mark.parametrize("form", ["float16", "dynamic"])
def test_a_row_that_the_reference_sets_to_0_is_no_rounding(form):
    def graph(mask):
        text = """(float[8, 32] x) => (float[8, 64] y) { a = Add(x, mask) [weigh] b = Softmax(a)
            bad = IsNaN(b) c = Where(bad, zero, b) y = MatMul(c, up) }"""
        mask = np.where(np.tri(8, 32, -1), 0, mask).astype(np.float32)
        return model(text, mask=mask, zero=np.float32(0), up=WEIGHTS["up"])

    assert named(lowered(graph(-1e4), form), graph(-np.inf))


def test_a_gate_on_tiny_values_keeps_a_narrow_bound():
    graph = model("(float[8, 32] x) => (float[8, 32] y) { y = HardSwish(x) }")
    assert opconform.check_model(graph, X * np.float32(1e-12))


def test_a_saved_part_passes_once_its_node_is_mended():
    (failure,) = opconform.check_model(
        converted(block('Gelu<approximate = "none">', "Relu"), "dynamic"), X, reference=block()
    ).failures
    assert not passes_again(failure)
    part = onnx.load(path := saved_node(failure) / "model.onnx")
    part.graph.node[0].op_type = "Gelu"
    onnx.save(part, path)
    assert passes_again(failure)


def test_subnormal_weights_may_be_flushed():
    def graph():
        small = WEIGHTS["down"] * np.where(np.arange(32) % 16, 1, 2e-4).astype(np.float32)
        return block(down=small)

    flushed = with_weight(converted(graph(), "float16"), "down", lambda x: x * (abs(x) >= 2**-14))
    assert named(flushed, graph()) == []


def stored_as(kind, factor):
    """A layer with a dtype that ONNX Runtime's converters do not write."""
    import ml_dtypes

    weight, rest = WEIGHTS["up"] * np.float32(factor), {}
    body = "v = DequantizeLinear<axis = 0, block_size = 16>(w, scale) [dense] a = MatMul(x, v)"
    if kind == "int4":
        scale = np.abs(weight.reshape(2, 16, 64)).max(1) / 7
        steps = np.rint(weight / scale.repeat(16, 0)).astype(ml_dtypes.int4)
    elif kind == "bfloat16":
        steps, scale = weight.astype(ml_dtypes.bfloat16), np.float32(1)
        body = "v = Cast<to = 1>(w) [dense] a = MatMul(x, v)"
    else:
        scale = np.abs(weight).max() / np.float32(448)
        steps = (weight / scale).astype(ml_dtypes.float8_e4m3fn)
        body = """q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
            v = DequantizeLinear(w, scale) [dense] a = MatMul(d, v)"""
        rest = {"step": np.float32(0.01), "zero": np.zeros((), ml_dtypes.float8_e4m3fn)}
    text = f"(float[8, 32] x) => (float[8, 64] y) {{ {body} y = Tanh(a) }}"
    return model(text, 21, w=steps, scale=scale, **rest)


@pytest.mark.parametrize("kind", ["int4", "float8", "bfloat16"])
def test_weights_of_other_dtypes(kind):
    text = "(float[8, 32] x) => (float[8, 64] y) { a = MatMul(x, up) y = Tanh(a) }"
    plain = model(text, up=WEIGHTS["up"])
    found = [named(stored_as(kind, x), plain) for x in (1, 1.01)]
    assert found == [[], ["dense"]]


@pytest.mark.parametrize("forms", [("float16", "int4"), ("int4", "float16")])
def test_4_bit_weights_with_16_bit_scales(forms):
    def twice(graph):
        return converted(converted(graph, forms[0]), forms[1])

    assert [named(twice(x)) for x in (block(), CHANGES["norm"]())] == [[], ["norm"]]


@pytest.mark.parametrize("form", ["dynamic", "dynamic by channel", "qdq", "int4"])
def test_weights_that_passed_through_float16_first(form):
    halved = {name: WEIGHTS[name].astype(np.float16).astype(np.float32) for name in ("up", "down")}
    assert named(converted(block(**halved), form)) == []
