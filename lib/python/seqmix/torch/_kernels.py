"""What an operator does below autograd: lay out its results, and find the call's plan.

A pass's tensors are its table's inputs, and backward the outputs' gradients after them.  Its option
is, forward, whether to return the states; backward, whether each input's gradient is wanted.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from seqmix._tables import Table, Types
from seqmix.torch._plan import Plan, Slot

Tensors = Sequence[Tensor | None]

_MOST_PLANS = 1024
_description = operator.attrgetter("dtype", "shape", "device")


def wide_dtype(call: torch.dtype) -> torch.dtype:
    """That of states and parameters."""
    return call if call == torch.float64 else torch.float32


def _empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """[B,T,C] keeps time contiguous where LIKE does, as in mamba_ssm's [B,C,T]."""
    if len(shape) == 3 == like.dim() and like.stride(1) == 1 and like.stride(2) > 1:
        return like.new_empty_strided(shape, (shape[1] * shape[2], 1, shape[1]), dtype=dtype)
    return like.new_empty(shape, dtype=dtype)


class Pass:
    """One of an operator's three, with the plans of its recent calls."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._plans: dict[Any, Plan] = {}

    def results(self, tensors: Tensors, option: Any) -> list[Any]:
        """New tensors, with None for those that are not wanted."""
        raise NotImplementedError

    def _plan(self, args: bytearray, tensors: Tensors, results: Tensors) -> Plan:
        raise NotImplementedError

    def _slots(self, fields: Any, tensors: Tensors, start: int = 0) -> list[Slot]:
        return [(field, start, tensor) for field, tensor in zip(fields, tensors, strict=False)]

    def plan(
        self, tensors: Tensors, present: Sequence[Tensor], attributes: tuple[Any, ...], option: Any
    ) -> Plan:
        """PRESENT is TENSORS without the Nones."""
        key = (
            attributes,
            option,
            *map(type, tensors),
            *map(_description, present),
            *map(Tensor.stride, present),
        )
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            names = (field.name for field in self.table.attributes)
            args = self.table.fill(zip(names, attributes, strict=True))
            plan = self._plan(args, tensors, self.results(tensors, option))
            # A tensor that stands for a number could change under the same key.
            if not any(isinstance(value, Tensor) for value in attributes):
                self._plans[key] = plan
        return plan

    def run(self, tensors: Tensors, attributes: tuple[Any, ...], option: Any) -> list[Any]:
        present = [tensor for tensor in tensors if tensor is not None]
        return self.plan(tensors, present, attributes, option).run(present)


class Forward(Pass):
    def results(self, tensors: Tensors, option: Any) -> list[Any]:
        first: Any = tensors[0]
        table, call = self.table, first.dtype
        given = tensors[: len(table.inputs)]
        shapes = table.output_shapes([None if each is None else each.shape for each in given])
        results: list[Any] = [
            _empty(first, shape, call if field.types is Types.CALL else wide_dtype(call))
            for field, shape in zip(table.results, shapes, strict=False)
        ]
        for shape in shapes[len(results) :]:
            results.append(first.new_empty(shape, dtype=wide_dtype(call)) if option else None)
        return results

    def _plan(self, args: bytearray, tensors: Tensors, results: Tensors) -> Plan:
        table = self.table
        given = self._slots(table.inputs + table.states, tensors)
        return Plan(table.name, args, given, self._slots(table.outputs, results), False)


class Update(Forward):
    """Forward, with each state that is given updated in place."""

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.states = [
            table.inputs.index(table.fields[field.name.removesuffix("_out") + "_in"])
            for field in table.states
        ]

    def run(self, tensors: Tensors, attributes: tuple[Any, ...], option: Any) -> list[Any]:
        states = [tensors[index] for index in self.states]
        results = super().run([*tensors, *states], attributes, option)
        for state in states:
            if state is not None and not state.is_inference():
                torch.autograd.graph.increment_version(state)
        return results


class Backward(Pass):
    def results(self, tensors: Tensors, option: Any) -> list[Any]:
        def gradient(like: Any) -> Tensor:
            if like.is_contiguous():
                return torch.empty_like(like)
            return _empty(like, like.shape, like.dtype)

        inputs = zip(tensors, option, strict=False)
        return [gradient(tensor) if wanted else None for tensor, wanted in inputs]

    def _plan(self, args: bytearray, tensors: Tensors, results: Tensors) -> Plan:
        table, grads = self.table, len(args)
        given = self._slots(table.inputs, tensors)
        given += self._slots(table.outputs, tensors[len(table.inputs) :], grads)
        made = self._slots(table.inputs, results, grads)
        return Plan(table.name, args + table.defaults, given, made, True)
