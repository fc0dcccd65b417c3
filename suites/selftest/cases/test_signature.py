"""opconform.signature."""

import numpy as np
import pytest

from opconform import Attribute, Input, Operator, UsageError, signature


def test_a_signature_shares_symbols_and_reaches_its_corners():
    op = Operator(
        "anything",
        inputs=[Input("x"), Input("table"), Input("index", dtype="int64")],
        attrs=[Attribute("k", int), Attribute("eps", float), Attribute("mode", str)],
        reference=np.add,
        generator=signature(
            {"x": "... n 2*half", "table": "rows half 3 k", "index": "... n"},
            attrs={"k": range(2, 5), "eps": (1e-8, 1e-2), "mode": ["a", "b"]},
            extents={"rows": [2, 9]},
            values={"index": "rows", "table": (0.5, 2.0)},
            empty=["n"],
        ),
    )
    from opconform._cases.generate import generate

    cases = list(generate(op, "float32", seed=0, count=40))
    for case in cases:
        x, table, index = case.inputs.values()
        assert x.shape == (*index.shape, 2 * table.shape[1])
        assert table.shape[2:] == (3, case["k"])
        assert ((index >= 0) & (index < len(table))).all()
        assert ((table >= 0.5) & (table <= 2)).all()
        assert 1e-8 <= case["eps"] <= 1e-2
    assert {case["x"].ndim for case in cases} == {2, 3, 4, 5}
    assert {(case["k"], len(case["table"])) for case in cases} >= {(2, 2), (3, 9), (4, 9)}
    named = {case.name: case for case in cases}
    assert named["empty_n"]["x"].size == 0
    assert named["long_half"]["table"].shape[1] > 256
    assert (named["lowest_eps"]["eps"], named["mode_option_1"]["mode"]) == (1e-8, "b")


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ({"x": (2, 3)}, {}, "the shape of x must be like"),
        ({"x": "n/2"}, {}, "the shape of x must be like"),
        ({"x": "n"}, {"attrs": {"k": (1, 5)}}, "k needs a list of options, a range"),
        ({"x": "rows"}, {"empty": ["row"]}, "Did you mean rows"),
        ({"x": "n"}, {"values": {"y": "n"}}, "unknown input in values 'y'"),
    ],
)
def test_a_bad_signature_is_named(shapes, options, message):
    with pytest.raises(UsageError, match=message):
        Operator("f", inputs=[Input("x")], reference=abs, generator=signature(shapes, **options))
