"""References as users write them, in torch and in numpy: right kernels pass, and wrong ones not."""

import dataclasses

import numpy as np
import pytest

import opconform
from opconform import Input, Operator, Output
from opconform._backends.torch.placement import Placement
from opconform._spec import cast, precision
from opconform._verdict import Oracle

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def judge(reference, kernel, *arrays, dtype="float32", arithmetic="float32", grad=True, **fields):
    """One case of a torch kernel. A reference that is not marked as torch's is numpy's."""
    import torch

    from opconform._backends.torch.eager import Call

    inputs = [Input(f"x{i}", grad=grad) for i in range(len(arrays))]
    op = Operator("f", inputs=inputs, reference=reference, generator=dict, **fields)
    case, oracle = op.case(dtype, **{s.name: x for s, x in zip(inputs, arrays)}), Oracle(op)
    if grad:
        cotangent = cast(normal(*oracle.outputs(case)[0].shape, 1)[..., 0], dtype)
        case = dataclasses.replace(case, cotangent=cotangent)
    with torch.enable_grad():
        got = dict(zip(op.result_dtypes(case), Call(kernel, op, case, Placement()).results()))
    return oracle.judge(case, got, precision(arithmetic, dtype))


def in_torch(function):
    return opconform.torch_reference(function)


def with_gradient_times(x, factor):
    return x.detach() + factor * (x - x.detach())


