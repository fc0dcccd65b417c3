"""The machine's GPUs and the state of CUDA, found without starting it in this process."""

import ctypes
import os
import shutil
import subprocess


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
