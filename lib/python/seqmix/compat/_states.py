"""The peers' ways with types and states, in terms of ours."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqmix._modules import SKIP
from seqmix.torch._autograd import needs_gradient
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


def advance(
    op: Callable[..., Any], name: str, pool: Tensor, slots: Any, *inputs: Any, **options: Any
) -> Any:
    """OP's output.  POOL, of any type, is its state NAME, and is updated as by `on_chosen`."""
    wide, differentiable = (
        wide_dtype(inputs[0].dtype),
        needs_gradient(pool, *inputs, *options.values()),
    )
    is_narrow = wide == torch.float32 and pool.element_size() == 2
    if not differentiable and (pool.dtype == wide or is_narrow):
        slots = None if slots is None else slots.clamp(min=SKIP)
        return op(*inputs, **options, **{name: pool}, update_states=True, state_indices=slots)

    def step(state: Tensor) -> Any:
        old = state.clone() if differentiable else state
        y, new = op(*inputs, **options, **{name: old}, return_states=True)
        state.copy_(new)
        return y

    return on_chosen(pool, slots, step)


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
