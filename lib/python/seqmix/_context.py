"""Devices and contexts."""

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from seqmix._errors import BY_STATUS, ArgumentError, Error
from seqmix._library import CUDA, F16, F64, HOST, OPENCL, DeviceInfo, c_string, library
from seqmix._tables import tables

CUDA_STREAM_LEGACY = 1


@dataclass(frozen=True)
class Device:
    """What the library knows of a device.  `problem` says why it is not usable."""

    name: str
    description: str
    usable: bool
    is_gpu: bool
    dtypes: tuple[str, ...]
    problem: str


def _describe(query: Callable[..., int], which: Any) -> Device:
    info = DeviceInfo(size=ctypes.sizeof(DeviceInfo))
    query(which, ctypes.byref(info))
    dtypes = (dtype for dtype in range(F64, F16 + 1) if info.dtypes >> dtype & 1)
    return Device(
        name=info.name.decode(),
        description=info.description.decode(errors="replace"),
        usable=bool(info.usable),
        is_gpu=bool(info.is_gpu),
        dtypes=tuple(library.seqmix_dtype_name(dtype).decode() for dtype in dtypes),
        problem=info.problem.decode(errors="replace"),
    )


def devices() -> list[Device]:
    """Every device, usable or not.  This opens the GPU plugins."""
    count = library.seqmix_device_count()
    return [_describe(library.seqmix_device_query, index) for index in range(count)]


def release_with(owner: object, release: Callable[..., Any], *arguments: Any) -> None:
    """Not at exit, when drivers may be gone, and other threads still running."""
    weakref.finalize(owner, release, *arguments).atexit = False


class Context:
    """An open device, with its stream and workspace.  Threads that share one take turns.

    `device` is "auto", "cpu", "oracle", "cuda[:N]" or "opencl[:N]".  `options` are the fields of
    seqmix_context_options, such as `threads`.

    Each call returns when its work is done, unless you give `cuda_stream`, the address of a
    stream.  Calls are then only queued there, and their tensors must outlive that work.
    """

    def __init__(self, device: str = "auto", **options: Any) -> None:
        self._waits = options.get("cuda_stream") is None
        if options.get("cuda_stream") == 0:
            options["cuda_stream"] = CUDA_STREAM_LEGACY
        filled = bytes(tables["context_options"].fill(options.items()))
        handle = ctypes.c_void_p()
        status = library.seqmix_context_create_with(c_string(device), filled, ctypes.byref(handle))
        self._handle, self._address = handle, handle.value
        self._lock = threading.RLock()
        release_with(self, library.seqmix_context_destroy, handle)
        if status:
            raise self._error(status)
        self.device = _describe(library.seqmix_context_device, handle)
        backend, _, index = self.device.name.partition(":")
        self._memory = {"cuda": CUDA, "opencl": OPENCL}.get(backend, HOST)
        self._index = int(index or 0)

    def __repr__(self) -> str:
        return f"seqmix.Context({self.device.name!r})"

    def __reduce__(self) -> str:
        raise TypeError("a context cannot be copied or pickled")

    def _error(self, status: int) -> Error:
        message = library.seqmix_last_error(self._handle) or library.seqmix_status_name(status)
        return BY_STATUS.get(status, Error)(message.decode(errors="replace"))

    def _call(self, function: Callable[..., int], *arguments: Any) -> None:
        with self._lock:
            status = function(self._handle, *arguments)
            if not status and self._waits and self._memory != HOST:
                status = library.seqmix_synchronize(self._handle)
            if status:
                raise self._error(status)

    @property
    def last_path(self) -> str:
        """The kernels of the latest call, such as "chunked", "step" or "tensor-core"."""
        return str(library.seqmix_last_path(self._handle).decode())

    @property
    def stream(self) -> int | None:
        """The address of the CUDA stream or OpenCL queue."""
        address: int | None = library.seqmix_context_stream(self._handle)
        return address

    def set_stream(self, stream: int | None) -> None:
        """Only queues later calls, on the CUDA stream at that address; 0 is the default stream.

        None goes back to the first stream, and has each call wait for its work.
        """
        if stream is not None and stream < 0:
            raise ArgumentError(f"stream is {stream}, which is not an address")
        with self._lock:
            address = CUDA_STREAM_LEGACY if stream == 0 else stream
            self._call(library.seqmix_context_set_stream, address)
            self._waits = stream is None

    @property
    def workspace_bytes(self) -> int:
        """The device memory that the context holds for its own use."""
        with self._lock:
            return int(library.seqmix_workspace_held(self._handle))

    def release_workspace(self) -> None:
        """Frees that memory.  It grows again on demand."""
        self._call(library.seqmix_workspace_release)

    def synchronize(self) -> None:
        """Waits for all queued work."""
        self._call(library.seqmix_synchronize)


@functools.cache
def default_context() -> Context:
    """The context of calls that name none: Context("auto"), which SEQMIX_DEVICE can choose."""
    return Context()
