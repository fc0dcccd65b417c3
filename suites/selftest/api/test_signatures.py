"""Signatures that are inferred, printed and corrected, and the cases that follow from them."""

import math

import pytest

import opconform
from opconform import UsageError, signature

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def randn(torch):
    torch.manual_seed(0)
    return torch.randn


def check(reference, kernel, *example, **keywords):
    usual = {"shrink": False, "effort": 0.05, "checks": ["values"], "gradients": False}
    return opconform.check(reference, kernel, examples=[example], **usual | keywords)


def calls(report):
    return report.results[0].coverage.calls


@pytest.mark.slow
def test_paged_attention_prints_as_python_that_means_the_same(torch, randn):
    from subjects.serving import SERVING

    kind = SERVING["paged_decode"]
    examples = [kind.example()]
    text = repr(opconform.infer(kind.reference, examples))
    assert "'lengths': (1, 'k_cache1*table1')" in text
    assert (
        "'v_cache': 'k_cache0 k_cache1 k_cache2 q2'" in text and "'q': 'q0 q1*k_cache2 q2'" in text
    )
    pasted = eval(text)
    assert repr(pasted) == text == repr(opconform.infer(kind.reference, examples, signature=pasted))


def test_corrections_keep_the_ties_that_they_do_not_mention(torch, randn):
    own = signature(
        {"x": "rows 4*blocks"},
        extents={"rows": [2, 33]},
        values={"w": (0.5, 2)},
        attrs={"k": (1, "blocks")},
        long=["rows"],
    )

    def reference(x, w, k):
        return (x * w).topk(k).values

    def kernel(x, w, k):
        is_example = x.shape == (3, 8)
        return reference(x, w, k) + (not is_example and not 0.5 <= w.min() <= w.max() <= 2)

    report = check(reference, kernel, randn(3, 8), randn(8), 2, signature=own, effort=0.2)
    assert report and "'w': '4*blocks'" in repr(report.signature)
    shapes = {call.shapes["x"] for call in calls(report)} - {(3, 8)}
    assert {rows for rows, _ in shapes} == {2, 33} and {n % 4 for _, n in shapes} == {0}
    assert max(n for _, n in shapes) <= 28 and max(call.attrs["k"] for call in calls(report)) > 3


@pytest.mark.slow
def test_a_whole_signature_needs_no_example(torch):
    whole = signature(
        {"x": "batch steps", "lengths": "batch"},
        values={"lengths": (1, "steps")},
        attrs={"longest": lambda lengths: int(lengths.max())},
    )
    assert "lambda lengths: int(lengths.max())" in repr(whole)

    def reference(x, lengths, longest):
        return (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(1)

    def run(most):
        kernel = lambda x, n, m: reference(x[:, : min(m, most)], n, m)  # noqa: E731
        return opconform.check(reference, kernel, signature=whole, effort=0.05, shrink=False)

    assert run(math.inf) and run(64).failures


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"shapes": {"y": "n"}}, "unknown input in the signature 'y'"),
        ({"shapes": {"x": "n n"}}, r"fit no example. The first has x \[3, 4\]"),
        ({"extents": {"rows": [3]}}, "unknown symbol in extents 'rows'"),
        ({"values": {"x": {"kind": "float"}}}, "Did you mean floats"),
        ({"values": {"x": (-2.0, -1.0)}}, "does not take the calls"),
    ],
)
def test_a_signature_that_does_not_fit_is_named(torch, own, message):
    with pytest.raises(UsageError, match=message):
        opconform.infer(lambda x: x.log(), [torch.rand(3, 4)], signature=signature(**own))


