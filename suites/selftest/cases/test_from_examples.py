"""What is learnt from one example, and where the cases then go."""

import itertools

import numpy as np
import pytest

import opconform


@pytest.fixture
def cases(torch):
    from opconform._cases.generate import generate
    from opconform._infer import Options, describe

    torch.manual_seed(0)

    def drawn(reference, *example, dtype="float32", **keywords):
        op = describe(reference, reference, [example], Options(**keywords)).op
        return list(generate(op, dtype, 0, 40))

    return drawn


def extents(cases, name, axis):
    return {case[name].shape[axis] for case in cases}


def test_axes_are_tied_by_the_reference_and_not_by_equal_numbers(torch, cases):
    found = cases(torch.mm, torch.randn(4, 4), torch.randn(4, 4))
    assert any(len({*x["argument_0"].shape, *x["argument_1"].shape}) == 3 for x in found)
    assert {1, 259, 1031, 4099, 65537} <= extents(found, "argument_0", 1)
    assert max(case.size for case in found) < 2**22


def test_sizes_in_proportion_and_in_attributes_follow(torch, cases):
    def reference(x, half, shape):
        return torch.nn.functional.layer_norm(x * half.repeat(2), shape)

    found = cases(reference, torch.randn(3, 8), torch.randn(4), [8])
    assert len(extents(found, "half", 0)) > 8
    assert all(case["shape"] == [2 * len(case["half"])] for case in found)


def test_ones_grow_together_but_a_lone_scale_stays(torch, cases):
    found = cases(
        lambda a, b, s: a @ b * s, torch.randn(1, 3, 4), torch.randn(1, 4, 5), torch.ones(1)
    )
    assert all(case["a"].shape[:-2] == case["b"].shape[:-2] for case in found)
    assert {case["a"].ndim for case in found} == {2, 3, 4}
    assert max(extents(found, "a", 0)) > 1 and extents(found, "s", 0) == {1}


def test_a_quadratic_reference_is_not_taken_far(torch, cases):
    found = cases(lambda x: (x[:, None] - x).exp().sum(-1), torch.randn(5))
    assert 256 < max(extents(found, "x", 0)) < 2048


def test_fixed_arguments_and_axes_stay(torch, cases):
    example = torch.randn(3, 8), torch.randn(8), 2.0
    found = cases(lambda x, w, gain: x * w * gain, *example, fixed={"w": None, "gain": None})
    assert all((case["w"] == example[1].numpy()).all() and case["gain"] == 2 for case in found)
    found = cases(lambda x, w, gain: x * w * gain, *example, fixed={"x": -1})
    assert extents(found, "w", 0) == {8} and len({case["gain"] for case in found}) > 2


def test_targets_stay_in_range_and_reach_the_ignored_value(torch, cases):
    def reference(logits, target):
        return torch.nn.functional.cross_entropy(logits, target, reduction="none")

    found = cases(reference, torch.randn(4, 10), torch.tensor([1, 0, 7, 3]))
    assert {int(x) for case in found for x in case["target"].ravel() if x < 0} == {-100}
    assert max(case["target"].max() for case in found) > 1000


def test_lengths_stay_within_their_own_axis(torch, cases):
    def reference(x, lengths):
        return x * (torch.arange(x.shape[-2]) < lengths[..., None])[..., None]

    found = cases(reference, torch.randn(2, 12, 8), torch.tensor([5, 3]))
    assert all(case["lengths"].max() <= case["x"].shape[-2] for case in found)
    assert max(case["lengths"].max() for case in found) > 64


def test_offsets_span_their_axis_and_have_empty_parts(torch, cases):
    def reference(x, offsets):
        return torch.stack([x[a:b].sum() for a, b in itertools.pairwise(offsets)])

    found = cases(reference, torch.randn(9), torch.tensor([0, 3, 6, 9]))
    assert all(x["offsets"][[0, -1]].tolist() == [0, len(x["x"])] for x in found)
    assert min(np.diff(case["offsets"]).min() for case in found) == 0
    lengths = [np.diff(case["offsets"]) for case in found if len(case["offsets"]) > 2]
    assert any(n > 64 and int(n - 1).bit_count() == 1 for each in lengths for n in each)


