import numpy as np
import pytest

import opconform
from ops_ref.instance_norm import instance_norm

test_conformance = opconform.suite("instance_norm")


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
