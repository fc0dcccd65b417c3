"""All of the TensorRT adapter that runs without a GPU, against NVIDIA's own classes."""

import json
from importlib.util import find_spec

import numpy as np
import pytest

from opconform import Backend, NotRun, TensorRTAdapter
from opconform._backends.onnx import build_model
from opconform._backends.tensorrt import IS_RTX, MODULE
from opconform._backends.tensorrt.profile import Profile
from opconform._files import read_golden
from opconform._process import Start
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._spec import Registry
from ops_ref._paths import LIBRARY

pytestmark = pytest.mark.skipif(not find_spec(MODULE), reason="pip install tensorrt-rtx")

REGISTRY = load_registry()
OPERATORS = sorted(op for dialect, op in REGISTRY.implementations if dialect == "native")
OPTIONS = {"tf32": False, "optimization_level": 0}


@pytest.fixture
def rtx_without_gpu():
    import torch

    if not IS_RTX or torch.cuda.is_available():
        pytest.skip("only for TensorRT-RTX without a GPU")


def onnx_model(text):
    import onnx.parser

    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 19, "opconform": 1]>{text}'
    )


def own_model(name, dtype="float32", **values):
    op = REGISTRY.operator(name)
    case = op.case(dtype, **values)
    return build_model(REGISTRY.implementations["native", name].call, op, case), case.tensors


def nms_model(count, **attrs):
    boxes = np.arange(count)[:, None] * 2 + [0, 0, 1, 1]
    return own_model("nms", boxes=boxes, scores=np.ones(count), iou_threshold=0.5, **attrs)


def with_plugins(model, feeds):
    from opconform._backends.tensorrt.nodes import as_plugins, kernels_of

    return as_plugins(model, feeds, kernels_of([LIBRARY]))


def last_plugin(model, feeds):
    from opconform._backends.tensorrt.nodes import kernels_of
    from plugin_on_host import plugin_of

    return plugin_of(with_plugins(model, feeds).graph.node[-1], kernels_of([LIBRARY]))


def zeros(**shapes):
    return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


RELU = "g (float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }"


# The plugin.


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.operator(name)) for name in OPERATORS]
)
@pytest.mark.slow
def test_golden_and_invalid_cases_through_enqueue(name):
    from plugin_on_host import PluginOnHost

    op = REGISTRY.operator(name)
    backend = Backend("plugin_on_host", PluginOnHost(), ["native"], own_code=True)
    registry = Registry().add(op, backend, REGISTRY.implementations["native", name])
    golden = [case for case in read_golden(op).values() if case.dtype in PluginOnHost.dtypes]
    assert any(case.cotangent is not None for case in golden) == op.has_gradient("float32")
    with Session(registry, Settings(count=1, shrink=False), Start.IN_PROCESS) as session:
        dtypes = sorted({case.dtype for case in golden})
        results = [session.result(op, backend, dtype, "golden") for dtype in dtypes]
        assert sum(result.cases for result in results) == len(golden), [r.message for r in results]
        results.append(session.result(op, backend, dtypes[0], "invalid"))
    assert {(result.status, result.message) for result in results} == {("passed", "")}


def test_the_parser_finds_the_creator_and_attributes_arrive_whole(rtx_without_gpu):
    from opconform._backends.tensorrt.api import trt
    from opconform._backends.tensorrt.nodes import Kernel
    from opconform._backends.tensorrt.parse import parse
    from opconform._backends.tensorrt.plugin import Creator

    made = []

    class Withholding(Creator):
        def create_plugin(self, name, fields, phase):
            made.append(super().create_plugin(name, fields, phase))  # RTX would abort on it.

    model, feeds = nms_model(3, max_num=2**40 + 1)
    creator, registry = Withholding(Kernel(LIBRARY, "nms"), "cpu"), trt.get_plugin_registry()
    assert registry.register_creator(creator, creator.plugin_namespace)
    try:
        with pytest.raises(RuntimeError, match="could not parse"):
            parse(with_plugins(model, feeds), Profile.of(feeds))
    finally:
        registry.deregister_creator(creator)
    [plugin] = made
    fields = {field.name: bytes(field.data) for field in plugin.get_fields_to_serialize()}
    assert json.loads(fields["attributes"])["max_num"] == 2**40 + 1
    assert (plugin.plugin_name, plugin.plugin_namespace) == ("OpconformNms", str(LIBRARY))
    assert plugin.get_output_data_types([trt.float32] * 2) == [trt.float32, trt.int64, trt.int64]


