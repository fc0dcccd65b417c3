"""The CPU time of a passing assert_close, over that of its reference in float64."""

import time

import torch
import torch.nn.functional as F
from torch import randn

import opconform

CALLS = {
    "matmul": (lambda a, b: a @ b, (512, 1024), (1024, 512)),
    "attention": (F.scaled_dot_product_attention, *[(1, 4, 256, 64)] * 3),
    "conv2d": (F.conv2d, (4, 32, 32, 32), (32, 32, 3, 3)),
    "softmax": (lambda x: x.softmax(-1), (256, 4096)),
    "rms_norm": (lambda x, w: w * x * x.square().mean(-1, True).rsqrt(), (256, 4096), (4096,)),
}


def seconds(function, *arguments):
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, (reference, *shapes) in CALLS.items():
        for dtype in (torch.float32, torch.bfloat16):
            inputs = [randn(shape).to(dtype) for shape in shapes]
            own = seconds(opconform.assert_close, reference(*inputs), reference, *inputs)
            plain = seconds(reference, *(x.double() for x in inputs))
            print(f"{name:10} {dtype!s:15} {1000 * own:6.0f} ms {own / plain:5.1f} times")
