"""Times our kernels beside torch's and torchvision's, on float32 inputs of the sizes in models.

Both sides are called through torch, as a model would call them, and take turns within one run.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torchvision

import opconform

LEAST_REPEATS, MOST_REPEATS = 3, 101
# Both sides must compute the same thing. This is no test of conformance: opconform is.
AGREEMENT = 1e-2

Call = Callable[[], Any]


@dataclass(frozen=True)
class Workload:
    description: str
    inputs: list[torch.Tensor]  # Those that require a gradient get one in the backward pass.
    baseline: Callable[..., torch.Tensor]
    attrs: dict[str, Any] = field(default_factory=dict)


def learned(*shape: int) -> torch.Tensor:
    return torch.randn(shape, requires_grad=True)


def boxes(count: int, smallest: float, largest: float) -> torch.Tensor:
    """Within an image of 1216 by 800, with sides that are even on a logarithmic scale."""
    sides = smallest * (largest / smallest) ** torch.rand(count, 2)
    corners = torch.rand(count, 2) * (torch.tensor([1216, 800]) - sides)
    return torch.cat([corners, corners + sides], dim=1)


def regions(pool: Callable[..., torch.Tensor], **attrs: Any) -> Workload:
    # Whole coordinates on the map, and extents below 57, on which torchvision's bins are exact.
    rois = torch.nn.functional.pad((boxes(512, 16, 200) / 4).round() * 4, (1, 0))
    return Workload(
        "1x256x200x304, 512 regions to 7x7",
        [learned(1, 256, 200, 304), rois],
        lambda input, rois: pool(input, rois, 7, 0.25, **attrs),
        {"output_height": 7, "output_width": 7, "spatial_scale": 0.25, **attrs},
    )


def roi_align() -> Workload:
    return regions(torchvision.ops.roi_align, sampling_ratio=2, aligned=True)


def roi_pool() -> Workload:
    return regions(torchvision.ops.roi_pool)


def nms() -> Workload:
    return Workload(
        "5,000 boxes",
        [boxes(5000, 32, 400), torch.randperm(5000) / 5000],
        lambda boxes, scores: torchvision.ops.nms(boxes, scores, 0.5),
        {"iou_threshold": 0.5},
    )


def modulated_deform_conv2d() -> Workload:
    shapes = [(2, 64, 64, 64), (2, 18, 64, 64), (2, 9, 64, 64), (64, 64, 3, 3), (64,)]
    return Workload(
        "2x64x64x64, 64 filters of 3x3",
        [learned(*shape) for shape in shapes],
        lambda input, offset, mask, weight, bias: torchvision.ops.deform_conv2d(
            input, offset, weight, bias, padding=1, mask=mask
        ),
        {"padding": [1, 1]},
    )


def grid_sample() -> Workload:
    shape = [2, 64, 200, 304]
    grid = torch.nn.functional.affine_grid(torch.eye(2, 3).repeat(2, 1, 1), shape, False)
    return Workload(
        "2x64x200x304, warped by a few pixels",
        [learned(*shape), (grid + 0.02 * torch.randn_like(grid)).requires_grad_()],
        lambda input, grid: torch.nn.functional.grid_sample(input, grid, align_corners=False),
    )


def instance_norm() -> Workload:
    return Workload(
        "1x256x200x304",
        [learned(1, 256, 200, 304), learned(256), learned(256)],
        lambda input, weight, bias: torch.nn.functional.instance_norm(
            input, weight=weight, bias=bias
        ),
    )


def rms_norm() -> Workload:
    return Workload(
        "4,096x4,096",
        [learned(4096, 4096), learned(4096)],
        lambda input, weight: torch.nn.functional.rms_norm(input, [4096], weight, 1e-6),
    )


def rotary_embedding() -> Workload:
    def baseline(input: Any, cos: Any, sin: Any, positions: Any) -> Any:
        (a, b), c, s = input.chunk(2, -1), cos[positions][:, None], sin[positions][:, None]
        return torch.cat([c * a - s * b, s * a + c * b], -1)

    angles = torch.rand(1024, 32)
    return Workload(
        "8 heads of 64 by 1,024 tokens",
        [learned(1, 8, 1024, 64), angles.cos(), angles.sin(), torch.arange(1024)[None]],
        baseline,
    )


def attention() -> Workload:
    return Workload(
        "8 heads of 64 by 1,024 tokens",
        [learned(1, 8, 1024, 64) for _ in range(3)],
        torch.nn.functional.scaled_dot_product_attention,
    )


def cross_entropy() -> Workload:
    return Workload(
        "512x32,000 classes",
        [learned(512, 32_000), torch.randint(32_000, [512])],
        torch.nn.functional.cross_entropy,
    )


def quantize_linear() -> Workload:
    def baseline(input: Any, scale: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):  # It is deprecated.
            return torch.quantize_per_tensor(input, scale.item(), 0, torch.qint8).int_repr()

    inputs = [torch.randn(4096, 4096), torch.full((1, 1), 0.05)]
    return Workload("4,096x4,096 to int8, one scale", inputs, baseline, {"block": [0, 0]})


def dequantize_linear() -> Workload:
    return Workload(
        "4,096x4,096 from int8, a scale for each row",
        [torch.randint(-128, 128, (4096, 4096), dtype=torch.int8), learned(4096, 1)],
        torch.mul,
        {"block": [1, 0]},
    )


# Each family has a target for the geometric mean of its ratios, and one for the largest.
FAMILIES = {
    "detection": (
        (roi_align, roi_pool, nms, modulated_deform_conv2d, grid_sample, instance_norm),
        1,
        2,
    ),
    "transformer": (
        (rms_norm, rotary_embedding, attention, cross_entropy, quantize_linear, dequantize_linear),
        1.5,
        4,
    ),
}
WORKLOADS = {make.__name__: make for makers, _, _ in FAMILIES.values() for make in makers}


def passes(name: str, workload: Workload, device: str) -> Iterator[tuple[str, list[Call]]]:
    """Each pass by name, with our call and the baseline's."""
    inputs = [x.detach().to(device).requires_grad_(x.requires_grad) for x in workload.inputs]
    kernel = opconform.torch_function(name)

    def ours() -> torch.Tensor:
        result = kernel(*inputs, **workload.attrs)
        # A baseline has one output: for nms the indices, and otherwise the first.
        return result[name == "nms"] if isinstance(result, tuple) else result

    forwards = [ours, lambda: workload.baseline(*inputs)]
    yield "forward", forwards
    if leaves := [x for x in inputs if x.requires_grad]:
        outputs = [forward() for forward in forwards]
        cotangent = torch.randn_like(outputs[0])
        yield (
            "backward",
            [
                lambda output=output: torch.autograd.grad(
                    output, leaves, cotangent, retain_graph=True
                )
                for output in outputs
            ],
        )


