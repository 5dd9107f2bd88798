"""Recent plans, each behind a check of all that it assumes of its tensors.

`repeat(cache, key, tensors)` makes the call that has that key and suits those tensors, or else
returns None.  A key has what the tensors do not show.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from seqmix.torch._plan import Call
from seqmix.torch._runtime import repeat

PlanCache = dict[Any, tuple[tuple[int, Callable[..., bool], Call], ...]]
"""For a key, the latest first: a bit for each tensor that is present, their check, and the call.

The tuples are only ever replaced, so threads need no lock.
"""

_MOST_KEYS, _MOST_FOR_A_KEY = 1024, 8

# torch.compile's check of each tensor's class, device, type, shape, strides and requires_grad, and
# of its dispatch keys, to which a tracer or a transform adds.
_TensorGuards = torch._C._dynamo.guards.TensorGuards


def _distinct(tensors: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    """The check fails on a tensor that is given twice, so the second becomes a view."""
    first = {id(tensor): index for index, tensor in reversed([*enumerate(tensors)])}
    return tuple(t if t is None or first[id(t)] == i else t[...] for i, t in enumerate(tensors))


def repeat_or_add(
    cache: PlanCache, key: Any, given: Sequence[Tensor | None], make: Callable[[Any], Call]
) -> Any:
    """If no call suits the tensors, MAKE makes one from them."""
    tensors = tuple(given)
    present = [tensor for tensor in tensors if tensor is not None]
    if len(set(map(id, present))) < len(present):
        return repeat_or_add(cache, key, _distinct(tensors), make)
    if (results := repeat(cache, key, tensors)) is not None:
        return results
    call = make(tensors)
    mask = sum(1 << index for index, tensor in enumerate(tensors) if tensor is not None)
    guards = _TensorGuards(*present, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    if len(cache) >= _MOST_KEYS:
        cache.clear()
    cache[key] = (mask, guards.check, call), *cache.get(key, ())[: _MOST_FOR_A_KEY - 1]
    return call(*present)
