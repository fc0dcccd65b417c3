"""A torch device on host memory, "standin", for testing what does not need real CUDA.

Like a GPU, it gives autograd device threads, cannot be used in a fork of a process that has used
it, keeps its tensors apart from the CPU's, and stays broken after a fault. It has one index, and no
streams, TF32 or races. Importing this adds it to torch for good.
"""

import os

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

KIND = "standin"
ADVICE = (
    "CUDA kernel errors might be asynchronously reported at some other API call, so the "
    "stacktrace below might be incorrect.\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1\n"
)
# What each torch puts after "CUDA error: " and the driver's own words.
ENDINGS = {
    "2.11": f"{ADVICE}Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.\n",
    "2.14": ADVICE,
}
TAKES_CPU_INDICES = ("index", "index_put", "index_put_", "_index_put_impl_")
aten = torch.ops.aten


class Driver:
    """torch.standin, as torch.cuda is for CUDA."""

    def __init__(self):
        self._owner = self._error = None

    def fault(self, words="an illegal memory access was encountered", version="2.11"):
        """As on a GPU, the error shows only at the next use of the device, and at every later."""
        self._error = f"CUDA error: {words}\n{ENDINGS[version]}"

    def refuse_launch(self, version="2.11"):
        raise torch.AcceleratorError(
            f"CUDA error: invalid configuration argument\n{ENDINGS[version]}"
        )

    def synchronize(self, device=None):
        if self._owner not in (None, os.getpid()):
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        self._owner = os.getpid()
        if self._error:
            raise torch.AcceleratorError(self._error)

    def is_initialized(self):
        return self._owner == os.getpid()

    def is_available(self):
        return True

    def device_count(self):
        return 1

    def current_device(self):
        return 0

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def manual_seed_all(self, seed):
        """It draws from the CPU's generator."""

    def _is_in_bad_fork(self):
        return self._owner not in (None, os.getpid())


def _storage(other, kind):
    """The same bytes on a device of this kind. It keeps the other alive."""
    device = torch.device(KIND, 0) if kind == KIND else torch.device(kind)
    alias = torch._C._construct_storage_from_data_pointer(other.data_ptr(), device, other.nbytes())
    alias.owner = other
    return alias


def _point(tensor, storage, like):
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    place = like.storage_offset(), like.shape, like.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(keys, tensor, storage, *place)


def _as_cpu(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not _lies_here(value):
        return value
    own = value.untyped_storage()
    # The first owner can be resized, which an output may need.
    storage = getattr(own, "owner", None)
    storage = _storage(own, "cpu") if storage is None else storage
    return _point(torch.empty(0, dtype=value.dtype, device="cpu"), storage, value)


def _lies_here(value):
    return isinstance(value, torch.Tensor) and value.device.type == KIND


def _run_on_cpu(operator, *args, **keywords):
    driver.synchronize()
    name = operator.overloadpacket.__name__
    if operator.is_view or name == "set_":
        keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
        return operator.redispatch(keys, *args, **keywords)
    given, form = tree_flatten((args, keywords))
    strays = [x for x in given if isinstance(x, torch.Tensor) and x.is_cpu and x.ndim]
    if strays and name not in TAKES_CPU_INDICES:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{KIND}:0 and cpu!"
        )
    aliases = list(map(_as_cpu, given))
    args, keywords = tree_unflatten(aliases, form)
    results, form = tree_flatten(operator(*args, **keywords))
    for position, result in enumerate(results):
        if isinstance(result, torch.Tensor):
            updated = [x for x, alias in zip(given, aliases) if alias is result and _lies_here(x)]
            tensor = (updated or [torch._C._acc.create_empty_tensor((0,), result.dtype)])[0]
            results[position] = _point(tensor, _storage(result.untyped_storage(), KIND), result)
    return tree_unflatten(results, form)


def _transfer(source, target, non_blocking=False):
    driver.synchronize()
    _as_cpu(target).copy_(_as_cpu(source))
    return target


def _loaded(storage, location):
    if location.startswith(KIND):
        driver.synchronize()
        return _storage(storage, KIND)
    return None


driver = Driver()
_setup_privateuseone_for_python_backend(KIND, driver)
_libraries = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_libraries[0].fallback(_run_on_cpu, "PrivateUse1")
_libraries[0].fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
_libraries[1].impl("_copy_from", _transfer, "PrivateUse1")
torch.serialization.register_package(1, lambda x: KIND if x.device.type == KIND else None, _loaded)
