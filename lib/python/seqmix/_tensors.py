"""Views of arrays for the library, and arrays of the library's views.  Nothing is copied."""

import ctypes
import math
import struct
from collections.abc import Sequence
from typing import Any, Protocol

import numpy

from seqmix import _dlpack
from seqmix._context import Context, release_with
from seqmix._errors import ArgumentError
from seqmix._library import BF16, CUDA, F16, F32, F64, HOST, I32, I64, MAX_RANK, View, library

# NumPy has no bf16, so that is stored as bits.
_STORAGE = {F64: "f8", F32: "f4", BF16: "u2", F16: "f2", I64: "i8", I32: "i4"}
_DTYPES = {numpy.dtype(code): dtype for dtype, code in _STORAGE.items() if dtype != BF16}

# For each rank: (struct, offset, address, memory, dtype, rank, *shape, *strides) writes a view.
PACK = [
    struct.Struct(
        f"P{View.memory.offset - View.handle.size}x3i4x{rank}q{8 * (MAX_RANK - rank)}x{rank}q"
    ).pack_into
    for rank in range(MAX_RANK + 1)
]


class Array(Protocol):
    """A NumPy array, or any other tensor that speaks DLPack."""

    def __dlpack_device__(self) -> Any: ...


class _Memory:
    """Shows NumPy a view's layout, and keeps its owner alive."""

    def __init__(self, view: View, owner: object, writable: bool) -> None:
        storage = numpy.dtype(_STORAGE[view.dtype])
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": ((view.handle or storage.itemsize) + view.offset, not writable),
            "typestr": storage.str,
            "shape": tuple(view.shape[: view.rank]),
            "strides": tuple(stride * storage.itemsize for stride in view.strides[: view.rank]),
        }


class Tensor:
    """What NumPy cannot hold: a tensor in a GPU's memory, or of bf16.

    Other packages take it with their from_dlpack, unless it is OpenCL's.
    """

    def __init__(self, context: Context, view: View, owner: object) -> None:
        self.context = context
        self.shape: tuple[int, ...] = tuple(view.shape[: view.rank])
        self.dtype: str = library.seqmix_dtype_name(view.dtype).decode()
        self._view = view
        self._owner = owner

    def __repr__(self) -> str:
        return f"<seqmix.Tensor {list(self.shape)} of {self.dtype} on {self.context.device.name}>"

    def numpy(self) -> Any:
        """A copy in host memory, in f32 if this is bf16."""
        copy = numpy.empty(self.shape, "f4" if self.dtype == "bf16" else _STORAGE[self._view.dtype])
        to = Operand(self.context, "the copy", copy)
        self.context._call(library.seqmix_copy, ctypes.byref(to.view), ctypes.byref(self._view))
        return copy

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._view.memory == HOST:
            return _dlpack.CPU_DEVICE, 0
        if self._view.memory == CUDA:
            return _dlpack.CUDA_DEVICE, self.context._index
        raise BufferError("OpenCL's memory cannot be shared; copy it with numpy()")

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> object:
        device = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError("a seqmix.Tensor is shared where it lies; copy it with numpy()")
        if stream not in (-1, self.context.stream):
            self.context.synchronize()
        # NumPy makes the capsule and its deleter, without reading the memory.
        capsule = numpy.asarray(_Memory(self._view, self, True)).__dlpack__()
        tensor = _dlpack.tensor_in(capsule)
        tensor.device_type, tensor.device_id = device
        if self.dtype == "bf16":
            tensor.code = _dlpack.BFLOAT
        return capsule


def array_of(context: Context, view: View, owner: object, writable: bool = True) -> Any:
    if view.memory == HOST and view.dtype != BF16:
        return numpy.asarray(_Memory(view, owner, writable))
    return Tensor(context, view, owner)


def _make_view(
    name: str, address: int, memory: int, dtype: int, shape: Sequence[int], strides: Sequence[int]
) -> View:
    if len(shape) > MAX_RANK:
        raise ArgumentError(f"{name} has rank {len(shape)}, not from 0 to {MAX_RANK}")
    view = View()
    PACK[len(shape)](view, 0, address, memory, dtype, len(shape), *shape, *strides)
    return view


