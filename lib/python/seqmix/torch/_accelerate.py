"""Puts seqmix under the recurrent mixers of a transformers model.

Each mixer's forward method calls a few functions of its file, which stand for the peers' kernels.
A layer gets a copy of that method in which their names mean ours.  So masks, caches and hooks stay
transformers' own, and no other model in the process changes.
"""

import functools
import inspect
import math
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from seqmix._errors import ArgumentError, UnsupportedError
from seqmix.torch._f16 import back_to_f16, beyond_f16
from seqmix.torch._ops import OPERATORS

_gated_norm = OPERATORS["gated_norm"]

# For the name of each family's scan, the classes that call it.
_FAMILIES = {
    "mamba_selective_scan": "MambaMixer FalconMambaMixer JambaMambaMixer ZambaMambaMixer",
    "mamba2_chunk_scan": "Mamba2Mixer BambaMixer FalconH1Mixer GraniteMoeHybridMambaLayer "
    "NemotronHMamba2Mixer Zamba2MambaMixer",
    "torch_chunk_gated_delta_rule": "Qwen3NextGatedDeltaNet Qwen3_5GatedDeltaNet "
    "Qwen3_5MoeGatedDeltaNet Qwen4ExpTextGatedDeltaNet OlmoHybridGatedDeltaNet",
    "chunk_kimi_delta_attention": "KimiLinearDeltaAttention Glm5NextTextLinearAttention",
}
_SCANS = {name: scan for scan, names in _FAMILIES.items() for name in names.split()}


def _taking_any_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    """transformers passes a model's keywords on to every kernel, and drops those it lacks."""
    known = frozenset(inspect.signature(function).parameters)

    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **{k: v for k, v in keywords.items() if k in known})

    return call


def _packed_by_seq_idx(function: Callable[..., Any], time_axis: int) -> Callable[..., Any]:
    """A collator may give only cu_seq_lens_q, which mamba_ssm's functions do not take."""

    def call(x: Tensor, *arguments: Any, **keywords: Any) -> Any:
        if (offsets := keywords.get("cu_seq_lens_q")) is not None:
            # Each row may end with padding, which seq_idx marks as one more.
            keywords["most_sequences"] = len(offsets) - 1 + len(x)
            if keywords.get("seq_idx") is None and len(x) == 1 and len(offsets) > 2:
                # Counted from the end, since a cache may have put tokens before the first.
                tokens = torch.arange(-x.shape[time_axis], 0, device=offsets.device) + offsets[-1]
                keywords["seq_idx"] = torch.bucketize(tokens, offsets[1:], right=True)[None]
        return function(x, *arguments, **keywords)

    return call


def _packed_by_cu_seqlens(function: Callable[..., Any]) -> Callable[..., Any]:
    """Only some families rename cu_seq_lens_q, and a collator may give only seq_idx."""

    def call(*arguments: Any, g: Tensor, **keywords: Any) -> Any:
        if keywords.get("cu_seqlens") is None and len(g) == 1:
            keywords["cu_seqlens"] = keywords.get("cu_seq_lens_q")
        if keywords.get("cu_seqlens") is None and (seq_idx := keywords.get("seq_idx")) is not None:
            # Counting the sequences would wait for a GPU.  A decay of zero keeps them apart too.
            starts = (seq_idx.diff(prepend=seq_idx[:, :1]) != 0).to(g.device)
            g = g.masked_fill(starts.view(*starts.shape, *[1] * (g.dim() - 2)), -math.inf)
        return function(*arguments, g=g, **keywords)

    return call


def _not_fused(*arguments: Any, **keywords: Any) -> None:
    """The layer then calls its projections as modules, so that adapters and masks apply."""


