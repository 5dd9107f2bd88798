"""mamba_ssm's functions for Mamba-2.  chunk_size and state_dtype are hints: states are f32."""

import math
from typing import Any

import torch
from torch import Tensor

from seqmix._errors import ArgumentError, UnsupportedError
from seqmix.compat._packing import Packing, beside, can_count, starts_of
from seqmix.compat._states import advance, as_dtype, of_one_dtype
from seqmix.compat.causal_conv1d import causal_conv1d_fn
from seqmix.torch._f16 import back_to_f16, beyond_f16
from seqmix.torch._kernels import wide_dtype
from seqmix.torch._ops import OPERATORS

_scan, _gated_norm = OPERATORS["mamba2_scan"], OPERATORS["gated_norm"]
_mamba3_scan = OPERATORS["mamba3_scan"]
_ROOM, _TOKENS_FOR_ROOM = 8, 256


def _limits(dt_limit: tuple[float, float]) -> dict[str, float]:
    if dt_limit[0] < 0:
        raise UnsupportedError(f"dt_limit is {dt_limit}, but a step size cannot be negative")
    return {"dt_min": dt_limit[0], "dt_max": dt_limit[1]}


def mamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
    state_dtype: torch.dtype | None = None,
) -> Any:
    """SSD of x [B,T,H,P].  Returns the output, then the final and the varlen states if asked.

    It is `seq_idx` that separates sequences.  `cu_seqlens` must agree with it.
    """
    given = x, dt, A, B, C, D, z, dt_bias, initial_states, seq_idx, cu_seqlens, dt_softplus
    return chunk_scan(*given, dt_limit, return_final_states, return_varlen_states)


def chunk_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
    most_sequences: int | None = None,
) -> Any:
    """The same, and faster on a GPU for knowing how many sequences `seq_idx` can mark."""
    u, b, c, gate = of_one_dtype(x, B, C, z)
    tokens = {"x": u, "dt": dt, "b": b, "c": c, "z": gate}
    options = {
        "a_log": A,
        "d": D,
        "dt_bias": dt_bias,
        "dt_activated": not dt_softplus,
        "a_activated": True,
        "return_states": return_final_states or return_varlen_states,
        **_limits(dt_limit),
    }
    if seq_idx is None and cu_seqlens is None and not return_varlen_states:
        results = _scan(**tokens, **options, state_in=initial_states)
        if return_final_states:
            return as_dtype(results[0], x.dtype), results[1]
        return as_dtype(results, x.dtype)

    if return_varlen_states and cu_seqlens is None:
        raise ArgumentError("return_varlen_states needs cu_seqlens")
    if seq_idx is None and cu_seqlens is not None and len(cu_seqlens) != len(x) + 1:
        raise UnsupportedError("cu_seqlens packs sequences, but it takes seq_idx to separate them")
    starts = starts_of(x.new_zeros(x.shape[:2]) if seq_idx is None else seq_idx, x)
    if cu_seqlens is not None:
        packing = _agreed_packing(starts, cu_seqlens)
        y, states = packing.run(_scan, tokens, "state_in", initial_states, **options)
    elif most_sequences or can_count(starts):
        packing = Packing(starts, most_sequences or 0)
        y, states = packing.run(_scan, tokens, "state_in", initial_states, **options)
    else:
        packing, y, states = _scan_of_any_count(starts, tokens, initial_states, options)
    if states is None:
        return as_dtype(y, x.dtype)
    final = [packing.last_of_rows(states)] if return_final_states else []
    return as_dtype(y, x.dtype), *final, *([states] if return_varlen_states else [])


def _agreed_packing(starts: Tensor, cu_seqlens: Tensor) -> Packing:
    """Where a disagreement cannot be seen without waiting, it gives bad offsets, and so NaN."""
    if starts.is_cpu and not cu_seqlens.is_cpu:
        starts = beside(starts, cu_seqlens)
    packing = Packing(starts, len(cu_seqlens) - 1)
    offsets = packing.offsets
    if not can_count(offsets):
        packing.offsets = offsets.where(offsets == beside(cu_seqlens, offsets), -1)
    elif cu_seqlens.tolist() != offsets.tolist():
        raise UnsupportedError("cu_seqlens must give the very sequences that seq_idx marks")
    return packing


