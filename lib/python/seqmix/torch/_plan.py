"""A call with all but its addresses worked out, so that repeating it costs little."""

from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from seqmix._errors import ArgumentError
from seqmix._library import BF16, CUDA, F16, F32, F64, HOST, I32, I64
from seqmix._tables import Field, Types
from seqmix._tensors import PACK
from seqmix.torch._runtime import EMPTY, run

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
        first: Any = given[0][2]
        self.name, self.first, self.device = name.encode(), given[0][0].name, first.device
        self.index, self.empty = self.device.index, EMPTY[self.device.type]
        self.grads_at = len(structs) // 2 if backward else None
        self.workspace = 0
        slots = [*(slot for slot in given if slot[2] is not None), *made]
        for field, start, tensor in slots:
            if tensor is not None:
                self._store(structs, field, start, tensor)
        self.places = [t is not None and (start + field.offset) // 8 for field, start, t in slots]
        self.words = array("Q", structs)
        self.layouts = [t is not None and (tuple(t.shape), t.stride(), t.dtype) for *_, t in made]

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
        made: list[Any] = [self.empty(*layout) if layout else None for layout in self.layouts]
        words = self.words[:]
        for place, tensor in zip(self.places, [*given, *made]):  # noqa: B905 (the keyword is slow)
            if place:
                words[place] = tensor.data_ptr()
        return words, made

    def run(self, given: Sequence[Tensor]) -> list[Any]:
        if self.index is not None and self.index != torch._C._cuda_getDevice():
            with torch.cuda.device(self.index):
                return self.run(given)
        words, made = self.filled(given)
        args = words.buffer_info()[0]
        grads = self.grads_at and args + self.grads_at
        self.workspace = run(self.name, self.index, self.workspace, args, grads)
        return made
