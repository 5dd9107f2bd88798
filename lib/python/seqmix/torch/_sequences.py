"""The packing and the states of one pass through a layer, for its operators."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from seqmix._errors import ArgumentError
from seqmix.torch._conversions import as_indices
from seqmix.torch._f16 import beyond_f16
from seqmix.torch._kernels import wide_dtype
from seqmix.torch._ops import OPERATORS

State = dict[str, Tensor]
"""Recurrent states by name, as the library's are.  An empty one stands for new sequences."""


def check_in_place(state: State, x: Tensor) -> None:
    """An operator would refuse the same, but after those before it had overwritten their states."""
    wide, first = wide_dtype(x.dtype), next(iter(state))
    for name, tensor in state.items():
        may_be_narrow = wide == torch.float32 and name.rpartition(".")[2] == "state"
        narrow = (torch.bfloat16, torch.float16) if may_be_narrow else ()
        if tensor.dtype != wide and tensor.dtype not in narrow:
            allowed = " or ".join(map(str, (wide, *narrow)))
            raise ArgumentError(f"the state's {name} is {tensor.dtype}, but must be {allowed}")
        if tensor.device != x.device:
            raise ArgumentError(f"the state's {name} is on {tensor.device}, not on {x.device}")
        if tensor.shape[:1] != state[first].shape[:1]:
            raise ArgumentError(f"the state's {name} and {first} differ in their numbers of slots")


class Sequences:
    """Those of the layer's input X."""

    def __init__(
        self,
        x: Tensor,
        state: State | None,
        offsets: Any = None,
        state_indices: Any = None,
        snapshot_indices: Any = None,
    ) -> None:
        self.state, self.offsets = state, offsets
        self.in_place = state is not None and len(state) > 0 and not torch.is_grad_enabled()
        slots = {"state_indices": state_indices, "snapshot_indices": snapshot_indices}
        self.slots = {name: as_indices(each, x) for name, each in slots.items() if each is not None}
        if state is not None and self.in_place:
            check_in_place(state, x)
        elif self.slots:
            raise ArgumentError(
                f"{next(iter(self.slots))} needs no_grad, and a state from new_state"
            )

    def run(
        self, op: Callable[..., Any], states: Mapping[str, str], *inputs: Any, **options: Any
    ) -> Tensor:
        """STATES gives the layer's name for each of the operator's states, in its order."""
        options["offsets"] = self.offsets
        state = self.state
        if state is None:
            return op(*inputs, **options)
        given = {f"{own}_in": state[name] for own, name in states.items() if name in state}
        if self.in_place and len(given) == len(states):
            return op(*inputs, **options, **given, **self.slots, update_states=True)
        if self.slots:
            raise ArgumentError(f"the state must have {' and '.join(states.values())}")
        y, *new = op(*inputs, **options, **given, return_states=True)
        state.update(zip(states.values(), new, strict=True))
        return y

    def scan(self, op: Callable[..., Any], states: str, *inputs: Any, **options: Any) -> Tensor:
        names = {name: name for name in states.split()}
        return beyond_f16(
            lambda *given, **more: self.run(op, names, *given, **more), *inputs, **options
        )

    def conv(self, history: str, filters: Any, x: Tensor) -> Tensor:
        weight, bias = filters.weight.squeeze(1), getattr(filters, "bias", None)
        return self.run(OPERATORS["conv"], {"history": history}, x, weight, bias=bias)