def agree(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, tuple):
        return all(map(agree, ours, theirs))
    if ours.shape != theirs.shape:
        return False
    return bool((ours.double() - theirs).norm() <= AGREEMENT * theirs.double().norm())


def milliseconds(call: Call, device: str) -> float:
    if device == "cpu":
        began = time.perf_counter()
        call()
        return (time.perf_counter() - began) * 1e3
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def medians(calls: list[Call], device: str, seconds: float) -> list[float]:
    rounds: list[list[float]] = []
    deadline = time.monotonic() + seconds
    while len(rounds) < (MOST_REPEATS if time.monotonic() < deadline else LEAST_REPEATS):
        rounds.append([milliseconds(call, device) for call in calls])
    return [statistics.median(times) for times in zip(*rounds)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help=f"default: {', '.join(WORKLOADS)}")
    parser.add_argument(
        "--threads", type=int, default=torch.get_num_threads(), help="for both sides"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each pass")
    options = parser.parse_args()
    if unknown := set(options.operators) - set(WORKLOADS):
        parser.error(f"there is no benchmark of {', '.join(sorted(unknown))}")
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA GPU")
    return options


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    where = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    print(f"torch {torch.__version__}, torchvision {torchvision.__version__}, {where}, ", end="")
    print(f"threads: {options.threads}")
    print(f"{'operator':24} {'pass':9} {'ours, ms':>9} {'theirs, ms':>11} {'ratio':>6}  input")
    ratios: dict[str, list[float]] = defaultdict(list)
    for name in options.operators or WORKLOADS:
        torch.manual_seed(0)
        workload = WORKLOADS[name]()
        for direction, calls in passes(name, workload, options.device):
            if not agree(*(call() for call in calls)):  # This warms both up, too.
                sys.exit(f"{name}, {direction}: the two sides give different results")
            ours, theirs = medians(calls, options.device, options.seconds)
            ratios[name].append(ours / theirs)
            figures = f"{ours:9.2f} {theirs:11.2f} {ours / theirs:6.2f}"
            print(f"{name:24} {direction:9} {figures}  {workload.description}", flush=True)
    for family, (makers, mean_target, worst_target) in FAMILIES.items():
        if found := [ratio for make in makers for ratio in ratios[make.__name__]]:
            mean = f"geometric mean {statistics.geometric_mean(found):.2f} (target {mean_target})"
            print(f"{family}: {mean}, largest ratio {max(found):.2f} (target {worst_target})")


if __name__ == "__main__":
    main()
