"""A call with all but its addresses worked out, so that repeating it costs little."""

import functools
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from seqmix._errors import ArgumentError
from seqmix._library import BF16, CUDA, F16, F32, F64, HOST, I32, I64
from seqmix._tables import Field, Types
from seqmix._tensors import PACK
from seqmix.torch._runtime import run

DTYPES = {
    torch.float64: F64,
    torch.float32: F32,
    torch.bfloat16: BF16,
    torch.float16: F16,
    torch.int64: I64,
    torch.int32: I32,
}

Slot = tuple[Field, int, Tensor | None]
"""A tensor's field, where its struct starts, and the tensor."""


def _maker(made: Tensor, given: Sequence[Tensor]) -> tuple[Callable[..., Tensor], int]:
    """A function that makes a tensor like MADE from one of GIVEN, and the number of that one."""
    shape, strides, dtype = tuple(made.shape), made.stride(), made.dtype
    for index, tensor in enumerate(given):
        alike = (tensor.shape, tensor.stride(), tensor.dtype) == (shape, strides, dtype)
        if alike and tensor.device == made.device:
            return torch.empty_like, index
    return functools.partial(Tensor.new_empty_strided, size=shape, stride=strides, dtype=dtype), 0


class Plan:
    """Serves every call whose tensors have these types, shapes, strides and devices.

    STRUCTS is the arguments, and if BACKWARD, the gradients after them.  The MADE tensors only
    show how to lay out the results.
    """

    def __init__(
        self,
        name: str,
        structs: bytearray,
        given: Sequence[Slot],
        made: Sequence[Slot],
        backward: bool,
    ) -> None:
        tensors = [tensor for _, _, tensor in given if tensor is not None]
        self.name, self.device = name.encode(), tensors[0].device
        self.first = given[0][0].name
        self.grads_at = len(structs) // 2 if backward else None
        self.workspace = 0
        slots = [*(slot for slot in given if slot[2] is not None), *made]
        for field, start, tensor in slots:
            if tensor is not None:
                self._store(structs, field, start, tensor)
        self.places = [t is not None and (start + field.offset) // 8 for field, start, t in slots]
        self.words = array("Q", structs)
        self.makers = [(None, 0) if t is None else _maker(t, tensors) for _, _, t in made]

    def _store(self, structs: bytearray, field: Field, start: int, tensor: Tensor) -> None:
        if tensor.device != self.device and not (field.types is Types.INDEX and tensor.is_cpu):
            raise ArgumentError(
                f"{self.name.decode()}: {field.name} is on {tensor.device}, "
                f"but {self.first} is on {self.device}"
            )
        try:
            kind = CUDA if tensor.is_cuda else HOST, DTYPES[tensor.dtype], tensor.dim()
            pack = PACK[tensor.dim()]
        except LookupError:
            raise ArgumentError(
                f"{field.name} is {tensor.dtype} of rank {tensor.dim()}, which seqmix does not take"
            ) from None
        pack(structs, start + field.offset, 0, *kind, *tensor.shape, *tensor.stride())

    def filled(self, given: Sequence[Tensor]) -> tuple["array[int]", list[Any]]:
        """The structs, and the new results.  GIVEN leaves out the tensors that are absent."""
        made: list[Any] = [make and make(given[index]) for make, index in self.makers]
        words = self.words[:]
        for place, tensor in zip(self.places, [*given, *made]):  # noqa: B905 (the keyword is slow)
            if place:
                words[place] = tensor.data_ptr()
        return words, made

    def run(self, given: Sequence[Tensor]) -> list[Any]:
        words, made = self.filled(given)
        args = words.buffer_info()[0]
        grads = self.grads_at and args + self.grads_at
        self.workspace = run(self.name, self.device, self.workspace, args, grads)
        return made
