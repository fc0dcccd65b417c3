import json
from pathlib import Path

import numpy as np
import pytest

import opconform
from ops_ref.deform_conv import deform_conv2d, modulated_deform_conv2d
from ops_ref.grid_sample import grid_sample

test_conformance = opconform.suite("grid_sample", "deform_conv2d", "modulated_deform_conv2d")


@pytest.mark.operator("grid_sample")
class TestGridSample:
    def test_the_identity_grid_gives_the_input(self, samples):
        for (image, _), attrs in samples(grid_sample):
            h, w = image.shape[2:]
            ends = [1 if attrs["align_corners"] else 1 - 1 / extent for extent in (w, h)]
            axes = np.meshgrid(*(np.linspace(-end, end, n) for end, n in zip(ends, (w, h))))
            grid = np.broadcast_to(np.stack(axes, axis=-1), (len(image), h, w, 2))
            output = grid_sample.reference(image, grid, **attrs)
            np.testing.assert_allclose(output, image, atol=1e-12 * np.abs(image).max())

    def test_reflection_has_period_four(self, samples):
        for (image, grid), attrs in samples(grid_sample):
            attrs |= {"mode": "bilinear", "padding_mode": "reflection"}
            outputs = [grid_sample.reference(image, g, **attrs) for g in (grid, grid + 4, 2 - grid)]
            np.testing.assert_allclose(outputs[1:], outputs[:2], atol=1e-11 * np.abs(image).max())

    def test_reflection_far_from_the_map(self, kernel):
        image = [[[[1, 2, 4, 8]] * 2]]
        assert kernel("grid_sample", image, [[[[4, 0]]]], padding_mode="reflection") == [[[[3]]]]

    def test_a_reflected_half_goes_to_the_even_pixel(self, kernel):
        attrs = {"mode": "nearest", "padding_mode": "reflection"}
        assert kernel("grid_sample", [[[[1, 2]]]], [[[[2, 0]]]], **attrs) == [[[[1]]]]


@pytest.mark.operator("deform_conv2d")
class TestDeformConv2d:
    def test_zero_offsets_give_a_convolution(self, samples, torch):
        for (image, offset, weight), attrs in samples(deform_conv2d):
            if max(attrs["stride"]) > 2**31:
                attrs["stride"] = [1000, attrs["stride"][1]]
            steps = [attrs[name] for name in ("stride", "padding", "dilation", "groups")]
            expected = torch.conv2d(torch.tensor(image), torch.tensor(weight), None, *steps)
            output = deform_conv2d.reference(image, 0 * offset, weight, **attrs)
            np.testing.assert_allclose(output, expected, atol=1e-10 * np.abs(image).max())

    def test_a_tap_exactly_at_minus_one_has_no_offset_gradient(self, torch):
        one, offset = (
            torch.ones(1, 1, 1, 1),
            torch.tensor([[[[-1.0]], [[0.0]]]], requires_grad=True),
        )
        opconform.torch_function("deform_conv2d")(one, offset, one).backward()
        assert offset.grad.flatten().tolist() == [0, 0]

    @pytest.mark.parametrize(
        ("dtype", "atol"), [("float64", 1e-5), ("float32", 1e-5), ("float16", 5e-3)]
    )
    def test_offsets_from_a_convolution_give_the_published_results(self, torch, dtype, atol):
        dtype = getattr(torch, dtype)
        chain = json.loads((Path(__file__).parent / "data" / "deform_chain.json").read_text())
        leaves = {
            name: torch.tensor(values, dtype=dtype, requires_grad=True)
            for name, values in chain["inputs"].items()
        }
        offset = torch.conv2d(leaves["input"], leaves["offset_weight"], leaves["offset_bias"])
        output = opconform.torch_function("deform_conv2d")(
            leaves["input"], offset, leaves["weight"]
        )
        output.backward(torch.tensor(chain["cotangent"], dtype=dtype))
        results = {"output": output, **{f"grad_{name}": leaf.grad for name, leaf in leaves.items()}}
        assert results.keys() == chain["results"].keys()
        for name, result in results.items():
            got = result.detach().double()
            np.testing.assert_allclose(got, chain["results"][name], rtol=0, atol=atol, err_msg=name)


@pytest.mark.operator("modulated_deform_conv2d")
def test_a_constant_mask_scales_the_plain_result(samples):
    for (image, offset, mask, weight, bias), attrs in samples(modulated_deform_conv2d):
        expected = -2 * deform_conv2d.reference(image, offset, weight, **attrs)
        expected += 0 if bias is None else bias[:, None, None]
        output = modulated_deform_conv2d.reference(
            image, offset, 0 * mask - 2, weight, bias, **attrs
        )
        np.testing.assert_allclose(output, expected, atol=1e-12 * np.abs(expected).max())
