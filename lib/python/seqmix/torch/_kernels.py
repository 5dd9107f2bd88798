"""What an operator does below autograd: lay out its results, and find the call's plan.

A pass's tensors are its table's inputs, and after them the slots of an update, or backward the
outputs' gradients.  Its option is, forward, whether to return the states; backward, whether each
input's gradient is wanted.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from seqmix._tables import Table, Types
from seqmix.torch._plan import Call, Operand, Plan
from seqmix.torch._plan_cache import PlanCache, repeat_or_add

Tensors = Sequence[Tensor | None]


def wide_dtype(call: torch.dtype) -> torch.dtype:
    """That of states and parameters."""
    return call if call == torch.float64 else torch.float32


def _empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """[B,T,C] keeps time contiguous where LIKE does, as in mamba_ssm's [B,C,T]."""
    if len(shape) == 3 == like.dim() and like.stride(1) == 1 and like.stride(2) > 1:
        return like.new_empty_strided(shape, (shape[1] * shape[2], 1, shape[1]), dtype=dtype)
    return like.new_empty(shape, dtype=dtype)


def _operands(fields: Any, tensors: Tensors, start: int = 0) -> list[Operand]:
    pairs = zip(fields, tensors, strict=False)
    return [Operand(field, start + field.offset, tensor) for field, tensor in pairs]


class Pass:
    """One of an operator's three, with the plans of the dispatcher's recent calls."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._plans: PlanCache = {}

    def results(self, tensors: Tensors, option: Any) -> list[Any]:
        """New tensors, with None for those that are not wanted."""
        raise NotImplementedError

    def _plan(self, args: bytearray, tensors: Tensors, results: Tensors) -> Plan:
        raise NotImplementedError

    def plan(self, tensors: Tensors, attributes: tuple[Any, ...], option: Any) -> Plan:
        names = (field.name for field in self.table.attributes)
        args = self.table.fill(zip(names, attributes, strict=True))
        return self._plan(args, tensors, self.results(tensors, option))

    def run(self, tensors: Any, attributes: tuple[Any, ...], option: Any) -> Any:
        """The dispatcher's kernel.  It returns what `results` would."""

        def make(tensors: Tensors) -> Call:
            plan = self.plan(tensors, attributes, option)
            return plan.compile(plan.made)

        # The check of a tensor does not keep its class alive.
        key = attributes, option, tensors[0].shape, *map(type, tensors)
        return repeat_or_add(self._plans, key, tensors, make)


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
        given = _operands(table.inputs, tensors)
        return Plan(table.name, args, given, _operands(table.outputs, results))


class Update(Forward):
    """Forward, with each state that is given updated in place."""

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.states = [
            table.inputs.index(table.fields[field.name.removesuffix("_out") + "_in"])
            for field in table.states
        ]

    def results(self, tensors: Tensors, option: Any) -> list[Any]:
        return super().results(tensors, False)[:1]

    def _plan(self, args: bytearray, tensors: Tensors, results: Tensors) -> Plan:
        table = self.table
        given = _operands(table.inputs + table.slots, tensors)
        states = list(zip(table.states, self.states, strict=True))
        return Plan(table.name, args, given, _operands(table.results, results), overwritten=states)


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
        given = _operands(table.inputs, tensors)
        given += _operands(table.outputs, tensors[len(table.inputs) :], grads)
        made = _operands(table.inputs, results, grads)
        return Plan(table.name, args + table.defaults, given, made, grads)
