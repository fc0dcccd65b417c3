import json

import pytest

BACKENDS = ("reference", "torch", "onnxruntime")


@pytest.mark.slow
def test_the_node_tests_of_onnx_replay(cli, tmp_path):
    from onnx_vectors import CONVERTERS, vectors

    made, left_out = vectors()
    assert {vector["op"] for vector in made} == {x.__name__ for x in CONVERTERS.values()}
    assert len(made) > 3 * len(left_out)
    (tmp_path / "onnx.json").write_text(json.dumps(made))
    done = cli("replay", "onnx.json", *(f"--backend={name}" for name in BACKENDS))
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{len(BACKENDS) * len(made)} passed" in done.stdout.splitlines()[-1]
