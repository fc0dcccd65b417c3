"""The bound is tight for every operator, and its rules hold one by one."""

import dataclasses
import itertools
import re

import numpy as np
import pytest

from opconform import Input, Operator, Output, rounded
from opconform._cases.corpus import Corpus
from opconform._run.registry import load_registry
from opconform._spec import FLOATS, cast, precision, widen
from opconform._verdict import Oracle, reference_results
from opconform._verdict.reference import reference_gradients, reference_outputs

CATALOGUE = [op for op in load_registry().operators.values() if op.golden]


def computed_results(op, case):
    copied = {output.name for output in op.outputs if output.copied}
    return [n for n, dtype in op.result_dtypes(case).items() if dtype in FLOATS and n not in copied]


def scaled(op, case, name, result):
    return widen(result) * (1.001 if result.itemsize > 2 else 1.1)


def through_float16(op, case, name, result):
    return np.where(np.abs(result) < 6e4, cast(result, "float16"), result)


def in_float32(op, case, name, result):
    results = reference_outputs(op, case, real=np.float32)
    if case.cotangent is not None:
        results += reference_gradients(op, case, results, real=np.float32)
    single = cast(dict(zip(op.result_dtypes(case), results))[name], "float32")
    return (
        np.where(np.abs(result) < 1e30, single, result) if single.shape == result.shape else result
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "op", [pytest.param(op, id=op.name, marks=pytest.mark.operator(op.name)) for op in CATALOGUE]
)
def test_a_small_error_in_any_computed_result_is_caught(op):
    def is_caught(spoil, name, case):
        right = reference_results(op, case)
        wrong = right | {name: cast(spoil(op, case, name, right[name]), dtype)}
        assert not corpus.judge.verdict(case, right, arithmetic).problem
        return corpus.judge.verdict(case, wrong, arithmetic).problem

    for dtype in set(op.dtypes) & set(FLOATS):
        corpus, arithmetic = Corpus(op, dtype, seed=0, count=10), precision("float32", dtype)
        cases = sorted(corpus.generated(), key=lambda case: abs(case.size - 100))
        if op.has_gradient(dtype):
            cases = list(map(corpus.with_cotangent, cases))
        names = {name for case in cases for name in computed_results(op, case)}
        narrowed = {"float32": [through_float16], "float64": [in_float32]}.get(dtype, [])
        # Later levels of a variadic input are computed as the first two are.
        for name in filter(lambda name: not re.search(r"_[2-9]$", name), names):
            having = [case for case in cases if name in op.result_dtypes(case)]
            for spoil in (scaled, *narrowed):
                caught = any(is_caught(spoil, name, case) for case in having)
                assert caught, f"{spoil.__name__} passes in {name}, {dtype}"


