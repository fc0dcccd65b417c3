"""Offsets that do not fit in 32 bits. These tests need about 18 GB of GPU memory."""

import pytest

import opconform

SHAPE = (33, 64, 1024, 1024)  # The last image begins at element 2^31.


@pytest.fixture
def images(device):
    """Zeros, but for the last image."""
    import torch

    torch.manual_seed(0)
    images = torch.zeros(SHAPE if device == "cuda" else (3, 2, 16, 16), device=device)
    images[-1].uniform_(1, 2)
    return images


def on_roi_align(images):
    rois = images.new_tensor([[len(images) - 1, 1.5, 2.5, 9, 12]])
    return opconform.torch_function("roi_align")(images, rois, output_height=2, output_width=3)


def on_grid_sample(images):
    grid = images.new_tensor([[[[-0.7, 0.1], [0.9, 0.8]]]]).expand(len(images), 1, 2, 2)
    return opconform.torch_function("grid_sample")(images, grid)[-1]


@pytest.mark.parametrize("apply", [on_roi_align, on_grid_sample])
def test_the_last_image_gives_what_it_gives_alone(images, apply):
    import torch

    def results(images):
        output = apply(images.requires_grad_())
        return output, torch.autograd.grad(output, images, output.detach())[0]

    alone, alone_gradient = results(images[-1:].clone())
    output, gradient = results(images)
    assert alone.all() and alone_gradient.any()
    assert torch.equal(output, alone)
    # Atomic additions come in any order.
    torch.testing.assert_close(gradient[-1:], alone_gradient)
    assert not any(image.any() for image in gradient[:-1])
