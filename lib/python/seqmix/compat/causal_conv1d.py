"""The functions of causal-conv1d.  Its tensors are [batch, channels, time]."""

import torch
from torch import Tensor

from seqmix._errors import ArgumentError, UnsupportedError
from seqmix.compat._packing import Packing, beside, starts_of
from seqmix.compat._states import advance, as_dtype, on_chosen
from seqmix.torch._ops import OPERATORS

__all__ = ["causal_conv1d_fn", "causal_conv1d_update"]

_conv = OPERATORS["conv"]


def _activation(name: str | None) -> str:
    if name not in (None, "silu", "swish"):
        raise UnsupportedError(f"activation is {name!r}, but must be None, 'silu' or 'swish'")
    return "silu" if name else "none"


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """The causal depthwise convolution of x [B,C,T] with weight [C,W].  States are [B,C,W-1]."""
    given = x, weight, bias, seq_idx, initial_states, return_final_states, final_states_out
    return convolve(*given, activation)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
    most_sequences: int | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """The same, and faster on a GPU for knowing how many sequences `seq_idx` can mark."""
    if final_states_out is not None and not return_final_states:
        raise ArgumentError("final_states_out needs return_final_states")
    options = {
        "weight": weight,
        "bias": bias,
        "activation": _activation(activation),
        "return_states": return_final_states,
    }
    history = None if initial_states is None else initial_states.mT
    if seq_idx is None:
        results = _conv(x.mT, history_in=history, **options)
        y, final = results if return_final_states else (results, None)
    else:
        packing = Packing(starts_of(seq_idx, x.mT), most_sequences or seq_idx.numel())
        y, final = packing.run(_conv, {"x": x.mT}, "history_in", history, **options)
        y = y.where(beside(seq_idx[..., None] >= 0, y), 0)
        final = None if final is None else packing.last_of_rows(final)
    out = as_dtype(y, x.dtype).mT
    if final is None:
        return out
    if final_states_out is None:
        return out, as_dtype(final, x.dtype).mT
    return out, final_states_out.copy_(final.mT)


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """The same for x [B,C] or [B,C,T], after conv_state [B,C,L], which is updated.

    L is at least W-1.  With `cache_seqlens` it is a ring, which x enters at that position.
    """
    tokens = x[..., None] if x.dim() == 2 else x
    length, needed, count = conv_state.shape[-1], weight.shape[-1] - 1, tokens.shape[-1]
    if length < needed:
        raise ArgumentError(f"conv_state holds {length} tokens, but the filter needs {needed}")
    options = {"bias": bias, "activation": _activation(activation)}

    def step(state: Tensor) -> Tensor:
        ages = None
        if cache_seqlens is not None:
            ages = (cache_seqlens[:, None] + torch.arange(length, device=x.device))[:, None]
        past = state if ages is None else state.gather(2, (ages % length).expand_as(state))
        joined = torch.cat([past, as_dtype(tokens, state.dtype)], -1)
        y: Tensor = _conv(
            tokens.mT, weight, history_in=joined.mT[:, length - needed : length], **options
        )
        if ages is None:
            state.copy_(joined[..., count:])
        else:
            state.scatter_(2, ((ages + count) % length).expand_as(state), joined[..., count:])
        return y.mT

    if cache_seqlens is None and length == needed:
        history = conv_state.mT, conv_state_indices
        out = advance(_conv, "history_in", *history, tokens.mT, weight, **options).mT
    else:
        out = on_chosen(conv_state, conv_state_indices, step)
    out = as_dtype(out, x.dtype)
    return out[..., 0] if x.dim() == 2 else out
