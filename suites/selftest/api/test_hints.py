"""What a failure's hints say, and going on after a failure."""

import pytest

import opconform

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def reference(x, squash=False, gain=2.0):
    return gain * (x.tanh() if squash else x)


def check(spoil, shape=(3, 8), checks=("values",), **keywords):
    """`spoil` takes the right result and the arguments."""
    import torch

    def kernel(x, squash=False, gain=2.0):
        return spoil(reference(x, squash, gain), x, squash)

    examples = [(torch.randn(shape, generator=torch.Generator().manual_seed(0)), False, 2.0)]
    keywords = {"examples": examples, "checks": checks, "effort": 0.3, **keywords}
    return opconform.check(reference, kernel, **keywords)


def zero_after(y, start):
    y = y.clone()
    y[..., start:] = 0
    return y


def second_item_is_off(y, x, squash):
    y = y.clone()
    y[1:2] += 1
    return y


def gradient_is_halved(y, x, squash):
    return (y + y.detach()) / 2


FAULTS = {
    "factor": (lambda y, *_: 0.75 * y, ["result is 0.75 times the expected value"]),
    "threshold": (lambda y, *_: zero_after(y, 96), ["is 97 or more, and passes at 96", "are 0"]),
    "tail": (
        lambda y, *_: zero_after(y, y.shape[-1] // 4 * 4),
        ["multiples of 4", "last, partial block of 4 along axis -1"],
    ),
    "flag": (lambda y, x, squash: y + squash, ["only with squash=True", "off by +1"]),
    "ignored": (lambda y, x, squash: 2 * x, ["equal to the reference with"], {"fixed": ["gain"]}),
    "shift": (lambda y, *_: y.roll(1, -1), ["shifted by one element, later along axis -1"]),
    "swap": (
        lambda y, *_: y.mT.reshape(y.shape) if y.ndim > 1 else y,
        ["axis -2 and axis -1 swapped"],
    ),
    "batch": (
        second_item_is_off,
        ["axis 0 of x is 2 or more, and passes at 1", "only in the second batch item"],
    ),
    "nan": (lambda y, x, _: y * (x / x), ["NaN"]),
    "rounding": (lambda y, *_: y.bfloat16().to(y.dtype), ["bfloat16"]),
    "float32": (lambda y, *_: y if y.itemsize == 8 else y + 1, ["passes in float64"]),
    "layout": (
        lambda y, x, _: y if x.is_contiguous() else y + 1,
        ["only when x is not contiguous"],
        {"checks": ["layouts"]},
    ),
    "gradient": (gradient_is_halved, ["grad_x is 0.5 times"], {"checks": ["gradients"]}),
}
# Words that are false of every fault but these.
ONLY_FOR = {
    "times the expected": {"factor", "gradient"},
    "squash": {"flag", "ignored"},
    "shifted": {"shift"},
    "swapped": {"swap"},
    "contiguous": {"layout"},
    "passes in float64": {"float32"},
    "multiples": {"tail"},
}


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.slow
def test_a_fault_gets_its_own_hints_and_no_others(name):
    spoil, wanted, *keywords = FAULTS[name]
    (failure,) = check(spoil, **dict(*keywords)).failures
    said = "\n".join(failure.hints)
    assert [words for words in wanted if words not in said] == [], said
    assert [x for x, names in ONLY_FOR.items() if x in said and name not in names] == [], said
    assert all(hint in failure.message for hint in failure.hints)


@pytest.mark.slow
def test_a_second_fault_does_not_hide_behind_the_first():
    def spoil(y, x, squash):
        return 0.5 * y if squash else zero_after(y, 40)

    assert len(check(spoil).failures) == 1
    (result,) = check(spoil, keep_going=True).results
    said = ["\n".join(failure.hints) for failure in result.failures]
    assert any("0.5 times" in x for x in said) and any("is 41" in x for x in said), said
    assert 1 < sum(x.cases for x in result.failures) == result.counts["failed"] < result.cases
    assert f"{result.counts['failed']} of {result.cases} cases fail" in result.message


@pytest.mark.slow
def test_one_fault_stays_one_kind():
    (result,) = check(lambda y, *_: 0.75 * y, keep_going=True).results
    assert [x.cases for x in result.failures] == [result.counts["failed"]]


def test_any_values_can_be_looked_at():
    import numpy as np

    from opconform._run.hints.error_patterns import Mismatch, value_hint
    from opconform._run.hints.places import place_hint

    rng, values = np.random.default_rng(0), [0, 1, -2, 3, 1e-310, 1e300, np.inf, -np.inf, np.nan]
    for _ in range(300):
        shape = rng.integers(1, 4, rng.integers(1, 4))
        got, want, bounds = rng.choice(values, (3, *shape))
        wrong = rng.random(shape) < 0.5
        wrong.flat[0] = True
        seen = [Mismatch(got, want, np.abs(bounds), wrong)] * 2
        with np.errstate(all="ignore"):
            hints = value_hint("y", "float32", seen), place_hint("y", seen)
        assert all("y " in hint.text and "nan" not in hint.text for hint in hints if hint)


@pytest.mark.slow
def test_an_option_that_only_hides_the_fault_is_not_named():
    def spoil(y, x, squash):
        return y + (x.sum() > 0 if squash else x.sum() <= 0)

    assert not any("squash" in hint for hint in check(spoil).failures[0].hints)


@pytest.mark.slow
def test_a_call_of_the_history_that_is_wrong_alone_is_not_blamed_on_the_history():
    for seed in range(3):
        report = check(lambda y, *_: zero_after(y, 40), checks=["reuse"], seed=seed, shrink=False)
        assert not any("earlier calls" in hint for hint in report.failures[0].hints)
