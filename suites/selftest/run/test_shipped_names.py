"""A release may add any operator or backend, so a user's own of that name must keep working."""

from dataclasses import replace

import pytest

from opconform import Backend, Implementation, Unsupported, UsageError
from opconform._spec import Registry
from ops_ref.rms_norm import rms_norm

BACKEND = Backend("runtime", None, ["table"])


def entries(label):
    op = replace(rms_norm)
    return op, Implementation("table", op.name, label), Unsupported("table", op.name, label)


@pytest.mark.parametrize("position", range(4))
def test_a_users_operator_takes_the_place_of_all_that_was_shipped_for_it(position):
    registry, own = Registry(), entries("own")[::-1]
    shipped = *entries("shipped"), Implementation("other", "rms_norm", "shipped")
    registry.add(*own[:position]).add(*shipped, shipped=True).add(*own[position:])
    assert [
        *registry.declarations,
        *registry.implementations.values(),
        *registry.operators.values(),
    ] == [*own]


def test_a_users_backend_has_none_of_the_shipped_ones_declarations():
    own = replace(BACKEND, dialects=["mine"])
    registry = (
        Registry().add(BACKEND, Unsupported("runtime", None, "shipped"), shipped=True).add(own)
    )
    assert (registry.backends, registry.declarations) == ({"runtime": own}, [])


def test_two_of_a_users_own_still_clash():
    with pytest.raises(UsageError, match="registered twice"):
        Registry().add(rms_norm, shipped=True).add(replace(rms_norm), replace(rms_norm))


def test_a_project_with_its_own_rms_norm_runs_as_before(pytester):
    pytester.makepyfile(
        test_all="import opconform; test_all = opconform.suite()",
        test_own="""
        import opconform

        opconform.implements("onnx", "rms_norm")(lambda graph, x: graph.node("Neg", x))
        test_own = opconform.suite(
            opconform.Operator(
                "rms_norm",
                inputs=[opconform.Input("x")],
                reference=lambda x: -x,
                generator=opconform.signature({"x": "n"}),
            )
        )
        """,
    )
    options = "--conform-operator=rms_norm --conform-dtype=float32 --conform-check=values"
    backends = "--conform-backend=onnxruntime_builtin", "--conform-backend=onnxruntime"
    pytester.runpytest_subprocess(*options.split(), *backends).assert_outcomes(passed=1, skipped=1)
