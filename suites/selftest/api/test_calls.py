"""check takes example calls as users write them, and passes them on in the same way."""

import pytest

import opconform
from opconform._cases.corpus import Corpus

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(autouse=True)
def _few_cases(monkeypatch):
    monkeypatch.setattr("opconform._api.check.CHECK_CASES", 12)


def check(reference, kernel, *examples, checks=("gradients",), **options):
    options = {"examples": list(examples), "checks": checks, "shrink": False, **options}
    return opconform.check(reference, kernel, **options)


@pytest.mark.slow
def test_examples_may_differ_in_their_optional_arguments(torch):
    def affine(x, bias=None, *, scale=1.0):
        return (x if bias is None else x + bias) * scale

    def other_default(x, bias=None, *, scale=2.0):
        return affine(x, bias, scale=scale)

    x, bias = torch.ones(2, 5), torch.ones(5)
    examples = (torch.ones(3),), (x, bias, {"scale": 0.5}), (x, {"bias": bias})
    assert (report := check(affine, affine, *examples)), report
    assert check(affine, other_default, *examples).failures


def test_so_may_those_of_a_function_with_no_signature(torch):
    x = torch.ones(3, 4)
    assert (report := check(torch.sum, torch.sum, (x,), (x, 1), (x, 0, {"keepdim": True}))), report


@pytest.mark.slow
def test_lists_and_dicts_hold_tensors_in_and_out(torch):
    def reference(xs, state):
        return {"a": [x * state["gain"] for x in xs], "b": state["w"][0].tanh(), "c": None}

    def reordered(xs, state):
        return dict(reversed(reference(xs, state).items()))

    def wrong(xs, state):
        return reference([xs[0], xs[1].detach() + 0 * xs[1]], state)

    example = [torch.ones(3), torch.ones(2, 5)], {"w": (torch.ones(4),), "gain": 2}, {}
    assert (report := check(reference, reordered, example)), report
    assert check(reference, wrong, example).failures[0].verdict.wrong_tensor == "grad_xs_1"


def test_a_list_may_be_updated_in_place(torch):
    def step(weights, gradients, count=2):
        for weight, gradient in list(zip(weights, gradients))[:count]:
            weight -= 0.5 * gradient

    example = tuple([torch.ones(3), torch.ones(2, 5)] for _ in range(2))
    assert (report := check(step, step, example, checks=["values"])), report
    assert check(step, lambda *lists: step(*lists, 1), example, checks=["values"]).failures


def test_any_other_argument_is_passed_on_and_replays(torch):
    def apply(x, function, dtype):
        return function(x.to(dtype)).to(x.dtype)

    examples = [(torch.ones(3), f, torch.float64) for f in (torch.sin, torch.cos)]
    assert (report := check(apply, apply, *examples)), report
    (failure,) = check(apply, lambda x, function, dtype: x.sin(), *examples).failures
    assert "function='as in example 1', dtype='torch.float64'" in failure.message
    assert check(apply, apply, *examples, cases=[failure.path])


def test_equal_extents_do_not_grow_out_of_memory(torch):
    from opconform._infer import describe

    op = describe(torch.tanh, torch.tanh, [torch.ones(4, 4, 4, 4, 4)]).op
    sizes = [case.size for case in Corpus(op, "float32", seed=0, count=20).generated()]
    assert 7**5 < max(sizes) <= 2**19


def test_layouts_keep_an_integer_inputs_values(torch, monkeypatch):
    def by_scatter(x, order):
        return torch.zeros_like(x).index_copy(0, order, x)

    monkeypatch.setattr("opconform._api.check.CHECK_CASES", 60)
    example = torch.ones(5, 4), torch.tensor([3, 0, 4, 1, 2])
    report = check(lambda x, order: x[order.argsort()], by_scatter, example, checks=["layouts"])
    assert report.ok, report


def test_a_kernels_exception_comes_with_its_traceback(torch):
    def deep_in_the_launcher(x):
        return x.reshape(7, -1, 11)

    report = check(torch.tanh, lambda x: deep_in_the_launcher(x), torch.ones(3, 8))
    assert "in deep_in_the_launcher" in repr(report) and "eager.py" not in repr(report)


def test_parameters_under_other_names_have_their_gradients_checked(torch):
    module = torch.nn.Linear(8, 4)
    report = check(module, torch.nn.Sequential(module), torch.ones(3, 8))
    assert report.ok and "grad_self_weight" in report.results[0].coverage.judged
