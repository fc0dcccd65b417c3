"""opconform.check_model, called as a user would."""

import os
from pathlib import Path

import numpy as np
import pytest

import opconform
from opconform import Backend, NotRun, OnnxAdapter, UsageError

BOTH_EXPORTERS = pytest.mark.parametrize(
    "export", [{"exporter": "dynamo"}, {"exporter": "legacy", "opset": 11}], ids=str
)


@pytest.fixture
def torch(tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    return torch


def plain_module(torch):
    nn = torch.nn
    blocks = [[nn.Conv2d(c, 16, 3), nn.BatchNorm2d(16), nn.GELU()] for c in (3, 16, 16, 16)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(16, 5)]
    return nn.Sequential(*(layer for block in blocks for layer in block), *head)


def only_when_exported(change):
    import torch

    return lambda x: change(x) if torch.onnx.is_in_onnx_export() else x.tanh()


@BOTH_EXPORTERS
@pytest.mark.slow
def test_a_plain_module(torch, export, tmp_path):
    import onnx
    from safetensors.numpy import load_file

    module, image = plain_module(torch), torch.randn(2, 3, 12, 14)
    report = opconform.check_model(
        module,
        image,
        backends=["onnxruntime", "onnxruntime_builtin"],
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch", 2: "height"}, "logits": {0: "batch"}},
        folder="kept",
        **export,
    )
    assert [(r.status, r.cases) for r in report.results] == [("passed", 2)] * 2, report
    assert module.training
    graph = onnx.load(tmp_path / "kept/model.onnx").graph
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    kept = load_file(tmp_path / "kept/other_0.safetensors")
    assert kept["input/image"].shape == (4, 3, 24, 14)
    assert kept["onnxruntime/logits"].shape == kept["expected/logits"].shape == (4, 5)


@BOTH_EXPORTERS
@pytest.mark.slow
def test_grid_sampling_from_elementary_operators(torch, export):
    def sample(image, grid):
        _, channels, height, width = image.shape
        x = ((grid[..., 0].flatten(1) + 1) * width - 1) / 2
        y = ((grid[..., 1].flatten(1) + 1) * height - 1) / 2
        total = 0
        for row in (y.floor(), y.floor() + 1):
            for column in (x.floor(), x.floor() + 1):
                inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
                weight = (1 - (y - row).abs()) * (1 - (x - column).abs()) * inside.float()
                index = ((row * width + column) * inside.float()).long()
                pixels = image.flatten(2).gather(2, index[:, None].expand(-1, channels, -1))
                total = total + pixels * weight[:, None]
        return total.reshape(-1, channels, grid.shape[1], grid.shape[2])

    inputs = torch.randn(2, 3, 5, 7), torch.rand(2, 4, 6, 2) * 3 - 1.5
    expected = torch.nn.functional.grid_sample(*(x.double() for x in inputs), align_corners=False)
    axes = [[2, 3], [1], [2]]
    report = opconform.check_model(sample, inputs, expected=expected, dynamic_axes=axes, **export)
    assert (report.ok, report.cases) == (True, 2), report


@BOTH_EXPORTERS
def test_a_detector_with_our_kernels(torch, export):
    deform, pool, nms = map(opconform.torch_function, ("deform_conv2d", "roi_align", "nms"))

    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.offsets = (torch.nn.Conv2d(*c, 3, padding=1) for c in ((3, 4), (4, 18)))
            self.weight = torch.nn.Parameter(torch.randn(6, 4, 3, 3) / 6)
            self.head = torch.nn.Conv2d(6, 1, 2)

        def forward(self, image, rois):
            x = self.stem(image).relu()
            x = deform(x, self.offsets(x), self.weight, padding=[1, 1])
            scores = self.head(pool(x, rois, output_height=2, output_width=2)).sigmoid()
            return nms(rois[:, 1:], scores.flatten(), iou_threshold=0.3)

    def inputs(regions, *size):
        corners = torch.rand(regions, 2) * 6
        boxes = [corners, corners + 2 + torch.rand(regions, 2) * 4]
        return torch.randn(2, 3, *size), torch.cat([torch.randint(2, (regions, 1)), *boxes], 1)

    report = opconform.check_model(
        Detector(),
        inputs(9, 12, 10),
        input_names=["image", "rois"],
        output_names=["dets", "indices"],
        dynamic_axes={"image": [2, 3], "rois": [0], "dets": [0], "indices": [0]},
        other_inputs=[inputs(30, 9, 15), inputs(1, 4, 4)],
        keep_initializers_as_inputs=True,
        **export,
    )
    assert (report.ok, report.cases) == (True, 3), report


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda x: x.tanh() * 1.0001, "got"),
        (lambda x: x.tanh().half().float(), "got"),
        (lambda x: x.tanh().double(), "has dtype float64"),
        (lambda x: x.tanh()[: len(x)], "has shape [4, 6], expected [8, 6]"),
        (lambda x: x.new_tensor(x.tanh().tolist()), "frozen into a constant"),
        (lambda x: x.cummax(0).values, "the export raised"),
    ],
)
def test_a_wrong_export_fails_and_is_kept(torch, change, problem):
    model = only_when_exported(change)
    report = opconform.check_model(model, torch.randn(4, 6), dynamic_axes=[[0]], exporter="legacy")
    assert not report.ok
    assert problem in report.failures[0].message
    assert report.failures[0].path.exists()


