"""Golden files and JSON vectors: whole round trips, and clear errors that name the file."""

import contextlib
import copy
import dataclasses
import json
import os
import struct

import numpy as np
import pytest

from opconform import UsageError
from opconform._api.replay import read_saved
from opconform._files import encode, read_case, read_golden, read_vectors
from opconform._run import golden
from opconform._run.registry import load_registry
from opconform._verdict.compare import within_atol
from ops_ref.nms import nms
from ops_ref.roi_align import roi_align

find = load_registry().operator

VECTOR = {
    "op": "roi_align",
    "name": "middle",
    "source": "by the formula",
    "inputs": {
        "input": {"dtype": "float32", "shape": [1, 1, 1, 2], "data": [1.0, 3.0]},
        "rois": {"dtype": "float32", "shape": [1, 5], "data": [0.0, 0.0, 0.0, 2.0, 1.0]},
    },
    "attrs": {"output_height": 1, "output_width": 1, "spatial_scale": 1.0, "aligned": True},
    "outputs": {"output": {"dtype": "float32", "shape": [1, 1, 1, 1], "data": [2.0]}},
    "grad_outputs": {"output": {"dtype": "float32", "shape": [1, 1, 1, 1], "data": [4.0]}},
    "grads": {"input": {"dtype": "float32", "shape": [1, 1, 1, 2], "data": [2.0, 2.0]}},
}


def changed(path, value):
    vector = owner = copy.deepcopy(VECTOR)
    *parents, key = path.split(".")
    for parent in parents:
        owner = owner[parent]
    owner[key] = value
    return vector


def write(folder, *vectors):
    (path := folder / "vectors.json").write_text(json.dumps(vectors))
    return path


@pytest.mark.parametrize(
    "contents",
    [
        json.dumps([VECTOR]).encode("utf-8-sig"),
        json.dumps([VECTOR]).encode("utf-16"),
        json.dumps([VECTOR], indent=2).replace("\n", "\r\n").encode(),
        json.dumps([VECTOR], sort_keys=True).encode(),
        json.dumps([VECTOR]).replace(".0", "").encode(),
        json.dumps(VECTOR).encode(),
        json.dumps([changed("inputs.input.data", [[[[1, 3]]]])]).encode(),
        json.dumps([changed("inputs", dict(reversed(VECTOR["inputs"].items())))]).encode(),
        json.dumps([changed("attrs", {"output_width": 1.0, "output_height": 1})]).encode(),
        json.dumps([changed("comment", "ignored")]).encode(),
    ],
    ids=range(10),
)
def test_a_vector_as_people_save_it_reads_the_same(tmp_path, contents):
    ((clean, _),) = read_vectors(write(tmp_path, VECTOR), find)
    (tmp_path / "saved.json").write_bytes(contents)
    ((case, _),) = read_vectors(tmp_path / "saved.json", find)
    assert (case.fingerprint, str(case)) == (clean.fingerprint, str(clean))
    assert case.stored.results["grad_input"].tolist() == [[[[2, 2]]]]


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("op", "roi_allign", "Did you mean roi_align"),
        ("attrs.alinged", True, "Did you mean aligned"),
        ("attrs.output_height", 1.5, "output_height must be int"),
        ("attrs.aligned", "false", "aligned must be bool"),
        ("attrs", {}, "output_height of roi_align is missing"),
        ("inputs.rois", None, "rois of roi_align is missing"),
        ("inputs.rois.dtype", "float64", "rois is float64, but must be float32"),
        ("inputs.input.dtype", "float", "inputs.input: unknown dtype"),
        ("inputs.input.data", [1], "inputs.input: data has shape"),
        ("inputs.input.data", [[1], [3]], "inputs.input: data has shape"),
        ("inputs.input.data", [1, "3"], "inputs.input: data holds '3'"),
        ("inputs.input.data", [1, None], "inputs.input: data holds None"),
        ("inputs.input.data", [1, 1e300], "too large for float32"),
        ("inputs.input.shape", [10**6, 10**6], "OPCONFORM_MAX_ELEMENTS"),
        ("inputs.input.shape", [0, 10**12], "OPCONFORM_MAX_ELEMENTS"),
        ("outputs", {}, "no output to compare"),
        ("grad_outputs", None, "grads but no grad_outputs"),
        ("grads.rois", VECTOR["inputs"]["rois"], "unknown result 'grad_rois'"),
        ("atol", -1, "atol must be"),
    ],
    ids=range(19),
)
def test_a_bad_vector_is_named_with_its_field(tmp_path, field, value, words):
    with pytest.raises(UsageError, match=rf"vectors\.json: vector 2 \(middle\): .*{words}"):
        read_vectors(write(tmp_path, VECTOR, changed(field, value)), find)


