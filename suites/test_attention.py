import numpy as np
import pytest

import opconform
from opconform._backends.native import Buffer, KernelCall, encode_attributes
from ops_ref._paths import LIBRARY
from ops_ref.attention import attention
from ops_ref.rotary_embedding import rotary_embedding

test_conformance = opconform.suite("attention", "rotary_embedding")


def attend(*inputs, **attrs):
    return attention.reference(*inputs, **attention.complete_attrs(attrs))


def noise(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


@pytest.mark.operator("attention")
class TestAttention:
    @pytest.mark.parametrize(
        ("attrs", "seen"),
        [
            ({}, ["111", "111", "111", "111"]),
            ({"causal": "top_left"}, ["100", "110", "111", "111"]),
            ({"causal": "bottom_right"}, ["000", "100", "110", "111"]),
            ({"causal": "top_left", "window": 0}, ["100", "010", "001", "000"]),
            ({"causal": "bottom_right", "window": 1}, ["000", "100", "110", "011"]),
            ({"causal": "bottom_right", "window": 2**63 - 1}, ["000", "100", "110", "111"]),
        ],
    )
    def test_which_keys_each_query_sees(self, kernel, attrs, seen):
        inputs = np.zeros((1, 1, 4, 1)), np.zeros((1, 1, 3, 1)), np.eye(3)[None, None]
        expected = np.array([list(map(int, row)) for row in seen])
        for output, lse in (attend(*inputs, **attrs), kernel("attention", *inputs, **attrs)):
            np.testing.assert_array_equal(np.array(output)[0, 0] > 0, expected)
            np.testing.assert_allclose(np.exp(lse)[0, 0], expected.sum(axis=1), rtol=1e-6)

    def test_two_parts_of_the_keys_merge_by_their_lse(self):
        query, key, value = noise((2, 4, 3, 5), (2, 2, 7, 5), (2, 2, 7, 6))
        (a, lse_a), (b, lse_b) = (
            attend(query, key[:, :, part], value[:, :, part], softcap=2.0)
            for part in (slice(3), slice(3, 7))
        )
        output, lse = attend(query, key, value, softcap=2.0)
        np.testing.assert_allclose(np.logaddexp(lse_a, lse_b), lse)
        share = np.exp(lse_a - lse)[..., None]
        np.testing.assert_allclose(share * a + (1 - share) * b, output)

    def test_neighbouring_query_heads_share_a_key_head(self):
        query, key, value = noise((1, 6, 2, 3), (1, 2, 4, 3), (1, 2, 4, 3))
        second = attend(query[:, 3:], key[:, 1:], value[:, 1:])[0]
        np.testing.assert_allclose(attend(query, key, value)[0][:, 3:], second)

    def test_a_constant_bias_is_added_after_the_softcap_and_moves_only_lse(self):
        inputs = noise((1, 1, 2, 3), (1, 1, 4, 3), (1, 1, 4, 3))
        output, lse = attend(*inputs, softcap=0.5)
        moved = attend(*inputs, None, np.full((1, 1, 1, 1), -50.0), softcap=0.5)
        np.testing.assert_allclose(moved[0], output)
        np.testing.assert_allclose(moved[1], lse - 50)

    def test_a_query_that_sees_no_key_passes_no_gradient(self, torch):
        leaves = [torch.ones(1, 1, 2, 2, requires_grad=True) for _ in range(3)]
        bias = torch.full((1, 1, 1, 2), -np.inf, requires_grad=True)
        output, lse = opconform.torch_function("attention")(*leaves, None, bias)
        torch.autograd.backward([output, lse], [torch.ones_like(output), torch.ones_like(lse)])
        assert not output.any() and lse.isneginf().all()
        assert not any(leaf.grad.any() for leaf in (*leaves, bias))

    @pytest.mark.parametrize("portable", [False, True])
    @pytest.mark.parametrize("dtype", ["float32", "float16"])
    def test_the_workspace_holds_no_matrix_of_scores(self, dtype, portable):
        def workspace(name, length):
            rows, square = Buffer(dtype, (1, 1, length, 8)), (1, 1, length, length)
            inputs = [rows, rows, rows, Buffer("bool", square), Buffer(dtype, square)]
            inputs += [rows, Buffer("float32", (1, 1, length))] * name.endswith("grad")
            attrs = encode_attributes(attention.complete_attrs({}))
            return KernelCall(LIBRARY, name, inputs, attrs, portable=portable).workspace_bytes

        for name in ("attention", "attention_grad"):
            assert workspace(name, 2**16) <= 16 * workspace(name, 2**12)


@pytest.mark.operator("rotary_embedding")
class TestRotaryEmbedding:
    @pytest.mark.parametrize(
        ("interleaved", "expected"), [(False, [-3, -4, 1, 2, 5]), (True, [-2, 1, -4, 3, 5])]
    )
    def test_a_quarter_turn_of_four_channels_in_five(self, kernel, torch, interleaved, expected):
        inputs = [[[[1, 2, 3, 4, 5]]]], [[1, 1], [0, 0]], [[0, 0], [1, 1]], torch.tensor([[1]])
        assert kernel("rotary_embedding", *inputs, interleaved=interleaved) == [[[expected]]]

    @pytest.mark.parametrize("interleaved", [False, True])
    def test_a_product_depends_only_on_the_distance_of_the_positions(self, interleaved):
        (pair,), angles = noise((1, 1, 2, 6)), np.arange(9)[:, None] * np.array([1, 0.3, 0.1])

        def product(*positions):
            tables = np.cos(angles), np.sin(angles), np.array([positions])
            return np.dot(*rotary_embedding.reference(pair, *tables, interleaved=interleaved)[0, 0])

        assert product(0, 3) == pytest.approx(product(5, 8))
        assert product(0, 3) != pytest.approx(product(0, 4))
