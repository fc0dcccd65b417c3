import itertools

import numpy as np
import pytest

import opconform
from ops_ref.constant_of_shape import constant_of_shape
from ops_ref.cumulative import cummax, cummin
from ops_ref.expand import expand
from ops_ref.gather import gather
from ops_ref.roll import roll
from ops_ref.shape import shape
from ops_ref.tensor_slice import tensor_slice
from ops_ref.topk import topk

test_conformance = opconform.suite(
    "cummax",
    "cummin",
    "roll",
    "topk",
    "gather",
    "expand",
    "tensor_slice",
    "constant_of_shape",
    "shape",
)

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def int64(values):
    import torch

    return torch.tensor(values, dtype=torch.int64)


@pytest.mark.operator("cummax")
class TestCummax:
    def test_values_rise_cover_the_input_and_stand_at_their_indices(self, samples):
        for (x,), attrs in samples(cummax):
            values, indices = cummax.reference(x, **attrs)
            assert (values >= x).all() and (np.diff(values, axis=attrs["dim"]) >= 0).all()
            np.testing.assert_array_equal(np.take_along_axis(x, indices, attrs["dim"]), values)

    def test_a_tie_takes_the_last_position(self, kernel):
        assert kernel("cummax", [1, 3, 2, 3, 3], dim=0) == [[1, 3, 3, 3, 3], [0, 1, 1, 3, 4]]


@pytest.mark.operator("cummin")
class TestCummin:
    def test_it_is_cummax_of_the_negated_input(self, samples):
        for (x,), attrs in samples(cummin):
            values, indices = cummax.reference(-x, **attrs)
            np.testing.assert_equal(cummin.reference(x, **attrs), (-values, indices))

    def test_neighbours_past_two_to_the_53_differ(self, kernel):
        big = 2**53
        assert kernel("cummin", int64([big, big + 1]), dim=-1) == [[big, big], [0, 0]]


@pytest.mark.operator("roll")
class TestRoll:
    def test_rolling_back_restores_the_input(self, samples):
        for (x,), attrs in samples(roll):
            back = attrs | {"shifts": [-shift for shift in attrs["shifts"]]}
            np.testing.assert_array_equal(roll.reference(roll.reference(x, **attrs), **back), x)

    def test_a_shift_past_the_extent(self, kernel):
        assert kernel("roll", [0, 1, 2], shifts=[4], dims=[0]) == [2, 0, 1]

    @pytest.mark.parametrize("shifts", [[LOWEST], [HIGHEST], [HIGHEST] * 2, [LOWEST, LOWEST, 1]])
    def test_shifts_at_the_ends_of_int64(self, kernel, shifts):
        attrs = {"shifts": shifts, "dims": [0] * len(shifts)}
        expected = [(i - sum(shifts)) % 11 for i in range(11)]
        assert kernel("roll", list(range(11)), **attrs) == expected
        assert roll.reference(np.arange(11), **attrs).tolist() == expected


@pytest.mark.operator("topk")
class TestTopk:
    def test_nothing_left_out_is_better_than_the_last_pick(self, samples):
        for (x,), attrs in samples(topk):
            dim, sign = attrs["dim"], 1 if attrs["largest"] else -1
            values, indices = topk.reference(x, **attrs)
            assert (np.diff(sign * values, axis=dim) <= 0).all()
            rest = sign * x
            np.put_along_axis(rest, indices, -np.inf, dim)
            assert np.isinf(rest).sum() == values.size
            assert (rest <= (sign * values).min(dim, keepdims=True, initial=np.inf)).all()

    @pytest.mark.parametrize(("largest", "indices"), [(True, [1, 3, 0]), (False, [0, 2, 1])])
    def test_a_tie_takes_the_lower_index(self, kernel, largest, indices):
        assert kernel("topk", [1, 2, 1, 2], k=3, largest=largest)[1] == indices

    def test_the_lowest_integer_is_not_the_largest(self, kernel):
        assert kernel("topk", int64([LOWEST, 0]), k=1) == [[0], [1]]
        values, _ = topk.reference(np.array([LOWEST, 0]), k=1, dim=0, largest=True, sorted=True)
        assert values.tolist() == [0]

    @pytest.mark.parametrize("is_sorted", [False, True])
    def test_the_judge_accepts_just_the_right_pairs(self, is_sorted):
        x = np.array([5.0, 7, 5, 7, 1])
        case = topk.case("float64", input=x, k=3, sorted=is_sorted)
        accepted = {
            picks
            for picks in itertools.product(range(5), repeat=3)
            if topk.judge(case, [x[list(picks)], np.array(picks)], 0) is None
        }
        assert accepted == ({(1, 3, 0)} if is_sorted else set(itertools.permutations((1, 3, 0))))
        assert topk.judge(case, [np.array([7.0, 7, 5]), np.array([0, 1, 3])], 0)

    def test_an_unsorted_kernel_passes_with_its_own_gradient(self):
        right = opconform.torch_function("topk")

        def worst_first(input, **attrs):
            outputs = right(input, **attrs)
            return outputs if attrs["sorted"] else [x.flip(attrs["dim"]) for x in outputs]

        report = opconform.check("topk", worst_first, checks=["gradients", "golden"])
        assert report.ok, report


