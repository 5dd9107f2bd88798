"""The compiled part of seqmix.torch, from lib/python/calls.  A GPU's index is -1 for the CPU."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from seqmix._context import Context

def bind(
    data_ptr: Callable[[Tensor], int],
    part_of: Callable[..., Tensor],
    byte_dtype: Any,
    current_gpu: Callable[[], int] | None,
    on_gpu: Callable[..., Any],
    current_stream: Callable[[int], int] | None,
    threads: Callable[[], int],
    open_context: Callable[[int, int, int], Context],
    /,
    *addresses: int | None,
) -> None: ...
def compile_plan(
    name: bytes,
    gpu: int,
    empty: Callable[..., Tensor],
    structs: bytes,
    grads_at: int,
    given: tuple[tuple[int, int], ...],
    made: tuple[tuple[int, int, tuple[Any, ...]], ...],
    results: tuple[int, ...],
    /,
) -> Callable[..., Any]: ...
def repeat(cache: dict[Any, Any], key: Any, tensors: tuple[Any, ...], /) -> Any: ...
def latest_context(gpu: int, /) -> Context | None: ...
def set_batch_invariant(enabled: bool, /) -> bool: ...
