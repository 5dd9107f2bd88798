"""Runs a call on PyTorch's device, stream, threads and memory."""

import ctypes
from collections import defaultdict

import torch

from seqmix._context import CUDA_STREAM_LEGACY, Context
from seqmix._errors import STATUS_MEMORY
from seqmix._library import WORKSPACE_ALIGNMENT, library

_supply, _call = library.seqmix_workspace_supply, library.seqmix_call

# What torch.compile's own code allocates with: from a shape, strides and a type, on the current
# device.  torch.empty's trip through the dispatcher would be most of a small backward call's cost.
_guards = torch._C._dynamo.guards
EMPTY = {"cpu": _guards._empty_strided_cpu, "cuda": _guards._empty_strided_cuda}


class _Runner:
    """A context that holds no memory between calls."""

    def __init__(self, index: int | None, threads: int) -> None:
        self.stream = CUDA_STREAM_LEGACY
        if index is None:
            self.context, self.empty = Context("cpu", threads=threads), EMPTY["cpu"]
        else:
            self.context = Context(f"cuda:{index}", cuda_stream=self.stream)
            self.empty = EMPTY["cuda"]
        self.handle = self.context._handle
        self.supplied: tuple[int, int] | None = None

    def follow(self, stream: int) -> None:
        self.context.set_stream(stream)
        self.stream = stream

    def run(self, size: int, name: bytes, args: int, grads: int | None) -> int:
        # PyTorch reuses the memory in the stream's order, so it may be freed at once.
        address = 0
        if size:
            memory = self.empty((size + WORKSPACE_ALIGNMENT,), (1,), torch.uint8)
            address = -(-memory.data_ptr() // WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT
        if self.supplied != (address, size):
            if status := _supply(self.handle, address, size):
                return status
            self.supplied = address, size
        return _call(self.handle, name, args, grads)

    def measure(self, name: bytes, args: int, grads: int | None) -> int:
        size = ctypes.c_int64()
        self.context._call(library.seqmix_workspace_size, name, args, grads, ctypes.byref(size))
        return size.value


# Any thread takes any idle one.  So autograd's thread finds the context that the forward pass made,
# which matters in the capture of a CUDA graph, where none can be made.
_idle: defaultdict[tuple[int | None, int], list[_Runner]] = defaultdict(list)


def run(name: bytes, index: int | None, workspace: int, args: int, grads: int | None) -> int:
    """On the GPU of that INDEX, which is the current one, or else on the CPU.

    ARGS and GRADS are addresses.  Returns the bytes of WORKSPACE, raised if they were too few.
    """
    threads = torch.get_num_threads() if index is None else 0
    idle = _idle[index, threads]
    try:
        runner = idle.pop()
    except IndexError:
        runner = _Runner(index, threads)
    try:
        if index is not None:
            # The public current_stream costs as much as all the rest of this function.
            stream = torch._C._cuda_getCurrentRawStream(index) or CUDA_STREAM_LEGACY
            if stream != runner.stream:
                runner.follow(stream)
        status = runner.run(workspace, name, args, grads)
        if status == STATUS_MEMORY:
            workspace = runner.measure(name, args, grads)
            status = runner.run(workspace, name, args, grads)
        if status:
            raise runner.context._error(status)
    finally:
        idle.append(runner)
    return workspace


def last_path(device: torch.device | str = "cpu") -> str:
    """The kernels that the latest operator ran on that device, such as "step" or "tensor-core"."""
    index = torch.empty(0, device=device).device.index
    idle = _idle[index, torch.get_num_threads() if index is None else 0]
    return idle[-1].context.last_path if idle else "none"
