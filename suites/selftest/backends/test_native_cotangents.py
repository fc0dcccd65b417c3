"""The cotangents of later outputs reach a native kernel through every bridge."""

import subprocess
import sys
from pathlib import Path

import pytest

import opconform
from opconform import Implementation, Input, NativeLibrary, Operator, Output
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import Settings
from opconform._spec import Registry


def powers(name, grad):
    return Operator(
        name,
        inputs=[Input("x", grad=True)],
        outputs=[Output("square"), Output("cube", grad=grad)],
        reference=lambda x: (x**2, x**3),
        generator=opconform.signature({"x": "length"}),
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_declared_output_is_checked_and_another_is_told_of(tmp_path, torch):
    from opconform._backends.torch.library import native_function

    tools = Path(sys.executable).parent
    package = subprocess.check_output([tools / "opconform", "cmake-dir"], text=True).strip()
    source = Path(__file__).parent / "two_outputs"
    configure = ["-S", source, "-B", tmp_path, f"-Dopconform_DIR={package}", "-DOPCONFORM_CUDA=OFF"]
    for arguments in (configure, ["--build", tmp_path]):
        subprocess.run([tools / "cmake", *arguments], check=True, capture_output=True)
    library = NativeLibrary(tmp_path / "libpowers.so")
    ops = [
        powers("right_powers", True),
        powers("wrong_powers", True),
        powers("undeclared_powers", None),
    ]
    backends = [load_registry().backend(name) for name in ("torch", "onnxruntime", "ncnn")]
    kernels = [Implementation("native", op.name, library) for op in ops]

    settings = Settings(count=10, shrink=False, failure_folder=tmp_path)
    with Session(Registry().add(*ops, *backends, *kernels), settings) as session:
        for backend in backends:
            right, wrong, undeclared = (
                session.result(op, backend, "float32", "gradients") for op in ops
            )
            if backend.name == "ncnn" and right.status == "unavailable":
                continue
            assert (right.status, right.message) == ("passed", "")
            assert wrong.failure.verdict.wrong_tensor == "grad_x"
            assert undeclared.status == "passed"
            assert "cube" in " ".join(undeclared.coverage.shortfalls())

    square, cube = native_function(ops[2], library)(torch.ones(2, requires_grad=True))
    assert square.requires_grad and not cube.requires_grad
