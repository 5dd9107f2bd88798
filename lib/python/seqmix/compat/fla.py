"""The functions of flash-linear-attention for Gated DeltaNet and KDA.

All four return the output [B,T,H,V] and the final state [S,H,K,V] or None, and have gradients.
The chunk_ and fused_recurrent_ forms are the same here: the library chooses its kernels.
"""

import warnings
from typing import Any

import torch
from torch import Tensor

from seqmix._errors import ArgumentError, UnsupportedError
from seqmix.compat._states import as_dtype, of_one_dtype
from seqmix.torch._ops import OPERATORS

__all__ = [
    "chunk_gated_delta_rule",
    "chunk_kda",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_kda",
]

_delta_scan = OPERATORS["delta_scan"]
_L2NORM_EPS = 1e-6

Result = tuple[Tensor, Tensor | None]


def _fused_gate(g: Tensor, A_log: Any, dt_bias: Any, lower_bound: float | None) -> dict[str, Any]:
    if A_log is None and lower_bound is None:
        raise ArgumentError("use_gate_in_kernel needs A_log")
    if lower_bound is not None and not lower_bound < 0:
        raise ArgumentError(f"lower_bound is {lower_bound}, but must be negative")
    return {
        "a_log": g.new_zeros(g.shape[2]) if A_log is None else A_log.flatten(),
        "dt_bias": None if dt_bias is None else dt_bias.reshape(g.shape[2:]),
        "decay_bound": 0.0 if lower_bound is None else -lower_bound,
    }


def _delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None,
    initial_state: Tensor | None,
    output_final_state: bool,
    use_qk_l2norm_in_kernel: bool,
    use_beta_sigmoid_in_kernel: bool,
    allow_neg_eigval: bool,
    state_v_first: bool,
    cu_seqlens: Tensor | None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    cp_context: Any = None,
    transpose_state_layout: bool | None = None,
    chunk_size: int | None = None,
) -> Result:
    if cp_context is not None:
        raise UnsupportedError("cp_context is given, but seqmix has no context parallelism")
    if allow_neg_eigval and not use_beta_sigmoid_in_kernel:
        raise ArgumentError("allow_neg_eigval needs use_beta_sigmoid_in_kernel")
    if beta.dim() == 4:
        raise UnsupportedError("beta has a value for each channel, but seqmix takes one a head")
    if transpose_state_layout is not None:
        if state_v_first:
            raise ArgumentError("transpose_state_layout is the old name of state_v_first; give one")
        warnings.warn("transpose_state_layout is now state_v_first", DeprecationWarning, 3)
    transposed = state_v_first or transpose_state_layout
    results = _delta_scan(
        *of_one_dtype(q, k, v),
        g,
        beta=beta,
        offsets=cu_seqlens,
        state_in=initial_state.mT if transposed and initial_state is not None else initial_state,
        scale=scale,
        qk_norm_eps=_L2NORM_EPS if use_qk_l2norm_in_kernel else 0.0,
        beta_max=(2.0 if allow_neg_eigval else 1.0) if use_beta_sigmoid_in_kernel else 0.0,
        return_states=output_final_state,
        **(_fused_gate(g, A_log, dt_bias, lower_bound) if use_gate_in_kernel else {}),
    )
    if not output_final_state:
        return as_dtype(results, v.dtype), None
    return as_dtype(results[0], v.dtype), results[1].mT.contiguous() if transposed else results[1]


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: Any = None,
    **kwargs: Any,
) -> Result:
    """Gated DeltaNet, with the log decay g [B,T,H].  chunk_indices and chunk_size are hints."""
    return _delta_rule(
        *(q, k, v, g, beta, scale, initial_state, output_final_state, use_qk_l2norm_in_kernel),
        *(use_beta_sigmoid_in_kernel, allow_neg_eigval, state_v_first),
        cu_seqlens if cu_seqlens_cpu is None else cu_seqlens_cpu,
        cp_context=cp_context,
        **kwargs,
    )


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> Result:
    """The same, where gk [B,T,H,K] adds a log decay for each key channel."""
    if gv is not None:
        raise UnsupportedError("gv is given, but seqmix has no decay for each value channel")
    if use_gate_in_kernel and (g is None or gk is not None):
        raise UnsupportedError("use_gate_in_kernel needs g, and cannot be combined with gk")
    if gk is not None:
        g = gk if g is None else gk.to(torch.promote_types(gk.dtype, torch.float32)) + g[..., None]
    return _delta_rule(
        *(q, k, v, v.new_zeros(v.shape[:3]) if g is None else g),
        v.new_ones(v.shape[:3]) if beta is None else beta,
        *(scale, initial_state, output_final_state, use_qk_l2norm_in_kernel),
        *(use_beta_sigmoid_in_kernel, allow_neg_eigval, state_v_first, cu_seqlens),
        use_gate_in_kernel=use_gate_in_kernel,
        A_log=A_log,
        dt_bias=dt_bias,
        **kwargs,
    )


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: Any = None,
    **kwargs: Any,
) -> Result:
    """KDA, with the log decay g [B,T,H,K].

    safe_gate, disable_recompute and chunk_size are hints.
    """
    if return_intermediate_states:
        raise UnsupportedError("return_intermediate_states is set, but seqmix keeps none")
    if safe_gate and use_gate_in_kernel and lower_bound is None:
        raise ArgumentError("safe_gate needs lower_bound")
    return _delta_rule(
        *(q, k, v, g, beta, scale, initial_state, output_final_state, use_qk_l2norm_in_kernel),
        *(use_beta_sigmoid_in_kernel, allow_neg_eigval, state_v_first),
        cu_seqlens if cu_seqlens_cpu is None else cu_seqlens_cpu,
        use_gate_in_kernel=use_gate_in_kernel,
        lower_bound=lower_bound,
        cp_context=cp_context,
        **kwargs,
    )


def fused_recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> Result:
    """The same."""
    return _delta_rule(
        *(q, k, v, g, beta, scale, initial_state, output_final_state, use_qk_l2norm_in_kernel),
        *(use_beta_sigmoid_in_kernel, allow_neg_eigval, state_v_first, cu_seqlens),
        use_gate_in_kernel=use_gate_in_kernel,
        A_log=A_log,
        dt_bias=dt_bias,
        lower_bound=lower_bound,
        **kwargs,
    )
