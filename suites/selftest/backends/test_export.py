"""register_export and the export check. Planted faults show what the check catches."""

import dataclasses

import numpy as np
import pytest

import opconform
from opconform._cases.corpus import Corpus
from opconform._run.checks import CHECKS
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._run.subject import Subject

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters warn of much.


def export_cases(name, backend="torch", count=50):
    registry = load_registry()
    op = registry.operator(name)
    subject = Subject(registry, op, registry.backend(backend), "float32")
    return list(subject.cases(CHECKS["export"], Corpus(op, "float32", seed=0, count=count)))


@pytest.mark.parametrize(
    "options",
    [
        {"dynamic_shapes": {"image": None, "rois": {0: "regions"}}},
        {"dynamic_axes": {"rois": {0: "regions"}}, "dynamo": False, "opset_version": 11},
    ],
    ids=["dynamo", "legacy"],
)
def test_a_kernel_exports_as_its_own_node_with_a_dynamic_axis(options, tmp_path):
    import onnx
    import torch

    roi_align = opconform.torch_function("roi_align")

    class Pool(torch.nn.Module):
        def forward(self, image, rois):
            return roi_align(image, rois, output_height=2, output_width=4) + 1

    opconform.register_export()
    opconform.register_export()
    example = torch.ones(1, 3, 8, 8), torch.tensor([[0.0, 1, 1, 5, 5]] * 5)
    path = tmp_path / "pool.onnx"
    torch.onnx.export(Pool().eval(), example, path, input_names=["image", "rois"], **options)
    graph = onnx.load(path).graph
    assert [node.op_type for node in graph.node if node.domain] == ["OpconformRoiAlign"]
    extents = [axis.dim_value or None for axis in graph.output[0].type.tensor_type.shape.dim]
    assert extents == [None, 3, 2, 4]


def test_the_cases_cover_both_exporters_and_each_way_of_storing_weights():
    cases = export_cases("deform_conv2d")
    legacy = [case.options for case in cases if case.options["exporter"] == "legacy"]
    assert {options["opset"] for options in legacy} == {11, 13, 17, 20}
    stored = [options for options in legacy if options["initializers"]]
    assert len({(o["constant_folding"], o["keep_initializers_as_inputs"]) for o in stored}) == 4
    assert 0 < len(stored) < len(legacy)
    dynamo = [case.options for case in cases if case.options["exporter"] == "dynamo"]
    assert [bool(options["initializers"]) for options in dynamo] == [False, True]
    for case in cases:
        example, other = case.history
        assert other.attrs == example.attrs
        for name, axes in case.options["dynamic_axes"].items():
            assert all(other[name].shape[axis] != example[name].shape[axis] for axis in axes)
        for name in case.options["initializers"]:
            np.testing.assert_array_equal(other[name], example[name])
    assert sum(bool(case.options["dynamic_axes"]) for case in cases) > len(cases) / 2


def test_the_dynamo_exporter_gets_a_case_that_the_backend_claims(monkeypatch):
    # An older onnxscript has a known failure that covers every case, and would leave no choice.
    limits = [x for x in load_registry().declarations if isinstance(x, opconform.Unsupported)]
    monkeypatch.setattr(load_registry(), "declarations", limits)
    *_, case = export_cases("roi_align", "torch_builtin", count=10)
    assert (case.options["exporter"], case["pool_mode"]) == ("dynamo", "avg")


@pytest.mark.slow
def test_the_wrong_legacy_export_of_roll_is_found_without_its_pin():
    import opconform._backends.torch.exported  # noqa: F401  So that the worker inherits it.

    reason = "does not reduce a shift"
    others = [d for d in load_registry().declarations if reason not in getattr(d, "reason", "")]
    registry = dataclasses.replace(load_registry(), declarations=others)
    with Session(registry, Settings()) as session:
        roll, backend = registry.operator("roll"), registry.backend("torch_builtin")
        case = session.result(roll, backend, "float32", "export").failure.case
    assert case.options["exporter"] == "legacy"
    moves = [(abs(shift), dim) for shift, dim in zip(case["shifts"], case["dims"])]
    assert any(shift > c["input"].shape[dim] for shift, dim in moves for c in case.history)


@pytest.mark.slow
def test_a_pinned_fault_of_onnx_runtime_is_not_blamed_on_the_exporter(tmp_path, monkeypatch):
    import torch

    import opconform._backends.torch.exported

    monkeypatch.chdir(tmp_path)
    report = opconform.check(
        "grid_sample",
        torch.nn.functional.grid_sample,
        checks=["export"],
        supports=lambda case: case.exact and case.options.get("opset") == 17,
    )
    assert report.ok, report
    assert "ONNX Runtime's own node is wrong" in " ".join(report.results[0].reasons["unsupported"])


def test_only_an_adapter_on_cuda_has_the_stream_check():
    backends = load_registry().backends
    assert "stream" in backends["torch_cuda"].adapter.checks
    assert "stream" not in backends["torch"].adapter.checks