@pytest.mark.slow
def test_offsets_shrink_with_their_data(torch, randn):
    def reference(x, offsets, most=2**20):
        parts = x.split(offsets.diff().tolist())
        return torch.stack([part[:most].sum(0) for part in parts])

    example = randn(12, 3), torch.tensor([0, 3, 10, 12])
    (failure,) = check(reference, lambda *x: reference(*x, 16), *example, shrink=True).failures
    assert failure.case["offsets"].tolist() == [0, 17]


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("write_cache", "padding_slot"),
        ("merge_states", "both_empty"),
        ("paged_decode", "tail_of_last_page"),
        ("split_decode", "empty_split"),
        ("topk_softmax", "tile_128_by_8"),
        ("awq_dequantize", "zero_point_underflow"),
        ("to_mxfp4", "ties_away"),
        ("prefill", None),
        ("grouped_topk", None),
    ],
)
@pytest.mark.slow
def test_a_serving_kernel(name, fault):
    from kinds import check

    report = check(name, fault, checks=["values"], effort=0.3)
    assert report.failures if fault else report


@pytest.mark.slow
def test_what_the_reference_reads_and_masks_stays_finite(torch, randn):
    def live(x, lengths):
        return torch.arange(x.shape[1]) < lengths[:, None]

    def by_product(x, lengths):
        return (x * live(x, lengths)).sum(1)

    def by_slices(x, lengths):
        return torch.stack([row[:n].sum() for row, n in zip(x, lengths, strict=True)])

    example = randn(3, 9), torch.tensor([9, 2, 5])
    assert check(lambda x, n: x.masked_fill(~live(x, n), 0).sum(1), by_product, *example)
    (failure,) = check(by_slices, by_product, *example).failures
    assert "NaN where the reference never reads it" in failure.message
    remedy = eval(failure.message.partition("signature=")[2].partition("\n")[0])
    assert check(by_slices, by_product, *example, signature=remedy)


def test_one_token_is_no_triangle_and_a_batch_of_one_grows_everywhere(torch, randn):
    found = opconform.infer(lambda q, k: q * k, [(randn(1, 1, 32), randn(1, 1, 32))])
    assert found.shapes["q"] == found.shapes["k"] and "triangular" not in repr(found)


def test_lines_that_no_case_reached_are_named(torch, randn):
    def kernel(x):
        if x.is_sparse:
            raise ValueError("which no valid call is meant to reach")
        if x.dtype == torch.half:
            x = x.float()
        return x + x

    report = check(lambda x: 2 * x, kernel, randn(3))
    assert [line.split(": ")[1] for line in report.results[0].coverage.unreached] == [
        "x = x.float()"
    ]


def test_the_same_tensors_come_again_with_new_contents(torch, randn):
    def cached(key):
        kept = {}
        return lambda x: kept.setdefault(key(x), (x, 2 * x))[1]

    assert check(lambda x: 2 * x, cached(id), randn(3), checks=["reuse"]).failures
    assert check(lambda x: 2 * x, cached(lambda x: (id(x), x._version)), randn(3), checks=["reuse"])


def test_a_tensor_that_is_given_twice_stays_one(torch, randn):
    x = randn(3, 4)
    assert check(
        lambda a, b: a + b,
        lambda a, b: a + b + (a is not b),
        x,
        x,
        checks=["gradients", "values"],
        gradients=True,
    )


def test_a_modules_statistics_vary_and_its_mask_does_not(torch, randn):
    class Causal(torch.nn.BatchNorm1d):
        def __init__(self, reads_statistics=True):
            super().__init__(4)
            self.register_buffer("mask", torch.ones(4))
            self.reads_statistics = reads_statistics

        def forward(self, x):
            y = super().forward(x if self.reads_statistics else x + self.running_mean)
            return y * self.mask[0]

    report = check(Causal().eval(), Causal().eval(), randn(3, 4))
    assert report and "self_running_var" in report.signature.shapes
    assert "self_mask" not in report.signature.shapes
    assert check(Causal().eval(), Causal(False).eval(), randn(3, 4)).failures


