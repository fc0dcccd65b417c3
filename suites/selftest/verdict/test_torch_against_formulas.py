"""A little of the benchmark of torch's kernels against plain formulas."""

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("third", "dtype"), list(enumerate(["float32", "float16", "bfloat16"])))
def test_no_formula_raises_an_alarm(third, dtype):
    """Each formula in one dtype. `tox -e formulas` has them in all."""
    from formulas import judge_right_kernel
    from subjects.formulas import PAIRS

    found = [judge_right_kernel((name, dtype, 0, 5, "cpu")) for name in list(PAIRS)[third::3]]
    assert [alarm for _, _, alarms in found for alarm in alarms] == []
    assert all(n["cases"] and n["cases"] + n["declined"] == 5 for _, n, _ in found)


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize(("dtype", "kind"), [("float32", "output"), ("bfloat16", "gradient")])
def test_a_small_error_in_attention_is_rejected(dtype, kind):
    from formulas import is_rejected

    assert is_rejected(("attention", dtype, kind, 0, 0, "cpu"))
