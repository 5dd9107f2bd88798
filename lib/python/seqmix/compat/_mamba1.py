"""mamba_ssm's functions for Mamba-1, and its decoding step for both.  Tensors are [B,C,T]."""

import math
from typing import Any

from torch import Tensor
from torch.nn.functional import linear

from seqmix._errors import ArgumentError, UnsupportedError
from seqmix.compat._mamba2 import step_of_heads
from seqmix.compat._states import advance, as_dtype, of_one_dtype, on_chosen
from seqmix.compat.causal_conv1d import causal_conv1d_fn
from seqmix.torch._autograd import needs_gradient
from seqmix.torch._ops import OPERATORS

_scan, _gated_norm = OPERATORS["mamba1_scan"], OPERATORS["gated_norm"]


def _by_token(keys: Tensor, u: Tensor) -> Tensor:
    """[B,T,G,N] from [B,G,N,T], from [B,N,T], or from [C,N], which is constant in time."""
    if keys.dim() == 2:
        return keys.expand(u.shape[0], u.shape[2], -1, -1)
    return (keys[:, None] if keys.dim() == 3 else keys).permute(0, 3, 1, 2)


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    """The selective scan of u [B,C,T], with a real A [C,N].  The last state is [B,C,N]."""
    if A.is_complex():
        raise UnsupportedError("A is complex, but seqmix's selective scan is real")
    x, b, c, gate = of_one_dtype(u, B, C, z)
    b, c = _by_token(b, u), _by_token(c, u)
    if b.shape[2] != c.shape[2]:
        groups = math.lcm(b.shape[2], c.shape[2])
        b, c = (keys.repeat_interleave(groups // keys.shape[2], 2) for keys in (b, c))
    results = _scan(
        x.mT,
        delta.mT,
        A,
        b,
        c,
        dt_bias=delta_bias,
        d=D,
        z=None if gate is None else gate.mT,
        dt_activated=not delta_softplus,
        a_activated=True,
        return_states=return_last_state,
    )
    if return_last_state:
        return as_dtype(results[0], u.dtype).mT, results[1]
    return as_dtype(results, u.dtype).mT


def mamba_inner_fn(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    A: Tensor,
    B: Tensor | None = None,
    C: Tensor | None = None,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    B_proj_bias: Tensor | None = None,
    C_proj_bias: Tensor | None = None,
    delta_softplus: bool = True,
    checkpoint_lvl: int = 1,
    b_rms_weight: Tensor | None = None,
    c_rms_weight: Tensor | None = None,
    dt_rms_weight: Tensor | None = None,
    b_c_dt_rms_eps: float = 1e-6,
) -> Tensor:
    """A Mamba-1 layer from in_proj's output xz [B,2C,T] on.  checkpoint_lvl is a hint."""
    x, z = xz.chunk(2, 1)
    convolved: Any = causal_conv1d_fn(x, conv1d_weight.squeeze(1), conv1d_bias, activation="silu")
    rank, size, tokens = delta_proj_weight.shape[1], A.shape[1], (len(x), x.shape[2])
    projected = linear(convolved.mT.flatten(0, 1), x_proj_weight)
    # As in mamba_ssm, so that the products round alike and time is contiguous in delta too.
    delta = (delta_proj_weight @ projected[:, :rank].mT).mT.unflatten(0, tokens)
    projected = projected.unflatten(0, tokens)

    def normalized(rows: Tensor, weight: Any) -> Tensor:
        return (rows if weight is None else _gated_norm(rows, weight, eps=b_c_dt_rms_eps)).mT

    def keys(name: str, given: Any, rows: Tensor, bias: Any, weight: Any) -> Tensor:
        if given is None:
            return normalized(rows if bias is None else rows + bias.to(rows.dtype), weight)
        if bias is not None or weight is not None:
            raise UnsupportedError(f"{name} is given, so it can have no bias or norm")
        return given

    y = selective_scan_fn(
        convolved,
        normalized(delta, dt_rms_weight),
        A,
        keys("B", B, projected[..., rank : rank + size], B_proj_bias, b_rms_weight),
        keys("C", C, projected[..., -size:], C_proj_bias, c_rms_weight),
        D,
        z,
        delta_bias,
        delta_softplus,
    )
    bias = None if out_proj_bias is None else as_dtype(out_proj_bias, out_proj_weight.dtype)
    return linear(y.mT, out_proj_weight, bias)


def _step_of_channels(
    state: Tensor, slots: Tensor | None, given: list[Any], dt_softplus: bool
) -> Tensor:
    """GIVEN is x, dt, A, B, C, D, z and dt_bias.  Heads, if there are any, become channels."""
    if state.dim() == 4 and state.stride(1) != state.shape[2] * state.stride(2):

        def on_a_copy(chosen: Tensor) -> Tensor:
            dense = chosen.flatten(1, 2).clone()
            y = _step_of_channels(dense, None, given, dt_softplus)
            chosen.copy_(dense.view(chosen.shape))
            return y

        return on_chosen(state, slots, on_a_copy)
    x, dt, A, B, C, D, z, dt_bias = given
    u, b, c, gate = of_one_dtype(x, B, C, z)
    y: Tensor = advance(
        _scan,
        "state_in",
        state.flatten(1, -2),
        slots,
        u.flatten(1)[:, None],
        dt.flatten(1)[:, None],
        A.flatten(0, -2),
        *(keys[:, None] if keys.dim() == 3 else keys[:, None, None] for keys in (b, c)),
        dt_bias=None if dt_bias is None else dt_bias.flatten(),
        d=None if D is None else D.flatten(),
        z=None if gate is None else gate.flatten(1)[:, None],
        dt_activated=not dt_softplus,
        a_activated=True,
    )
    return as_dtype(y.reshape(x.shape), x.dtype)


def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
) -> Tensor:
    """One token, x [B,C] or [B,H,P].  The state, [B,C,N] or [B,H,P,N], is updated in place."""
    if state.shape[1:-1] != x.shape[1:] or dt.shape != x.shape:
        shapes = f"{list(state.shape)}, {list(x.shape)} and {list(dt.shape)}"
        raise ArgumentError(f"state, x and dt have the shapes {shapes}, which do not agree")
    # Mamba-2 expands its heads' scalars, and its own step reads less.
    of_heads = (
        dt_softplus
        and state.dim() == 4
        and A.stride()[1:] == (0, 0)
        and dt.stride(2) == 0
        and (dt_bias is None or dt_bias.stride(1) == 0)
        and not needs_gradient(A, dt, dt_bias)
    )
    if of_heads:
        return step_of_heads(state, x, dt, A, B, C, D, z, dt_bias, slots=state_batch_indices)
    given = [x, dt, A, B, C, D, z, dt_bias]
    return _step_of_channels(state, state_batch_indices, given, dt_softplus)
