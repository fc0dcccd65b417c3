"""What is seen inside Triton kernels. They are compiled ones here, which `interpret` redirects."""

import pytest

import opconform
from opconform._spec.errors import CannotRun, Violation

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def kernels():
    pytest.importorskip("triton")
    import triton_kernels

    return triton_kernels


def watching():
    from opconform._backends.triton.private import watched
    from opconform._backends.triton.watch import Watch

    return watched(Watch(0), interpret=True)


def check(reference, kernel, example, **keywords):
    usual = {"gradients": False, "shrink": False, "effort": 0.02, "checks": ["values"]}
    return opconform.check(
        reference, kernel, examples=[example], interpret=True, **usual | keywords
    )


def test_the_private_parts_that_are_hooked_exist(kernels):
    from triton.runtime import interpreter

    from opconform._backends.triton.private import _Hooks

    added = {"get_bf16"}
    hooked = [(owner, name) for owner, name, _ in _Hooks(None).wrappers(interpret=False)]
    hooked += [(interpreter.InterpretedFunction, "rewritten_fn"), (interpreter, "_get_np_dtype")]
    hooked += [(interpreter.FunctionRewriter, "ast_transformer")]
    assert [name for owner, name in hooked if not hasattr(owner, name) and name not in added] == []
    before = [vars(owner).get(name) for owner, name in hooked]
    with watching():
        pass
    assert [vars(owner).get(name) for owner, name in hooked] == before


@pytest.mark.parametrize(
    ("access", "extra", "name"), [("load", (1, 0), "x"), ("store", (0, 1), "y")]
)
def test_an_access_past_the_end_is_named(kernels, torch, access, extra, name):
    x, y = torch.ones(20), torch.zeros(20)
    with watching():
        kernels.double[(2,)](x, y, 20, 0, 0, 16)
    assert (y == 2).all()
    words = rf"(?s)in double: {access} out of bounds at {name} \+ 20.*\(1, 0, 0\).*py:13: tl.store"
    with pytest.raises(Violation, match=words), watching():
        kernels.double[(2,)](x, y, 20, *extra, 16)


def test_block_pointers_and_descriptors_are_held_to_their_tensors(kernels, torch):
    x, y = torch.ones(3, 4), torch.zeros(3, 4)
    with watching():
        kernels.copy_block[(1,)](x, y, 3, True)
        kernels.copy_by_descriptor[(1,)](x, y, 3)
    with pytest.raises(Violation, match=r"x \+ 12"), watching():
        kernels.copy_block[(1,)](x, y, 3, False)
    with pytest.raises(Violation, match=r"x \+ 12"), watching():
        kernels.copy_by_descriptor[(1,)](x, y, 4)


@pytest.mark.parametrize(
    "how",
    ["plain sum", "other values", "atomic and plain", "neighbour's result", "store after the lock"],
)
def test_a_race(kernels, torch, how):
    with pytest.raises(Violation, match=r"(?s)race on .*\(0, 0, 0\).*\(1, 0, 0\)"), watching():
        kernels.share[(4,)](*(torch.zeros(4, dtype=torch.int32) for _ in range(3)), how)


@pytest.mark.parametrize(
    ("how", "due"), [("atomic sum", 4), ("one value", 7), ("lock", 4), ("last one sums", 6)]
)
def test_what_is_no_race(kernels, torch, how, due):
    total, *others = (torch.zeros(4, dtype=torch.int32) for _ in range(3))
    with watching():
        kernels.share[(4,)](total, *others, how)
    assert total[0] == due


def test_an_offset_that_wraps_is_reported_with_its_line(kernels, torch):
    def report(wide):
        kernel = lambda x: kernels.sum_rows(x, wide)  # noqa: E731
        return check(lambda x: x.sum(-1), kernel, torch.randn(5, 8), checks=["offsets"])

    assert report(wide=True)
    message = report(wide=False).failures[0].message
    assert "an offset wraps" in message and "else row * stride" in message and "2^31" in message


@pytest.mark.parametrize("skipped", [16, 512])
def test_each_config_meets_the_corners_of_its_blocks(kernels, torch, skipped):
    kernel = kernels.tuned_copy([8, 16, 32, 64, 512], skipped, restore_value=["y"])
    (failure,) = check(torch.clone, kernel, torch.randn(8), effort=0.1).failures
    assert f"it ran add_to with BLOCK={skipped}," in failure.message
    assert check(torch.clone, kernel, torch.randn(8), cases=[failure.path]).failures


def test_a_config_that_is_pruned_or_does_not_compile_is_not_judged(kernels, torch):
    pruning = {"early_config_prune": lambda configs, *_, **__: configs[:3]}
    kernel = kernels.tuned_copy([8, 16, 32, 64], 64, reset_to_zero=["y"], prune_configs_by=pruning)
    assert check(torch.clone, kernel, torch.randn(8))


def test_trial_runs_show_a_missing_reset(kernels, torch):
    (failure,) = check(torch.clone, kernels.tuned_copy([16, 32]), torch.randn(8)).failures
    assert "after a trial run" in failure.message


@pytest.mark.parametrize(
    ("how", "dtype", "formula"),
    [
        ("arithmetic", "bfloat16", lambda x: (-x * x + 1.5).maximum(x)),
        ("sum", "bfloat16", lambda x: x + x.sum()),
        ("libdevice", "float32", lambda x: x.tanh() + x * x + x.exp()),
        ("loop", "float32", lambda x: x + 1.5),
    ],
)
def test_a_gap_that_is_mended(kernels, torch, how, dtype, formula):
    x = torch.linspace(-1, 2, 8).to(getattr(torch, dtype))
    with watching():
        kernels.mended[(1,)](x, y := torch.zeros_like(x), 0.5, how)
    torch.testing.assert_close(y, formula(x))


def test_float8_rounds_to_even_and_saturates(kernels, torch):
    x = torch.tensor([0.17, 0.19, 0.31, 9, -9, 0, 1, 2])
    with watching():
        kernels.mended[(1,)](x, y := torch.zeros(8), 0.5, "float8")
    assert y.tolist() == [16, 20, 32, 448, -448, 0, 96, 192]


@pytest.mark.parametrize("how", ["assembly", "waiting"])
def test_another_gap_names_the_interpreter(kernels, torch, how):
    with pytest.raises(CannotRun, match=r"Triton's interpreter .*triton_kernels.py"), watching():
        kernels.mended[(1,)](torch.ones(8), torch.zeros(8), 0.5, how)


def test_a_compiled_kernel_with_no_gpu_is_told_what_to_set(kernels, torch):
    if torch.accelerator.is_available():
        pytest.skip("this machine has a GPU")
    report = opconform.check(
        lambda x: x.sum(-1),
        lambda x: kernels.sum_rows(x, True),
        examples=[torch.randn(4, 8)],
        effort=0.02,
        checks=["values"],
    )
    assert [x.status for x in report.results] == ["inconclusive"]
    assert "Set TRITON_INTERPRET=1" in repr(report)


@pytest.mark.slow
def test_an_example_too_large_for_the_interpreter_is_said_to_be_left_out(kernels, torch):
    report = check(lambda x: x.sum(-1), lambda x: kernels.sum_rows(x, True), torch.randn(2**17, 2))
    assert report and "too many programs for Triton's interpreter" in repr(report)
