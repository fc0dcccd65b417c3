"""The machine's GPUs and the state of CUDA, found without starting it in this process."""

import ctypes
import os
import re
import shutil
import subprocess

NO_DRIVER = "driver version is insufficient"
# As torch, Triton, CuPy, ONNX Runtime, TensorRT and the CUDA runtime itself word it.
_CUDA_ERROR = re.compile(
    r"CUDA[ _](error|failure)|cudaError|\[CUDA\]|Cuda Runtime|CU(BLAS|DNN)_STATUS_EXECUTION"
    r"|illegal (memory access|instruction)|misaligned address|unspecified launch failure",
    re.IGNORECASE,
)


def query_gpus(field: str) -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True)
    return [] if done.returncode else done.stdout.splitlines()


def claim_gpu(worker_number: int) -> None:
    """Where there are several GPUs, leaves this process one of them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = query_gpus("uuid") if listed is None else listed.split(",")
    if len(gpus) > 1:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[worker_number % len(gpus)]


def cuda_is_started() -> bool:
    """If so, a fork of this process cannot use it. Even `torch.cuda.is_available()` starts it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def keep_cuda_unstarted() -> None:
    """Makes `torch.cuda.is_available()`, which many imports call, leave the driver alone."""
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")


def is_cuda_error(message: str) -> bool:
    """After one of these, every later use of CUDA in that process may fail too."""
    # TensorRT also logs one where there is no GPU to fail.
    return any(_CUDA_ERROR.search(x) and NO_DRIVER not in x for x in message.splitlines())
