"""Each private part of torch that we use, so that a version that changes one is named."""

import contextlib
from importlib.metadata import version

import pytest

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporter warns of much.


@contextlib.contextmanager
def relying_on(part):
    try:
        from opconform import _torch_private as private

        yield private
    except Exception as error:
        pytest.fail(
            f"torch {version('torch')} or onnxscript {version('onnxscript')} has changed {part}, "
            f"which _torch_private.py relies on: {error!r}"
        )


def test_the_modules_that_are_imported_early_exist():
    with relying_on("the modules of its compiler or exporter") as private:
        private.import_compiler()
        private.import_exporter()


def test_an_export_reads_the_kept_list_and_the_shared_table(torch):
    library = torch.library.Library("private_test", "FRAGMENT")
    library.define("opposite(Tensor x) -> Tensor")
    library.impl("opposite", torch.neg, "CompositeExplicitAutograd")
    operator, reads = torch.ops.private_test.opposite.default, []

    class Model(torch.nn.Module):
        def forward(self, x):
            return operator(x)

    with relying_on("onnx_impl or onnxscript_apis.get_torchlib_ops") as private:
        from onnxscript import opset18
        from torch.onnx._internal._lazy_import import onnxscript_apis

        private.register_translation(operator, lambda x: opset18.Neg(x))
        with private.translations_kept():
            kept = onnxscript_apis.get_torchlib_ops
            onnxscript_apis.get_torchlib_ops = lambda: reads.append(1) or kept()
            program = torch.onnx.export(Model().eval(), (torch.ones(2),), verbose=False)
        assert reads
        assert [node.op_type for node in program.model.graph] == ["Neg"]


def test_empty_tensors_are_filled_only_meanwhile(torch):
    with relying_on("torch._C._set_deterministic_algorithms") as private:
        with private.filling_empty_tensors():
            assert torch.empty(100).isnan().all()
        assert not torch.are_deterministic_algorithms_enabled()


def test_a_dispatch_mode_sees_each_step(torch):
    seen = []
    with relying_on("TorchDispatchMode or tree_leaves") as private:

        class Watching(private.TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                seen.append((func.name(), len(private.tree_leaves(args))))
                return func(*args, **(kwargs or {}))

        x = torch.ones(2)
        with Watching():
            torch.cat([x, x])
        assert seen == [("aten::cat", 2)]


def test_a_fused_operator_has_a_formula_that_runs_without_the_compiler(torch):
    with relying_on("its table of decompositions, or how a mode skips dynamo") as private:
        x = torch.randn(5)
        assert torch.allclose(
            private.decomposition(torch.ops.aten.silu.default)(x), x * x.sigmoid()
        )

        def dispatch(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

        mode = type("Mode", (private.PlainDispatchMode,), {"__torch_dispatch__": dispatch})
        assert mode.__torch_dispatch__ is dispatch


def test_a_write_shows_even_if_it_changes_no_value(torch):
    with relying_on("Tensor._version") as private:
        x = torch.ones(2)
        assert not private.was_updated(x)
        x[1:].fill_(1)
        assert private.was_updated(x)


def test_a_stream_can_be_kept_busy(torch, monkeypatch):
    """Without a GPU, only that torch still has the function."""
    cycles = []
    with relying_on("torch.cuda._sleep") as private:
        monkeypatch.setattr(torch.cuda, "_sleep", cycles.append)
        private.keep_stream_busy(5)
        assert cycles == [5]
