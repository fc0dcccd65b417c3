import numpy as np
import pytest

import opconform
from ops_ref.cross_entropy import cross_entropy

test_conformance = opconform.suite("cross_entropy")
pytestmark = pytest.mark.operator("cross_entropy")

RNG = np.random.default_rng(0)
LOGITS, TARGET, WEIGHT = RNG.standard_normal((4, 3)), np.array([2, 0, 1, 0]), np.array([1, 2, 4.0])


def loss(*inputs, **attrs):
    return cross_entropy.reference(*inputs, **cross_entropy.complete_attrs(attrs))


def test_equal_logits_cost_the_logarithm_of_the_classes_that_are_not_hidden(kernel, torch):
    logits, target = [[7, 7, 7, -np.inf]], torch.tensor([1])
    assert kernel("cross_entropy", logits, target) == pytest.approx(np.log(3))


def test_shifting_a_row_changes_nothing():
    shifted = LOGITS + np.array([[1000], [-1000], [0], [5]])
    np.testing.assert_allclose(
        loss(shifted, TARGET, reduction="none"), loss(LOGITS, TARGET, reduction="none")
    )


def test_an_ignored_row_is_as_good_as_absent():
    ignoring = loss(LOGITS, TARGET, WEIGHT, ignore_index=0, label_smoothing=0.25)
    assert ignoring == pytest.approx(loss(LOGITS[::2], TARGET[::2], WEIGHT, label_smoothing=0.25))


def test_the_mean_divides_by_the_weights_of_the_targets():
    total = loss(LOGITS, TARGET, WEIGHT, label_smoothing=0.5, reduction="sum")
    assert loss(LOGITS, TARGET, WEIGHT, label_smoothing=0.5) == pytest.approx(total / 8)


def test_full_smoothing_is_the_mean_over_all_targets():
    each = [loss(LOGITS, np.full(4, c), WEIGHT, reduction="none") for c in range(3)]
    smoothed = loss(LOGITS, TARGET, WEIGHT, label_smoothing=1.0, reduction="none")
    np.testing.assert_allclose(smoothed, np.mean(each, axis=0))


def test_a_mean_over_no_row_is_undecided():
    assert np.isnan(loss(LOGITS, np.full(4, -100), label_smoothing=0.5))
