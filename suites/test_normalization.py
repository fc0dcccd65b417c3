import numpy as np
import pytest

import opconform
from ops_ref.instance_norm import instance_norm
from ops_ref.rms_norm import rms_norm

test_conformance = opconform.suite("instance_norm", "rms_norm")


@pytest.mark.operator("instance_norm")
class TestInstanceNorm:
    def test_each_channel_gets_the_bias_as_mean_and_the_weight_as_deviation(self):
        image = np.random.default_rng(0).normal(5, 3, (2, 3, 4, 5))
        weight, bias = np.array([1, 2, 3.0]), np.array([-1, 0, 4.0])
        output = instance_norm.reference(image, weight, bias, eps=1e-30)
        np.testing.assert_allclose(output.mean(axis=(2, 3)), [bias] * 2, atol=1e-12)
        np.testing.assert_allclose(output.std(axis=(2, 3)), [weight] * 2)

    def test_a_channels_last_cotangent(self, torch):
        image = torch.tensor([0, 1, 3, 7, 2, 4, 5, 9.0]).reshape(1, 2, 2, 2).requires_grad_()
        cotangent = torch.zeros(1, 2, 2, 2).contiguous(memory_format=torch.channels_last)
        cotangent[0, 0, 0, 1] = 1
        output = opconform.torch_function("instance_norm")(image, torch.ones(2), torch.zeros(2))
        output.backward(cotangent)
        expected = [-0.1557, 0.2400, -0.0876, 0.0032]
        np.testing.assert_allclose(image.grad[0, 0].flatten(), expected, atol=1e-4)


@pytest.mark.operator("rms_norm")
class TestRmsNorm:
    def test_each_row_has_a_mean_square_of_one_whatever_its_scale(self):
        rows = np.random.default_rng(0).normal(1, 2, (3, 5)) * [[1e-9], [1], [1e9]]
        output, _ = rms_norm.reference(rows, np.zeros(5), eps=0.0, weight_offset=1.0)
        np.testing.assert_allclose(np.square(output).mean(axis=1), 1)

    def test_the_residual_is_added_first_and_eps_goes_under_the_root(self, kernel):
        output, total = kernel("rms_norm", [1, 1], [1, 2], [2, 3], eps=3.5, weight_offset=1.0)
        assert (output, total) == ([1.5, 3], [3, 4])

    @pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
    def test_a_kernel_may_round_the_sum_before_it_normalizes(self, dtype):
        def rounding_first(input, weight, residual, *, eps, weight_offset):
            total = input.clone() if residual is None else input + residual
            h = total.float()
            normalized = h * (h.square().mean(-1, keepdim=True) + eps).rsqrt()
            return (normalized * (weight.float() + weight_offset)).to(input.dtype), total

        options = {"dtypes": [dtype], "checks": ["gradients"], "effort": 0.2}
        report = opconform.check("rms_norm", rounding_first, **options)
        assert report, report
