"""Each status, from a small operator and adapters that are wrong in chosen ways."""

import dataclasses
import os

import numpy as np
import pytest

from opconform import (
    Adapter,
    Backend,
    Implementation,
    Input,
    KnownFailure,
    NotRun,
    Operator,
    Unsupported,
    UsageError,
    require,
)
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._run.spelling import unmatched_names
from opconform._spec import Registry, decide


def reference(x):
    require(x.ndim == 1, "x must be a vector")
    return 2 * x


DOUBLE = Operator(
    "double",
    inputs=[Input("x")],
    reference=reference,
    generator=lambda draw: {"x": 10 + draw.noise(*draw.shape(length=6, long=()))},
)


class Numpy(Adapter):
    requires = ("numpy",)

    def prepare(self, call, op, case):
        return call if isinstance(call, NotRun) else lambda case: [call(case["x"])]


def result_of(
    call, *declarations, op=DOUBLE, adapter=None, check="values", own_code=False, **settings
):
    backend = Backend("plain", adapter or Numpy(), ["plain"], own_code=own_code)
    registry = Registry().add(op, backend, Implementation("plain", op.name, call), *declarations)
    with Session(registry, Settings(count=20, **settings)) as session:
        return session.result(op, backend, "float32", check)


def right(x):
    return x + x


def wrong_on_three(x):
    return x * (3 if len(x) == 3 else 2)


def pin(versions=(np.__version__,), x=(1, 2, 3)):
    return KnownFailure(
        "plain",
        "double",
        "triples three",
        when=lambda case: len(case["x"]) == 3,
        pinned={"x": x},
        versions={"numpy": versions},
    )


def test_a_right_kernel_passes_and_the_cases_are_counted():
    result = result_of(right)
    assert (result.status, result.cases) == ("passed", 21)
    assert result.corners["size_one_axis"] >= 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (wrong_on_three, "got"),
        (lambda x: right(x)[None], "has shape"),
        (lambda x: right(x).astype(np.float64), "has dtype float64"),
        (lambda x: x * np.nan, "got nan"),
        (lambda x: np.multiply(x, 2, out=x), "modified its input x"),
    ],
)
def test_a_wrong_kernel_fails(call, words):
    result = result_of(call)
    assert result.status == "failed"
    assert words in result.message


def test_an_exception_is_never_unsupported():
    def call(x):
        raise NotImplementedError("unsupported")

    assert result_of(call).status == "failed"


def test_declined_cases_are_counted_apart():
    result = result_of(wrong_on_three, Unsupported("plain", "double", "no three", when=pin().when))
    assert result.status == "passed"
    assert result.cases + result.counts["unsupported"] == 21 > result.cases


def test_declining_every_case_compares_nothing():
    record = result_of(right, Unsupported("plain", None, "none", when=lambda case: True)).record()
    assert (record["status"], record["cases"], record["message"]) == ("unsupported", 0, "none")
    assert decide([record]).problems == ["nothing was compared or built"]


def test_a_missing_runtime_fails_only_if_required():
    adapter = Numpy()
    adapter.requires = ("no_such_runtime",)
    record = result_of(right, adapter=adapter).record()
    assert (record["status"], record["message"]) == (
        "unavailable",
        "no_such_runtime is not installed",
    )
    assert not decide([record]).failing
    assert decide([record], ["plain"]).failing