def torch_attention(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def numpy_attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    terms = np.exp(scores - scores.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True) @ v


def normalized(x):
    centred = x - x.mean(-1)[..., None]
    return centred / ((centred**2).mean(-1)[..., None] + 1e-5) ** 0.5


ATTENTIONS = pytest.mark.parametrize(
    "attention", [in_torch(torch_attention), numpy_attention], ids=["torch", "numpy"]
)
# For formulas that read the same in both.
LIBRARIES = pytest.mark.parametrize("wrap", [in_torch, lambda f: f], ids=["torch", "numpy"])


@ATTENTIONS
@pytest.mark.slow
def test_a_gradient_that_cancels_to_zero_is_no_fault(attention, torch):
    arrays = normal(1, 2, 5, 16), normal(1, 2, 1, 16), normal(1, 2, 1, 16) + 1
    fused = torch.nn.functional.scaled_dot_product_attention
    assert judge(attention, fused, *arrays).problem is None
    leaking = lambda q, k, v: fused(q, k, v) + 1e-3 * (q - q.detach())  # noqa: E731
    assert "grad_x0" in judge(attention, leaking, *arrays).problem


@LIBRARIES
@pytest.mark.parametrize("factor", [0, -1])
def test_the_gradient_of_a_small_input_is_checked(wrap, factor):
    def kernel(x, y):
        return with_gradient_times(x, factor) + y

    problem = judge(wrap(lambda x, y: x + y), kernel, normal(3, 8) * 1e-5, normal(3, 8)).problem
    assert "grad_x0" in problem


@LIBRARIES
@pytest.mark.parametrize("value", [-786523.2, 91234.7, 3000001.0])
def test_a_constant_row_far_from_zero_is_no_fault(wrap, value):
    assert judge(wrap(normalized), normalized, np.full((2, 7), value)).problem is None


@pytest.mark.operator("instance_norm")
def test_nor_is_it_in_the_catalogue():
    from opconform._backends.torch.eager import Call
    from ops_ref.instance_norm import instance_norm as op

    def two_pass(input, weight, bias, eps):
        return normalized(input) * weight[:, None] + bias[:, None]

    for value in (-786523.2, 91234.7, 3000001.0):
        case = op.case("float32", input=np.full((1, 1, 7), value), weight=[1.5], bias=[0.5])
        case = dataclasses.replace(case, cotangent=cast(normal(1, 1, 7), "float32"))
        got = dict(zip(op.result_dtypes(case), Call(two_pass, op, case, Placement()).results()))
        assert Oracle(op).judge(case, got, precision("float32", "float32")).problem is None


@LIBRARIES
def test_a_one_pass_variance_is_a_fault(wrap):
    def one_pass(x):
        mean = x.mean(-1, keepdim=True)
        return (x - mean) * ((x * x).mean(-1, keepdim=True) - mean * mean + 1e-5).rsqrt()

    assert judge(wrap(normalized), one_pass, normal(3, 8) + 300, grad=False).problem


@LIBRARIES
@pytest.mark.parametrize("hidden", [1, 15])
@pytest.mark.parametrize(
    "fields", [{}, {"independent_axes": {"output": [0]}}], ids=["plain", "sliced"]
)
def test_a_mask_hides_no_neighbour_however_much_it_covers(wrap, hidden, fields):
    arrays = normal(3, 16), np.where(np.arange(16) < hidden, -1e9, 0)
    reference, options = wrap(lambda x, mask: 2 * x + mask), {"grad": False, **fields}
    assert judge(reference, lambda x, mask: 2 * x + mask, *arrays, **options).problem is None
    assert judge(reference, lambda x, mask: 2.001 * x + mask, *arrays, **options).problem


def test_a_mask_hides_no_gradient_that_is_found_by_differences(torch):
    def kernel(x):
        return with_gradient_times(x, 1.01).masked_fill(torch.arange(8) == 0, -1e9)

    problem = judge(lambda x: np.where(np.arange(8) == 0, -1e9, x), kernel, normal(3, 8)).problem
    assert "grad_x0" in problem


@ATTENTIONS
@pytest.mark.parametrize(("factor", "right"), [(1, True), (1.03, False)])
def test_a_wrong_softmax_scale_shows_in_bfloat16(attention, factor, right, torch):
    def kernel(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=factor / 4)

    arrays = normal(2, 3, 5, 16), normal(2, 3, 7, 16), normal(7, 2, 3, 16).transpose(1, 2, 0, 3)
    options = {"dtype": "bfloat16", "arithmetic": "16bit_intermediates", "grad": False}
    assert (judge(attention, kernel, *arrays, **options).problem is None) == right


@LIBRARIES
def test_a_16_bit_accumulator_is_not_a_16_bit_intermediate(wrap):
    def accumulating(a, b):
        return sum(x @ y for x, y in zip(a.split(16, 1), b.split(16, 0)))

    def problem(kernel, arithmetic):
        options = {"dtype": "bfloat16", "arithmetic": arithmetic, "grad": False}
        arrays = normal(8, 1024), normal(1024, 12)
        return judge(wrap(lambda a, b: a @ b), kernel, *arrays, **options).problem

    assert problem(lambda a, b: (a[..., None] * b).sum(1), "16bit_intermediates") is None
    assert "root mean square" in problem(accumulating, "16bit_intermediates")
    assert problem(accumulating, "16bit_throughout") is None


@LIBRARIES
def test_what_overflows_in_float32_is_undecided_and_the_rest_is_not(wrap):
    def formula(x):
        return x * x * 1e-30

    x = np.array([[1e30], [1e15]])
    found = judge(wrap(formula), formula, x, grad=False)
    assert (found.problem, found.undecided) == (None, 1)
    assert "output[1, 0]" in judge(wrap(formula), lambda x: 2 * formula(x), x, grad=False).problem


@LIBRARIES
def test_a_denominator_that_nearly_cancels_is_undecided(wrap):
    def formula(x):
        return 1 / (x * 0.1 - 0.3 + 1e-9)

    found = judge(
        wrap(formula), lambda x: 1 / (x * 0.1 - 0.3), np.array([[3.0], [4.0]]), grad=False
    )
    assert (found.problem, found.undecided) == (None, 1)


def test_a_step_without_a_model_is_named_and_may_be_ill_conditioned(torch):
    def formula(x):
        return x.slogdet().logabsdet

    nearly_singular = np.arange(1, 17).reshape(4, 4) / 7
    found = judge(in_torch(formula), formula, nearly_singular)
    assert found.problem is None and not found.discriminating
    assert any("slogdet" in note for note in found.notes)
    assert judge(in_torch(formula), lambda x: formula(x) * 1.001, normal(4, 4)).problem


def test_a_gradient_flushed_to_zero_far_in_the_tail_is_no_fault(torch):
    def flushing(x):
        return torch.nn.functional.gelu(torch.where(x < -9, x.detach(), x))

    for reference in (torch.nn.functional.gelu, lambda x: x * (1 + (x / 2**0.5).erf()) / 2):
        assert judge(in_torch(reference), flushing, np.full(64, -10.5)).problem is None


@pytest.mark.parametrize(("factor", "right"), [(1, True), (3, False)])
def test_a_reference_gradient_of_nan_excuses_nothing(factor, right, torch):
    def reference(x):
        return torch.where(x > 0, x.sqrt(), x)

    def kernel(x):
        return torch.where(x > 0, x.abs().sqrt(), with_gradient_times(x, factor))

    found = judge(in_torch(reference), kernel, normal(3, 8))
    assert (found.problem is None, found.undecided) == (right, 0)
    assert judge(in_torch(reference), reference, normal(3, 8)).undecided


class TestPicks:
    X = np.array([[1, 3, 3, 3, 0], [2, 2, 5, 1, 0]])

    @pytest.fixture(params=["torch", "numpy"])
    def problem(self, request, torch):
        def by_argsort(x):
            indices = np.argsort(x)[:, ::-1][:, :2]
            return np.take_along_axis(x, indices, 1), indices

        def problem(indices, sent_to=None):
            def kernel(x):
                values, flowing = (
                    x.gather(1, torch.tensor(i)) for i in (indices, sent_to or indices)
                )
                return values.detach() + flowing - flowing.detach(), torch.tensor(indices)

            reference = in_torch(lambda x: x.topk(2)) if request.param == "torch" else by_argsort
            outputs = [Output("values"), Output("indices", dtype="int64")]
            return judge(reference, kernel, self.X, outputs=outputs).problem

        return problem

    @pytest.mark.parametrize("indices", [[[1, 2], [2, 0]], [[3, 1], [2, 1]], [[2, 3], [2, 0]]])
    def test_ties_may_be_broken_either_way(self, problem, indices):
        assert problem(indices) is None

    @pytest.mark.parametrize("indices", [[[1, 1], [2, 0]], [[1, 0], [2, 0]], [[1, 2], [0, 2]]])
    def test_a_pick_may_not_be_repeated_smaller_or_out_of_order(self, problem, indices):
        assert problem(indices)

    @pytest.mark.parametrize("problem", ["torch"], indirect=True)
    def test_the_gradient_must_go_where_the_picks_say(self, problem):
        assert "grad_x0" in problem([[1, 2], [2, 0]], sent_to=[[1, 3], [2, 0]])


def test_any_of_many_tied_maxima_may_get_the_gradient(torch):
    x = np.zeros((1, 600))
    assert judge(in_torch(lambda x: x.amax(-1)), lambda x: x[:, 317], x).problem is None
    x[0, 317] = -1
    wrong = lambda x: x.detach().amax(-1) + x[:, 317] - x[:, 317].detach()  # noqa: E731
    assert judge(in_torch(lambda x: x.amax(-1)), wrong, x).problem


def test_either_slope_is_right_at_a_kink_but_not_either_value_at_zero(torch):
    x = np.array([0.0, 1, -1])
    assert judge(in_torch(torch.relu), lambda x: x.maximum(x * 0), x).problem is None
    assert judge(in_torch(lambda x: (x > 0) * 1.0), lambda x: (x >= 0) * 1.0, x, grad=False).problem


class TestCastsInsideAReference:
    @staticmethod
    def rms_norm(x, weight):
        wide = x.float()
        return weight * (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)

    def test_float32_stays_float64(self, torch):
        def reference(x):
            total = torch.zeros(x.shape)
            total += x.to(torch.float32)
            return total.softmax(-1, dtype=torch.float32) @ torch.eye(8)

        (got,) = in_torch(reference)(x := normal(3, 8))
        np.testing.assert_allclose(got, torch.from_numpy(x).softmax(-1), rtol=1e-14)

    def test_an_upcast_is_a_copy(self):
        in_torch(lambda x: x.float().zero_())(x := normal(3))
        assert x.all()

    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    @pytest.mark.parametrize(("factor", "right"), [(1, True), (1.03, False)])
    def test_a_cast_back_may_round(self, dtype, factor, right):
        def kernel(x, weight):
            return self.rms_norm(x, weight) * factor

        found = judge(in_torch(self.rms_norm), kernel, normal(9, 32), normal(32), dtype=dtype)
        assert (found.problem is None) == right

    def test_a_last_cast_back_adds_nothing(self):
        def twice_rounded(x):
            return x.exp() * 3 / 3

        reference = in_torch(lambda x: x.float().exp().to(x.dtype))
        assert judge(reference, twice_rounded, normal(9, 32), dtype="bfloat16", grad=False).problem


def test_steps_that_asarray_hides_still_count():
    def cancelling(x):
        return (np.asarray(x) + 1000) - 1000

    x = np.linspace(0.01, 0.02, 8)
    assert judge(cancelling, lambda x: (x + 1000) - 1000, x, grad=False).problem is None
    assert judge(cancelling, lambda x: x * 2, x, grad=False).problem


def test_a_reference_that_cannot_be_followed_is_still_judged():
    def reference(x):
        assert type(x) is np.ndarray
        return np.exp(x)

    found = judge(reference, lambda x: x.exp() * 1.001, normal(3, 8), grad=False)
    assert found.problem and "could not follow" in found.notes[0]


def test_gradients_are_checked_under_inference_mode(torch):
    with torch.inference_mode():
        report = opconform.check(
            lambda x: x.tanh(),
            lambda x: with_gradient_times(x, 2).tanh(),
            examples=[torch.randn(3, 8)],
            checks=["gradients"],
            shrink=False,
        )
    assert report.failures[0].verdict.wrong_tensor == "grad_x"


@pytest.mark.slow
def test_a_rejection_names_the_arithmetic_under_which_it_would_pass(torch):
    def message(kernel):
        example = torch.from_numpy(normal(3, 8)).bfloat16()
        report = opconform.check(
            in_torch(normalized), kernel, examples=[example], shrink=False, arithmetic="float32"
        )
        return report.failures[0].message

    assert "would pass with arithmetic='16bit_intermediates'" in message(normalized)
    assert "would pass" not in message(lambda x: -normalized(x))


@pytest.mark.parametrize(("dtype", "size"), [("bfloat16", 1e3), ("float32", 1e9)])
def test_a_softmax_of_huge_scores_must_not_overflow(dtype, size):
    def problem(kernel):
        options = {"dtype": dtype, "arithmetic": "16bit_intermediates", "grad": False}
        x = np.array([[1, -1, 0.5]]) * size
        return judge(in_torch(lambda x: x.softmax(-1)), kernel, x, **options).problem

    assert problem(lambda x: x.softmax(-1)) is None
    assert "got nan" in problem(lambda x: x.exp() / x.exp().sum(-1, keepdim=True))


def test_a_product_may_leave_the_range_on_its_way(torch):
    def problem(kernel, *factors):
        return judge(in_torch(torch.prod), kernel, np.array(factors), grad=False).problem

    assert problem(lambda x: x[0] * x[1] * x[2] * x[3], 1e-30, 1e-30, 1e20, 1e25) is None
    assert problem(lambda x: x[0] * 0, 1e-30, 1e20)


@pytest.mark.parametrize(("size", "may_be_infinite"), [(1e8, True), (1e5, False)])
def test_so_may_the_powers_in_a_norm(size, may_be_infinite, torch):
    norm = in_torch(lambda x: torch.linalg.vector_norm(x, 6))
    found = judge(norm, lambda x: x.sum() * torch.inf, np.array([size, size]), grad=False)
    assert (found.problem is None) == may_be_infinite


def test_a_gates_gradient_may_hold_the_roundings_of_terms_that_cancel_in_the_output(torch):
    def reference(q, k, gate):
        return (q * k).sum() + 0 * gate.sum()

    inputs = [Input(name, grad=True) for name in ("q", "k", "gate")]
    op = Operator("f", inputs=inputs, reference=in_torch(reference), generator=dict)
    case = op.case("float32", q=[1000, 1000], k=[1, -1], gate=[-1])
    case = dataclasses.replace(case, cotangent=np.ones((), np.float32))
    gated = dataclasses.replace(precision("float32", "float32"), log_gates=("gate",))

    def problem(error):
        results = np.zeros(()), case["k"], case["q"], np.array([error])
        got = {n: cast(x, "float32") for n, x in zip(op.result_dtypes(case), results)}
        return Oracle(op).judge(case, got, gated).problem

    assert problem(2e-4) is None and problem(0.1)
