"""The dtype table agrees with each library, and a new dtype is one more row."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opconform._spec import dtypes

ROOT = Path(__file__).parents[3]
ABI = runpy.run_path(str(ROOT / "scripts/generate_abi.py"))


@pytest.mark.parametrize("row", dtypes.TABLE, ids=lambda row: row.name)
def test_a_row_is_right(row, torch):
    import onnx
    import safetensors.numpy

    from opconform._spec.torch_arrays import to_numpy, to_torch

    array = dtypes.cast([1, 0], row.name)
    assert (array.dtype.name, array.itemsize) == (row.name, row.size)
    assert onnx.helper.np_dtype_to_tensor_dtype(array.dtype) == row.onnx
    assert (
        safetensors.deserialize(safetensors.numpy.save({"x": array}))[0][1]["dtype"] == row.stored
    )
    tensor = to_torch(array)
    assert (tensor.dtype, tensor.is_floating_point()) == (getattr(torch, row.name), row.is_float)
    np.testing.assert_array_equal(to_numpy(tensor), array, strict=True)


def test_the_c_header_has_the_table():
    header = ABI["HEADER"].read_text()
    assert ABI["with_table"](header) == header, "run scripts/generate_abi.py"


NEW_ROWS = """
    Dtype("uint16", False, 2, "numpy", 4, "U16", None),
"""
# Adds the rows to a process, as if the table's file had been edited.
WITH_ROWS = f"""
import runpy, sys
from importlib.machinery import SourceFileLoader as Loader

def get_code(self, name, usual=Loader.get_code):
    if name != "opconform._spec.dtypes":
        return usual(self, name)
    source = self.get_source(name).replace("TABLE = (", "TABLE = (" + {NEW_ROWS!r})
    return compile(source, name, "exec")

Loader.get_code = get_code
"""
KERNEL = """
#include "opconform/kernel.hpp"
using namespace opconform;
template <> constexpr int32_t opconform::dtype_of<uint16_t> = OPCONFORM_UINT16;
template <> constexpr int32_t opconform::dtype_of<bool> = OPCONFORM_BOOL;

static void pick(Call& call) {
  const Tensor x = call.input(0, "x", 1, OPCONFORM_UINT16);
  const auto* values = call.read<uint16_t>(x);
  const auto* other = call.has_input(1) ? call.read<uint16_t>(call.input(1, "other")) : nullptr;
  const bool* keep = call.read<bool>(call.input(2, "keep", 1, OPCONFORM_BOOL));
  auto* out = call.write<uint16_t>(call.output(x.axes()));
  call.parallel(x.size(), [=](Index i) { out[i] = keep[i] ? values[i] : other ? other[i] : 0; });
}
static const Registration registration("pick", pick);
"""
PLUGIN = """
import numpy as np, opconform
from opconform import Implementation, Input, Output

def generator(draw):
    shape = draw.shape(n=9, empty=["n"])
    other = None if draw.corner("no_other") else draw.tensor(*shape)
    return {"x": draw.tensor(*shape), "other": other, "keep": draw.rng.random(shape) < 0.5}

class Older(opconform.Adapter):
    pass

pick = opconform.Operator(
    "pick",
    inputs=[Input("x"), Input("other", optional=True), Input("keep", dtype="bool")],
    outputs=[Output("output", copied=True)],
    reference=lambda x, other, keep: np.where(keep, x, 0 if other is None else other),
    generator=generator,
    dtypes=["uint16"],
    golden="golden",
)
opconform.register(
    pick,
    Implementation("native", "pick", opconform.NativeLibrary("libpick.so")),
    opconform.Backend("older", Older(), ["native"]),
)
older = opconform.Operator("older", inputs=[Input("x")], reference=abs, generator=abs)
assert "uint16" not in older.dtypes
"""


@pytest.mark.slow
def test_a_new_dtype_is_one_row_and_the_kernels_that_want_it(tmp_path):
    """The empty bool mask is a real input here, and `other` before it may be absent."""

    def python(code):
        command = [sys.executable, "-c", WITH_ROWS + code]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def opconform(arguments):
        python(f"sys.argv[1:] = {arguments.split()}; runpy.run_module('opconform')")

    for folder in ("scripts", "native/include", "native/src"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    python("runpy.run_path('scripts/generate_abi.py', run_name='__main__')")
    (tmp_path / "native/src/pick.cpp").write_text(KERNEL)
    (tmp_path / "mine.py").write_text(PLUGIN)
    compiler = ["c++", "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-Inative/include"]
    sources = (tmp_path / "native/src").glob("*.cpp")
    subprocess.run([*compiler, *sources, "-o", "libpick.so"], cwd=tmp_path, check=True)

    opconform("golden update pick --plugin=mine")
    opconform(
        "run pick --plugin=mine --profile=quick --report=out --require=torch "
        "--require=onnxruntime --check=values --check=golden --check=memory --check=layouts"
    )
    results = json.loads((tmp_path / "out/report.json").read_text())["results"]
    statuses = {(result["backend"], result["status"]) for result in results}
    assert statuses >= {("torch", "passed"), ("onnxruntime", "passed"), ("older", "unsupported")}
    values = next(r for r in results if (r["backend"], r["check"]) == ("onnxruntime", "values"))
    assert {"empty_n", "no_other"} <= values["corners"].keys()
