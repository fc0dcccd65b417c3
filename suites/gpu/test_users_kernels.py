"""What users do on a GPU. Each runs in a new process, since CUDA cannot be stopped once started."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "program",
    [
        "triton_kernel_that_has_already_run",
        "asking_for_cuda_first",
        "illegal_access_spares_the_caller",
        "small_overrun",
        "wrong_stream",
        "tf32_only_where_declared",
        "reference_written_for_the_gpu",
        "operator_registered_by_the_caller",
        "model_then_kernel",
    ],
)
def test_program(program, tmp_path):
    script = Path(__file__).with_name("users_kernels.py")
    subprocess.run([sys.executable, script, program], cwd=tmp_path, check=True)


@pytest.mark.parametrize("line", ["torch.cuda.is_available()", "torch.ones(1, device='cuda')"])
def test_a_test_module_may_use_cuda_as_it_is_collected(line, tmp_path):
    source = f"import opconform, torch\n{line}\ntest_ops = opconform.suite('nms')\n"
    (tmp_path / "test_ops.py").write_text(source)
    options = ["--conform-backend=torch_cuda", "--conform-require=torch_cuda"]
    options += ["--conform-check=golden", "--conform-dtype=float32"]
    subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, check=True)
