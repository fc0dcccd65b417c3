"""What releases wrote opens whole, and means what it meant."""

import json
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

STORED = Path(__file__).with_name("stored") / "d271723"
CHECKS = ["values", "gradients", "layouts", "memory", "reuse", "invalid"]


def test_golden_files_verify_and_stay_as_they_are(cli, project):
    before = {path: path.read_bytes() for path in project.glob("golden/gate/*")}
    assert cli("golden", "verify", "gate", "--plugin=user_ops").returncode == 0
    done = cli("replay", "golden", "--backend=user_numpy", "--plugin=user_ops")
    assert f"{len(before)} passed, 0 failed, 0 skipped" in done.stdout
    assert cli("golden", "update", "gate", "--plugin=user_ops").returncode == 0
    assert {path: path.read_bytes() for path in before} == before


def test_golden_files_still_hold_their_gradients(cli, project):
    source = (project / "user_ops.py").read_text()
    (project / "user_ops.py").write_text(source.replace("np.cosh(x) ** 2", "np.cosh(x)"))
    done = cli("golden", "verify", "gate", "--plugin=user_ops")
    assert done.returncode == 1
    assert "grad_x" in done.stdout


def test_files_of_the_catalogue_replay(cli):
    done = cli("replay", STORED / "catalogue", STORED / "vector.json", "--backend=onnxruntime")
    assert "5 passed, 0 failed, 0 skipped" in done.stdout


@pytest.mark.parametrize("check", CHECKS)
def test_a_saved_failure_fails_the_wrong_kernel_alone(cli, project, check):
    (path,) = STORED.glob(f"shard_*/failures/gate-{check}-user_wrong-float32-*.safetensors")
    done = cli("replay", path, "--plugin=user_ops", "--backend=user_wrong", "--backend=user_numpy")
    assert "1 passed, 1 failed, 0 skipped" in done.stdout
    assert "on user_wrong" in next(x for x in done.stdout.splitlines() if x.startswith("failed"))


def test_a_saved_failure_becomes_a_golden_file(cli, project):
    (path,) = STORED.glob("shard_*/failures/gate-gradients-user_wrong-float32-*.safetensors")
    assert cli("golden", "add", path, "--plugin=user_ops").returncode == 0
    (added,) = project.glob("golden/gate/regression_*")
    assert cli("replay", added, "--plugin=user_ops", "--backend=user_wrong").returncode == 1


def test_a_saved_export_keeps_its_options_and_its_other_shapes(python):
    script = f"""if True:
        import opconform, torch
        def frozen(input, weight, bias, *, eps):
            shape = [int(extent) for extent in input.shape]
            return right(input.flatten(2), weight, bias, eps=eps).reshape(shape)
        right = opconform.torch_function("instance_norm")
        cases = [{str(STORED / "export.safetensors")!r}]
        assert opconform.check("instance_norm", right, cases=cases).ok
        (failure,) = opconform.check("instance_norm", frozen, cases=cases).failures
        print(failure.check, failure.case.options["exporter"], len(failure.case.history))
    """
    assert python("-c", script).split() == ["export", "legacy", "2"]


def test_shard_reports_merge_with_nothing_lost(cli, tmp_path):
    shards = [shutil.copytree(path, tmp_path / path.name) for path in STORED.glob("shard_*")]
    done = cli("merge", *shards, "--report=merged")
    assert done.returncode == 1, done.stderr
    merged = json.loads((tmp_path / "merged/report.json").read_text())
    page = (tmp_path / "merged/report.html").read_text()
    assert (merged["environment"]["seed"], merged["environment"]["profile"]) == (3, "quick")
    released = [r for s in shards for r in json.loads((s / "report.json").read_text())["results"]]
    assert len(merged["results"]) == len(released)
    for record in released:
        assert any(holds(found, record) for found in merged["results"]), record
        if record["failure"]:
            assert (tmp_path / "merged/failures" / record["failure"]["file"]).exists()
            assert record["failure"]["file"] in page
    assert "2/2 is missing" in cli("merge", "shard_1", "--report=part").stdout


def holds(found, released):
    """Whether it has all that was released, and perhaps more keys."""
    if isinstance(released, dict) and isinstance(found, dict):
        return all(key in found and holds(found[key], value) for key, value in released.items())
    return found == released


def test_a_report_with_hints_is_a_baseline_and_merges(cli, project):
    stored = shutil.copytree(STORED.with_name("22ee25b"), project / "old")
    run = ["run", "gate", "--plugin=user_ops", "--backend=user_wrong", "--dtype=float32"]
    run += ["--check=values", "--check=gradients", "--profile=quick", "--no-shrink"]
    done = cli(*run, "--baseline=old")
    assert (done.returncode, "old: gate on user_wrong" in done.stdout) == (0, True), done.stdout
    assert cli("merge", "old", "--report=merged").returncode == 1
    old, new = (json.loads((x / "report.json").read_text()) for x in (stored, project / "merged"))
    assert all(map(holds, new["results"], old["results"]))
    done = cli("replay", *stored.glob("failures/*.safetensors"), "--plugin=user_ops", run[3])
    assert "0 passed, 2 failed" in done.stdout
