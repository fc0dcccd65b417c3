import numpy as np
import pytest

import opconform
from opconform._spec import cast, numpy_dtype
from ops_ref.dequantize_linear import dequantize_linear
from ops_ref.quantize_linear import quantize_linear

test_conformance = opconform.suite("quantize_linear", "dequantize_linear")

each_dtype = pytest.mark.parametrize("dtype", ["int8", "uint8", "float8_e4m3fn", "float8_e5m2"])
ONE = np.ones(1)


def every_code(dtype):
    return np.arange(256, dtype=np.uint8).view(numpy_dtype(dtype))


@pytest.fixture
def both(torch):
    """The results of the reference and of our kernel, as float64."""
    from opconform._spec.torch_arrays import to_torch

    def results(op, *inputs, **attrs):
        ours = opconform.torch_function(op.name)(*map(to_torch, inputs), **attrs)
        return op.reference(*inputs, **attrs).astype(float), ours.double().numpy()

    return results


@pytest.mark.operator("quantize_linear")
class TestQuantizeLinear:
    def test_halves_go_to_even_before_the_zero_point_is_added(self, both):
        inputs = np.array([1, 3, 5, -1, -9, 999.0]), 2 * ONE, np.uint8([3])
        for result in both(quantize_linear, *inputs, block=[0], dtype="uint8"):
            assert result.tolist() == [3, 5, 5, 3, 0, 255]

    def test_a_short_last_block_has_its_own_scale(self, both):
        inputs = np.full((3, 5), 8.0), np.array([[1, 2], [4, 8.0]])
        for result in both(quantize_linear, *inputs, block=[2, 4], dtype="int8"):
            assert result.tolist() == [[8, 8, 8, 8, 4], [8, 8, 8, 8, 4], [2, 2, 2, 2, 1]]

    @each_dtype
    @pytest.mark.parametrize("real", [np.float32, np.float64])
    def test_each_number_stays_and_each_tie_goes_to_the_even_code(self, both, dtype, real):
        numbers = np.unique(every_code(dtype).astype(real))
        numbers = numbers[np.isfinite(numbers)]
        low, high = numbers[:-1], numbers[1:]
        ties = (low + high) / 2
        even = np.where(cast(low, dtype).view(np.uint8) % 2, high, low)
        given = [
            numbers,
            np.nextafter(ties, low),
            ties,
            np.nextafter(ties, high),
            real([-1e30, 1e30]),
        ]
        expected = np.concatenate([numbers, low, even, high, numbers[[0, -1]]])
        for result in both(
            quantize_linear, np.concatenate(given), ONE.astype(real), block=[0], dtype=dtype
        ):
            np.testing.assert_array_equal(result, expected)


@pytest.mark.operator("dequantize_linear")
class TestDequantizeLinear:
    @each_dtype
    def test_every_code_has_its_value(self, both, dtype):
        for result in both(dequantize_linear, every_code(dtype), ONE / 4, block=[0]):
            np.testing.assert_array_equal(result, every_code(dtype).astype(float) / 4)

    def test_the_zero_point_is_taken_off_in_more_than_8_bits(self, both):
        inputs = np.int8([-128, 127]), np.array([1, 2.0]), np.int8([127, -128])
        for result in both(dequantize_linear, *inputs, block=[1]):
            assert result.tolist() == [-255, 510]

    def test_quantizing_undoes_it(self, samples):
        for (input, *grid), attrs in samples(dequantize_linear):
            values = dequantize_linear.reference(input, *grid, **attrs)
            again = quantize_linear.reference(values, *grid, **attrs, dtype=input.dtype.name)
            np.testing.assert_array_equal(again, input.astype(float))
