"""`check` is ok only for what it compared, whatever the clock does, and spares its caller."""

import copy
import ctypes
import os
import random
import time

import numpy as np
import pytest

import opconform

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def check(reference, kernel, *example, **keywords):
    usual = {"examples": [example], "shrink": False, "effort": 0.05, "checks": ["values"]}
    return opconform.check(reference, kernel, **usual | keywords)


def double(x):
    return 2 * x


@pytest.fixture
def x(torch):
    torch.manual_seed(0)
    return torch.randn(4, 64)


@pytest.mark.slow
def test_a_delay_changes_no_case_and_no_hint(x):
    def with_delay(seconds):
        def kernel(x):
            time.sleep(seconds)
            return 2 * x * (x.shape[-1] < 5000)

        (result,) = check(double, kernel, x, keep_going=True).results
        return result.coverage.calls, result.counts, [x.hints for x in result.failures]

    assert with_delay(0) == with_delay(0.02)


def misspelt(x):
    return doubel(x)  # noqa: F821


SLIPS = {
    "NameError": misspelt,
    "IndexError": lambda x: x[..., 63:64].sum(-1)[len(x)],
    "ZeroDivisionError": lambda x: 1 // 0,
    "TypeError": lambda x: x + "1",
    "RuntimeError": lambda x: x.view(-1, 1, 2**20),
    "KeyError": lambda x: {}["scale"],
}


@pytest.mark.parametrize("error", SLIPS)
def test_a_slip_beyond_the_example_is_a_failure(x, error):
    def kernel(x):
        return 2 * x if x.shape[-1] == 64 else SLIPS[error](x)

    (failure,) = check(double, kernel, x).failures
    assert error in failure.message


def asserts(x):
    assert x.shape[-1] % 64 == 0


def raises(x):
    if x.shape[-1] % 64:
        raise NotImplementedError("only whole blocks")


def looks_up(x):
    return dict.fromkeys(range(64, 2**17, 64))[x.shape[-1]]


@pytest.mark.parametrize("refuse", [asserts, raises, looks_up])
@pytest.mark.slow
def test_a_kernel_of_whole_blocks_gets_its_full_plan(x, refuse):
    def kernel(x, most=2**20):
        refuse(x)
        return 2 * x * (x.shape[-1] <= most)

    (result,), (unrefused,) = (check(double, f, x).results for f in (kernel, double))
    assert (result.status, result.cases) == ("passed", result.coverage.planned)
    assert result.cases >= unrefused.cases  # The constants in its code add corners.
    assert "x axis 1 at extents other than 64, 128" in next(result.coverage.shortfalls())
    assert check(double, lambda x: kernel(x, most=1000), x).failures


def test_a_kernel_that_takes_only_its_example_is_told_what_would_settle_it(x):
    def kernel(x):
        assert x.shape == (4, 64)
        return 2 * x

    report = check(double, kernel, x)
    assert [result.status for result in report.results] == ["inconclusive"]
    assert check(double, kernel, x, **eval(f"dict({report.results[0].coverage.remedy})"))


def test_an_error_in_the_backward_pass_is_no_refusal(torch, x):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)

        @staticmethod
        def backward(context, cotangent):
            assert cotangent.shape[-1] % 2 == 0
            return 2 * cotangent

    assert check(double, Double.apply, x, checks=["gradients"]).failures


@pytest.mark.slow
def test_a_compiled_kernel_never_falls_back_to_eager_code(torch, x):
    def backend(graph, inputs):
        return lambda *inputs: [2 * x for x in inputs if torch.is_tensor(x)]

    compiled = torch.compile(lambda x: 3 * x, backend=backend, dynamic=False)
    report = check(double, compiled, x)
    assert report.ok and len({call.shapes["x"] for call in report.results[0].coverage.calls}) > 8


@pytest.mark.slow
def test_a_numpy_reference_finds_one_wrong_element_of_a_large_gradient(torch):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x, spoil):
            context.slope = x.cos()
            context.slope.view(-1)[3000:3001] *= spoil
            return x.sin()

        backward = staticmethod(lambda context, cotangent: (context.slope * cotangent, None))

    x = np.linspace(-1, 1, 4096, dtype=np.float32)
    options = {"checks": ["gradients"], "fixed": {"x": 0}}

    def reference(x):
        return np.sin(x.astype(float))

    assert check(reference, lambda x: Sine.apply(x, 1), x, **options)
    assert "grad_x[3000]" in repr(check(reference, lambda x: Sine.apply(x, 1.1), x, **options))


def test_parameters_are_found_behind_a_closure_and_paired_by_value(torch, x):
    reference = torch.nn.Linear(64, 3)
    held = {"w": torch.nn.Parameter(reference.weight.detach().clone())}

    def kernel(use):
        return lambda x: x @ use(held["w"]).T + reference.bias

    assert check(reference, kernel(lambda w: w), x, checks=["gradients"])
    wrong = check(reference, kernel(torch.detach), x, checks=["gradients"])
    assert "grad_self_weight" in wrong.failures[0].message


