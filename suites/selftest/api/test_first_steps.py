"""assert_close, capture, the checks of bits, and the table of errors."""

import numpy as np
import pytest

import opconform
from opconform import UsageError, assert_close

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def x(torch):
    torch.manual_seed(0)
    return torch.randn(6, 40)


def norm(x, weight, eps=1e-5):
    return weight * x / (x.square().mean(-1, keepdim=True) + eps).sqrt()


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 1.0001), ("bfloat16", 1.05)])
def test_a_result_is_held_to_the_derived_bound(torch, x, dtype, factor):
    x = x.to(getattr(torch, dtype))
    y = torch.nn.functional.rms_norm(x, [40], x[0], 1e-3)
    assert_close(y, norm, x, x[0], eps=1e-3)
    with pytest.raises(AssertionError, match=r"(?s)result\[.*got .*bound .*case: "):
        assert_close(y * factor, norm, x, x[0], eps=1e-3)


def test_nests_modules_and_arrays(torch, x):
    def both(x):
        return {"top": x.topk(3), "sum": x.sum()}

    assert_close(both(x), both, x)
    layer = torch.nn.Linear(40, 3)
    assert_close(layer(x), layer, x)
    assert_close(np.tanh(x.numpy()), np.tanh, x.numpy())
    with pytest.raises(AssertionError, match="hint: result is 2 times"):
        assert_close(2 * layer(x), layer, x)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda y: y.bfloat16(), "has dtype bfloat16, expected float32"),
        (lambda y: y[0], "has shape"),
        (lambda y: y.long(), "dtype|got"),
        (lambda y: y / 0 * 0, "got nan"),
    ],
)
def test_a_result_of_another_form_fails(x, spoil, words):
    with pytest.raises(AssertionError, match=words):
        assert_close(spoil(x.tanh()), lambda x: x.tanh(), x)


def test_it_does_not_pass_where_zeros_would(x):
    with pytest.raises(AssertionError, match="zeros would pass"):
        assert_close(0 * x, lambda x: (x + 1e9) - 1e9, x)


def test_gradients_are_one_keyword_more(x):
    weight, cotangent = x[1].clone().requires_grad_(), x.flip(0)
    assert_close(norm(x, weight), norm, x, weight, cotangent=cotangent)
    halved = norm(x, (weight + weight.detach()) / 2)
    with pytest.raises(AssertionError, match="grad_weight"):
        assert_close(halved, norm, x, weight, cotangent=cotangent)


def test_calls_are_captured_once_for_each_kind_and_saved(torch, x):
    attend = torch.nn.functional.scaled_dot_product_attention
    with opconform.capture(attend) as calls:
        for rows in (6, 1, 1, 6):
            attend(x[:rows, ::2], x[:, :20], x[:1].expand(6, 40), is_causal=rows > 1)
    assert [(call[0].stride(), call[-1]) for call in calls] == [
        ((40, 2), {"is_causal": causal}) for causal in (True, False)
    ]
    calls.save("calls")
    for saved, loaded in zip(calls, opconform.load_calls("calls"), strict=True):
        torch.testing.assert_close(saved, loaded, rtol=0, atol=0, check_stride=True)
    assert opconform.check(attend, attend, examples=calls, checks=["values"], effort=0.02)


def test_what_can_be_captured(torch, x):
    model = torch.nn.Sequential(torch.nn.Linear(40, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    for target, count in [(model[0], 1), (torch.nn.Linear, 2), (torch.ops.aten.addmm, 2)]:
        with opconform.capture(target) as calls:
            model(x)
        assert len(calls) == count
    with pytest.warns(match="no room"), opconform.capture(torch.nn.Linear, limit=200) as calls:
        model(x)
    assert (len(calls), calls.left_out) == (1, 1)
    with pytest.raises(UsageError, match="no call"), opconform.capture(norm):
        norm(x, 1)


def check(reference, kernel, x, name):
    return opconform.check(
        reference, kernel, examples=[x], checks=[name], effort=0.05, shrink=False
    )


@pytest.mark.slow
def test_batch_invariance(x):
    def summed(x, few):
        """With few rows, it adds from the other end."""
        return sum(x.unbind(-1)[:: -1 if len(x) < few else 1])

    assert check(lambda x: x.sum(-1), lambda x: summed(x, 0), x[:, :9], "batch_invariance")
    (failure,) = check(lambda x: x.sum(-1), lambda x: summed(x, 2), x, "batch_invariance").failures
    assert "with 1 of them and with all" in failure.message
    assert not check(lambda x: x.sum(), lambda x: x.sum(), x, "batch_invariance")


def test_determinism_covers_gradients(torch, x):
    def wobbly(x):
        x = x.clone()
        if x.requires_grad:
            x.register_hook(lambda grad: grad * (1 + 2**-23 * torch.randint(2, grad.shape)))
        return x.tanh()

    assert check(torch.tanh, torch.tanh, x, "determinism")
    assert "grad_" in check(torch.tanh, wobbly, x, "determinism").failures[0].message


def test_a_baseline_gives_a_table_and_changes_no_verdict(torch, x):
    def coarse(x):
        return x.half().tanh().float()

    report = opconform.check(torch.tanh, torch.tanh, examples=[x], baseline=coarse, effort=0.02)
    rows = [line.split() for line in repr(report).splitlines() if line.startswith("  float32")]
    assert report and [row[1] for row in rows] == ["result", "grad_argument_0"]
    assert float(rows[0][2]) < 2 < 100 < float(rows[0][5])
