"""Where a kernel runs, what it inherits from its caller, and what a fault there does."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_kernel_runs_where_its_examples_lie(program):
    program("""
    report = check(double, lambda x: x + x * (x.device.type == DEVICE))
    assert report.ok and "grad_x" in repr(report), report
    assert ("stream" in repr(report)) == (DEVICE == "cuda")
    assert check(double, lambda x: 2 * x if x.is_cpu else 3 * x).failures
    assert "on cpu, and not on" in repr(check(double, lambda x: 2 * x.cpu()))
    """)


def test_a_tensor_that_the_example_keeps_on_the_cpu_stays_there(program):
    program("""
    def kernel(x, gain):
        assert gain.is_cpu and not x.is_cpu
        return x * gain.to(x.device)

    report = check(lambda x, gain: x * gain, kernel, torch.randn(3, 8).to(DEVICE), torch.randn(8))
    assert report.ok and not report.results[0].coverage.refused, report
    """)


def test_the_manuals_examples_pass_where_a_device_merely_exists(python, write):
    blocks = re.findall(r"```python run\n(.*?)```", (ROOT / "docs/check.md").read_text(), re.DOTALL)
    python(write("page.py", "\n".join(blocks), prelude=""))


def test_the_worker_has_the_callers_default_device_and_autocast(program):
    program("""
    example = torch.randn(4, 8).to(DEVICE)
    with torch.device(DEVICE):
        report = check(lambda x: x + 1, lambda x: x + torch.ones(x.shape), example)
    assert report.ok, report

    def kernel(x):
        assert torch.is_autocast_enabled(DEVICE)
        assert torch.get_autocast_dtype(DEVICE) == torch.bfloat16
        return x.neg()

    with torch.autocast(DEVICE, torch.bfloat16):
        report = check(torch.neg, kernel, example, checks=["values"])
    assert report.ok, report
    """)


def test_tf32_and_16_bit_sums_are_off_unless_declared(program):
    program("""
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = True

    def expecting(tf32):
        def kernel(x):
            flags = torch.backends.cuda.matmul
            assert flags.allow_tf32 == torch.backends.cudnn.allow_tf32 == tf32
            assert not flags.allow_fp16_reduced_precision_reduction
            return 2 * x
        return kernel

    assert (report := check(double, expecting(False), checks=["values"])), report
    assert (report := check(double, expecting(True), checks=["values"], arithmetic="tf32")), report
    assert matmul.allow_tf32
    """)


@pytest.mark.stand_in_only
def test_a_fault_fails_the_kernel_and_spares_the_caller(program):
    program("""
    def doing(what, *words):
        def kernel(x):
            if x.shape[-1] > 64:
                getattr(torch.standin, what)(*words, version=version)
            return 2 * x
        return kernel

    for version in ("2.11", "2.14"):
        (failure,) = check(double, doing("fault"), shrink=version == "2.11").failures
        assert "illegal memory access" in failure.message and not failure.intermittent
        assert failure.case["x"].shape[-1] > 64
        assert check(double, doing("fault", "device-side assert triggered")).failures
        refusing = check(double, doing("refuse_launch"), checks=["values"])
        assert refusing.ok and "the kernel refused x axis 1" in repr(refusing), refusing
    assert (torch.ones(2).to(DEVICE) + 1).tolist() == [2, 2]
    """)


def test_a_modules_parameters_are_judged_on_the_device(program):
    program("""
    class Gain(torch.nn.Module):
        def __init__(self, learns=True):
            super().__init__()
            self.weight, self.learns = torch.nn.Parameter(torch.linspace(1, 2, 8)), learns

        def forward(self, x):
            return x * (self.weight if self.learns else self.weight.detach())

    assert (report := check(Gain().to(DEVICE), Gain().to(DEVICE))), report
    assert "grad_self_weight" in check(Gain(), Gain(False).to(DEVICE)).failures[0].message
    """)


def test_pytest_with_workers_that_have_used_the_device(python, write):
    write(
        "test_own.py",
        """
        import pytest

        STARTED = torch.ones(1).to(DEVICE)

        @pytest.mark.parametrize("factor", [2, 2.0, 3])
        def test_kernel(factor):
            assert check(double, lambda x: factor * x, checks=["gradients"])

        twice = opconform.Operator(
            "twice",
            inputs=[opconform.Input("x", grad=True)],
            reference=lambda x: 2 * x,
            generator=opconform.signature({"x": "rows width"}),
            dtypes=["float32"],
        )
        opconform.register(twice, opconform.Implementation("torch", "twice", double))
        test_twice = opconform.suite("twice")
        """,
    )
    options = ["--conform-backend=torch", "--conform-check=gradients", "--conform-profile=quick"]
    printed = python("-m", "pytest", "-n2", *options, status=1)
    assert "1 failed, 3 passed" in printed and "test_kernel[3]" in printed


def test_check_model_takes_a_module_on_the_device(program):
    program("""
    class Crashing(torch.nn.Module):
        def forward(self, x):
            os.abort()

    x = torch.randn(3, 8).to(DEVICE)
    report = opconform.check_model(torch.nn.Linear(8, 4).to(DEVICE), x, exporter="legacy")
    assert report.ok, report
    try:
        opconform.check_model(Crashing(), x)
    except opconform.UsageError as error:
        assert "SIGABRT" in str(error), error
    else:
        raise AssertionError("it was not refused")
    """)