def test_a_counted_extent_is_one_size_tensor_and_may_be_zero():
    from plugin_on_host import PlainExtents, SizeTensor, enqueue

    model, feeds = nms_model(3, score_threshold=2)
    plugin, count = last_plugin(model, feeds), SizeTensor(output=2, bound=4)
    assert plugin.extents([(3, 4), (3,)], PlainExtents()) == [[count, 5], [count], []]
    assert [x.shape for x in enqueue(plugin, list(feeds.values()))] == [(0, 5), (0,), ()]


def test_a_plugin_takes_only_linear_outputs_of_its_own_types():
    from opconform._backends.tensorrt.api import trt
    from plugin_on_host import descriptor

    def supports(dtype, layout):
        tensors = [trt.DynamicPluginTensorDesc() for _ in range(5)]
        tensors[3].desc = descriptor(dtype, [1])
        tensors[3].desc.format = layout
        return last_plugin(*nms_model(3)).supports_format_combination(3, tensors, 2)

    assert supports(trt.int64, trt.TensorFormat.LINEAR)
    assert not supports(trt.int32, trt.TensorFormat.LINEAR)
    assert not supports(trt.int64, trt.TensorFormat.CHW32)


def test_a_plugin_never_writes_past_what_its_engine_declared():
    from plugin_on_host import enqueue

    with pytest.raises(RuntimeError, match=r"gives shape \[9, 5\].*room for \[4, 5\]"):
        enqueue(last_plugin(*nms_model(3)), list(nms_model(9)[1].values()))


def test_a_kernels_error_survives_tensorrt_swallowing_it():
    from opconform._backends.tensorrt.api import stage
    from plugin_on_host import enqueue

    model, feeds = nms_model(3)
    plugin = last_plugin(model, feeds)
    expected = "could not execute: ValueError: nms: "
    with pytest.raises(RuntimeError, match=expected), stage("execute"), pytest.raises(ValueError):
        enqueue(plugin, [-feeds["boxes"], feeds["scores"]])


def test_copied_extents_do_not_tie_a_plugin_to_one_shape():
    def model(*shape):
        tensors = zeros(input=shape, weight=shape[1], bias=shape[1])
        return with_plugins(*own_model("instance_norm", **tensors))

    assert model(1, 2, 3) == model(4, 5, 6) != model(1, 2, 3, 4)


def test_nodes_deep_in_a_model_are_planned_from_inferred_shapes():
    from onnx import helper

    from opconform._backends.tensorrt.nodes import Signature

    nms = json.dumps(
        helper.get_node_attr_value(nms_model(1)[0].graph.node[0], "attributes").decode()
    )
    model = onnx_model(f"""
        g (float[n, 4] boxes, float[n] scores) => (float[k, 5] last) {{
            twice = Concat<axis = 0>(boxes, boxes)
            both = Concat<axis = 0>(scores, scores)
            dets, kept = opconform.OpconformNms<attributes = {nms}>(twice, both)
            kept_boxes = Gather(twice, kept)
            kept_scores = Gather(both, kept)
            last, again = opconform.OpconformNms<attributes = {nms}>(kept_boxes, kept_scores)
        }}""")
    node = with_plugins(model, zeros(boxes=(10, 4), scores=10)).graph.node[-1]
    signature = Signature.decode(helper.get_node_attr_value(node, "signature"))
    assert [output.shape for output in signature.outputs] == [(32, 5), (32,)]


def test_a_mask_that_other_nodes_make_reaches_the_plugin_as_int8():
    from onnx import TensorProto, helper

    from ops_ref.attention import attention

    attrs = json.dumps(json.dumps(attention.complete_attrs({})))
    model = onnx_model(f"""
        g (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) {{
            mask = IsNaN(x)
            y, lse = opconform.OpconformAttention<attributes = {attrs}>(x, x, x, mask)
        }}""")
    _, cast, plugin = with_plugins(model, zeros(x=(1, 1, 2, 2))).graph.node
    assert (cast.input, cast.output) == (["mask"], plugin.input[3:])
    assert helper.get_node_attr_value(cast, "to") == TensorProto.INT8


