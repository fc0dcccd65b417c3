"""Models that take or give strings and sequences."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import opconform
from api.test_deployed_models import X, changing, drawn, model
from api.test_model_files import Spoils
from api.test_wrong_node import passes_again
from opconform._api.model_files import check_model_file, replay_model
from opconform._backends.onnx.values import as_tensors, from_tensors

pytestmark = pytest.mark.usefixtures("in_tmp_path")
WORDS = np.array(["Größe", "", "two words"])
JOIN = "(string[n] x) => (string[n] y) { a = StringConcat(x, x) [join] y = StringConcat(a, end) }"
PAIR = """(seq(float[?, 32]) x) => (seq(float) y, float[?, 32] all) {
    all = ConcatFromSequence<axis = 0>(x) [squash] a = Tanh(all) b = Neg(a)
    [pack] y = SequenceConstruct(a, b) }"""


def join(end="!"):
    return model(JOIN, 20, end=np.array([end], object))


def pair(old="", new=""):
    return model(PAIR.replace(old, new))


@pytest.mark.parametrize(
    "value", [WORDS, WORDS[:0], WORDS[1:2], np.array("é"), [], [X, X[:1]], [WORDS, WORDS[:1]]]
)
def test_values_are_kept_whole_as_tensors(value):
    is_listed = isinstance(value, list)
    make = (
        onnx.helper.make_tensor_sequence_value_info
        if is_listed
        else onnx.helper.make_tensor_value_info
    )
    (back,) = from_tensors(as_tensors({"v": value}), [make("v", 1, None)]).values()
    assert isinstance(back, list) == is_listed
    assert (
        [x.tolist() for x in back] == [x.tolist() for x in value]
        if is_listed
        else back.tolist() == value.tolist()
    )


def test_strings_are_judged():
    assert opconform.check_model(join(), WORDS) and drawn(join())
    assert opconform.check_model(join(), WORDS, expected=np.array([x + x + "!" for x in WORDS]))
    (failure,) = opconform.check_model(join("?!"), WORDS, reference=join()).failures
    assert "y[0]: got 'GrößeGröße?!', expected 'GrößeGröße!'" in failure.message
    assert [x.ok for x in replay_model(failure.path, [])] == [False]


def test_a_runtimes_wrong_string_is_named_and_saved():
    backend = changing("join", lambda node: node.input.reverse())
    (failure,) = opconform.check_model(join(), WORDS, backends=[backend]).failures
    assert failure.node == "join"
    assert [passes_again(failure, [x]) for x in (backend, "onnxruntime")] == [False, True]


def test_a_number_that_is_written_out_is_not_judged_against_the_runtime_itself():
    graph = model("(float[8, 32] x) => (string[8, 32] y) { y = Cast<to = 8>(x) }")
    assert [x.status for x in opconform.check_model(graph, X).results] == ["inconclusive"]


@pytest.mark.parametrize("inputs", [[X, X[:2]], [[X, X[:2]]], {"x": [X, X[:2]]}])
def test_sequences_are_judged(inputs):
    whole = np.concatenate([X, X[:2]])
    assert opconform.check_model(pair(), inputs)
    expected = [[np.tanh(whole), -np.tanh(whole)], whole]
    assert opconform.check_model(pair(), inputs, expected=expected)
    (failure,) = opconform.check_model(pair("Tanh", "Sin"), inputs, reference=pair()).failures
    assert failure.node == "squash"
    assert [x.ok for x in replay_model(failure.path, [])] == [False]


@pytest.mark.parametrize("items", ["(b, a)", "(a)", "(a, b, b)"])
@pytest.mark.parametrize("is_half", [False, True])
def test_a_sequence_of_other_items_is_wrong(items, is_half):
    def graph(items):
        text = "(float[8, 32] x) => (seq(float) y) { a = MatMul(x, w) b = Neg(a) y = Sequence"
        return model(text + f"Construct{items} }}", w=X.T @ X)

    def tested(items):
        text = f"""(float[8, 32] x) => (seq(float) y) {{ h = Cast<to = 10>(x) p = MatMul(h, w)
            a = Cast<to = 1>(p) b = Neg(a) y = SequenceConstruct{items} }}"""
        return model(text, w=(X.T @ X).astype(np.float16)) if is_half else graph(items)

    assert opconform.check_model(tested("(a, b)"), X, reference=graph("(a, b)"))
    assert opconform.check_model(tested(items), X, reference=graph("(a, b)")).failures


def test_a_runtimes_wrong_sequence_node_is_named_and_saved():
    text = """(seq(float[8, 32]) x) => (float[] y) {
        [drop] s = SequenceErase(x, one) y = ConcatFromSequence<axis = 0>(s) }"""

    def without_its_position(node):
        del node.input[1:]

    backend = changing("drop", without_its_position)
    graph = model(text, one=np.int64(1))
    (failure,) = opconform.check_model(graph, [X, -X, 2 * X], backends=[backend]).failures
    assert failure.node == "drop"
    assert [passes_again(failure, [x]) for x in (backend, "onnxruntime")] == [False, True]


def test_a_fault_behind_a_sequence_in_an_old_opset():
    text = """(float[8, 32] x, bool go) => (float[8, 32] y) {
        s = If(go) <then_branch = t () => (seq(float) u) { u = SequenceConstruct(x) },
                    else_branch = e () => (seq(float) v) { v = SequenceConstruct(x, x) }>
        a = SequenceAt(s, zero) [squash] y = Tanh(a) }"""
    graph, backends = (
        model(text, 13, zero=np.int64(0)),
        [opconform.Backend("mine", Spoils("Tanh", "Sin"), [])],
    )
    assert (
        opconform.check_model(graph, (X, np.True_), backends=backends).failures[0].node == "squash"
    )


def test_a_module_that_returns_a_list_is_a_reference_for_a_sequence():
    graph = model("(float[8, 32] x) => (seq(float) y) { y = SplitToSequence<keepdims = 0>(x) }")
    assert opconform.check_model(graph, X, reference=lambda x: list(x))
    assert opconform.check_model(graph, X, reference=lambda x: list(x.flip(0))).failures


def test_they_come_from_files_and_are_drawn():
    assert drawn(pair())
    for graph, arrays in ((pair(), {"x[0]": X, "x[1]": -X}), (join(), {"x": WORDS})):
        onnx.save(graph, "model.onnx")
        np.savez("inputs.npz", **arrays)
        assert check_model_file(Path("model.onnx"), Path("inputs.npz"), [], 0, {})


def test_bad_values_are_refused():
    with pytest.raises(opconform.UsageError, match="takes x as strings, and not as float32"):
        opconform.check_model(join(), X[0])
    with pytest.raises(opconform.UsageError, match="must hold numbers or strings"):
        opconform.check_model(join(), np.array([None]))
    with pytest.raises(opconform.UsageError, match="not UTF-8"):
        opconform.check_model(join(), np.array([b"\xff"]))
    with pytest.raises(opconform.UsageError, match="takes x as"):
        opconform.check_model(pair(), [X, X.T])
