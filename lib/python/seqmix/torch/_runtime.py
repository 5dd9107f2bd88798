"""Runs a call on PyTorch's device, stream, threads and memory."""

import ctypes
from collections import defaultdict

import torch

from seqmix._context import CUDA_STREAM_LEGACY, Context
from seqmix._errors import STATUS_MEMORY
from seqmix._library import WORKSPACE_ALIGNMENT, library

_supply, _call = library.seqmix_workspace_supply, library.seqmix_call


class _Runner:
    """A context that holds no memory between calls."""

    def __init__(self, device: torch.device, threads: int) -> None:
        self.stream = CUDA_STREAM_LEGACY
        if device.type == "cuda":
            self.context = Context(f"cuda:{device.index}", cuda_stream=self.stream)
        else:
            self.context = Context("cpu", threads=threads)
        self.handle = self.context._handle
        self.supplied: tuple[int, int] | None = None

    def follow(self, stream: int) -> None:
        self.context.set_stream(stream)
        self.stream = stream

    def run(
        self, device: torch.device, size: int, name: bytes, args: int, grads: int | None
    ) -> int:
        # PyTorch reuses the memory in the stream's order, so it may be freed at once.
        address = 0
        if size:
            memory = torch.UntypedStorage(size + WORKSPACE_ALIGNMENT, device=device)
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


def run(name: bytes, device: torch.device, workspace: int, args: int, grads: int | None) -> int:
    """ARGS and GRADS are addresses.  Returns the bytes of WORKSPACE, raised if too few."""
    index = device.index
    threads = torch.get_num_threads() if index is None else 0
    idle = _idle[index, threads]
    try:
        runner = idle.pop()
    except IndexError:
        runner = _Runner(device, threads)
    try:
        if index is not None:
            # The public current_stream costs as much as all the rest of this function.
            stream = torch._C._cuda_getCurrentRawStream(index) or CUDA_STREAM_LEGACY
            if stream != runner.stream:
                runner.follow(stream)
        status = runner.run(device, workspace, name, args, grads)
        if status == STATUS_MEMORY:
            workspace = runner.measure(name, args, grads)
            status = runner.run(device, workspace, name, args, grads)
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
