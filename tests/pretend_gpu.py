"""A GPU for machines that have none. Its tensors are real CPU tensors, under CUDA's rules.

    with pretend_gpu(network) as gpu:
        ...  # train, search or score
    gpu.syncs  # each line of ours that waited for the GPU, in order

What CUDA would refuse raises `DeviceError`. Branches on `torch.cuda.is_available()` are not
reached, and neither are those inside torch and bitsandbytes, such as the sync that 8-bit AdamW
makes after each weight.
"""

import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch
from weakref import WeakSet

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA = torch.device("cuda", 0)
# torch and bitsandbytes would call the driver, so they know the GPU by this name instead.
ALIAS = torch.device("cpu", 0)
MEMORY = 2**30
# The host needs the result of each of these, or the size of that result.
WAITING = {"_local_scalar_dense", "item", "is_nonzero", "equal", "nonzero", "masked_select"}
WAITING |= {"_unique2", "unique_consecutive"}


class DeviceError(Exception):
    pass


class Gpu:
    def __init__(self):
        self.syncs = []
        self.attention_kernels = []  # "efficient" or "math", for each call
        self._storages = WeakSet()

    def holds(self, tensor):
        return tensor.untyped_storage() in self._storages

    def take(self, tree):
        self._storages.update(tensor.untyped_storage() for tensor in tensors_in(tree))
        return tree

    def release(self, tensor):
        self._storages.discard(tensor.untyped_storage())
        return tensor

    def sync(self):
        self.syncs.append(our_line())


@contextmanager
def pretend_gpu(network):
    """Put the network on a new GPU, with the scales of its 4-bit weights."""
    gpu = Gpu()
    for weight in [*network.parameters(), *network.buffers()]:
        gpu.take(weight)
        state = getattr(weight, "quant_state", None)
        while state:
            gpu.take(vars(state))
            state = state.state2

    def device(tensor):
        if not gpu.holds(tensor):
            return torch.device("cpu")
        return CUDA if is_told(sys._getframe(1)) else ALIAS

    def is_cuda(tensor):
        return gpu.holds(tensor) and is_told(sys._getframe(1))

    stand_ins = {
        "torch.Tensor.device": property(device),
        "torch.Tensor.is_cuda": property(is_cuda),
        "torch.cuda.mem_get_info": lambda _: (MEMORY, MEMORY),
        "torch.cuda.get_per_process_memory_fraction": lambda _: 1.0,
        "torch.cuda.memory_reserved": lambda _: 0,
        "torch.cuda.memory_allocated": lambda _: 0,
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        with Transfers(gpu), Kernels(gpu):
            yield gpu


class Transfers(TorchFunctionMode):
    """This handles the calls that name a device, leave one, or choose a kernel by it."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.__name__
        if function is torch.device:
            return function(*args, **kwargs)
        if name == "scaled_dot_product_attention":
            self.choose_attention_kernel(*args, **kwargs)
            with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
                return function(*args, **kwargs)

        is_from_gpu = bool(args) and torch.is_tensor(args[0]) and self.gpu.holds(args[0])
        devices = [each for each in [*args, *kwargs.values()] if isinstance(each, torch.device)]
        if CUDA in devices or ALIAS in devices:
            args, kwargs = tree_map(as_cpu, (args, kwargs))
            result = function(*args, **kwargs)
            if name in ("to", "tensor", "as_tensor") and not is_from_gpu:
                result = result.clone()
                if not kwargs.get("non_blocking"):
                    self.gpu.sync()
            return self.gpu.take(result)
        if not is_from_gpu:
            return function(*args, **kwargs)

        if name in ("numpy", "__array__"):
            raise DeviceError(f"{our_line()}: NumPy cannot read a tensor on the GPU")
        if name == "tolist":
            self.gpu.sync()
        names_the_cpu = devices or any(each == "cpu" for each in args if isinstance(each, str))
        # torch's optimizers group tensors by their true device, and move their scalars to that.
        if name == "cpu" or (name == "to" and names_the_cpu and is_told(sys._getframe(1))):
            self.gpu.sync()
            return self.gpu.release(function(*args, **kwargs).clone())
        return function(*args, **kwargs)

    def choose_attention_kernel(self, query, key, value, attn_mask=None, **options):
        """A T4 has the efficient kernel, and the math kernel, which builds all the scores."""
        is_efficient = all(
            part.ndim == 4
            and part.shape[:2] == query.shape[:2]
            and part.dtype == query.dtype
            and part.shape[-1] % 8 == 0
            and is_aligned(part)
            for part in (query, key, value)
        )
        if attn_mask is not None:
            is_efficient &= attn_mask.dtype == query.dtype and is_aligned(attn_mask)
        if not is_efficient and not torch.backends.cuda.math_sdp_enabled():
            raise DeviceError(f"{our_line()}: no attention kernel takes these tensors")
        self.gpu.attention_kernels.append("efficient" if is_efficient else "math")


class Kernels(TorchDispatchMode):
    """This sees each operation, also in the backward pass, and keeps its result on its device."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = operation.overloadpacket.__name__
        inputs = tensors_in((args, kwargs))
        on_the_host = [tensor for tensor in inputs if not self.gpu.holds(tensor)]
        if len(on_the_host) == len(inputs):
            return operation(*args, **kwargs)
        if name == "copy_":
            if any(tensor.ndim or tensor is args[0] for tensor in on_the_host):
                self.gpu.sync()
            return operation(*args, **kwargs)
        if any(tensor.ndim for tensor in on_the_host):  # a single number may come from the host
            raise DeviceError(f"{our_line()}: {name} has tensors on the GPU and on the CPU")
        selects_by_mask = name == "index" and any(x.dtype == torch.bool for x in inputs[1:])
        if name in WAITING or selects_by_mask:
            self.gpu.sync()
        return self.gpu.take(operation(*args, **kwargs))


def is_told(frame):
    return frame.f_globals["__name__"].partition(".")[0] not in ("torch", "bitsandbytes")


def is_aligned(tensor):
    *strides, last = tensor.stride()
    return last == 1 and all(count % 8 == 0 for count in [*strides, tensor.storage_offset()])


def as_cpu(value):
    return torch.device("cpu") if isinstance(value, torch.device) else value


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def our_line():
    """Name the innermost line of arckit that is running."""
    frame = sys._getframe()
    while frame and not frame.f_globals["__name__"].startswith("arckit."):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "the test"
