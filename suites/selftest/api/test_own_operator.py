"""Describing an operator: examples, torch references, and mistakes."""

from dataclasses import replace

import numpy as np
import pytest

import opconform
from opconform import Attribute, Input, Operator, Output, UsageError, require, signature


@pytest.fixture(autouse=True)
def short_runs_in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.setattr("opconform._api.check.CHECK_CASES", 25)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def torch():
    import torch

    return torch


def only_failure(report):
    assert not report.ok
    (failure,) = report.failures
    return failure


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@pytest.mark.slow
def test_examples_pass_a_right_kernel_against_a_numpy_reference(torch):
    report = opconform.check(softmax, torch.softmax, examples=[(torch.ones(2, 3), 1)])
    assert report.ok, report
    assert {"values", "gradients", "layouts"} <= {result.check for result in report.results}
    assert "the reference was run with numpy" in report.notes


@pytest.mark.parametrize("fault", ["awkward data", "other shapes"])
def test_examples_are_varied_beyond_where_the_kernel_is_right(torch, fault):
    def kernel(x, axis):
        if fault == "awkward data":
            return x.exp() / x.exp().sum(axis, keepdim=True)
        weights = (x - x.amax(axis, keepdim=True)).exp()
        return weights / weights[:, :3].sum(axis, keepdim=True)

    x = torch.arange(6.0).reshape(2, 3)
    torch.testing.assert_close(kernel(x, 1), x.softmax(1))
    report = opconform.check(softmax, kernel, examples=[(x, 1)], shrink=False)
    assert only_failure(report).check == "values"


@pytest.mark.slow
def test_examples_keep_to_the_shapes_and_domain_of_the_reference(torch):
    def reference(colour, *, gamma):
        return (colour.log() * gamma) @ colour.new_tensor([0.25, 0.5, 0.25])

    def kernel(colour, *, gamma):
        assert colour.shape[1] == 3
        assert (colour > 0).all()
        return reference(colour, gamma=gamma)

    examples = [(torch.arange(1.0, 13).reshape(4, 3), {"gamma": 2.5})]
    report = opconform.check(reference, kernel, examples=examples)
    assert report.ok, report
    assert "colour axis 1   not varied" in repr(report)
    assert "the kernel refused colour with 3 axes" in repr(report)
    assert "all_negative" not in report.results[0].corners


def test_examples_show_mixed_dtypes_indices_and_updates_in_place(torch):
    def add_rows(total, rows, scale):
        total += scale[rows]

    def kernel(total, rows, scale):
        assert (total.dtype, scale.dtype) == (torch.bfloat16, torch.float32)
        total.copy_(total + scale[rows])

    examples = [(torch.ones(3).bfloat16(), torch.tensor([1, 0, 1]), torch.tensor([2.0, 3]))]
    assert opconform.check(add_rows, kernel, examples=examples, checks=["values", "gradients"]).ok
    idle = opconform.check(add_rows, lambda *_: None, examples=examples, shrink=False)
    assert only_failure(idle).message.startswith("total[")


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        (None, "together with examples"),
        ([], "must be a list of calls"),
        ([(1.0, 2)], "needs a torch tensor"),
        ([(np.ones(2), 0), np.ones(2)], "leaves out axis, which has no default"),
        ([(np.ones(2, np.uint32), 0)], "x must be a complex tensor or one of float32"),
        ([(np.ones(2), 5)], "mistake in the description of softmax.*AxisError"),
    ],
)
def test_bad_examples_are_named(examples, message):
    with pytest.raises(UsageError, match=message):
        opconform.check(softmax, softmax, examples=examples)


def add_and_scale(x, residual, weight):
    residual += x
    return residual * weight


@pytest.mark.parametrize("reference", [add_and_scale, opconform.torch_reference(add_and_scale)])
@pytest.mark.slow
def test_mixed_dtypes_and_an_update_in_place_have_gradients(torch, reference):
    op = Operator(
        "add_and_scale",
        inputs=[
            Input("x", grad=True),
            Input("residual", grad=True, dtype="float32"),
            Input("weight", grad=True, dtype="float32"),
        ],
        outputs=[Output("output"), Output("residual", dtype="float32")],
        reference=reference,
        generator=signature({"x": "m n", "residual": "m n", "weight": "n"}),
        dtypes=["bfloat16"],
    )
    assert (op.gradient is None) == (reference is add_and_scale)

    def verdict(kernel):
        def rounding(*inputs):
            return kernel(*inputs).bfloat16()

        return opconform.check(op, rounding, checks=["values", "gradients"], shrink=False)

    assert (report := verdict(add_and_scale)).ok, report
    no_update = verdict(lambda x, residual, weight: (residual + x) * weight)
    assert only_failure(no_update).message.startswith("residual[")
    no_gradient = verdict(lambda x, residual, weight: add_and_scale(x, residual, weight.detach()))
    assert only_failure(no_gradient).message.startswith("grad_weight[")


SQUARE = Operator(
    "square",
    inputs=[Input("x", grad=True)],
    reference=np.square,
    gradient=lambda cotangent, x: 2 * x * cotangent,
    generator=signature({"x": "n"}),
)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reference": lambda x: (x, x)}, "returned 2 tensors, but must give output"),
        ({"reference": lambda x: None}, "returned 0 tensors"),
        ({"reference": lambda x: {"output": x}}, "not a numpy array of numbers"),
        ({"reference": lambda x: x.pow(2)}, "its reference raised AttributeError"),
        ({"reference": lambda x: require(x.min() > 0, "positive") or x * x}, "reference forbids"),
        ({"generator": lambda draw: {"y": draw.tensor(2)}}, "unknown input of square 'y'"),
        ({"generator": lambda draw: 1 / 0}, "its generator raised ZeroDivisionError"),
        ({"gradient": lambda cotangent, x: x[None]}, "the gradient of x has shape"),
        ({"gradient": lambda cotangent: cotangent}, "its gradient raised TypeError"),
        ({"gradient": lambda cotangent, x: x * cotangent}, "gradient is not the slope"),
        ({"inputs": ["x"]}, "inputs must be a list of opconform.Input"),
        ({"outputs": []}, "at least one input and one output"),
        ({"outputs": [Output("x", dtype="int64")]}, "x is updated in place"),
        ({"attrs": [Attribute("x", int)]}, "distinct names"),
        ({"attrs": [Attribute("k", tuple)]}, "`type` is bool, int"),
        ({"attrs": [Attribute("k", int, 0.5)]}, "k must be int"),
        ({"dtypes": "float32"}, "dtypes must be a list"),
        ({"dtypes": ["half"]}, "unknown dtype 'half'"),
        ({"accumulation": 64}, "accumulation must be a function"),
        ({"independent_axes": {"ouput": [0]}}, "Did you mean output"),
    ],
)
def test_a_mistake_in_a_description_is_not_blamed_on_the_kernel(changes, message):
    with pytest.raises(UsageError, match=f"(?s)^mistake in the description of square: .*{message}"):
        opconform.check(replace(SQUARE, **changes), lambda x: x * x, shrink=False)
