"""TensorRT's lean registry loads real plugin libraries without a GPU."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

LIBS = importlib.util.find_spec("tensorrt_lean_libs")
pytestmark = pytest.mark.skipif(not LIBS, reason="tensorrt-lean-cu13-libs is not installed")
SCRIPT = """
import sys
from pathlib import Path
import tensorrt_lean_libs
import opconform._backends.tensorrt as package
package.MODULE = "tensorrt_lean_bindings"
from opconform._backends.tensorrt.libraries import load_plugins, trt
load_plugins(Path(sys.argv[1]), *sys.argv[2:])
print([creator.name for creator in trt.get_plugin_registry().all_creators])
"""


def loading(*arguments):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *arguments], capture_output=True, text=True
    )
    return done.stdout + done.stderr


def test_a_library_that_exports_its_creators():
    assert "ROIAlign_TRT" in loading(
        next(Path(LIBS.origin).parent.glob("libnvinfer_vc_plugin.so*"))
    )


@pytest.mark.slow
def test_the_message_says_what_was_tried(tmp_path):
    source, library = tmp_path / "acme.cpp", tmp_path / "libacme.so"
    source.write_text('#include <cstdio>\nextern "C" int start() { return puts("started"); }')
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", library], check=True)
    assert "by static registration. If it has an init function" in loading(library)
    assert "it exports no function begin" in loading(library, "begin")
    said = loading(library, "start")
    assert "started" in said and "by static registration or its function start" in said
