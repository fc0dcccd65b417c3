"""The table of mmcv's and mmdeploy's nodes, and finding mmdeploy's library."""

import numpy as np
import pytest

from opconform import OnnxRuntimeAdapter, check_model
from opconform._backends.onnx import build_model
from opconform._run.registry import load_registry
from ops_ref.runtimes.mmdeploy import library
from ops_ref.runtimes.mmdeploy.nodes import OPERATORS

BOTH = {"mmdeploy": "mmdeploy", "mmcv": "mmcv"}
MMDEPLOY, MMCV = {"mmdeploy": "mmdeploy"}, {"mmcv": "mmcv"}
BINS = {"output_height": 2, "output_width": 3, "sampling_ratio": 4, "aligned": True}
LEVELS = {**BINS, "featmap_strides": [4.0, 8.0], "roi_scale_factor": 1.5, "finest_scale": 28}
STEPS = {"stride": [1, 2], "padding": [3, 4], "dilation": [5, 6], "groups": 7, "deform_groups": 8}
THRESHOLDS = {"iou_threshold": 0.5, "score_threshold": 0.25}
BATCHED = {**THRESHOLDS, "keep_topk": 5, "topk": 9, "background_label_id": 1}
FIXED = {"num_classes": 3, "is_normalized": 0, "clip_boxes": 0}
SOFT = {"iou_threshold": 0.25, "sigma": 2.0, "min_score": 0.125, "offset": 1}

# Operator, domain by dialect, node type, the attributes that keep their names and values, the
# operator's other attributes, and what those become.
NODES = [
    ("roi_align", {"mmdeploy": "mmcv", "mmcv": "mmcv"}, "MMCVRoiAlign",
     {**BINS, "spatial_scale": 0.5}, {"pool_mode": "max"}, {"mode": b"max"}),
    ("roi_align_rotated", BOTH, "MMCVRoIAlignRotated",
     {**BINS, "spatial_scale": 0.5, "clockwise": True}, {}, {}),
    ("multi_level_roi_align", MMDEPLOY, "MMCVMultiLevelRoiAlign",
     LEVELS, {"pool_mode": "avg"}, {"pool_mode": 1}),
    ("multi_level_rotated_roi_align", MMDEPLOY, "MMCVMultiLevelRotatedRoiAlign",
     {**LEVELS, "clockwise": True}, {}, {}),
    ("grid_sample", BOTH, "grid_sampler", {"align_corners": True},
     {"mode": "nearest", "padding_mode": "reflection"},
     {"interpolation_mode": 1, "padding_mode": 2}),
    ("interpolate", MMDEPLOY, "TRTBicubicInterpolate",
     {"scale_factor": [2.0, 3.0], "align_corners": True}, {"mode": "bicubic"}, {}),
    ("deform_conv2d", MMDEPLOY, "MMCVDeformConv2d", STEPS, {}, {}),
    ("deform_conv2d", MMCV, "MMCVDeformConv2d", STEPS, {}, {"bias": 0, "im2col_step": 32}),
    ("modulated_deform_conv2d", BOTH, "MMCVModulatedDeformConv2d", STEPS, {}, {}),
    ("nms", MMCV, "NonMaxSuppression", {"iou_threshold": 0.5, "offset": 1}, {}, {}),
    ("soft_nms", MMCV, "SoftNonMaxSuppression", SOFT, {"method": "gaussian"}, {"method": 2}),
    ("nms_rotated", MMDEPLOY, "NMSRotated", THRESHOLDS, {}, {}),
    ("batched_nms", MMDEPLOY, "TRTBatchedNMS", BATCHED, {}, {**FIXED, "return_index": 0}),
    ("batched_rotated_nms", MMDEPLOY, "TRTBatchedRotatedNMS", BATCHED, {}, FIXED),
    ("corner_pool", MMCV, "MMCVCornerPool", {}, {"mode": "left"}, {"mode": 2}),
    ("cummax", MMCV, "cummax", {"dim": -2}, {}, {}),
    ("cummin", MMCV, "cummin", {"dim": -2}, {}, {}),
    ("instance_norm", MMDEPLOY, "TRTInstanceNormalization", {}, {"eps": 0.25}, {"epsilon": 0.25}),
    ("grid_priors", MMDEPLOY, "GridPriorsTRT",
     {"stride_h": 4, "stride_w": 8}, {"feat_h": 2, "feat_w": 3}, {}),
]  # fmt: skip
ROWS = [
    (dialect, op, domain, *rest)
    for op, domains, *rest in NODES
    for dialect, domain in domains.items()
]


def build(dialect, name, attrs):
    registry = load_registry()
    op, tensor = registry.operator(name), np.zeros((1, 2, 3))
    inputs = {spec.name: [tensor] * 2 if spec.variadic else tensor for spec in op.inputs}
    case = op.case("float32", **inputs, **attrs)
    return case, build_model(registry.implementations[dialect, name].call, op, case)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row[0]}-{row[1]}")
def test_a_node_has_its_type_domain_inputs_and_attributes(row):
    from onnx import helper

    dialect, name, domain, op_type, kept, given, translated = row
    case, model = build(dialect, name, kept | given)
    (node,) = [node for node in model.graph.node if node.domain]
    assert (node.domain, node.op_type) == (domain, op_type)
    assert domain in [opset.domain for opset in model.opset_import]
    assert node.input[: len(case.inputs)] == list(case.inputs)
    written = {
        attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute
    }
    expected = {key: int(x) if x is True else x for key, x in (kept | translated).items()}
    # By repr, since a runtime tells 2 from 2.0.
    assert repr(sorted(written.items())) == repr(sorted(expected.items()))


