"""Gives the compiled part the functions of PyTorch and of the library that it calls."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import seqmix.torch
from seqmix._context import CUDA_STREAM_LEGACY, Context
from seqmix._library import library

# In a built tree it lies beside the library.
seqmix.torch.__path__.append(str(Path(library._name).parent))
try:
    from seqmix.torch import _calls
except ImportError as error:
    raise ImportError(
        f"{error}.  Install seqmix with pip, or build it where pkg-config finds python3."
    ) from error

compile_plan, repeat = _calls.compile_plan, _calls.repeat

# What torch.compile's own code allocates with: from a shape, strides and a type, on the current
# device.  torch.empty's trip through the dispatcher would be most of a small backward call's cost.
_guards = torch._C._dynamo.guards
EMPTY = {"cpu": _guards._empty_strided_cpu, "cuda": _guards._empty_strided_cuda}


def gpu_of(device: torch.device) -> int:
    return int(device.index) if device.type == "cuda" else -1


def _on_gpu(gpu: int, run: Callable[..., Any], tensors: tuple[Any, ...]) -> Any:
    with torch.cuda.device(gpu):
        return run(*tensors)


def _open_context(gpu: int, threads: int, batch_invariant: int) -> Context:
    if gpu < 0:
        return Context("cpu", threads=threads, batch_invariant=batch_invariant)
    return Context(f"cuda:{gpu}", cuda_stream=CUDA_STREAM_LEGACY, batch_invariant=batch_invariant)


# The public current_device and current_stream are slow.  A build for the CPU has neither of these.
_calls.bind(
    torch.Tensor.data_ptr,
    _guards._reinterpret_tensor,
    torch.uint8,
    getattr(torch._C, "_cuda_getDevice", None),
    _on_gpu,
    getattr(torch._C, "_cuda_getCurrentRawStream", None),
    torch.get_num_threads,
    _open_context,
    *(
        ctypes.cast(getattr(library, f"seqmix_{name}"), ctypes.c_void_p).value
        for name in ("call", "workspace_size", "workspace_supply", "context_set_stream")
    ),
)


def last_path(device: torch.device | str = "cpu") -> str:
    """The kernels that the latest operator ran on that device, such as "step" or "tensor-core"."""
    context = _calls.latest_context(gpu_of(torch.empty(0, device=device).device))
    return "none" if context is None else context.last_path


def set_batch_invariant(enabled: bool) -> bool:
    """Whether operators give a sequence the same bits whatever else is in its batch.

    It holds for every thread, so for the backward pass too.  Returns the setting that it replaces.
    """
    return _calls.set_batch_invariant(bool(enabled))