def tensor(dtype, *data):
    return {"dtype": dtype, "shape": [1, 1, 1, len(data)], "data": data}


def read_inputs(folder, op, attrs, **inputs):
    vector = {
        "op": op,
        "attrs": attrs,
        "inputs": inputs,
        "outputs": {"output": tensor("float32", 0)},
    }
    return read_vectors(write(folder, vector), find)[0][0].inputs


@pytest.mark.parametrize(("mask", "hidden"), [((True, False), -np.inf), ((1, 0), "-Infinity")])
def test_a_vector_carries_booleans_and_infinity(tmp_path, mask, hidden):
    ones = dict.fromkeys(["query", "key", "value"], tensor("float32", 1))
    terms = {"mask": tensor("bool", *mask), "bias": tensor("float32", hidden, 2)}
    inputs = read_inputs(tmp_path, "attention", {}, **ones, **terms)
    assert [inputs[name].ravel().tolist() for name in terms] == [[True, False], [-np.inf, 2]]


@pytest.mark.parametrize(
    ("dtype", "value", "words"),
    [
        ("float8_e4m3fn", 0.015625, None),
        ("float8_e5m2", -np.inf, None),
        ("float8_e4m3fn", 500, "too large for float8_e4m3fn"),
        ("float8_e4m3fn", np.inf, "too large for float8_e4m3fn"),
        ("uint8", -1, "does not fit uint8"),
        ("bool", 2, "2, which is no bool"),
        ("bool", True, "must be int8 or uint8 or float8"),
    ],
)
def test_a_one_byte_number_arrives_or_is_refused(tmp_path, dtype, value, words):
    inputs = {"input": tensor(dtype, value), "scale": tensor("float32", 1)}
    with pytest.raises(UsageError, match=words) if words else contextlib.nullcontext():
        input = read_inputs(tmp_path, "dequantize_linear", {"block": [0] * 4}, **inputs)["input"]
        assert (input.dtype.name, input.item()) == (dtype, value)


def test_what_a_vector_holds_in_vain_is_told(tmp_path):
    misspelt = {key.replace("grads", "grad"): value for key, value in VECTOR.items()}
    ((_, notes),) = read_vectors(write(tmp_path, misspelt), find)
    assert notes == [
        "the key 'grad' is ignored: did you mean grads?",
        "no gradient was compared, since it has grad_outputs but no grads",
    ]


def test_a_folder_stands_for_its_vectors_and_no_other_json(tmp_path):
    write(tmp_path, VECTOR)
    (tmp_path / "report.json").write_text('{"format": 1, "results": []}')
    assert [saved.case.name for saved in read_saved([tmp_path], find)] == ["middle"]


def test_a_stored_nan_is_within_no_tolerance_of_a_number():
    nan, one = {"y": np.float32([np.nan])}, {"y": np.float32([1])}
    assert within_atol(one, nan, 1e9).problem
    assert not within_atol(nan, nan, 0).problem


@pytest.mark.slow
def test_replay_counts_each_vector_once_per_backend(cli, tmp_path):
    wrong = [changed("outputs.output.data", [2.001]), changed("grads.input.data", [2, 2.001])]
    loose = [vector | {"atol": 0.01} for vector in wrong]
    path = write(tmp_path, VECTOR, *wrong, *loose, wrong[0] | {"atol": 1e-4})
    done = cli("replay", path, "--backend=reference", "--backend=onnxruntime")
    assert done.returncode == 1
    assert done.stdout.endswith("\n6 passed, 6 failed, 0 skipped\n")


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("attrs.pool_mode", "mean", "pool_mode must be one of avg, max"),
        ("attrs.output_height", 10**12, "the reference cannot take it"),
        ("grad_outputs.output.shape", [1], "the cotangent has shape"),
    ],
)
def test_replay_refuses_what_the_reference_cannot_take(cli, tmp_path, field, value, words):
    done = cli("replay", write(tmp_path, changed(field, value)), "--backend=onnxruntime")
    assert done.returncode == 2
    assert "vectors.json" in done.stderr
    assert words in done.stderr


@pytest.mark.parametrize("dtype", roi_align.dtypes)
def test_a_case_comes_back_whole(tmp_path, dtype):
    case = roi_align.case(
        dtype, input=np.ones((1, 1, 3, 2)), rois=[[0] * 5], output_height=2**40, output_width=1
    )
    transposed = np.arange(6).reshape(1, 1, 2, 3).astype(case["input"].dtype).swapaxes(2, 3)
    case = dataclasses.replace(
        case,
        inputs={**case.inputs, "input": transposed},
        cotangent=transposed[0, 0, 1, 1, ...],
        layouts={"input": "sliced"},
        options={"guard": "low"},
        history=(case,),
        exact=True,
    )
    (path := tmp_path / "case.safetensors").write_bytes(encode(case, "memory"))
    read, check = read_case(path, find)
    assert (check, str(read), read.fingerprint) == ("memory", str(case), case.fingerprint)
    assert read.history[0].fingerprint == case.history[0].fingerprint