def test_offsets_past_32_bits(torch, randn):
    from subjects.serving import load_rows

    def run(kernel):
        return check(lambda x: x.T.T + 0, kernel, randn(5, 8), checks=None, fixed={"x": 1})

    def refusing(x):
        assert len(x) * x.stride(0) < 2**31
        return x.clone()

    (failure,) = run(lambda x: load_rows(x.reshape(-1, 8), True).view(x.shape)).failures
    assert failure.check == "offsets" and "leave the check out" in failure.message
    report = run(refusing)
    assert report and "the kernel refuses them" in report.results[-1].message


@pytest.mark.slow
def test_a_copy_with_the_same_strides_is_no_fault_in_offsets(torch, randn, monkeypatch):
    def kernel(x):
        return torch.empty(x.untyped_storage().nbytes() // 8).fill_(0).sum() + x

    monkeypatch.setenv("OPCONFORM_WORKER_BYTES", str(2**28))
    report = check(lambda x: x + 0, kernel, randn(5, 8), checks=None)
    assert report and "memory for the gaps" in report.results[-1].message


@pytest.mark.slow
def test_16_bit_data_meets_the_finest_arithmetic_that_it_can(torch, randn):
    def reference(x):
        return (x.float().square() * 3).sum(-1)

    def accumulated(x):
        return sum((x * x * 3).unbind(-1))

    def met(kernel, **keywords):
        report = check(reference, kernel, randn(4, 300).bfloat16(), fixed={"x": -1}, **keywords)
        return report.results[0].coverage.arithmetic if report else None

    assert met(lambda x: reference(x).bfloat16()) == "float32"
    assert met(lambda x: (x * x * 3).sum(-1)) == "16bit_intermediates"
    assert met(lambda x: (x * x * 3).sum(-1), arithmetic="float32") is None
    assert met(accumulated) is None


def test_a_constant_rounds_as_in_a_kernel(torch):
    assert check(torch.logit, torch.logit, torch.rand(4, 16), 1e-6)


@pytest.mark.parametrize("name", ["transducer (right)", "one-pass variance"])
@pytest.mark.slow
def test_inexact_is_told_from_unstable(name):
    from cancellation import worst_shares

    plain, allowed = worst_shares(name, seed=1, count=30)
    assert plain > 1 and (allowed <= 1) == ("right" in name)


def test_block_scaled_dtypes_go_in_and_out(torch, randn):
    def reference(packed, scales, mask=15):
        codes = packed.view(torch.uint8)
        values = torch.stack([codes & mask, codes >> 4], -1).flatten(-2) * scales.float()
        return values, (codes ^ 0x88).view(packed.dtype), (2 * scales.float()).to(scales.dtype)

    packed = torch.full((3, 16), 0x21, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    example = packed, torch.tensor([[0.5], [1], [8]]).to(torch.float8_e8m0fnu)
    assert check(lambda *x: reference(*x), reference, *example)
    assert check(lambda *x: reference(*x), lambda *x: reference(*x, 7), *example).failures


def test_a_gates_gradient_may_be_a_difference(torch, randn):
    def reference(x, gate):
        states = [torch.zeros_like(x[0])]
        for row, decay in zip(x, gate.exp(), strict=True):
            states.append(states[-1] * decay + row)
        return torch.stack(states[1:])

    class Scan(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, gate, off):
            ctx.saved, ctx.off = (x, gate, y := reference(x, gate)), off
            return y

        @staticmethod
        def backward(ctx, grad):
            x, gate, y = ctx.saved
            grad_x = reference(grad.flip(0), gate.roll(-1, 0).flip(0)).flip(0)
            grad_gate = (grad * y - grad_x * x).flip(0).cumsum(0).flip(0)
            return grad_x, grad_gate * ctx.off, None

    def run(off):
        example = randn(9, 4), -randn(9, 4).abs()
        kernel = lambda x, gate: Scan.apply(x, gate, off)  # noqa: E731
        return check(reference, kernel, *example, checks=["gradients"], gradients=True)

    assert run(1) and run(1.001).failures