def test_a_reference_may_crash_on_a_varied_call(x):
    report = check(lambda x: os.abort() if x.shape[-1] % 4 else 2 * x, double, x)
    assert report and all(
        call.shapes["x"][-1] % 4 == 0 for call in report.results[0].coverage.calls
    )


def test_the_callers_modules_and_random_state_stay_as_they_were(torch, x):
    norm = torch.nn.BatchNorm1d(64)

    def state():
        generators = torch.get_rng_state().tolist(), random.getstate()
        return generators, {name: x.tolist() for name, x in norm.state_dict().items()}

    before = state()
    check(lambda x: norm(x), copy.deepcopy(norm), x)
    assert state() == before


def test_a_random_reference_is_refused_with_the_way_out(torch, x):
    def seeded(x):
        return x + torch.randn(x.shape, generator=torch.Generator().manual_seed(0), dtype=x.dtype)

    for reference in (seeded, lambda x: x + torch.randn_like(x), lambda x: x + random.random()):
        with pytest.raises(opconform.UsageError, match=r"random.*as an input"):
            check(reference, double, x)


def test_cases_with_equal_bytes_in_other_dtypes_differ():
    first, second = (
        opconform.Case("f", "float32", {"x": x}, {}) for x in (np.int8([-1]), np.uint8([255]))
    )
    assert first.fingerprint != second.fingerprint


def test_an_example_past_the_limit_is_refused_before_anything_runs(x, monkeypatch):
    monkeypatch.setenv("OPCONFORM_MAX_EXAMPLE_BYTES", "1000")
    with pytest.raises(opconform.UsageError, match="OPCONFORM_MAX_EXAMPLE_BYTES"):
        check(lambda x: os.abort(), double, x)


@pytest.mark.slow
def test_a_passing_test_still_shows_what_was_refused(pytester, read_results):
    pytester.makepyfile(
        test_own="""
        import opconform, torch

        def kernel(x):
            assert x.ndim == 2
            return x.tanh()

        def test_right():
            options = {"examples": [torch.randn(3, 8)], "checks": ["values"], "effort": 0.05}
            assert opconform.check(lambda x: x.tanh(), kernel, **options)
        """
    )
    done = pytester.runpytest_subprocess("--conform-report=out")
    done.assert_outcomes(passed=1)
    done.stdout.fnmatch_lines(["*the kernel refused x with 3 axes*"])
    (result,) = read_results(pytester.path / "out")
    assert result["coverage"]["compared"] == result["coverage"]["planned"]
    assert result["coverage"]["extents"] == {"x": [[[1, 8193], [1, 8193]]]}
    assert "x with 3 axes" in (pytester.path / "out/report.html").read_text()


def test_a_varied_call_on_which_the_references_backward_pass_raises_blames_no_one(torch, x):
    class Singular(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)

        @staticmethod
        def backward(context, cotangent):
            return 2 * cotangent + 1 // (cotangent.shape[-1] - 1) * 0

    for kernel in (double, Singular.apply):
        report = check(lambda x: Singular.apply(x), kernel, x, checks=["gradients"])
        assert report and "could not tell" in repr(report), report


def test_coarser_arithmetic_is_not_offered_for_an_error_that_shrinking_has_made_small(torch, x):
    def padded_with_zeros(x):
        return torch.nn.functional.pad(x, (0, -x.shape[-1] % 32)).softmax(-1)[..., : x.shape[-1]]

    (failure,) = check(lambda x: x.softmax(-1), padded_with_zeros, x, shrink=True).failures
    assert "tf32" not in failure.message


@pytest.mark.slow
def test_a_kernel_that_tunes_many_configs_gets_few_shapes_in_all_checks(torch, monkeypatch):
    from opconform._backends.torch.function import FunctionAdapter
    from opconform._spec.guesses import KernelCost

    monkeypatch.setattr(FunctionAdapter, "cost", lambda self, run: KernelCost(compilations=16))
    report = opconform.check(
        torch.mm, torch.mm, examples=[(torch.randn(8, 16), torch.randn(16, 4))]
    )
    shapes = {repr(call.shapes) for result in report.results for call in result.coverage.calls}
    assert report.ok and report.cases > 800 and 12 < len(shapes) <= 24, len(shapes)


def test_a_reference_may_crash_on_the_nan_that_probes_its_inputs(torch):
    """As LAPACK does in `eig`."""

    def reference(x):
        return ctypes.string_at(0) if x.isnan().any() else 2 * x

    assert check(reference, lambda x: x + x, torch.randn(3))
