"""The peers' ways with types and states, in terms of ours."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqmix.torch._kernels import wide_dtype


def of_one_dtype(*tensors: Any) -> list[Any]:
    """The peers let types differ where a call of ours has one.  None stays None."""
    dtypes = {tensor.dtype for tensor in tensors if tensor is not None}
    if len(dtypes) == 1:
        return list(tensors)
    dtype = functools.reduce(torch.promote_types, dtypes)
    return [None if tensor is None else tensor.to(dtype) for tensor in tensors]


def as_dtype(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def needs_gradient(*values: Any) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(value, Tensor) and value.requires_grad for value in values
    )


def advance(op: Callable[..., Any], name: str, state: Tensor, *inputs: Any, **options: Any) -> Any:
    """OP's output.  STATE, of any type, is its state NAME, and is updated in place."""
    if needs_gradient(state, *inputs, *options.values()):
        y, new = op(*inputs, **options, **{name: state.clone()}, return_states=True)
    elif state.dtype == wide_dtype(inputs[0].dtype):
        return op(*inputs, **options, **{name: state}, update_states=True)
    else:
        y, new = op(*inputs, **options, **{name: state}, return_states=True)
    state.copy_(new)
    return y


def on_chosen(pool: Tensor, indices: Tensor | None, step: Callable[[Tensor], Tensor]) -> Tensor:
    """Lets STEP update POOL[INDICES].  A negative index is padding, whose output is zero."""
    if indices is None:
        return step(pool)
    real = indices >= 0
    slots = indices.clamp(min=0).long()
    old = pool[slots]
    new = old.clone()
    y = step(new)

    def where_real(chosen: Tensor, other: Any) -> Tensor:
        return torch.where(real.view(-1, *[1] * (chosen.dim() - 1)), chosen, other)

    # Dropping the padding would wait for the device.  Instead it repeats a real row's write.
    if len(indices):
        rows = where_real(torch.arange(len(indices), device=real.device), real.int().argmax())
        pool[slots[rows]] = where_real(new, old)[rows]
    return where_real(y, 0)
