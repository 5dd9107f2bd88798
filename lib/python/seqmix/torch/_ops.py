"""Gives each operator a function, which calls its custom ops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from seqmix._errors import ArgumentError, UnsupportedError
from seqmix._signatures import define, docstring_of, keyword, names, parameters_of
from seqmix._tables import Table, tables
from seqmix.torch._autograd import needs_gradient
from seqmix.torch._conversions import conversion_of
from seqmix.torch._custom_ops import CustomOps
from seqmix.torch._direct import call_like, is_watched, needs_dispatcher
from seqmix.torch._plan_cache import PlanCache, repeat_or_add
from seqmix.torch._runtime import repeat
from seqmix.torch._segments import Segment

_DETAILS = """
    Returns the outputs but for the states; one alone is not put in a tuple.  `return_states` adds
    the states.  `update_states` instead overwrites those that are given, and has no gradient.
    Sequence s can then use their slot `state_indices[s]`, and leave a copy after token t in the
    slot `snapshot_indices[b, t]`.

    Parameters and states of a narrower type are widened, unless they are overwritten.  Under
    autocast, the call has its type.
"""


def _function_of(table: Table) -> Callable[..., Any]:
    ops, name = CustomOps(table), table.name
    convert, convert_in_place = conversion_of(table, False), conversion_of(table, True)
    plans: PlanCache = {}

    def convert_and_run(
        given: Any,
        attributes: tuple[Any, ...],
        states: bool,
        in_place: bool,
        autocast: Any,
        key: Any,
    ) -> Any:
        if in_place and states:
            raise TypeError(f"{name} takes return_states or update_states, not both")
        if not in_place and any(slots is not None for slots in given[ops.input_count :]):
            raise ArgumentError(f"{name}: state_indices and snapshot_indices need update_states")
        tensors = (convert_in_place if in_place else convert)(given, autocast)
        if in_place and needs_gradient(*tensors):
            raise UnsupportedError(f"{name} has no gradient with update_states; use no_grad")
        if ops.has_states and Segment.current is not None:
            return Segment.current.run(table, tensors, attributes, states, in_place)
        if needs_dispatcher(tensors):
            return ops.dispatch(tensors, attributes, states, in_place)
        make = functools.partial(call_like, ops, attributes, states, in_place)
        # A tensor that stands for a number could change under the same key.
        is_constant = not any(isinstance(value, Tensor) for value in attributes)
        return repeat_or_add(plans if is_constant else {}, key, tensors, make)

    def run(
        tensors: tuple[Any, ...],
        attributes: tuple[Any, ...],
        states: bool = False,
        in_place: bool = False,
    ) -> Any:
        first = tensors[0]
        if not isinstance(first, Tensor):
            raise TypeError(f"{name} takes tensors, not a {type(first).__name__}")
        device = "cuda" if first.is_cuda else "cpu"
        autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        key = attributes, states, in_place, autocast, torch.is_grad_enabled(), first.shape
        # Tensors that have a plan are like some that were converted, and needed no dispatcher.
        is_plain = Segment.current is None and not is_watched()
        if is_plain and (outputs := repeat(plans, key, tensors)) is not None:
            return outputs
        return convert_and_run(tensors, attributes, states, in_place, autocast, key)

    flags = ["return_states", "update_states"] if table.states else []
    return define(
        "seqmix.torch",
        name,
        [
            *parameters_of(table, Tensor),
            *(keyword(flag, bool, False) for flag in flags),
            *(keyword(field.name, Tensor | Sequence[Any] | None) for field in table.slots),
        ],
        run,
        [names(table.inputs + table.slots), names(table.attributes), *flags],
        docstring_of(table, "The operator, with autograd.", _DETAILS),
    )


OPERATORS = {name: _function_of(table) for name, table in tables.items() if table.is_operator}
