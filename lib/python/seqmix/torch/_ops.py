"""Gives each operator a function, which converts its arguments for the custom ops."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqmix._errors import UnsupportedError
from seqmix._signatures import define, docstring_of, keyword, names, parameters_of
from seqmix._tables import Field, Role, Table, Types, tables
from seqmix.torch._custom_ops import CustomOps
from seqmix.torch._kernels import wide_dtype

_DETAILS = """
    Returns the outputs but for the states; one alone is not put in a tuple.  `return_states` adds
    the states.  `update_states` instead overwrites those that are given, and has no gradient.

    Parameters and states of a narrower type are widened.  Under autocast, the call has its type.
"""


def _function_of(table: Table) -> Callable[..., Any]:
    ops = CustomOps(table)
    name, has_states, result_count = table.name, bool(table.states), len(table.results)
    # A loss sums in f32 whatever its input, so autocast has nothing to gain.
    follows_autocast = bool(table.results[0].shapes[0])

    def having(test: Callable[[Field], bool]) -> tuple[int, ...]:
        return tuple(index for index, field in enumerate(table.inputs) if test(field))

    parameters = having(lambda field: field.types == Types.WIDE and field.role == Role.INPUT)
    states = having(lambda field: field.role == Role.STATE_IN)
    of_call_type = having(lambda field: field.types == Types.CALL)
    maybe_f32 = having(lambda field: field.types == Types.CALL_OR_F32)
    offsets = having(lambda field: field.role == Role.OFFSETS)
    of_wide_type = parameters + states

    def run(
        inputs: tuple[Any, ...],
        attributes: tuple[Any, ...],
        return_states: bool = False,
        update_states: bool = False,
    ) -> Any:
        tensors = list(inputs)
        first = tensors[0]
        if not isinstance(first, Tensor):
            raise TypeError(f"{name} takes tensors, not a {type(first).__name__}")
        call, device = first.dtype, "cuda" if first.is_cuda else "cpu"
        if torch.is_autocast_enabled(device) and follows_autocast and call != torch.float64:
            call = torch.get_autocast_dtype(device)
            for index in of_call_type:
                if tensors[index] is not None and tensors[index].is_floating_point():
                    tensors[index] = tensors[index].to(call)
        wide = wide_dtype(call)
        for index in parameters if update_states else of_wide_type:
            tensor = tensors[index]
            if tensor is not None and tensor.dtype is not wide and tensor.is_floating_point():
                tensors[index] = tensor.to(torch.promote_types(tensor.dtype, wide))
        for index in maybe_f32:
            tensor = tensors[index]
            if tensor is not None and tensor.dtype is not call and tensor.is_floating_point():
                tensors[index] = tensor.to(torch.promote_types(tensor.dtype, wide))
        for index in offsets:
            if tensors[index] is not None:
                tensors[index] = _offsets(tensors[index], first)

        if update_states:
            if return_states:
                raise TypeError(f"{name} takes return_states or update_states, not both")
            if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
                raise UnsupportedError(f"{name} has no gradient with update_states; use no_grad")
            return ops.update(tensors, attributes)
        outputs = ops.forward(tensors, attributes, return_states)
        if return_states:
            return tuple(outputs)
        return outputs[0] if result_count == 1 else tuple(outputs[:result_count])

    flags = [
        keyword(flag, bool, False) for flag in ("return_states", "update_states") if has_states
    ]
    return define(
        "seqmix.torch",
        name,
        [*parameters_of(table, Tensor), *flags],
        run,
        [names(table.inputs), names(table.attributes), *(flag.name for flag in flags)],
        docstring_of(table, "The operator, with autograd.", _DETAILS),
    )


def _offsets(offsets: Any, first: Tensor) -> Tensor:
    """Left where they are, on the CPU or beside the FIRST input."""
    tensor = offsets if isinstance(offsets, Tensor) else torch.tensor(offsets, device="cpu")
    if tensor.dtype not in (torch.int32, torch.int64) and not tensor.is_floating_point():
        tensor = tensor.long()
    return tensor if tensor.is_cpu or tensor.device == first.device else tensor.to(first.device)


OPERATORS = {name: _function_of(table) for name, table in tables.items() if table.is_operator}
