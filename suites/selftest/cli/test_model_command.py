"""opconform model, on files as users have them."""

import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from opconform import UsageError

TEXT = """<ir_version: 8, opset_import: ["": 17]>
    lookup (int64[batch, words] ids, float[batch, words, 2] x) => (float[batch, words, 2] y) {
        rows = Gather(table, ids)
        [join] sum = Add(rows, x)
        y = Tanh(sum)
    }"""
INPUTS = {"x": np.ones((1, 3, 2), np.float32), "ids": np.array([[4, 0, 2]])}
TABLE = np.arange(10, dtype=np.float32).reshape(5, 2) / 7 - 1


@pytest.fixture(autouse=True)
def models(in_tmp_path):
    import onnx

    for name, text in {"right": TEXT, "wrong": TEXT.replace("Add", "Sub")}.items():
        model = onnx.parser.parse_model(text)
        model.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
        external = {"save_as_external_data": True, "size_threshold": 0, "location": f"{name}.data"}
        onnx.save(model, f"{name}.onnx", **external)


def check(file="right.onnx", inputs=None, dims=()):
    from opconform._api.model_files import check_model_file

    return check_model_file(Path(file), inputs and Path(inputs), dims, 0, {})


@pytest.mark.slow
def test_a_wrong_node_is_named_reported_and_replayed(cli, read_results, tmp_path):
    done = cli("model", "wrong.onnx", "--reference=right.onnx", "--dim=words=7", "--report=out")
    assert done.returncode == 1
    assert "ids [2, 7]" in done.stdout
    (result,) = read_results(tmp_path / "out")
    assert result["failure"]["node"] == "join"
    assert 'class="named"' in Path("out/report.html").read_text()
    done = cli(*re.search(r"opconform (replay \S+node-.*)", done.stdout)[1].split())
    assert (done.returncode, "sum[" in done.stdout) == (1, True)
    assert cli("replay", "out/failures").returncode == 1


def test_inputs_come_from_each_kind_of_file():
    np.savez("named.npz", **INPUTS)
    np.savez_compressed("ordered.npz", INPUTS["ids"], INPUTS["x"])
    save_file(INPUTS, "named.safetensors")
    for file in (None, "named.npz", "ordered.npz", "named.safetensors"):
        assert check(inputs=file).ok


def test_the_outputs_of_a_test_folder_are_expected():
    import onnx

    folder = Path("sets/test_data_set_0")
    folder.mkdir(parents=True)
    y = np.tanh(TABLE[INPUTS["ids"]] + 1)
    for name, x in {"input_0": INPUTS["ids"], "input_1": INPUTS["x"], "output_0": y}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(x), folder / f"{name}.pb")
    assert check(inputs="sets").ok
    assert check("wrong.onnx", "sets").failures


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": np.ones((1, 3, 2))}, "float64"),
        ({"x": np.ones((1, 3, 5), np.float32)}, r"\[1, 3, 5\]"),
        ({"more": np.ones(1)}, "one tensor for each"),
        ({"ids": np.array([[9, 0, 2]])}, "Gather"),
        ({"x": np.array([print])}, "inputs.npz"),
    ],
)
def test_inputs_that_do_not_fit(change, words):
    np.savez("inputs.npz", **INPUTS | change)
    with pytest.raises(UsageError, match=words):
        check(inputs="inputs.npz")


@pytest.mark.parametrize("file", ["right.onnx", "right.data", "inputs.npz"])
@pytest.mark.parametrize("kept", [0, 0.5, None])
def test_a_file_that_is_cut_short_or_missing(file, kept):
    np.savez("inputs.npz", **INPUTS)
    whole = Path(file).read_bytes()
    Path(file).unlink()
    if kept is not None:
        Path(file).write_bytes(whole[: int(len(whole) * kept)])
    with pytest.raises(UsageError, match=r"cannot read the ONNX model|inputs\.npz"):
        check(inputs="inputs.npz")


def test_an_oversized_model_is_refused_unread():
    import onnx

    model = onnx.load("right.onnx", load_external_data=False)
    model.graph.initializer[0].dims[0] = 2**31
    Path("large.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(UsageError, match="OPCONFORM_MAX_ELEMENTS"):
        check("large.onnx")


@pytest.mark.parametrize(
    ("dim", "words"), [("word=3", "Did you mean words"), ("words", "like"), ("words=999999999", "")]
)
def test_a_bad_extent(dim, words):
    with pytest.raises(UsageError, match=words or "OPCONFORM_MAX_ELEMENTS"):
        check(dims=[dim])