def _scan_of_any_count(
    starts: Tensor, tokens: dict[str, Any], initial: Tensor | None, options: dict[str, Any]
) -> tuple[Packing, Tensor, Tensor | None]:
    """Offsets for a sequence at every token would take a state's workspace for each.

    So a row has room for a few.  Those after them share the last, and are kept apart as in
    mamba_ssm, by a decay of zero.  Mamba-3's scan takes a decay for each token, and without its
    trapezoid and rotation is Mamba-2's.
    """
    room = _ROOM + starts.shape[1] // _TOKENS_FOR_ROOM
    sharing = starts & (starts.cumsum(1) > room)
    packing = Packing(starts & ~sharing, len(starts) * room)
    dt = tokens["dt"].to(wide_dtype(tokens["x"].dtype))
    if options["dt_bias"] is not None:
        dt = dt + options["dt_bias"]
    if not options["dt_activated"]:
        dt = torch.logaddexp(dt, dt.new_zeros(()))
    dt = dt.clamp(options["dt_min"], options["dt_max"])
    rates = {
        "dt": dt,
        "a": (dt * options["a_log"]).masked_fill(sharing[..., None], -math.inf),
        "trap": torch.full_like(dt, math.inf),
        "angle": dt.new_empty((*dt.shape[:2], 0)),
    }
    kept = {"d": options["d"], "return_states": options["return_states"], "activated": True}
    return packing, *packing.run(_mamba3_scan, {**tokens, **rates}, "state_in", initial, **kept)


def mamba_split_conv1d_scan_combined(
    zxbcdt: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    dt_bias: Tensor,
    A: Tensor,
    D: Tensor,
    chunk_size: int,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    activation: str | None = "silu",
    rmsnorm_weight: Tensor | None = None,
    rmsnorm_eps: float = 1e-6,
    outproj_weight: Tensor | None = None,
    outproj_bias: Tensor | None = None,
    headdim: int | None = None,
    ngroups: int = 1,
    norm_before_gate: bool = True,
    state_dtype: torch.dtype | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """A Mamba-2 layer from in_proj's output on.  Columns to spare at its start are a gated MLP."""
    heads, head_size = D.shape[0], D.shape[1] if D.dim() == 2 else headdim
    if head_size is None:
        raise ArgumentError("headdim is required where D is [nheads]")
    if outproj_bias is not None and outproj_weight is None:
        raise ArgumentError("outproj_bias needs outproj_weight")
    channels, filtered = heads * head_size, conv1d_weight.shape[0]
    keys, spare = (filtered - channels) // 2, zxbcdt.shape[-1] - channels - filtered - heads
    if spare < 0 or spare % 2:
        raise ArgumentError(f"zxbcdt has {zxbcdt.shape[-1]} columns, which the weights do not fit")
    mlp, z, xbc, dt = zxbcdt.split([spare, channels, filtered, heads], -1)
    convolved: Any = causal_conv1d_fn(
        xbc.mT, conv1d_weight, conv1d_bias, seq_idx, activation=activation
    )
    x, b, c = convolved.mT.split([channels, keys, keys], -1)
    results = beyond_f16(
        mamba_chunk_scan_combined,
        x.unflatten(2, (heads, head_size)),
        dt,
        A,
        b.unflatten(2, (ngroups, keys // ngroups)),
        c.unflatten(2, (ngroups, keys // ngroups)),
        chunk_size,
        D=D,
        z=z.unflatten(2, (heads, head_size)) if rmsnorm_weight is None else None,
        dt_bias=dt_bias,
        initial_states=initial_states,
        seq_idx=seq_idx,
        dt_softplus=True,
        dt_limit=dt_limit,
        return_final_states=return_final_states,
    )
    y = (results[0] if return_final_states else results).flatten(2)
    if rmsnorm_weight is not None:
        y = beyond_f16(
            _gated_norm,
            y,
            rmsnorm_weight,
            z=z,
            groups=ngroups,
            gate_first=not norm_before_gate,
            eps=rmsnorm_eps,
        )
    y = back_to_f16(y, zxbcdt)
    if spare:
        gate, value = mlp.chunk(2, -1)
        y = torch.cat([torch.nn.functional.silu(gate) * value, y], -1)
    if outproj_weight is not None:
        y = torch.nn.functional.linear(y, outproj_weight, outproj_bias)
    return (y, results[1]) if return_final_states else y


def step_of_heads(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    slots: Tensor | None = None,
) -> Tensor:
    """selective_state_update with softplus, where dt, A and dt_bias are each one value a head."""
    u, b, c, gate = (None if t is None else t[:, None] for t in of_one_dtype(x, B, C, z))
    y: Tensor = advance(
        _scan,
        "state_in",
        state,
        slots,
        u,
        dt[:, None, :, 0],
        A[:, 0, 0],
        b,
        c,
        d=D,
        z=gate,
        dt_bias=None if dt_bias is None else dt_bias[:, 0],
        a_activated=True,
        **_limits(dt_limit),
    )
    return as_dtype(y[:, 0], x.dtype)
