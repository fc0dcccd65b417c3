"""Every float output gets a cotangent, and double_backward differentiates the backward pass."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest

import opconform
from opconform import Input, Operator, Output
from opconform._cases.corpus import Corpus
from opconform._files import encode, read_case

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(autouse=True)
def _few_cases(monkeypatch):
    monkeypatch.setattr("opconform._api.check.CHECK_CASES", 25)


def right(x):
    return x * x, 3 * x.sum(-1)


def wrong(x):
    return x * x, 3 * x.detach().sum(-1) + 0 * x.sum(-1)


def operator(reference=right, grad=None, **fields):
    return Operator(
        "square_and_total",
        inputs=[Input("x", grad=True)],
        outputs=[Output("square"), Output("total", grad=grad)],
        reference=reference,
        generator=lambda draw: {"x": draw.noise(*draw.shape(rows=3, columns=4, long=()))},
        **fields,
    )


def of_both(cotangents, x):
    return 2 * x * cotangents[0] + 3 * cotangents[1][:, None]


DESCRIPTIONS = {
    "autograd": operator(opconform.torch_reference(right)),
    "differences": operator(),
    "gradient_of_both": operator(grad=True, gradient=of_both),
    "gradient_of_the_first": operator(gradient=lambda cotangent, x: 2 * x * cotangent),
}


def check(op, kernel, checks=("gradients",), **options):
    return opconform.check(op, kernel, checks=checks, shrink=False, **options)


@pytest.mark.parametrize("op", DESCRIPTIONS.values(), ids=DESCRIPTIONS)
def test_a_later_outputs_gradient_is_checked(op):
    assert (report := check(op, right)), report
    assert check(op, wrong).failures[0].verdict.wrong_tensor == "grad_x"


def test_the_outputs_get_cotangents_alone_and_together():
    corpus = Corpus(op := DESCRIPTIONS["gradient_of_both"], "float32", seed=0, count=30)
    used = {tuple(op.used_cotangents(corpus.with_cotangent(case))) for case in corpus.generated()}
    assert used == {("square",), ("total",), ("square", "total")}


@pytest.mark.slow
def test_they_do_in_every_check_and_behind_an_integer_output(torch):
    def formula(x):
        return torch.arange(2), *right(x)

    examples = [torch.ones(3, 4)]
    assert (report := check(formula, formula, None, examples=examples)), report
    assert check(formula, lambda x: (torch.arange(2), *wrong(x)), examples=examples).failures


def test_an_output_that_the_kernel_detaches_is_no_pass_unless_it_is_declared():
    def detaching(x):
        return x * x, 3 * x.detach().sum(-1)

    report = check(DESCRIPTIONS["autograd"], detaching)
    assert not (report.ok or report.failures) and "no_gradient=['total']" in repr(report)
    assert check(DESCRIPTIONS["autograd"], detaching, no_gradient=["total"])
    assert check(DESCRIPTIONS["gradient_of_both"], detaching).failures


def test_an_output_that_the_reference_detaches_gets_no_cotangent(torch):
    def formula(x):
        return x * x, 3 * x.detach().sum(-1)

    assert check(formula, right, examples=[torch.ones(3, 4)])


@pytest.mark.slow
def test_a_failure_is_saved_with_them_and_its_script_shows_it():
    op = DESCRIPTIONS["autograd"]
    (failure,) = check(op, wrong).failures
    case, _ = read_case(failure.path, lambda name: op)
    assert case.later_cotangents["total"].any() and encode(case) == encode(failure.case)
    assert check(op, wrong, cases=[failure.path]).failures
    assert check(op, right, cases=[failure.path])
    script = subprocess.run([sys.executable, failure.path.with_suffix(".py")], capture_output=True)
    assert b"AssertionError: got" in script.stderr


@pytest.mark.parametrize("op", DESCRIPTIONS.values(), ids=DESCRIPTIONS)
def test_a_json_vector_may_give_one_to_any_output(op, tmp_path):
    def tensor(*data):
        return {"dtype": "float32", "shape": list(np.shape(data)), "data": data}

    vector = {
        "op": op.name,
        "inputs": {"x": tensor([1, 2])},
        "outputs": {"square": tensor([1, 4]), "total": tensor(9)},
        "grad_outputs": {"total": tensor(2)},
        "grads": {"x": tensor([6, 6])},
    }
    (path := tmp_path / "vector.json").write_text(json.dumps(vector))
    assert check(op, right, cases=[path])
    assert check(op, wrong, cases=[path]).failures


def test_a_file_from_before_an_output_had_grad_still_replays(tmp_path):
    old = DESCRIPTIONS["gradient_of_the_first"]
    case = old.case("float32", x=[[1, 2]])
    case = dataclasses.replace(case, cotangent=case["x"])
    (path := tmp_path / "old.safetensors").write_bytes(encode(case, "gradients"))
    assert check(DESCRIPTIONS["gradient_of_both"], right, cases=[path])


class TestDoubleBackward:
    @staticmethod
    def kernel(torch, backward):
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, cotangent):
                return backward(cotangent, *ctx.saved_tensors)

        return lambda x: (Square.apply(x), 3 * x.sum(-1))

    @pytest.mark.parametrize("name", ["autograd", "gradient_of_both", "gradient_of_the_first"])
    @pytest.mark.parametrize(
        ("backward", "wrong_tensor"),
        [
            (lambda g, x: 2 * x * g, None),
            (lambda g, x: 2 * x.detach() * g, "grad_x"),
            (lambda g, x: 2 * x * g.detach(), "grad_cotangent_of_square"),
        ],
    )
    def test_it_checks_the_inputs_and_the_cotangents(self, name, backward, wrong_tensor, torch):
        op, kernel = DESCRIPTIONS[name], self.kernel(torch, backward)
        report = check(op, kernel, ["double_backward"])
        assert [x.verdict.wrong_tensor for x in report.failures] == [wrong_tensor] * (not report.ok)
        assert report.ok == (wrong_tensor is None)
        for failure in report.failures:
            assert check(op, kernel, cases=[failure.path]).failures

    def test_it_runs_only_by_name(self, torch):
        kernel = self.kernel(torch, lambda g, x: 2 * x.detach() * g)
        report = check(DESCRIPTIONS["autograd"], kernel, None)
        assert report.ok and "double_backward" not in repr(report)

    def test_without_a_gradient_to_differentiate_it_is_no_pass(self):
        report = check(DESCRIPTIONS["differences"], right, ["double_backward"])
        assert not report.ok and report.results[0].status == "unsupported"
