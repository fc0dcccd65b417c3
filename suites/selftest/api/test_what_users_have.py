"""The tensors, modules and callers that `check` takes."""

import subprocess
import sys
import time

import numpy as np
import pytest

import opconform

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def check(reference, kernel, *example, **keywords):
    usual = {"examples": [example], "shrink": False, "effort": 0.05}
    return opconform.check(reference, kernel, **usual | keywords)


@pytest.fixture(autouse=True)
def seeded(torch):
    torch.manual_seed(0)


@pytest.mark.parametrize("name", ["bool", "int8", "uint8", "int16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.slow
def test_a_narrow_dtype_goes_in_and_out_and_into_a_saved_failure(torch, name):
    dtype = getattr(torch, name)

    def reference(x, q):
        return (x.clamp(0, 3) * 8 + q.float()).clamp(0, 100).round().to(dtype)

    example = torch.randn(3, 8), torch.randint(9, (3, 8)).to(dtype)
    assert check(reference, reference, *example)

    def wrong(x, q):
        return reference(x, q.float().flip(-1))

    (failure,) = check(reference, wrong, *example).failures
    assert failure.case["q"].dtype.name == name
    assert check(reference, wrong, *example, cases=[failure.path]).failures
    assert check(reference, reference, *example, cases=[failure.path])


@pytest.mark.parametrize("name", ["int8", "float8_e4m3fn"])
@pytest.mark.slow
def test_a_quantised_element_may_go_either_way_only_at_a_step(torch, name):
    def quantised(factor):
        def quantise(x):
            scaled = (x * factor).clamp(-100, 100)
            return (scaled.round() if name == "int8" else scaled).to(getattr(torch, name))

        return quantise

    halves = (torch.arange(-40, 40) + 0.5).reshape(4, 20) / 2
    assert check(quantised(6), quantised(6 * (1 + 2**-22)), halves)
    assert check(quantised(6), quantised(6 * (1 + 2**-12)), halves, effort=0.3).failures
    # A power of two scales exactly, so a tie stays one.
    assert check(quantised(2), quantised(2 * (1 + 2**-22)), halves).failures


@pytest.mark.slow
def test_complex_tensors_have_values_and_gradients(torch):
    z = torch.randn(3, 8, dtype=torch.complex64)
    assert check(lambda z: z * z.conj() * z, lambda z: z.abs().square() * z, z)
    (failure,) = check(lambda z: z * z, lambda z: z * z.detach(), z).failures
    assert failure.check == "gradients"
    assert check(lambda z: z * z, lambda z: z * z, z, cases=[failure.path])


@pytest.mark.slow
def test_a_statistic_may_be_float32_and_is_then_judged_in_it(torch):
    def reference(x):
        return x * 2, x.mean(-1)

    x = torch.randn(3, 8).bfloat16()
    assert check(reference, lambda x: (x * 2, x.float().mean(-1)), x, gradients=False)
    assert check(reference, lambda x: (((y := x.float()) * 2).bfloat16(), y.mean(-1)), x)
    exact = {"gradients": False, "arithmetic": "float32"}
    assert check(reference, lambda x: (x * 2, x.mean(-1).float()), x, **exact).failures
    assert "has dtype float32" in repr(check(reference, lambda x: (x.float() * 2, x.mean(-1)), x))


@pytest.mark.slow
def test_an_output_has_the_dtype_that_the_reference_casts_it_to(torch):
    def reference(x, dtype):
        return x.sin().to(dtype)

    examples = [(torch.randn(3, 8), dtype) for dtype in (torch.float16, torch.bfloat16)]
    assert check(reference, reference, examples=examples)
    assert "expected bfloat16" in repr(
        check(reference, lambda x, _: x.sin().half(), examples=examples)
    )


@pytest.mark.slow
def test_examples_may_differ_in_their_lists_and_outputs(torch):
    def reference(xs, total=False):
        return [x.tanh() for x in xs] + [sum(x.sum() for x in xs)] * total

    examples = [([torch.randn(3)],), ([torch.randn(2, 4), torch.randn(5)], True)]
    assert check(reference, reference, examples=examples)

    def wrong(xs, total=False):
        return reference([xs[0], *(-x for x in xs[1:])], total)

    (failure,) = check(reference, wrong, examples=examples).failures
    assert check(reference, wrong, examples=examples, cases=[failure.path]).failures


@pytest.mark.slow
def test_a_modules_parameters_are_varied_and_have_gradients(torch):
    class Own(torch.nn.LayerNorm):
        def __init__(self, use):
            super().__init__(8)
            self.use = use

        def forward(self, x):
            return torch.nn.functional.layer_norm(x, [8]) * self.use(self.weight) + self.bias

    reference, x = torch.nn.LayerNorm(8), torch.randn(3, 8)
    assert check(reference, Own(lambda w: w), x)
    assert "grad_self_weight" in repr(check(reference, Own(lambda w: w.detach()), x))
    assert check(reference, Own(torch.abs), x, effort=0.3).failures
    assert reference.weight.grad is None


@pytest.mark.slow
def test_a_parameter_with_other_values_is_left_alone_and_is_no_pass(torch):
    class Offset(torch.nn.Module):
        def __init__(self, offset):
            super().__init__()
            self.offset, self.weight = offset, torch.nn.Parameter(torch.full([8], 2.0 - offset))

        def forward(self, x):
            return x * (self.weight + self.offset)

    report = check(Offset(0), Offset(1), torch.randn(3, 8))
    assert not (report or report.failures) and "no_gradient=['self_weight']" in repr(report)
    assert check(Offset(0), Offset(1), torch.randn(3, 8), no_gradient=["self_weight"])


def test_a_kernel_may_take_numpy_arrays():
    x = np.linspace(-2, 2, 24, dtype=np.float32).reshape(3, 8)
    report = check(np.tanh, lambda x: np.tanh(x.astype(float)).astype(x.dtype), x)
    assert report and "on numpy arrays" in repr(report)
    assert check(np.tanh, lambda x: np.clip(x.astype(x.dtype), -1, 1), x).failures


def test_an_output_buffer_and_a_workspace_may_be_written(torch):
    def reference(x, workspace, out):
        return torch.mul(x, 2, out=out)

    def kernel(x, workspace, out, limit=None):
        workspace += x.sum(-1)  # It counts on zeros.
        out[..., :limit] = (2 * x + (workspace - x.sum(-1))[..., None])[..., :limit]
        return out

    example = torch.randn(3, 8), torch.zeros(3), torch.empty(3, 8)
    assert check(reference, kernel, *example)
    assert check(reference, lambda *x: kernel(*x, limit=16), *example).failures


@pytest.mark.slow
def test_a_function_may_draw_the_examples(torch):
    def examples(draw):
        rows, half = draw.shape(rows=4, half=6)
        return draw.tensor(rows, 2 * half), {"gain": draw.choice(1.0, 0.5)}

    def reference(x, gain):
        gate, up = x.chunk(2, -1)
        return gate.sigmoid() * up * gain

    assert check(reference, reference, examples=examples)
    (failure,) = check(
        reference, lambda x, gain: reference(x, 1), examples=examples, shrink=True
    ).failures
    assert failure.case["x"].shape == (1, 2)


@pytest.mark.slow
def test_two_calls_that_differ_within_the_bound_are_told(torch):
    calls = []

    def kernel(x):
        calls.append(None)
        return x.tanh() * (1 + 2**-23 * (len(calls) % 7))

    assert "two calls on the same input" in repr(check(torch.tanh, kernel, torch.randn(3, 8)))
    alone = check(torch.tanh, kernel, torch.randn(3, 8), checks=["values"])
    assert "two calls on the same input" in repr(alone)
    assert "two calls" not in repr(check(torch.tanh, torch.tanh, torch.randn(3, 8)))


def test_some_cases_run_on_several_threads(torch, request):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(2)
    torch.randn(1000, 1000).exp()  # Its pool of threads does not survive a fork.

    def kernel(x):
        return x.tanh() * (torch.ones(10**5).exp().mean() > 0) * (torch.get_num_threads() == 1)

    assert "are wrong" in repr(check(torch.tanh, kernel, torch.randn(3, 8)))


def test_a_first_call_that_compiles_is_no_hang(torch, monkeypatch):
    monkeypatch.setenv("OPCONFORM_CASE_SECONDS", "0.5")
    compiled = []

    def kernel(x):
        compiled or compiled.append(time.sleep(1))
        return x.tanh()

    assert check(torch.tanh, kernel, torch.randn(3, 8), checks=["values"])


def test_a_slow_reference_ends_at_the_time_limit_and_is_no_pass(torch):
    def slow(x):
        time.sleep(0.1)
        return x.tanh()

    start = time.monotonic()
    report = check(slow, torch.tanh, torch.randn(3, 8), effort=1, time_limit=2)
    assert [x.status for x in report.results] == ["inconclusive"] and "time_limit" in repr(report)
    assert time.monotonic() - start < 20


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"effort": 0}, "effort must be a positive number"),
        ({"time_limit": "1m"}, "time_limit must be a positive number"),
        ({"fixed": ["y"]}, "unknown argument in fixed 'y'"),
        ({"fixed": {"x": 2}}, "x has no axis 2"),
    ],
)
def test_a_bad_keyword_is_named(torch, keywords, message):
    with pytest.raises(opconform.UsageError, match=message):
        check(lambda x: x.tanh(), torch.tanh, torch.randn(3, 8), **keywords)


