"""The machine's GPUs, found without starting CUDA in this process."""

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
