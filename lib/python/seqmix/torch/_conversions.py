"""Gives an operator's tensors the types that the library takes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqmix._tables import Field, Role, Table, Types
from seqmix.torch._kernels import Tensors, wide_dtype


def as_indices(indices: Any, first: Tensor) -> Tensor:
    """Offsets or slots are left where they are, on the CPU or beside the FIRST input."""
    tensor = indices
    if not isinstance(indices, Tensor):
        tensor = torch.tensor(indices, dtype=None if len(indices) else torch.int64, device="cpu")
    if (
        tensor.dtype not in (torch.int32, torch.int64, torch.bool)
        and not tensor.is_floating_point()
    ):
        tensor = tensor.long()
    return tensor if tensor.is_cpu or tensor.device == first.device else tensor.to(first.device)


def conversion_of(table: Table, in_place: bool) -> Callable[[Tensors, Any], Tensors]:
    """A function of the tensors and autocast's type, if any.  It leaves its own results alone.

    States that are updated IN_PLACE keep their types, and the slots follow the inputs.
    """
    fields = table.inputs + table.slots * in_place

    def having(test: Callable[[Field], bool]) -> tuple[int, ...]:
        return tuple(index for index, field in enumerate(fields) if test(field))

    of_wide_type = having(lambda field: field.types == Types.WIDE and field.role == Role.INPUT)
    of_wide_type += having(lambda field: field.role == Role.STATE_IN and not in_place)
    of_call_type = having(lambda field: field.types == Types.CALL)
    maybe_f32 = having(lambda field: field.types == Types.CALL_OR_F32)
    indices = having(lambda field: field.role in (Role.OFFSETS, Role.SLOTS))
    # A loss sums in f32 whatever its input, so autocast has nothing to gain.
    follows_autocast = bool(table.results[0].shapes[0])

    def convert(given: Tensors, autocast: Any) -> Tensors:
        tensors: list[Any] = list(given)
        call = tensors[0].dtype
        if autocast is not None and follows_autocast and call != torch.float64:
            call = autocast
            for index in of_call_type:
                if tensors[index] is not None and tensors[index].is_floating_point():
                    tensors[index] = tensors[index].to(call)
        wide = wide_dtype(call)
        for group, allowed in ((of_wide_type, wide), (maybe_f32, call)):
            for index in group:
                tensor = tensors[index]
                if tensor is not None and tensor.dtype != allowed and tensor.is_floating_point():
                    tensors[index] = tensor.to(torch.promote_types(tensor.dtype, wide))
        for index in indices:
            if tensors[index] is not None:
                tensors[index] = as_indices(tensors[index], tensors[0])
        return tensors

    return convert