def test_every_node_of_the_table_is_listed_above():
    table = {(dialect, name) for dialect, names in OPERATORS.items() for name in names}
    assert {row[:2] for row in ROWS} == table


def test_grid_priors_gives_the_extents_as_lengths():
    attrs = {"feat_h": 2, "feat_w": 3, "stride_h": 4, "stride_w": 8}
    graph = build("mmdeploy", "grid_priors", attrs)[1].graph
    shapes = {constant.name: constant.dims for constant in graph.initializer}
    assert [shapes[name] for name in graph.node[0].input[1:]] == [[2], [3]]


class TestFindingTheLibrary:
    def test_without_the_wheel_or_a_path_it_says_how_to_get_one(self, monkeypatch):
        monkeypatch.delenv(library.VARIABLE, raising=False)
        monkeypatch.setattr(library, "distributions", lambda name: [])
        reason = library.MmdeployAdapter().unavailable(None)
        assert "mmdeploy==1.3.1" in reason and library.VARIABLE in reason

    def test_a_wrong_path_is_named_and_fails_a_run_that_requires_it(self, cli):
        backend = ("--backend", library.BACKEND, "--require", library.BACKEND)
        done = cli("run", "grid_sample", *backend, env={library.VARIABLE: "/no such/lib.so"})
        assert done.returncode == 1
        assert "/no such/lib.so does not exist" in done.stdout

    def test_a_given_library_has_no_version_so_it_may_have_fixed_a_fault(self, monkeypatch):
        monkeypatch.setenv(library.VARIABLE, "build/lib.so")
        assert library.MmdeployAdapter().versions(None) == {}


def test_a_library_needs_only_its_path_and_a_dialect():
    if not (paths := library.MmdeployAdapter().libraries):
        pytest.skip("mmdeploy's library is not installed")
    registry = load_registry()
    op = registry.operator("modulated_deform_conv2d")
    ones, offset = np.ones((1, 8, 1, 1)), [[[[0]], [[0.5]]]]
    case = op.case("float32", input=ones, offset=offset, mask=[[[[3]]]], weight=ones, bias=[1])
    call = registry.implementations["mmcv", op.name].call
    (output,) = OnnxRuntimeAdapter(paths).prepare(call, op, case)(case)
    assert output.item() == 8 * 0.5 * 3 + 1


@pytest.mark.usefixtures("in_tmp_path")
def test_a_model_with_a_librarys_node_is_judged_against_a_standard_graph():
    if not (paths := library.MmdeployAdapter().libraries):
        pytest.skip("mmdeploy's library is not installed")
    import onnx

    def graph(node):
        return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17, "mmdeploy": 1]>
            g (float[1, 2, 6, 6] x, float[1, 4, 4, 2] grid) => (float[1, 2, 4, 4] y) {{
                [sample] s = {node}(x, grid) y = Tanh(s) }}""")

    def report(corners):
        modes = f"interpolation_mode = 0, padding_mode = 0, align_corners = {corners}"
        tested, standard = graph(f"mmdeploy.grid_sampler<{modes}>"), "GridSample<align_corners = 1>"
        return check_model(tested, inputs, reference=graph(standard), libraries=paths)

    rng = np.random.default_rng(0)
    inputs = [rng.uniform(-0.9, 0.9, x).astype(np.float32) for x in ((1, 2, 6, 6), (1, 4, 4, 2))]
    assert report(1)
    assert [x.node for x in report(0).failures] == ["sample"]


class TestOurKernelsGiveTheRightValues:
    @pytest.fixture
    def run(self):
        def call(name, **values):
            registry = load_registry()
            op, backend = registry.operator(name), registry.backend("onnxruntime")
            case = op.case("float32", **values)
            runner = backend.adapter.prepare(registry.implementation(backend, op).call, op, case)
            return runner(case)[0]

        return call

    @pytest.mark.parametrize(
        ("boxes", "kept"),
        [
            ([[0, 0, 1, 1, 0]] * 17, [0]),
            ([[0, 0, 0, 0, 0], [9, 9, 2, 2, 0]], [0, 1]),
            ([[0, 0, 5e-4, 5e-4, 0]] * 2, [0]),
            ([[0, 0, 4, 2, 2], [0, 0, 5, 2, 2]], [0]),
        ],
        ids=["ties", "no_area", "small", "shared_edges"],
    )
    def test_nms_rotated(self, run, boxes, kept):
        scores = np.ones((1, 1, len(boxes)))
        assert run("nms_rotated", boxes=[boxes], scores=scores, **THRESHOLDS)[:, 2].tolist() == kept

    @pytest.mark.parametrize("channels", [1, 8])
    def test_a_deform_group_is_a_share_of_all_channels(self, run, channels):
        output = run(
            "modulated_deform_conv2d",
            input=np.ones((1, 2 * channels, 1, 1)),
            offset=np.zeros((1, 4, 1, 1)),
            mask=[[[[1]], [[0]]]],
            weight=np.ones((2, channels, 1, 1)),
            groups=2,
            deform_groups=2,
        )
        assert output.ravel().tolist() == [channels, 0]
