"""A call with all but its addresses worked out, so that repeating it costs little."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from seqmix._errors import ArgumentError
from seqmix._library import BF16, CUDA, F16, F32, F64, HOST, I32, I64, WORKSPACE_ALIGNMENT
from seqmix._tables import Field, Types
from seqmix._tensors import PACK
from seqmix.torch._runtime import EMPTY, compile_plan, gpu_of

DTYPES = {
    torch.float64: F64,
    torch.float32: F32,
    torch.bfloat16: BF16,
    torch.float16: F16,
    torch.int64: I64,
    torch.int32: I32,
}
# One result that is kept keeps its whole pool.
_LARGEST_POOLED_BYTES = 1 << 16
_FEWEST_POOLED = 4

Call = Callable[..., Any]
"""Takes the tensors that are present.  One result alone is not put in a tuple."""


class Operand(NamedTuple):
    field: Field
    place: int
    """Of its view, in bytes into the structs."""
    tensor: Any
    """None if it is absent."""


def _layout(tensor: Tensor, last: Any) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), last


def _allocations(made: list[Operand], pooled: bool) -> list[tuple[int, int, tuple[Any, ...]]]:
    """As `struct made` in plan.c.  If POOLED, small results of one type share one."""
    pools = defaultdict(list)
    for operand in made:
        if pooled and 0 < operand.tensor.nbytes <= _LARGEST_POOLED_BYTES:
            pools[operand.tensor.dtype].append(operand)
    allocations: list[tuple[int, int, tuple[Any, ...]]] = []
    for dtype, operands in pools.items():
        if len(operands) >= _FEWEST_POOLED:
            parts, end = [], 0
            for _, place, tensor in operands:
                parts.append((place, end, _layout(tensor, end // dtype.itemsize)))
                end += tensor.nbytes + -tensor.nbytes % WORKSPACE_ALIGNMENT
            allocations += [(-1, -1, ((end // dtype.itemsize,), (1,), dtype)), *parts]
    placed = {place for place, *_ in allocations}
    return allocations + [(at, -1, _layout(t, t.dtype)) for _, at, t in made if at not in placed]


class Plan:
    """Serves every call whose tensors have these types, shapes, strides and devices.

    STRUCTS is the arguments, and from GRADS_AT, if that is not 0, the gradients.  The MADE tensors
    only show how to lay out the results.  OVERWRITTEN has outputs, each with its index in GIVEN.
    """

    def __init__(
        self,
        name: str,
        structs: bytearray,
        given: Sequence[Operand],
        made: Sequence[Operand],
        grads_at: int = 0,
        overwritten: Sequence[tuple[Field, int]] = (),
    ) -> None:
        self.name, self.structs, self.grads_at = name, structs, grads_at
        self.first, self.made = given[0], made
        present = [index for index, operand in enumerate(given) if operand.tensor is not None]
        sources = [(position, given[index]) for position, index in enumerate(present)]
        self.overwritten = []
        for field, index in overwritten:
            if index in present:
                self.overwritten.append(position := present.index(index))
                sources.append((position, Operand(field, field.offset, given[index].tensor)))
        self.sources = tuple((position, operand.place) for position, operand in sources)
        for operand in (*(operand for _, operand in sources), *made):
            if operand.tensor is not None:
                self._store(*operand)

    def _store(self, field: Field, place: int, tensor: Tensor) -> None:
        device = self.first.tensor.device
        if tensor.device != device and not (field.types is Types.INDEX and tensor.is_cpu):
            raise ArgumentError(
                f"{self.name}: {field.name} is on {tensor.device}, "
                f"but {self.first.field.name} is on {device}"
            )
        try:
            kind = CUDA if tensor.is_cuda else HOST, DTYPES[tensor.dtype], tensor.dim()
            pack = PACK[tensor.dim()]
        except LookupError:
            raise ArgumentError(
                f"{field.name} is {tensor.dtype} of rank {tensor.dim()}, which seqmix does not take"
            ) from None
        pack(self.structs, place, tensor.data_ptr(), *kind, *tensor.shape, *tensor.stride())

    def compile(self, results: Sequence[Operand | None], pooled: bool = False) -> Call:
        """It returns those RESULTS, which are among the made, and holds none of these tensors."""
        made = _allocations([each for each in self.made if each.tensor is not None], pooled)
        positions = {place: position for position, (place, *_) in enumerate(made)}
        device, overwritten = self.first.tensor.device, self.overwritten
        run = compile_plan(
            self.name.encode(),
            gpu_of(device),
            EMPTY[device.type],
            bytes(self.structs),
            self.grads_at,
            self.sources,
            tuple(made),
            tuple(-1 if each is None else positions.get(each.place, -1) for each in results),
        )

        def overwrite(*present: Tensor) -> Any:
            results = run(*present)
            for position in overwritten:
                if not present[position].is_inference():
                    torch.autograd.graph.increment_version(present[position])
            return results

        return overwrite if overwritten else run
