"""A kernel that leaves out an optional output is judged on the rest, and the user is told."""

import subprocess
import sys
from dataclasses import replace

import pytest

import opconform
from opconform import Input, Operator, Output, UsageError, signature

POWERS = Operator(
    "powers",
    inputs=[Input("x", grad=True)],
    outputs=[Output("square"), Output("cube", grad=True, optional=True)],
    reference=lambda x: (x**2, x**3),
    gradient=lambda cotangents, x: 2 * x * cotangents[0] + 3 * x**2 * cotangents[1],
    generator=signature({"x": "n"}),
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def check(kernel, op=POWERS, **options):
    return opconform.check(op, kernel, effort=0.05, shrink=False, **options)


@pytest.mark.parametrize("kernel", [lambda x: x * x, lambda x: (x * x, None)], ids=["bare", "none"])
def test_it_passes_and_its_coverage_says_so(kernel):
    report = check(kernel, checks=["values", "gradients", "reuse", "export"])
    assert report, report
    assert all("cube" in result.coverage.unjudged for result in report.results)


def test_the_rest_is_still_judged():
    assert check(lambda x: x * x * 1.001).failures[0].check == "values"
    assert check(lambda x: x * x.detach()).failures[0].check == "gradients"


def test_one_that_is_given_is_judged():
    assert check(lambda x: (x * x, x * x)).failures[0].message.startswith("cube[")


def test_one_that_is_not_optional_is_missed():
    strict = replace(POWERS, outputs=[Output("square"), Output("cube", grad=True)])
    assert "returned 1 outputs" in check(lambda x: x * x, strict).failures[0].message


def test_stored_gradients_through_it_are_not_held_against_the_kernel(tmp_path):
    from opconform._run.golden import update

    op = replace(POWERS, golden=tmp_path, dtypes=["float32"])
    assert list(update(op, overwrite=False))
    assert check(lambda x: x * x, op, checks=["golden"])
    assert not check(lambda x: x * x.detach(), op, checks=["golden"])


@pytest.mark.slow
def test_the_script_of_a_failure_shows_it():
    def half_a_gradient(x):
        return x * x.detach()

    script = check(half_a_gradient).failures[0].path.with_suffix(".py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "AssertionError: got" in done.stderr


def test_it_must_come_last():
    with pytest.raises(UsageError, match="optional outputs must follow"):
        replace(POWERS, outputs=[Output("a"), Output("b", optional=True), Output("c")])