@pytest.mark.slow
def test_a_caller_with_a_thread_pool_is_still_protected():
    script = """
import concurrent.futures, os, torch, opconform
pool = concurrent.futures.ThreadPoolExecutor(1)
pool.submit(int).result()
options = {"examples": [torch.randn(3)], "effort": 0.05, "checks": ["values"], "shrink": False}
report = opconform.check(torch.tanh, lambda x: pool.submit(torch.tanh, x).result(), **options)
assert report, report
assert "SIGABRT" in repr(opconform.check(torch.tanh, lambda x: os.abort(), **options))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_inside_pytest_it_follows_the_options_and_shows_its_whole_message(pytester, read_results):
    pytester.makepyfile(
        test_own="""
        import opconform, torch
        options = {"examples": [torch.ones(3, 8)], "checks": ["values"], "shrink": False}

        def test_right():
            report = opconform.check(torch.tanh, torch.tanh, **options)
            same = opconform.check(torch.tanh, torch.tanh, seed=7, effort=0.2, **options)
            assert report.results[0].corners == same.results[0].corners

        def test_wrong():
            assert opconform.check(torch.tanh, torch.sin, **options)
        """
    )
    options = ["--conform-profile=quick", "--conform-seed=7", "--conform-report=out"]
    done = pytester.runpytest_subprocess(*options)
    done.assert_outcomes(passed=1, failed=1)
    done.stdout.fnmatch_lines(["*- opconform.check -*", "replay: the same opconform.check call*"])
    (failed,) = [x for x in read_results(pytester.path / "out") if x["status"] == "failed"]
    assert "test_wrong" in failed["op"]
    assert (pytester.path / "out/failures" / failed["failure"]["file"]).exists()


@pytest.mark.slow
def test_a_kernel_may_refuse_a_layout_only_if_the_reference_does(torch):
    def viewing(x):
        return x.view(-1).tanh()

    options = {"checks": ["layouts"], "effort": 0.2}
    report = check(viewing, viewing, torch.randn(3, 8), **options)
    assert report and "refused layouts that are not contiguous" in repr(report)
    assert check(lambda x: x.flatten().tanh(), viewing, torch.randn(3, 8), **options).failures


def test_a_costly_backward_pass_counts_as_work(torch):
    from opconform._verdict import count_work

    reference = opconform.torch_reference(lambda x: torch.linalg.lu_factor(x)[0])
    tall = np.random.default_rng(0).standard_normal((400, 2))
    assert count_work(reference, [tall], {}).total() > 400**2 / 4


def test_a_weight_of_one_may_cancel_in_the_kernel_and_not_in_the_reference(torch):
    def blend(x, y, weight):
        return x * weight + y * (1 - weight)

    example = torch.randn(3, 8) / 1000, torch.randn(3, 8) * 1000, 1.0
    assert check(blend, lambda x, y, weight: y + weight * (x - y), *example, gradients=False)


@pytest.mark.slow
def test_a_kernel_that_is_slow_on_its_example_gets_every_case_and_no_hang(torch, monkeypatch):
    def interpreted(x):
        time.sleep(x.numel() / 50_000)
        return x + x

    monkeypatch.setenv("OPCONFORM_CASE_SECONDS", "0.1")
    report = check(lambda x: 2 * x, interpreted, torch.randn(40), checks=["values"])
    assert report.ok and "1 to 65,537" in repr(report), report