# Parsing and building.


def test_a_model_without_a_gpu_is_built_and_no_more(rtx_without_gpu):
    answer = TensorRTAdapter().load(onnx_model(RELU).SerializeToString())
    assert isinstance(answer, NotRun) and answer.status == "built"


def test_float64_is_declined_and_not_computed_as_float32(rtx_without_gpu):
    model = onnx_model(RELU.replace("float", "double"))
    assert TensorRTAdapter().load(model.SerializeToString()).status == "unsupported"


@pytest.mark.parametrize(
    ("text", "feeds", "message"),
    [
        (RELU.replace("Relu", "Unheard"), {"x": (2, 3)}, r"(?s)not parse.*Unheard.*\nERROR: "),
        (RELU, {"x": (2, 4)}, r"x has shape \[2, 4\], but the model takes \[None, 3\]"),
        (RELU, {}, "input x was not given"),
        (
            "g (float[1,n,4] b, float[1,1,n] s) => (int64[k,3] y) {y = NonMaxSuppression(b, s)}",
            {"b": (1, 2, 4), "s": (1, 1, 2)},
            r"(?s)could not build.*\nERROR: .*Error Code",
        ),
    ],
)
def test_an_error_names_its_stage_and_holds_the_log(rtx_without_gpu, text, feeds, message):
    with pytest.raises(RuntimeError, match=message):
        TensorRTAdapter().load_for(onnx_model(text).SerializeToString(), zeros(**feeds))


def test_a_missing_driver_is_no_fault_on_a_gpu():
    from opconform._process import is_device_error

    log = "could not parse\nERROR: Cuda Runtime (cudaError 35: CUDA driver version is insufficient)"
    assert not is_device_error(RuntimeError(log))
    assert is_device_error(RuntimeError(f"{log}\nan illegal memory access was encountered"))


def test_an_engine_that_cannot_load_is_an_error_with_the_log(rtx_without_gpu):
    from opconform._backends.tensorrt.session import Session

    with pytest.raises(RuntimeError, match=r"(?s)could not load the engine.*\nERROR: "):
        Session(onnx_model(RELU), [], **OPTIONS)(zeros(x=(2, 3)))


