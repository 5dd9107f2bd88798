"""seq_idx [B,T], which changes where a sequence starts, as offsets into one long row.

Counting the sequences would wait for a GPU, and break a compiled graph.  There the offsets are
instead padded with empty sequences, to as many as there could be.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from seqmix._errors import ArgumentError


def can_count(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling()


def starts_of(seq_idx: Tensor, like: Tensor) -> Tensor:
    """[B,T], true for each sequence's first token."""
    if seq_idx.shape != like.shape[:2]:
        wanted = list(like.shape[:2])
        raise ArgumentError(f"seq_idx has shape {list(seq_idx.shape)}, but must be {wanted}")
    starts = torch.ones_like(seq_idx, dtype=torch.bool)
    starts[:, 1:] = seq_idx[:, 1:] != seq_idx[:, :-1]
    return starts


def beside(tensor: Tensor, like: Tensor) -> Tensor:
    """A copy to a GPU need not wait, since CUDA has staged ordinary memory when it returns."""
    stages = tensor.is_cpu and not like.is_cpu and not tensor.is_pinned()
    return tensor.to(like.device, non_blocking=stages)


class Packing:
    """Of the sequences with those STARTS.  More than MOST give bad offsets, and so NaN."""

    def __init__(self, starts: Tensor, most: int) -> None:
        if starts.numel() == 0:
            self.offsets = torch.zeros(len(starts) + 1, dtype=torch.int64, device="cpu")
            self._rows = torch.arange(len(starts), device="cpu").expand(2, -1)
            return
        numbers = starts.flatten().cumsum(0) - 1
        count = int(numbers[-1]) + 1 if can_count(starts) else most
        self.offsets = torch.searchsorted(numbers, torch.arange(count + 1, device=starts.device))
        self._rows = numbers.view(starts.shape).mT.clamp(max=count - 1)

    def last_of_rows(self, states: Tensor) -> Tensor:
        return states.index_select(0, beside(self._rows[-1], states))

    def run(
        self,
        op: Callable[..., Any],
        tokens: Mapping[str, Tensor | None],
        state: str,
        initial: Tensor | None,
        **options: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and if asked for, each sequence's state.  INITIAL starts each row."""
        if initial is not None:
            zeros = initial.new_zeros((len(self.offsets) - 1, *initial.shape[1:]))
            initial = zeros.index_copy(0, beside(self._rows[0], initial), initial)
        given = {name: tensor for name, tensor in tokens.items() if tensor is not None}
        packed = {name: tensor.flatten(0, 1)[None] for name, tensor in given.items()}
        results = op(**packed, **options, **{state: initial}, offsets=self.offsets)
        y, final = results[:2] if options["return_states"] else (results, None)
        return y.squeeze(0).unflatten(0, given["x"].shape[:2]), final
