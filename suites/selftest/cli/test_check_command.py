"""opconform check, on files in KernelBench's form and on functions."""

import json
from pathlib import Path

import pytest

import opconform

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_tmp_path")]
MODEL = """
import torch
from torch import nn
{before}
class {name}(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        return {body}

rows, width = {rows}, 128
def get_inputs(): return [torch.randn(rows, width)]
def get_init_inputs(): return [width]
"""
RIGHT = "torch.tanh(self.norm(x))"
CANDIDATES = {
    "right": ("print('{')", "nn.functional.layer_norm(x, x.shape[-1:], *self.parameters()).tanh()"),
    "patches_torch": ("torch.tanh = torch.zeros_like", "torch.zeros_like(x)"),
    "caches": ("kept = {}", f"kept.setdefault(x.shape, {RIGHT})"),
    "returns_its_input": ("", "x"),
    "ignores_its_parameters": ("", "nn.functional.layer_norm(x, x.shape[-1:]).tanh()"),
    "exits": ("import os; os._exit(0)", RIGHT),
}


def write(path, body, before="", name="ModelNew", rows=4):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(MODEL.format(before=before, name=name, body=body, rows=rows))


def test_a_folder_of_candidates_for_a_problem_of_gigabytes(cli, read_results):
    write("problem.py", RIGHT, name="Model", rows=2**24)
    for name, (before, body) in CANDIDATES.items():
        write(f"tries/{name}.py", body, before)
    options = "--json", "--effort=0.02", "--report=out", "--check=values", "--check=reuse"
    done = cli("check", "problem.py", "tries", *options)
    lines = {Path(x["candidate"]).stem: x for x in map(json.loads, done.stdout.splitlines())}
    due = {name: "passed" if name == "right" else "failed" for name in CANDIDATES}
    assert ({name: x["status"] for name, x in lines.items()}, done.returncode) == (due, 1), (
        done.stderr
    )
    assert "the full size was not judged" in lines["right"]["shortfalls"][0]
    assert len({x["op"] for x in read_results(Path("out"))}) == len(CANDIDATES)


def test_functions_with_saved_calls(cli, torch):
    with opconform.capture(torch.softmax) as calls:
        torch.softmax(torch.randn(3, 5), -1)
    calls.save("calls")
    Path("mine.py").write_text("def softmax(x, dim):\n    return x.softmax(dim)\n")
    sides = "check", "torch:softmax", "mine:softmax", "--effort=0.02"
    assert cli(*sides, "--examples=calls", "--gradients").returncode == 0
    done = cli(*sides)
    assert (done.returncode, "needs --examples" in done.stderr) == (2, True)
