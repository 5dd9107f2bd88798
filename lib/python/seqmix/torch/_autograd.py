"""An operator's node in autograd's graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from seqmix._errors import UnsupportedError
from seqmix.torch._kernels import Tensors


def needs_gradient(*values: Any) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(value, Tensor) and value.requires_grad for value in values
    )


class Differentiable:
    """One kind of call.  Autograd sees only the inputs that are present, and saves them."""

    def __init__(self, name: str, tensors: Tensors) -> None:
        self.name = name
        self.is_present = [tensor is not None for tensor in tensors]
        self.wanted = tuple(tensor is not None and tensor.requires_grad for tensor in tensors)

    def with_absent(self, present: Sequence[Tensor]) -> list[Tensor | None]:
        remaining = iter(present)
        return [next(remaining) if is_present else None for is_present in self.is_present]

    def for_autograd(self, gradients: Sequence[Any]) -> tuple[Any, ...]:
        """None for this object, and then those of the inputs that are present."""
        return None, *(each for index, each in enumerate(gradients) if self.is_present[index])

    def forward(self, *present: Tensor) -> Any:
        raise NotImplementedError

    def backward(self, present: tuple[Tensor, ...], grads: tuple[Tensor | None, ...]) -> Any:
        """Returns what `for_autograd` does."""
        raise NotImplementedError


def _forward(ctx: Any, call: Differentiable, *present: Tensor) -> Any:
    ctx.call = call
    ctx.save_for_backward(*present)
    outputs = call.forward(*present)
    if type(outputs) is tuple:
        ctx.set_materialize_grads(False)
    return outputs


def _backward(ctx: Any, *grads: Tensor | None) -> Any:
    if torch.is_grad_enabled():
        raise UnsupportedError(f"{ctx.call.name} has no second derivative, for create_graph=True")
    return ctx.call.backward(ctx.saved_tensors, grads)


def function_named(name: str) -> Any:
    """Its apply takes a Differentiable, and then the inputs that are present."""
    methods = {"forward": staticmethod(_forward), "backward": staticmethod(_backward)}
    return type(f"seqmix_{name}_", (torch.autograd.Function,), methods)
