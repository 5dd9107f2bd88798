"""Registers an operator's table with torch.library, and gives it autograd.

seqmix::NAME is the forward pass, seqmix::NAME_backward its gradient, and seqmix::NAME_update the
forward pass that overwrites its states.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from seqmix._errors import UnsupportedError
from seqmix._tables import Field, Kind, Table
from seqmix.torch._autograd import Differentiable, function_named, needs_gradient
from seqmix.torch._kernels import Backward, Forward, Pass, Tensors, Update

_library = torch.library.Library("seqmix", "DEF")


def _declaration(field: Field) -> str:
    if field.kind == Kind.TENSOR:
        return f"Tensor{'?' * field.optional} {field.name}"
    kind = (
        "str" if field.choices else {Kind.REAL: "float", Kind.FLAG: "bool"}.get(field.kind, "int")
    )
    return f"{kind}{'?' * (field.default is None)} {field.name}"


def _register(name: str, parameters: list[str], returns: list[str], kernels: Pass) -> Any:
    """The PARAMETERS are the inputs, the attributes, any more tensors, and any option."""
    schema = f"{name}({', '.join(parameters)}) -> ({', '.join(returns)})"
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    inputs = len(kernels.table.inputs)
    common = inputs + len(kernels.table.attributes)
    has_option = len(parameters) > common and not parameters[-1].startswith("Tensor")

    def split(arguments: tuple[Any, ...]) -> tuple[Any, Any, Any]:
        *more, option = arguments[common:] if has_option else (*arguments[common:], False)
        hashable = tuple(option) if isinstance(option, list) else option
        return (*arguments[:inputs], *more), arguments[inputs:common], hashable

    def fake(*arguments: Any) -> Any:
        tensors, _, option = split(arguments)
        results = kernels.results(tensors, option)
        return results[0] if len(results) == 1 else tuple(results)

    for device in ("CPU", "CUDA"):
        _library.impl(name, lambda *given: kernels.run(*split(given)), device)
    torch.library.register_fake(f"seqmix::{name}", fake, lib=_library)
    return getattr(torch.ops.seqmix, name).default


class CustomOps:
    """Those of one operator, and the passes that they run."""

    def __init__(self, table: Table) -> None:
        self.name, self.has_states = table.name, bool(table.states)
        self.input_count, self.output_count = len(table.inputs), len(table.outputs)
        self.forward, self.backward, self.update = Forward(table), Backward(table), Update(table)
        given = [_declaration(field) for field in table.inputs + table.attributes]
        self.forward_op = _register(
            table.name,
            given + ["bool return_states"] * self.has_states,
            ["Tensor"] * len(table.results) + ["Tensor?"] * len(table.states),
            self.forward,
        )
        self.backward_op = _register(
            f"{table.name}_backward",
            [*given, *(f"Tensor? grad_{field.name}" for field in table.outputs), "bool[] wanted"],
            ["Tensor?"] * len(table.inputs),
            self.backward,
        )
        for index in self.update.states:
            given[index] = given[index].replace("Tensor", f"Tensor(state{index}!)")
        if table.states:
            given += map(_declaration, table.slots)
            self.update_op = _register(f"{table.name}_update", given, ["Tensor"], self.update)

        self.function = function_named(table.name)
        # torch.library.register_autograd does the same, at 100 to 400 microseconds a call.
        _library.impl(table.name, self._with_autograd, "Autograd")

    def _with_autograd(self, *arguments: Any) -> Any:
        tensors, end = arguments[: self.input_count], len(arguments) - self.has_states
        present = [tensor for tensor in tensors if tensor is not None]
        # PyTorch would drop the tangents, as if they were zero.
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in present):
            raise UnsupportedError(f"{self.name} has no forward-mode derivative")
        call = Dispatched(self, tensors, arguments[self.input_count : end], arguments[end:])
        if needs_gradient(*present):
            return self.function.apply(call, *present)
        return call.forward(*present)

    def dispatch(
        self, tensors: Tensors, attributes: tuple[Any, ...], states: bool, in_place: bool
    ) -> Any:
        """The outputs, and if asked for, the STATES.  IN_PLACE, the slots follow the inputs."""
        inputs, slots = tensors[: self.input_count], tensors[self.input_count :]
        if in_place:
            return self.update_op(*inputs, *attributes, *slots)
        outputs = self.forward_op(*inputs, *attributes, *([states] if self.has_states else []))
        if isinstance(outputs, Tensor):
            return outputs
        made = [output for output in outputs if output is not None]
        return made[0] if len(made) == 1 else tuple(made)


class Dispatched(Differentiable):
    """Both passes go through the dispatcher.  OPTIONS follow the forward's attributes."""

    def __init__(
        self, ops: CustomOps, tensors: Tensors, attributes: tuple[Any, ...], options: Any = ()
    ) -> None:
        super().__init__(ops.name, tensors)
        self.ops, self.attributes, self.options = ops, attributes, options

    def forward(self, *present: Tensor) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.ops.forward_op(*self.with_absent(present), *self.attributes, *self.options)

    def backward(self, present: tuple[Tensor, ...], grads: tuple[Tensor | None, ...]) -> Any:
        absent = [None] * (self.ops.output_count - len(grads))
        arguments = *self.with_absent(present), *self.attributes, *grads, *absent, self.wanted
        return self.for_autograd(self.ops.backward_op(*arguments))
