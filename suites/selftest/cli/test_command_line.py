"""The command line, from a folder outside the checkout."""

import json
from pathlib import Path

import pytest

from ops_ref.nms import nms

QUICK = ["--profile=quick", "--backend=onnxruntime", "--check=values"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "roi_allign"], "Did you mean roi_align?"),
        (["run", "--backend", "onnx"], "onnxruntime"),
        (["run", "--require", "cuda"], "torch_cuda"),
        (["run", "--dtype", "fp16"], "bfloat16"),
        (["run", "--profile", "fast"], "quick, default, nightly"),
        (["run", "--plugin", "absent"], "cannot load the plugin absent"),
        (["replay", "absent.json"], "absent.json: No such file"),
        (["golden", "verify", "nsm"], "Did you mean nms?"),
    ],
    ids=range(8),
)
def test_bad_usage_gets_one_message_and_status_2(cli, arguments, words):
    done = cli(*arguments)
    assert done.returncode == 2
    assert words in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.slow
def test_run_is_deaf_to_the_folder(cli, tmp_path, read_results):
    (tmp_path / "conftest.py").write_text("raise SystemExit(9)")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    done = cli(
        "run", "nms", *QUICK, "--report=out", "--junit=out.xml", env={"PYTEST_ADDOPTS": "-k no"}
    )
    assert done.returncode == 0
    results = read_results(tmp_path / "out")
    assert [(r["op"], r["status"]) for r in results] == [("nms", "passed")] * 4
    assert all(0 <= r["worst_share"] <= 1 and r["undecided_share"] == 0 for r in results)
    assert 'tests="4"' in (tmp_path / "out.xml").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--backend=torch_cuda"], "nothing was compared"),
        (["--backend=onnxruntime", "--require=torch_cuda"], "torch_cuda compared nothing"),
        (["--dtype=int64"], "nothing was compared"),
    ],
    ids=range(3),
)
@pytest.mark.slow
def test_a_run_of_nothing_fails(cli, arguments, words):
    options = ["--check=values", "--profile=quick", *arguments]
    done = cli("run", "nms", *options, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 1
    assert words in done.stdout


@pytest.mark.slow
def test_a_spoilt_golden_file_is_bad_input_and_no_failure_of_a_backend(cli, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "cut.safetensors").write_bytes(
        next(Path(nms.golden, "nms").iterdir()).read_bytes()[:50]
    )
    (tmp_path / "plugin.py").write_text(
        "import dataclasses, opconform, ops_ref.nms\n"
        "opconform.register(dataclasses.replace(ops_ref.nms.nms, name='mine', golden='.'))"
    )
    for command in (["run", "mine", "--backend=reference"], ["golden", "verify", "mine"]):
        done = cli(*command, "--plugin=plugin")
        assert done.returncode == 2
        assert "cut.safetensors: truncated" in done.stdout + done.stderr


def test_golden_verify_passes(cli):
    done = cli("golden", "verify", "nms", "quantize_linear")  # The suites verify them all.
    assert done.returncode == 0
    assert done.stdout.endswith(" passed, 0 failed, 0 skipped\n")


@pytest.mark.slow
def test_shards_merge_into_the_serial_result_and_none_may_be_missing(cli, tmp_path, read_results):
    run = ["run", "nms", "instance_norm", *QUICK]
    assert cli(*run, "--report=serial").returncode == 0
    for number in (1, 2):
        assert cli(*run, f"--shard={number}/2", f"--report={number}").returncode == 0
        assert 0 < len(read_results(tmp_path / str(number))) < 8
    assert cli("merge", "1", "2", "--report=all").returncode == 0
    assert read_results(tmp_path / "all") == read_results(tmp_path / "serial")
    for folders, words in ((["1"], "shard 2/2 is missing"), (["1", "1", "2"], "given twice")):
        done = cli("merge", *folders, "--report=part")
        assert done.returncode == 1
        assert words in done.stdout
        assert json.loads((tmp_path / "part" / "report.json").read_text())["problems"]
    assert cli(*run, "--dtype=float32", "--shard=2/2", "--report=2").returncode == 0
    assert "different selections" in cli("merge", "1", "2", "--report=part").stdout


@pytest.mark.parametrize(
    ("listed", "worker", "claimed"), [("2,5", 3, "5"), ("2,5", 0, "2"), ("4", 1, "4")]
)
def test_each_worker_gets_its_own_gpu(monkeypatch, listed, worker, claimed):
    import os

    from opconform._process import claim_gpu

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    claim_gpu(worker)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == claimed