def test_an_opset_that_the_dynamo_exporter_cannot_give_is_a_failure(torch):
    inputs = torch.randn(1, 2, 3, 4), torch.rand(1, 2, 2, 2)
    report = opconform.check_model(torch.nn.functional.grid_sample, inputs, opset=11)
    assert "has opset 18, not 11" in report.failures[0].message


def test_the_bound_follows_cancellation_and_jumps(torch):
    def model(x):
        exported = torch.onnx.is_in_onnx_export()
        third = x / 3 if exported else x * (1 / 3)
        return third - 333, (third * 10).floor()

    inputs = torch.arange(9990, 10010, 0.03) / 10
    assert not torch.equal((inputs / 3 * 10).floor(), model(inputs)[1])
    assert not opconform.check_model(model, inputs, exporter="legacy", atol=1e-5).ok
    report = opconform.check_model(model, inputs, exporter="legacy")
    assert report.ok, report


def test_a_result_that_is_all_nan_is_no_pass(torch):
    report = opconform.check_model(lambda x: (-x).sqrt(), torch.rand(5) + 1, exporter="legacy")
    assert (report.ok, report.results[0].status) == (False, "inconclusive")


@pytest.fixture
def masked(tmp_path, monkeypatch):
    """An ONNX model's file, inputs for it and their result."""
    import onnx

    monkeypatch.chdir(tmp_path)
    text = """<ir_version: 8, opset_import: ["": 17]>
        masked (float[n] x, bool[n] keep) => (float[n] y) { e = Exp(x) y = Where(keep, e, x) }"""
    onnx.save(onnx.parser.parse_model(text), "masked.onnx")
    x, keep = np.float32([0.5, -1.25, 3.1]), np.array([True, False, True])
    return "masked.onnx", {"keep": keep, "x": x}, np.where(keep, np.exp(x.astype(float)), x)


def test_an_onnx_model_against_given_outputs(masked):
    path, inputs, y = masked
    assert opconform.check_model(path, inputs, expected=y, dynamic_axes={"x": [0], "keep": [0]}).ok
    longer = {name: np.tile(x, 2) for name, x in inputs.items()}
    unresized = opconform.check_model(path, longer, dynamic_axes={"x": [0]})
    assert not (unresized.ok or unresized.failures) and "other_inputs" in repr(unresized)
    assert not opconform.check_model(path, inputs, expected=y.round(2)).ok
    assert opconform.check_model(path, inputs, expected=y.round(2), atol=0.005).ok
    assert "outputs are ['y']" in str(
        opconform.check_model(path, inputs, expected=y, output_names=["z"])
    )


class Absent(OnnxAdapter):
    requires = ("no_such_runtime",)


class OnlyBuilds(OnnxAdapter):
    def load(self, model):
        return NotRun("built", "no device")


class Crashes(OnnxAdapter):
    def load(self, model):
        os.abort()


@pytest.mark.parametrize(
    ("adapter", "status", "ok"),
    [(Absent, "unavailable", False), (OnlyBuilds, "built", False), (Crashes, "failed", False)],
)
def test_a_backend_that_cannot_run_says_so(masked, adapter, status, ok):
    path, inputs, y = masked
    report = opconform.check_model(
        path, inputs, expected=y, backends=[Backend("mine", adapter(), [])]
    )
    assert ([result.status for result in report.results], report.ok) == ([status], ok)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": "masked.onnx"}, "not both"),
        ({"model": "absent.onnx"}, "cannot read"),
        ({"model": b"not a model"}, "cannot read"),
        ({"model": 3}, "must be a module"),
        ({"model": lambda x, keep: x[7]}, "in eager PyTorch, the model raised IndexError"),
        ({"inputs": {"x": np.ones(3)}}, "one tensor for each"),
        ({"inputs": [1.0, True]}, "must be a tensor"),
        ({"backends": ["torch"]}, "unknown backend that reads ONNX"),
        ({"dynamic_axes": {"image": [0]}}, "unknown tensor"),
        ({"dynamic_axes": [0]}, "must be a list or a dict"),
        ({"dynamic_axes": [[1]]}, "of its 1 axes"),
        ({"exporter": "script"}, "unknown exporter"),
    ],
)
def test_bad_arguments_are_named(masked, arguments, message):
    path, inputs, y = masked
    with pytest.raises(UsageError, match=message):
        opconform.check_model(**{"model": path, "inputs": inputs, "expected": y} | arguments)


def test_a_failure_is_a_result_like_any_other(masked):
    path, inputs, y = masked
    (result,) = opconform.check_model(path, inputs, expected=y + np.array([0, 0, 1])).results
    record = result.record()
    assert (record["status"], record["cases"], record["check"]) == ("failed", 1, "export")
    assert record["worst_share"] > 1
    assert record["versions"].keys() == {"onnx", "onnxruntime"}
    assert [share > 1 for share in record["failure"]["heat_map"]["shares"][0]] == [0, 0, 1]
    assert not record["failure"]["intermittent"]
    assert result.failure.path.with_name("model.onnx").exists()


class CrashesOnce(OnnxAdapter):
    def load(self, model):
        if not Path("crashed").exists():
            Path("crashed").touch()
            os.abort()
        return opconform.OnnxRuntimeAdapter().load(model)


def test_a_failure_is_confirmed_in_a_new_process(masked):
    path, inputs, y = masked
    backends = [Backend("mine", CrashesOnce(), [])]
    (failure,) = opconform.check_model(path, inputs, expected=y, backends=backends).failures
    assert failure.intermittent
    assert "SIGABRT" in failure.message