def _replacements(layer: Any) -> dict[str, Callable[..., Any]]:
    # Here, since seqmix.compat imports this package.
    from seqmix.compat import _mamba2, causal_conv1d, fla, mamba_ssm

    mamba2_scan = _packed_by_seq_idx(_taking_any_keywords(_mamba2.chunk_scan), 1)

    def mamba2_step(*arguments: Any, **keywords: Any) -> Tensor:
        """transformers' own step leaves out the limits that its other passes have."""
        given = {"z": keywords.get("z"), "dt_bias": keywords["dt_bias"]}
        return _mamba2.step_of_heads(*arguments, **given | {"dt_limit": layer.time_step_limit})

    delta_rules: dict[str, Callable[..., Any]] = {
        "torch_chunk_gated_delta_rule": fla.chunk_gated_delta_rule,
        "torch_recurrent_gated_delta_rule": fla.fused_recurrent_gated_delta_rule,
        "chunk_kimi_delta_attention": fla.chunk_kda,
        "recurrent_kimi_delta_attention": fla.fused_recurrent_kda,
    }
    return {
        **{name: _packed_by_cu_seqlens(_taking_any_keywords(f)) for name, f in delta_rules.items()},
        "causal_conv1d_fn": _packed_by_seq_idx(_taking_any_keywords(causal_conv1d.convolve), 2),
        "causal_conv1d_update": _taking_any_keywords(mamba_ssm.causal_conv1d_update),
        "mamba_selective_scan": _taking_any_keywords(mamba_ssm.selective_scan_fn),
        "mamba_selective_state_update": _taking_any_keywords(mamba_ssm.selective_state_update),
        "mamba2_chunk_scan": lambda *given, **more: beyond_f16(mamba2_scan, *given, **more),
        "mamba2_selective_state_update": mamba2_step,
        "mamba2_split_conv1d_scan_combined": _not_fused,
        "mamba_inner_fn": _not_fused,
    }


def _rebound(function: Any, replacements: Mapping[str, Any]) -> Any:
    """A copy of FUNCTION, inside copies of its decorators, that sees other globals."""
    scope, cells = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        ours = types.CellType(_rebound(inner, replacements))
        cells = tuple(ours if cell.cell_contents is inner else cell for cell in cells)
    else:
        # With the file's __name__, torch.compile would look the globals up there.
        scope = {name: value for name, value in scope.items() if name != "__name__"}
        scope.update(replacements)
    copy = types.FunctionType(function.__code__, scope, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(copy, function)


def _norm_forward(**options: Any) -> Callable[..., Tensor]:
    def forward(self: Any, hidden_states: Tensor, gate: Tensor) -> Tensor:
        x, z = (t.reshape(1, -1, hidden_states.shape[-1]) for t in (hidden_states, gate))
        given = {"z": z.to(x.dtype), "eps": self.variance_epsilon, **options}
        y = beyond_f16(_gated_norm, x, self.weight, **given)
        return back_to_f16(y, hidden_states).view(hidden_states.shape)

    return forward


def _forwards_of(name: str, layer: Any) -> list[tuple[nn.Module, Callable[..., Any]]]:
    """The new forward methods of a mixer and of its gated norm."""
    scan, forward = _SCANS[type(layer).__name__], type(layer).forward
    if scan not in inspect.unwrap(forward).__code__.co_names:
        raise UnsupportedError(f"{name} does not call {scan}, as it does in transformers 5.17")
    if layer.activation not in ("silu", "swish"):
        raise UnsupportedError(f"{name} has the activation {layer.activation}, not silu")
    forwards = [(layer, _rebound(forward, _replacements(layer)))]
    norm = getattr(layer, "norm", None) or getattr(layer, "o_norm", None)
    if norm is not None and scan == "mamba2_chunk_scan":
        gate_first = not getattr(norm, "norm_before_gate", False)
        forwards.append((norm, _norm_forward(groups=layer.n_groups, gate_first=gate_first)))
    elif norm is not None and (activation := getattr(norm, "activation", "silu")) in (
        "silu",
        "sigmoid",
    ):
        forwards.append((norm, _norm_forward(activation=activation)))
    return forwards


def accelerate(model: nn.Module) -> int:
    """Makes the recurrent mixers of a transformers model run on seqmix, and returns their number.

    The state_dict does not change.  As with the authors' kernels, a Mamba-2 normalises each of its
    groups.  If there is no mixer that seqmix knows, this raises ArgumentError.
    """
    layers = {
        name or "the model": layer
        for name, layer in model.named_modules()
        if type(layer).__name__ in _SCANS and type(layer).__module__.startswith("transformers.")
    }
    if not layers:
        raise ArgumentError(
            f"{type(model).__name__} has none of these mixers of transformers: {', '.join(_SCANS)}"
        )
    # All are made before any is set, so that a refusal leaves the model as it was.
    for module, forward in [pair for each in layers.items() for pair in _forwards_of(*each)]:
        # A model with a device_map has hooks in place of its forward methods.
        attribute = "_old_forward" if hasattr(module, "_old_forward") else "forward"
        setattr(module, attribute, types.MethodType(forward, module))
    return len(layers)
