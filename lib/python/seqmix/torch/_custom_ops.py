"""Registers an operator's table with torch.library, and gives it autograd.

seqmix::NAME is the forward pass, seqmix::NAME_backward its gradient, and seqmix::NAME_update the
forward pass that overwrites its states.  The dispatcher takes longer to pass their arguments to
Python than a small call takes to run, so a call goes round it where nothing could tell.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from seqmix._errors import UnsupportedError
from seqmix._tables import Field, Kind, Table
from seqmix.torch._kernels import Backward, Forward, Pass, Tensors, Update

_library = torch.library.Library("seqmix", "DEF")
_PLAIN_TYPES = frozenset([Tensor, torch.nn.Parameter])
_requires_grad = operator.attrgetter("requires_grad")


def _needs_dispatcher(present: list[Tensor]) -> bool:
    """Whether a compiler, mode, transform, tracer, profiler or special tensor must see the op."""
    return bool(
        torch.compiler.is_compiling()
        or not _PLAIN_TYPES.issuperset(map(type, present))
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch.autograd._profiler_enabled()
        or forward_ad._current_level >= 0
        or not (present[0].is_cuda or present[0].is_cpu)
        or any(map(Tensor.is_neg, present))
    )


def _declaration(field: Field) -> str:
    if field.kind == Kind.TENSOR:
        return f"Tensor{'?' * field.optional} {field.name}"
    kind = (
        "str" if field.choices else {Kind.REAL: "float", Kind.FLAG: "bool"}.get(field.kind, "int")
    )
    return f"{kind}{'?' * (field.default is None)} {field.name}"


def _register(name: str, parameters: list[str], returns: list[str], kernels: Pass) -> Any:
    """The PARAMETERS are the inputs, the attributes, any gradients, and any option."""
    schema = f"{name}({', '.join(parameters)}) -> ({', '.join(returns)})"
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    inputs = len(kernels.table.inputs)
    common = inputs + len(kernels.table.attributes)

    def split(arguments: tuple[Any, ...]) -> tuple[Any, Any, Any]:
        *grads, option = arguments[common:] or (False,)
        hashable = tuple(option) if isinstance(option, list) else option
        return (*arguments[:inputs], *grads), arguments[inputs:common], hashable

    def returned(results: list[Any]) -> Any:
        return results[0] if len(returns) == 1 else tuple(results)

    def fake(*arguments: Any) -> Any:
        tensors, _, option = split(arguments)
        return returned(kernels.results(tensors, option))

    for device in ("CPU", "CUDA"):
        _library.impl(name, lambda *given: returned(kernels.run(*split(given))), device)
    torch.library.register_fake(f"seqmix::{name}", fake, lib=_library)
    return getattr(torch.ops.seqmix, name).default


class CustomOps:
    """Those of one operator."""

    def __init__(self, table: Table) -> None:
        self.name, self.has_states = table.name, bool(table.states)
        self.input_count = len(table.inputs)
        self._forward, self._backward, self._update = Forward(table), Backward(table), Update(table)
        given = [_declaration(field) for field in table.inputs + table.attributes]
        self._forward_op = _register(
            table.name,
            given + ["bool return_states"] * self.has_states,
            ["Tensor"] * len(table.results) + ["Tensor?"] * len(table.states),
            self._forward,
        )
        self._backward_op = _register(
            f"{table.name}_backward",
            [*given, *(f"Tensor? grad_{field.name}" for field in table.outputs), "bool[] wanted"],
            ["Tensor?"] * len(table.inputs),
            self._backward,
        )
        for index in self._update.states:
            given[index] = given[index].replace("Tensor", f"Tensor(state{index}!)")
        if table.states:
            self._update_op = _register(f"{table.name}_update", given, ["Tensor"], self._update)

        methods = {"forward": staticmethod(self._record), "backward": staticmethod(self._gradients)}
        self._function: Any = type(f"seqmix_{table.name}_", (torch.autograd.Function,), methods)
        # What Function.apply adds to this is for torch.func.
        self._apply = super(torch.autograd.Function, self._function).apply  # type: ignore[misc]
        # torch.library.register_autograd does the same, at 100 to 400 microseconds a call.
        _library.impl(table.name, self._with_autograd, "Autograd")

    def _below_autograd(self, arguments: tuple[Any, ...]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self._forward_op(*arguments)

    def _with_autograd(self, *arguments: Any) -> Any:
        tensors = arguments[: self.input_count]
        present = [tensor for tensor in tensors if tensor is not None]
        # PyTorch would drop the tangents, as if they were zero.
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in present):
            raise UnsupportedError(f"{self.name} has no forward-mode derivative")
        if not (torch.is_grad_enabled() and any(map(_requires_grad, present))):
            return self._below_autograd(arguments)
        attributes = arguments[self.input_count : len(arguments) - self.has_states]
        call = lambda _: self._below_autograd(arguments), present, attributes
        return self._function.apply(*tensors, call)

    @staticmethod
    def _record(ctx: Any, *arguments: Any) -> Any:
        run, present, ctx.attributes = arguments[-1]
        ctx.save_for_backward(*arguments[:-1])
        ctx.set_materialize_grads(False)
        results = run(present)
        return tuple(results) if type(results) is list else results

    def _gradients(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UnsupportedError(f"{self.name} has no second derivative, for create_graph=True")
        inputs, wanted = ctx.saved_tensors, ctx.needs_input_grad[:-1]
        tensors = inputs + grads
        present = [tensor for tensor in tensors if tensor is not None]
        if _needs_dispatcher(present):
            return *self._backward_op(*inputs, *ctx.attributes, *grads, wanted), None
        return *self._backward.plan(tensors, present, ctx.attributes, wanted).run(present), None

    def forward(self, tensors: Tensors, attributes: tuple[Any, ...], return_states: bool) -> Any:
        """A sequence of all the outputs, with None for the states unless they are returned."""
        present = [tensor for tensor in tensors if tensor is not None]
        if _needs_dispatcher(present):
            option = [return_states] if self.has_states else []
            outputs = self._forward_op(*tensors, *attributes, *option)
            return (outputs,) if isinstance(outputs, Tensor) else outputs
        plan = self._forward.plan(tensors, present, attributes, return_states)
        if torch.is_grad_enabled() and any(map(_requires_grad, present)):
            return self._apply(*tensors, (plan.run, present, attributes))
        return plan.run(present)

    def update(self, tensors: Tensors, attributes: tuple[Any, ...]) -> Tensor:
        if _needs_dispatcher([tensor for tensor in tensors if tensor is not None]):
            return self._update_op(*tensors, *attributes)
        return self._update.run(tensors, attributes, False)[0]