@pytest.mark.parametrize("tf32", [False, True])
def test_networks_are_strongly_typed_and_tf32_is_as_asked(rtx_without_gpu, tf32):
    from opconform._backends.tensorrt.api import trt
    from opconform._backends.tensorrt.build import configure
    from opconform._backends.tensorrt.parse import parse

    profile = Profile.of(zeros(x=(2, 3)))
    parsed = parse(onnx_model(RELU.replace("float", "float16")), profile)
    assert parsed.network.get_flag(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    assert parsed.network.get_output(0).dtype == trt.float16
    config = configure(parsed, profile, tf32=tf32, optimization_level=2)
    assert (config.get_flag(trt.BuilderFlag.TF32), config.builder_optimization_level) == (tf32, 2)


def test_a_widened_profile_builds_with_just_that_axis_dynamic(rtx_without_gpu):
    from opconform._backends.tensorrt.build import build
    from opconform._backends.tensorrt.parse import parse

    profile = Profile.of(zeros(x=(5, 3))).including(zeros(x=(0, 3)))
    parsed = parse(onnx_model(RELU.replace("3", "m")), profile)
    assert tuple(parsed.inputs[0].shape) == (-1, 3)
    assert build(parsed, profile, **OPTIONS)


def test_an_input_that_is_a_shape_gets_its_values_in_the_profile(rtx_without_gpu):
    model = onnx_model("g (float[n] x, int64[r] to) => (float[a, b] y) { y = Reshape(x, to) }")

    def load(*shape):
        feeds = zeros(x=6) | {"to": np.array(shape)}
        return TensorRTAdapter().load_for(model.SerializeToString(), feeds)

    assert load(2, 3).status == "built"
    with pytest.raises(RuntimeError, match="could not build"):
        load(2, 4)


def test_an_empty_shape_builds_and_is_never_widened(rtx_without_gpu):
    model, feeds = (
        onnx_model("g (int64[r] s) => (float y) { y = ConstantOfShape(s) }"),
        {"s": np.zeros(0, np.int64)},
    )
    assert TensorRTAdapter().load_for(model.SerializeToString(), feeds).status == "built"
    assert Profile.of(feeds).including({"s": np.array([1])}) is None


def test_a_profile_ends_only_at_real_inputs():
    profile = Profile.of(zeros(x=(2, 2))).including(zeros(x=(4, 2)))
    assert (profile.smallest, profile.largest) == ({"x": (2, 2)}, {"x": (4, 2)})
    assert profile.including(zeros(x=(3, 2))) == profile
    assert profile.including(zeros(x=(1, 3))) is None
    assert profile.including(zeros(x=(4, 2, 1))) is None
    valued = Profile({"x": (1,)}, {"x": (1,)}, {"x": [7]})
    assert valued.including({"x": np.array([7])}) == valued
    assert valued.including({"x": np.array([8])}) is None


# Execution, as far as it needs no device.


def test_an_output_is_allocated_when_tensorrt_knows_its_size():
    from opconform._backends.tensorrt.api import trt
    from opconform._backends.tensorrt.execute import Output

    output = Output("bfloat16", (-1, 5), "cpu")
    assert output.shape is None
    address = output.reallocate_output_async("y", 0, 0, 512, 0)
    assert address and address % 512 == 0
    output.notify_shape("y", trt.Dims([0, 5]))
    assert output.read().shape == (0, 5)
    output.reallocate_output_async("y", address, 100, 512, 0)
    output.notify_shape("y", trt.Dims([2, 5]))
    assert output.read().shape == (2, 5) and np.isnan(output.read()).all()


def test_a_library_without_plugins_is_an_error():
    from opconform._backends.tensorrt.libraries import load_plugins

    with pytest.raises(RuntimeError, match="registers no new plugin"):
        load_plugins(LIBRARY)


def test_a_custom_node_with_no_plugin_is_known_before_parsing(rtx_without_gpu):
    from opconform._backends.tensorrt.libraries import missing_plugins
    from opconform._backends.tensorrt.parse import builder

    builder()  # Registers NVIDIA's own plugins.
    nodes = "a = Relu(x) b = mine.ROIAlign_TRT(a) y = mine.Unheard(b)"
    assert missing_plugins(onnx_model(f"g (float x) => (float y) {{ {nodes} }}")) == ["Unheard"]


# What a user sees.


def test_a_users_library_is_never_loaded_into_rtx(rtx_without_gpu, tmp_path):
    reason = TensorRTAdapter(libraries=[tmp_path / "libmine.so"]).unavailable(None)
    assert "libmine.so does not exist" in reason and "tensorrt_rtx takes no plugins" in reason


def test_a_model_with_our_nodes_is_never_parsed_by_rtx(rtx_without_gpu):
    with pytest.raises(RuntimeError, match="tensorrt_rtx takes no plugins"):
        TensorRTAdapter(own_nodes=True).load(nms_model(3)[0].SerializeToString())


@pytest.mark.slow
def test_requiring_tensorrt_fails_and_names_what_is_missing(rtx_without_gpu, cli):
    done = cli("run", "nms", "--backend", "tensorrt", "--require", "tensorrt")
    assert done.returncode == 1
    assert "the required backend tensorrt compared nothing" in done.stdout
    assert "tensorrt is not installed" in done.stdout and "no CUDA GPU" in done.stdout


@pytest.mark.slow
def test_built_engines_are_no_pass(rtx_without_gpu, cli, read_results, tmp_path):
    options = ["--dtype", "float32", "--profile", "quick", "--report", tmp_path]
    done = cli("run", "topk", "nms", "constant_of_shape", "--require", "tensorrt_builtin", *options,
               "--backend", "tensorrt_builtin")  # fmt: skip
    assert done.returncode == 1
    results = {(r["op"], r["check"]): r for r in read_results(tmp_path)}
    assert {r["status"] for r in results.values()} == {"built", "unsupported"}
    assert not any(r["cases"] for r in results.values())
    assert results["topk", "values"]["counts"]["built"] == 3
    assert results["constant_of_shape", "invalid"]["status"] == "unsupported"