@pytest.mark.parametrize("source", ["import absent_part", "import os; os.abort()"])
def test_a_runtime_that_is_installed_but_broken_fails(source, tmp_path, monkeypatch):
    (tmp_path / "broken_runtime.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    adapter = Numpy()
    adapter.requires = "broken_runtime"
    result = result_of(right, adapter=adapter)
    assert result.status == "failed"
    assert "importing broken_runtime" in result.message


def test_a_bare_dtype_is_one_name():
    assert Unsupported("plain", None, "none", dtypes="bfloat16").dtypes == ("bfloat16",)


def test_a_condition_that_raises_is_a_mistake_of_the_declaration():
    with pytest.raises(UsageError, match=r"the condition of Unsupported.*'axis'"):
        result_of(right, Unsupported("plain", None, "none", when=lambda case: case["axis"]))


def test_names_that_match_nothing_are_told():
    registry = Registry().add(
        DOUBLE, Backend("plain", Numpy(), "plain"), Implementation("plain", "double", right), pin()
    )
    assert unmatched_names(registry) == []
    registry.add(Unsupported("plian", "dobule", "none"))
    backend, operator = unmatched_names(registry)
    assert backend.endswith("unknown backend 'plian'. Did you mean plain?")
    assert operator.endswith("unknown operator 'dobule'. Did you mean double?")


def test_built_is_no_pass():
    record = result_of(NotRun("built", "no GPU")).record()
    assert (record["status"], record["cases"]) == ("built", 0)
    assert decide([record]).ok
    assert "compared nothing" in decide([record], ["plain"]).problems[0]


def test_results_that_zeros_would_pass_are_inconclusive():
    cancelling = dataclasses.replace(DOUBLE, reference=lambda x: 1e-60 * x)
    result = result_of(lambda x: 0 * x, op=cancelling)
    assert result.status == "inconclusive"
    assert decide([result.record()]).failing


class TestKnownFailure:
    def test_it_excuses_its_own_cases(self):
        result = result_of(wrong_on_three, pin())
        assert result.status == "known_failure"
        assert result.counts["known_failure"] > 1 < result.counts["passed"]

    def test_it_excuses_no_others(self):
        assert result_of(lambda x: 3 * x, pin()).status == "failed"

    @pytest.mark.parametrize(
        ("mishap", "symptom"),
        [
            (lambda x: os.abort(), "a crash"),
            (lambda x: x[99], "the error IndexError"),
            (lambda x: right(x)[:2], "a wrong shape"),
        ],
    )
    def test_it_excuses_only_what_its_pinned_input_does(self, mishap, symptom):
        def call(x):
            return mishap(x) if len(x) == 3 and x[0] > 5 else wrong_on_three(x)

        result = result_of(call, pin(), shrink=False)
        assert result.status == "failed"
        assert f"its pinned input does not give {symptom}" in result.message

    def test_its_reach_is_counted(self):
        wide = dataclasses.replace(pin(), when=lambda case: len(case["x"]) >= 3)
        narrow, broad = (result_of(wrong_on_three, x).record() for x in (pin(), wide))
        narrow, broad = (x["known_failures"]["triples three"] for x in (narrow, broad))
        assert 0 < narrow["covered"] == narrow["excused"] == broad["excused"] < broad["covered"]

    def test_it_can_be_unpinned(self):
        assert result_of(wrong_on_three, pin(), unpinned=True).status == "failed"

    def test_a_pin_that_passes_fails_on_its_own_version(self):
        assert "pinned input of a known failure passes" in result_of(right, pin()).message

    def test_on_another_version_that_is_only_noted(self):
        result = result_of(right, pin(versions=["0.1"]))
        assert result.status == "passed"
        assert "does not show on this version" in result.message

    def test_the_pinned_input_must_meet_the_condition(self):
        assert result_of(wrong_on_three, pin(x=[1])).status == "failed"


@pytest.mark.parametrize(("own_code", "status"), [(True, "failed"), (False, "passed")])
def test_only_our_own_code_must_reject_forbidden_input(own_code, status):
    assert result_of(right, check="invalid", own_code=own_code).status == status


def refuse(x):
    raise TypeError("x must be a vector")


@pytest.mark.parametrize(
    ("on_invalid", "on_valid", "status"),
    [
        (refuse, right, "passed"),
        (lambda x: x.rank, right, "failed"),
        (lambda x: "its rank is " + x.ndim, right, "failed"),
        (refuse, refuse, "failed"),
    ],
    ids=["refusal", "attribute", "expression", "refuses_all"],
)
def test_only_a_meant_error_refuses_invalid_input(on_invalid, on_valid, status):
    def call(x):
        return on_valid(x) if x.ndim == 1 else on_invalid(x)

    assert result_of(call, check="invalid", own_code=True).status == status


def test_a_pinned_fault_that_shows_only_at_times_still_counts():
    calls = []

    def wrong_at_the_third_try(x):
        calls.extend([1] * (x.tolist() == [1, 2, 3]))
        return 3 * x if len(calls) == 3 else right(x)

    assert result_of(wrong_at_the_third_try, pin()).status == "known_failure"