def verdict(reference, x, got, dtype="float32", arithmetic="float32", exact=False, **fields):
    op = Operator(
        "f", inputs=[Input("x")], reference=reference, generator=lambda draw: {}, **fields
    )
    case = dataclasses.replace(op.case(dtype, x=x), exact=exact)
    output = cast(got, op.outputs[0].dtype or dtype)
    return Oracle(op).judge(case, {"output": output}, precision(arithmetic, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
class TestJumps:
    @pytest.mark.parametrize(("got", "right"), [(3, True), (2, True), (2.5, False), (4, False)])
    def test_either_side_passes_and_nothing_between(self, dtype, got, right):
        assert (verdict(np.floor, [3], [got], dtype).problem is None) == right

    def test_an_exact_case_has_one_side(self, dtype):
        assert verdict(np.floor, [3], [2], dtype, exact=True).problem

    def test_far_from_the_jump_there_is_one_side(self, dtype):
        assert verdict(np.floor, [3.125], [2], dtype).problem

    def test_a_jump_widens_no_other_bound(self, dtype):
        assert "output[1]" in verdict(np.floor, [3, 1.5], [2, 1.0625], dtype).problem

    def test_a_sum_of_jumps_is_undecided(self, dtype):
        outcome = verdict(lambda x: np.floor(x).sum(keepdims=True), [3, 5, 7], [13.5], dtype)
        assert (outcome.problem, outcome.undecided, outcome.discriminating) == (None, 1, False)

    @pytest.mark.parametrize("sides", list(itertools.product((0, 1), repeat=3)))
    def test_each_of_several_jumps_may_go_its_own_way(self, dtype, sides):
        weights = np.array([8, -7, -1])
        got = [weights @ (np.array([3, 5, 7]) - sides)]
        assert (
            verdict(lambda x: np.floor(x) @ weights[:, None], [3, 5, 7], got, dtype).problem is None
        )

    def test_a_sum_of_jumps_cannot_be_just_any_number(self, dtype):
        assert verdict(lambda x: np.floor(x).sum(keepdims=True), [3, 5, 7], [40], dtype).problem

    def test_a_remainder_at_an_exact_tie_has_both_sides(self, dtype):
        for got in (0, 0.5):
            assert verdict(lambda x: x % 0.5, [1.5], [got], dtype).problem is None
        assert verdict(lambda x: x % 0.5, [1.5], [0.25], dtype).problem

    def test_even_an_undecided_element_must_be_a_number(self, dtype):
        assert verdict(lambda x: np.floor(x).sum(keepdims=True), [3, 5, 7], [np.nan], dtype).problem


@pytest.mark.parametrize(("dtype", "spacing"), [("float16", 2**-10), ("bfloat16", 2**-7)])
@pytest.mark.parametrize(
    ("x", "steps", "right"),
    [(3, 0, True), (3, 1, True), (3, -1, False), (3, 2, False), (3.125, 0, False)],
)
def test_a_jump_below_the_dtypes_spacing_may_round_either_way(dtype, spacing, x, steps, right):
    def reference(x):
        return 1 + spacing * np.where(x >= 3, 0.625, 0.4375)

    assert (verdict(reference, [x], [1 + steps * spacing], dtype).problem is None) == right


def test_an_integer_output_may_take_either_side_too():
    outputs = [Output("output", dtype="int32")]
    problems = [verdict(np.floor, [3], [got], outputs=outputs).problem for got in (1, 2, 3, 4)]
    assert [problem is None for problem in problems] == [False, True, True, False]


def test_a_copy_must_be_exact_past_53_bits():
    outputs = [Output("output", copied=True)]
    assert verdict(lambda x: x, [2**60], [2**60 + 1], "int64", outputs=outputs).problem
    assert verdict(lambda x: x, [1], [1 + 2**-23], outputs=outputs).problem


def test_cancellation_inside_the_formula_is_allowed_for():
    def cancelling(x):
        return (x + 1000) - 1000

    x = np.linspace(0.01, 0.02, 8, dtype=np.float32)
    assert verdict(cancelling, x, cancelling(x)).problem is None
    assert verdict(lambda x: x, x, cancelling(x)).problem


def test_a_reference_can_state_the_size_of_its_terms():
    assert verdict(lambda x: rounded(x, 1000), [1], [1.0005]).problem is None
    assert verdict(lambda x: rounded(x, 1000), [1], [1.01]).problem


def test_a_row_is_rounded_with_others_only_where_the_operator_names_wider_slices():
    x, got = [[1], [0]], [[1], [1e-6]]
    assert verdict(np.copy, x, got).problem
    assert verdict(np.copy, x, got, independent_axes={"output": []}).problem is None


@pytest.mark.parametrize(
    ("x", "got", "right"),
    [(300, np.inf, True), (300, 60000, False), (200, np.inf, False), (300, -np.inf, False)],
)
def test_overflow_is_right_only_where_rounding_gives_it(x, got, right):
    assert (verdict(np.square, [x], [got], "float16").problem is None) == right


def test_an_infinite_result_must_be_matched_and_hides_no_other():
    assert verdict(np.copy, [-np.inf, 1], [-np.inf, 1]).problem is None
    assert verdict(np.copy, [-np.inf, 1], [-1e30, 1]).problem
    assert verdict(np.copy, [-np.inf, 1], [-np.inf, 1.001]).problem


@pytest.mark.parametrize(
    ("dtype", "arithmetic", "right"),
    [
        ("float16", "float32", False),
        ("float16", "16bit_intermediates", True),
        ("float32", "tf32", True),
        ("float32", "16bit_throughout", False),
        ("float64", "tf32", False),
    ],
)
def test_declared_arithmetic_loosens_only_its_own_dtypes(dtype, arithmetic, right):
    assert (verdict(np.copy, [1], [1 + 2**-9], dtype, arithmetic).problem is None) == right


def test_a_serial_sum_of_equal_terms_passes():
    x = np.full(20000, 0.1, np.float32)
    assert verdict(lambda x: x.sum(keepdims=True), x, np.cumsum(x)[-1:]).problem is None


@pytest.mark.parametrize(("residue", "right"), [(0, True), (1e-6, True), (1e-4, False)])
def test_a_gradient_that_cancels_may_leave_a_residue_the_size_of_its_roundings(residue, right):
    op = Operator(
        "softmax_of_one",
        inputs=[Input("x", grad=True)],
        reference=np.ones_like,
        gradient=lambda cotangent, x: cotangent - cotangent,
        generator=lambda draw: {},
    )
    one = np.ones(1, np.float32)
    case = dataclasses.replace(op.case("float32", x=one), cotangent=one)
    got = {"output": one, "grad_x": residue * one}
    assert (Oracle(op).judge(case, got, precision("float32", "float32")).problem is None) == right


@pytest.mark.slow
def test_a_position_that_coarse_arithmetic_blurs_over_many_pixels_raises_no_alarm():
    def one_hot(x):
        return (np.arange(1024) == np.round(rounded(x, 4000))) * 1.0

    for pixel in range(490, 510):
        got = np.arange(1024) == pixel
        assert verdict(one_hot, [500], got, "bfloat16", "16bit_throughout").problem is None
    assert verdict(one_hot, [500], got, "bfloat16").problem
    far_off = np.arange(1024) == 100
    assert verdict(one_hot, [500], far_off, "bfloat16", "16bit_throughout").problem


def test_a_serial_float16_sum_of_equal_terms_passes_only_where_it_is_declared():
    x = np.full(750, 0.0143, np.float16)
    arguments = lambda x: x.sum(keepdims=True), x, np.cumsum(x)[-1:], "float16"
    assert verdict(*arguments, "16bit_throughout").problem is None
    assert verdict(*arguments, "16bit_intermediates").problem


def test_partial_float16_sums_that_cancel_pass_where_they_are_declared():
    x = np.float16([1.1171875, -0.69970703125, -1.6416015625, 1.1611328125])
    got = np.cumsum(np.repeat(x / 81, 81))[-1:]
    arguments = lambda x: x.sum(keepdims=True), x, got, "float16"
    assert verdict(*arguments, "16bit_throughout", accumulation=lambda case: 324).problem is None
    assert verdict(*arguments, "16bit_intermediates", accumulation=lambda case: 324).problem


def test_a_marked_decision_may_go_either_way_where_the_steps_are_too_many(monkeypatch):
    from opconform._verdict.steps import runs

    monkeypatch.setattr(runs, "MOST_STEPS", 0)
    op = Operator(
        "pixel",
        inputs=[Input("x")],
        reference=lambda x: np.floor(rounded(x + 67)),
        generator=lambda draw: {},
    )
    case = op.case("float16", x=[-0.028, *[0.5] * 99])
    coarse = precision("16bit_throughout", "float16")

    def problem(*first):
        got = cast([*first, *[67] * (100 - len(first))], "float16")
        return Oracle(op).judge(case, {"output": got}, coarse).problem

    assert [problem(66), problem(67)] == [None, None]
    assert problem(66, 72)


def test_a_side_that_needs_many_decisions_at_once_is_found_among_many_elements():
    def reference(x):
        ones = np.floor(x) - 2
        return ones[:, 0] - np.prod(1 - ones[:, 1:], axis=1)

    x, is_rare = np.full((400, 6), 3.0), np.arange(400) < 20
    assert verdict(reference, x, np.where(is_rare, -1, 1)).problem is None
    assert verdict(reference, x, np.where(is_rare, 40, 1)).problem