@pytest.mark.operator("gather")
class TestGather:
    def test_gathering_twice_is_gathering_by_gathered_indices(self):
        rng = np.random.default_rng(0)
        x = rng.standard_normal((2, 5, 3))
        first, second = rng.integers(-5, 5, 7), rng.integers(-7, 7, (2, 4))
        twice = gather.reference(gather.reference(x, first, axis=1), second, axis=-2)
        once = gather.reference(x, gather.reference(first, second, axis=0), axis=1)
        assert once.shape == (2, 2, 4, 3)
        np.testing.assert_array_equal(twice, once)

    def test_a_scalar_index_drops_the_axis(self, kernel):
        assert kernel("gather", [[1, 2], [3, 4]], int64(-2), axis=1) == [1, 3]
        assert kernel("gather", [1, 2], int64(1)) == 2


@pytest.mark.operator("expand")
class TestExpand:
    def test_it_is_a_product_with_ones_of_that_shape(self, samples):
        for (x, extents), _ in samples(expand):
            product = np.asarray(x * np.ones(extents))
            np.testing.assert_array_equal(expand.reference(x, extents), product, strict=True)

    def test_it_broadcasts_both_ways(self, kernel):
        assert kernel("expand", [[1, 2]], int64([2, 1])) == [[1, 2], [1, 2]]
        assert kernel("expand", [[1], [2]], int64([0])) == [[], []]
        assert kernel("expand", [[1], [2]], int64([])) == [[1], [2]]


@pytest.mark.operator("tensor_slice")
class TestTensorSlice:
    def test_it_is_a_python_slice_unless_it_goes_back_from_before_the_axis(self):
        bounds = [LOWEST, HIGHEST, *range(-6, 7)]
        for extent, start, end, step in itertools.product(
            (0, 1, 4), bounds, bounds, (1, 3, -1, -2)
        ):
            x = np.arange(extent)
            got = tensor_slice.reference(x, starts=[start], ends=[end], axes=None, steps=[step])
            expected = x[max(start, -extent) : end : step]
            assert got.tolist() == expected.tolist(), (extent, start, end, step)

    @pytest.mark.parametrize(
        ("start", "end", "step", "expected"),
        [
            (2, HIGHEST, -1, []),
            (2, 2**31 - 1, -1, []),
            (-9, LOWEST, -1, [1]),
            (0, 4, HIGHEST, [1]),
            (HIGHEST, LOWEST, LOWEST, [4]),
        ],
    )
    def test_bounds_and_steps_far_outside(self, kernel, start, end, step, expected):
        got = kernel("tensor_slice", [1, 2, 3, 4], starts=[start], ends=[end], steps=[step])
        assert got == expected


@pytest.mark.operator("constant_of_shape")
class TestConstantOfShape:
    def test_it_is_its_value_expanded(self, samples):
        for (extents,), attrs in samples(constant_of_shape):
            expanded = expand.reference(np.array(float(attrs["value"])), extents)
            filled = constant_of_shape.reference(extents, **attrs)
            np.testing.assert_array_equal(filled, expanded, strict=True)

    @pytest.mark.parametrize(
        ("value", "dtype", "expected"),
        [
            (2**53 + 1, "int64", 2**53 + 1),
            (-(2.0**63), "int64", LOWEST),
            (0.1, "float64", 0.1),
            (10**20, "float64", 1e20),
            (1 + 2**-11 + 2**-40, "float16", 1 + 2**-10),  # Through float32 it would come to 1.
            (1e6, "float16", np.inf),
            (-np.inf, "float32", -np.inf),
        ],
    )
    def test_the_value_is_rounded_once(self, value, dtype, expected):
        fill = opconform.torch_function("constant_of_shape")
        assert fill(int64([]), value=value, dtype=dtype).item() == expected
        with np.errstate(over="ignore"):
            filled = constant_of_shape.reference(np.zeros(0, int), value=value, dtype=dtype)
        assert filled.item() == expected


@pytest.mark.operator("shape")
class TestShape:
    def test_it_undoes_constant_of_shape(self, samples):
        for (extents,), attrs in samples(constant_of_shape):
            filled = constant_of_shape.reference(extents, **attrs)
            np.testing.assert_array_equal(shape.reference(filled), extents, strict=True)

    def test_an_extent_past_32_bits(self, kernel):
        import torch

        assert kernel("shape", torch.empty(0, 2**32 + 1)) == [0, 2**32 + 1]