def declaring_a_huge_tensor(_):
    header = json.dumps({"x": {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}})
    return struct.pack("<Q", len(header)) + header.encode() + bytes(100)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda good: good[:-3], "truncated or malformed"),
        (lambda good: good[:20], "truncated or malformed"),
        (lambda good: b"", "truncated or malformed"),
        (declaring_a_huge_tensor, "truncated or malformed"),
        (lambda good: good.replace(b'format\\": 1', b'format\\": 9'), "format 9, newer than 1"),
        (lambda good: good.replace(b"attrs", b"sttra"), "truncated or malformed"),
        (lambda good: good.replace(b"opconform", b"something", 1), "not one of opconform's"),
    ],
    ids=range(7),
)
def test_a_spoilt_file_is_named(tmp_path, spoil, words):
    good = next(iter(read_golden(nms))).read_bytes()
    (path := tmp_path / "spoilt.safetensors").write_bytes(spoil(good))
    with pytest.raises(UsageError, match=rf"spoilt\.safetensors: .*{words}"):
        read_case(path, find)


def test_a_file_over_the_limit_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setenv("OPCONFORM_MAX_FILE_BYTES", "100")
    with pytest.raises(UsageError, match="over the limit of 100 bytes"):
        read_vectors(write(tmp_path, VECTOR), find)


class TestUpdate:
    @pytest.fixture
    def op(self, tmp_path, monkeypatch):
        monkeypatch.setattr(golden, "SEEDS", 1)
        op = dataclasses.replace(roi_align, golden=tmp_path, dtypes=["float32"])
        assert len(list(golden.update(op, overwrite=False))) >= 8
        return op

    @staticmethod
    def contents(op):
        return {path: path.read_bytes() for path in (op.golden / op.name).iterdir()}

    @staticmethod
    def doubled(op):
        return dataclasses.replace(op, reference=lambda *a, **k: 2 * op.reference(*a, **k))

    @pytest.mark.slow
    def test_values_change_only_when_told_and_outside_ones_never(self, op, tmp_path):
        golden.add(op, read_vectors(write(tmp_path, VECTOR), find)[0][0], overwrite=False)
        before, outside = self.contents(op), tmp_path / op.name / "middle.safetensors"
        assert list(golden.update(op, overwrite=True)) == []
        assert all(line.startswith("differs") for line in golden.update(self.doubled(op), False))
        assert self.contents(op) == before
        assert all("of output, by up to" in line for line in golden.update(self.doubled(op), True))
        assert self.contents(op) != before
        assert self.contents(op)[outside] == before[outside]

    def test_an_interruption_leaves_every_file_whole(self, op, monkeypatch):
        def interrupt(_):
            raise KeyboardInterrupt

        before = self.contents(op)
        monkeypatch.setattr(os, "fsync", interrupt)
        with pytest.raises(KeyboardInterrupt):
            list(golden.update(self.doubled(op), overwrite=True))
        assert self.contents(op) == before

    def test_a_saved_failure_keeps_its_guard_and_its_earlier_calls(self, op, tmp_path):
        ((vector, _),) = read_vectors(write(tmp_path, VECTOR), find)
        plain = dataclasses.replace(vector, stored=None)
        failure = dataclasses.replace(plain, options={"guard": "nan"}, history=(plain,))
        added = golden.add(op, failure, overwrite=False).removeprefix("added: ")
        kept, _ = read_case(tmp_path / added, find)
        assert (kept.options, len(kept.history)) == ({"guard": "nan"}, 1)

    def test_a_vector_that_the_reference_rejects_is_not_added(self, op, tmp_path):
        ((wrong, _),) = read_vectors(write(tmp_path, changed("outputs.output.data", [5])), find)
        with pytest.raises(UsageError, match="the reference disagrees"):
            golden.add(op, wrong, overwrite=False)


def test_the_catalogue_has_small_golden_files_for_every_operator():
    files = {
        op.name: list(read_golden(op)) for op in load_registry().operators.values() if op.golden
    }
    assert min(map(len, files.values())) >= 8
    assert sum(path.stat().st_size for paths in files.values() for path in paths) < 5e6


def test_a_name_prints_in_any_locale(cli, tmp_path):
    path = write(tmp_path, changed("name", "Zo\xeb"))
    done = cli("replay", path, "--backend=reference", env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "Zo\\xeb" in done.stdout) == (0, True)