def test_a_float8_example_may_hold_nan(torch, cases):
    example = torch.tensor([0.5, torch.nan, -3, 2]).to(torch.float8_e4m3fn)
    found = cases(lambda x, scale: x.to(scale.dtype) * scale, example, torch.tensor(0.3))
    assert max(len(np.unique(case["x"].view(np.uint8))) for case in found) > 20


def test_indices_repeat_where_they_are_read_and_not_where_they_are_written(torch, cases):
    def repeats(found):
        return any(len(np.unique(case["at"])) < case["at"].size for case in found)

    example = torch.randn(9), torch.randn(3), torch.tensor([3, 0, 7])
    assert repeats(cases(lambda x, y, at: x[at] + y, *example))
    assert not repeats(cases(lambda x, y, at: x.index_copy(0, at, y), *example))


def test_attributes_take_the_values_that_the_reference_takes(torch, cases):
    def reference(x, mode, block, negate=False):
        y = {"sin": x.sin, "cos": x.cos}[mode]().to("cpu")
        return -y if negate else y

    found = cases(reference, torch.randn(3), "sin", 64)
    values = {name: {case[name] for case in found} for name in ("mode", "block", "negate")}
    assert values == {"mode": {"sin", "cos"}, "block": {32, 64, 128}, "negate": {False, True}}


def test_probabilities_stay_probabilities(torch, cases):
    found = cases(lambda p: p.cumsum(-1), torch.randn(3, 8).softmax(-1))
    assert all(np.allclose(case["p"].sum(-1), 1, atol=1e-2) for case in found)


def test_float16_data_nears_its_range_only_where_the_result_fits(torch, cases):
    def largest(reference):
        found = cases(reference, torch.randn(3, 8).half(), dtype="float16")
        return max(np.abs(case["x"]).max() for case in found)

    assert largest(lambda x: x * x) < 256 < largest(lambda x: x / 2)


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.slow
def test_a_kernel_may_decline_only_what_lies_beyond_its_example(torch):
    def check(takes):
        def kernel(x):
            assert takes(x)
            return x.tanh()

        examples = [torch.randn(4, 4)]
        return opconform.check(torch.tanh, kernel, examples=examples, effort=0.2, shrink=False)

    report = check(lambda x: x.ndim == 2 and x.shape[0] == x.shape[1] <= 1024)
    assert report and "at unequal extents" in repr(report) and "with 3 axes" in repr(report)
    assert report.results[0].coverage.extents["argument_0"][0][0][1] > 256
    assert check(lambda x: len(x) < 4).failures


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("rms_norm", "half_squares"),
        ("masked_attention", "hidden_first_block"),
        ("rotary", "first_table"),
        ("grouped_matmul", "skips_empty_groups"),
        ("adamw", "coupled_decay"),
    ],
)
@pytest.mark.slow
def test_a_fault_beyond_the_example_is_found(name, fault):
    from kinds import check

    assert check(name, fault, time_limit=600, checks=["values"]).failures


def test_an_axis_whose_surplus_a_loop_ignores_is_still_tied(torch, cases):
    def scan(x, decay):
        state = 0
        for step in range(x.shape[1]):
            state = state * decay[:, step] + x[:, step]
        return state

    found = cases(scan, torch.randn(2, 6), torch.rand(2, 6))
    assert all(case["x"].shape[-1] == case["decay"].shape[-1] for case in found)
    assert max(extents(found, "x", -1)) > 64


@pytest.mark.parametrize("batch", [1, 2])
def test_tensors_that_go_side_by_side_keep_one_batch(torch, cases, batch):
    example = torch.randn(batch, 3, 4), torch.randn(batch, 3, 4), torch.randn(1, 3, 4)
    found = cases(lambda q, k, table: (q * table, k * table), *example)
    assert all(case["q"].shape[:-2] == case["k"].shape[:-2] for case in found)
    assert max(extents(found, "q", 0)) > 2 and max(extents(found, "table", 0)) > 1


def test_a_batch_is_not_tied_to_as_many_filters(torch, cases):
    found = cases(torch.conv1d, torch.randn(2, 3, 9), torch.randn(2, 3, 4))
    assert any(len(x["argument_0"]) != len(x["argument_1"]) for x in found)
