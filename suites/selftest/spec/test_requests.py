"""Typed requests, and the keys of Case.options that stand for them."""

from dataclasses import replace

import pytest

from opconform import Case
from opconform._spec.requests import Export, Guarded, Invalid, Opcheck, SideStream, asks_only_for

PLAIN = Case("f", "float32", {}, {})
EXPORT = {
    "exporter": "legacy",
    "opset": 11,
    "constant_folding": False,
    "keep_initializers_as_inputs": True,
    "initializers": ["w"],
    "dynamic_axes": {"x": [0]},
}
KEYS = [
    (Guarded("low"), {"guard": "low"}),
    (Invalid("wild"), {"invalid": "wild"}),
    (Opcheck(), {"opcheck": True}),
    (SideStream(), {"stream": True}),
    (Export(**EXPORT), EXPORT),
]


@pytest.mark.parametrize(("asked", "options"), KEYS, ids=range(len(KEYS)))
def test_a_request_is_its_documented_keys(asked, options):
    case = asked.on(PLAIN)
    assert case.options == options
    assert [found for other, _ in KEYS if (found := type(other).of(case))] == [asked]
    assert asks_only_for(case, type(asked))
    assert not asks_only_for(case)


def test_options_written_by_hand_take_defaults_and_may_have_other_keys():
    case = replace(PLAIN, options={"exporter": "dynamo", "mine": 1, "opcheck": False})
    assert (Export.of(case), Opcheck.of(case)) == (Export("dynamo"), None)
