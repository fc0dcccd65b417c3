"""The one rule for whether a run fails."""

import pytest

from opconform._spec import Result, decide


def record(status, backend="a"):
    cases = 0 if status == "unavailable" else 1
    return Result("f", backend, "float32", "values").add(status, "why", cases).record()


@pytest.mark.parametrize(
    ("status", "alone", "beside_a_pass", "when_required", "in_a_shard"),
    [
        ("failed", False, False, False, False),
        ("inconclusive", False, False, False, False),
        ("known_failure", True, True, True, True),
        ("passed", True, True, True, True),
        ("built", True, True, False, False),
        ("unsupported", False, True, False, True),
        ("unavailable", False, True, False, False),
    ],
)
def test_each_status(status, alone, beside_a_pass, when_required, in_a_shard):
    both = [record(status), record("passed", "b")]
    assert decide(both[:1]).ok == alone
    assert decide(both).ok == beside_a_pass
    assert decide(both, ["a"]).ok == when_required
    assert decide(both[:1], ["a"], whole=False).ok == in_a_shard


def test_a_problem_from_elsewhere_fails_it():
    assert not decide([record("passed")], problems=["shard 2/2 is missing"]).ok