def _view_of_numpy(name: str, array: Any, written: bool) -> View:
    if array.dtype not in _DTYPES:
        raise ArgumentError(f"{name} is {array.dtype}, a type that seqmix does not take")
    if isinstance(array, numpy.ma.MaskedArray):
        raise ArgumentError(f"{name} is a masked array, whose mask seqmix cannot honour")
    if written and not array.flags.writeable:
        raise ArgumentError(f"{name} is written, but is read-only")
    size = array.itemsize
    if any(stride % size for stride in array.strides):
        raise ArgumentError(f"{name} has strides {array.strides}, which are not whole elements")
    strides = [stride // size for stride in array.strides]
    return _make_view(name, array.ctypes.data, HOST, _DTYPES[array.dtype], array.shape, strides)


def _view_of_capsule(name: str, capsule: object, memory: int) -> View:
    tensor = _dlpack.tensor_in(capsule)
    dtype = _dlpack.DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if not dtype:
        raise ArgumentError(f"{name} has a type that seqmix does not take")
    shape = tensor.shape[: tensor.ndim]
    dense = (math.prod(shape[axis + 1 :]) for axis in range(tensor.ndim))
    strides = tensor.strides[: tensor.ndim] if tensor.strides else list(dense)
    return _make_view(name, (tensor.data or 0) + tensor.byte_offset, memory, dtype, shape, strides)


class Operand:
    """The view of a caller's array, which is valid as long as this object lives."""

    def __init__(self, context: Context, name: str, array: Any, written: bool = False) -> None:
        self.array = array
        if isinstance(array, numpy.ndarray):
            self.view = _view_of_numpy(name, array, written)
        elif isinstance(array, Tensor):
            if array.context is not context:
                array.context.synchronize()
            self.view = array._view
        elif hasattr(array, "__dlpack__"):
            memory = _dlpack.MEMORIES.get(array.__dlpack_device__()[0])
            if memory not in (HOST, context._memory):
                raise ArgumentError(f"{name} is in memory that {context.device.name} cannot use")
            # The producer makes our stream wait for its own.
            self._capsule = array.__dlpack__(stream=context.stream if memory == CUDA else None)
            self.view = _view_of_capsule(name, self._capsule, memory or HOST)
        else:
            raise TypeError(f"{name} is a {type(array).__name__}, not an array or a DLPack tensor")
        self.shape: tuple[int, ...] = tuple(self.view.shape[: self.view.rank])

    def store(self, memory: bytearray, offset: int) -> None:
        memory[offset : offset + ctypes.sizeof(View)] = bytes(self.view)


def index_list(name: str, indices: Any) -> Any:
    """Integers as the library wants them: i64, in host memory."""
    if hasattr(indices, "__dlpack__") and not isinstance(indices, numpy.ndarray):
        indices = numpy.from_dlpack(indices)
    array = numpy.asarray(indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ArgumentError(f"{name} must be a list of integers")
    return numpy.ascontiguousarray(array, numpy.int64)


def offsets_of(offsets: Any) -> Any:
    """Those in a GPU's memory stay there."""
    if isinstance(offsets, Tensor) or (
        hasattr(offsets, "__dlpack_device__")
        and _dlpack.MEMORIES.get(offsets.__dlpack_device__()[0]) != HOST
    ):
        return offsets
    return index_list("offsets", offsets)


def slots_of(name: str, slots: Any) -> Any:
    """Lists become arrays, and arrays stay where they are."""
    if hasattr(slots, "__dlpack__"):
        return slots
    array = numpy.asarray(slots)
    if array.size and array.dtype.kind not in "iu":
        raise ArgumentError(f"{name} must be integers")
    return array.astype(numpy.int64)


def empty(context: Context, memory: int, dtype: int, shape: Sequence[int]) -> Any:
    if memory == HOST:
        storage = numpy.empty(shape, _STORAGE[dtype])
        if dtype != BF16:
            return storage
        view = _view_of_numpy("an output", storage.view("f2"), True)
        view.dtype = BF16
        return Tensor(context, view, storage)
    view = View()
    lengths = (ctypes.c_int64 * len(shape))(*shape)
    context._call(library.seqmix_tensor_allocate, dtype, len(shape), lengths, ctypes.byref(view))
    tensor = Tensor(context, view, None)
    release_with(tensor, context._call, library.seqmix_tensor_free, ctypes.byref(view))
    return tensor
