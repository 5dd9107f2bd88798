"""The library's model, so that one trained here runs from C and Fortran."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from seqmix._errors import UnsupportedError
from seqmix._modules import Mixers, Module, Path
from seqmix._tables import tables
from seqmix.torch import _parameters
from seqmix.torch._layer import Layer
from seqmix.torch._ops import OPERATORS
from seqmix.torch._sequences import State, check_in_place

_gated_norm = OPERATORS["gated_norm"]
_STATISTICS = "input_mean", "input_scale", "output_mean", "output_scale"
_FLA_NAMES = {
    "model.norm.": "backbone.norm_f.",
    "model.": "backbone.",
    ".attn_norm.": ".norm.",
    ".attn.": ".mixer.",
    ".mlp_norm.": ".norm2.",
    ".mlp.up_proj.": ".mlp.fc1.",
    ".mlp.down_proj.": ".mlp.fc2.",
}


def _normalized(norm: Any, stream: Tensor, eps: float) -> Tensor:
    y: Tensor = _gated_norm(stream, norm.weight, eps=eps)
    return y


def _nonzero(scale: Tensor) -> Tensor:
    return scale + (scale == 0)


def _prefix_of(block: int) -> str:
    return f"backbone.layers.{block}.mixer."


def _from_fla_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        if ".mlp.up_proj." in name:
            tensor = torch.cat([tensor, tensors[name.replace("up_proj", "gate_proj")]])
        if ".mlp.gate_proj." not in name:
            for theirs, ours in _FLA_NAMES.items():
                name = name.replace(theirs, ours)
            renamed[name] = tensor
    return renamed


class Block(nn.Module):
    """A mixer and perhaps an MLP, each after a norm, that add to the residual stream."""

    def __init__(
        self, config: Mapping[str, Any], eps: float, dropout: float, tensors: Mapping[str, Tensor]
    ) -> None:
        super().__init__()
        self.eps = eps
        self.dropout = nn.Dropout(dropout)
        _parameters.attach(self, {k: v for k, v in tensors.items() if not k.startswith("mixer.")})
        self.mixer = Layer._of(config, _parameters.under("mixer.", tensors))

    def forward(self, stream: Tensor, state: State | None, offsets: Any, **slots: Any) -> Tensor:
        mixed = self.mixer(_normalized(self.norm, stream, self.eps), state, offsets, **slots)
        stream = stream + self.dropout(mixed)
        if hasattr(self, "mlp"):
            value, gate = self.mlp.fc1(_normalized(self.norm2, stream, self.eps)).chunk(2, -1)
            stream = stream + self.dropout(self.mlp.fc2(value * nn.functional.silu(gate)))
        return stream


class Model(nn.Module):
    """Blocks of a mixer, for series (`inputs` and `outputs`) or for tokens (`vocabulary`).

    The arguments are those of seqmix.Module.  Outside the mixers, the names are mamba_ssm's.  The
    means and scales of `standardize` are buffers, which casts leave in 32 bits at least.
    Dropout is PyTorch's, and follows `train`.
    """

    def __init__(
        self,
        mixer: Mixers,
        width: int,
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **config: Any,
    ) -> None:
        super().__init__()
        if config.get("fla_names"):
            raise UnsupportedError("fla_names is set, but this class has mamba_ssm's names")
        self._adopt(_parameters.create(mixer, width, dtype, {"blocks": 1, **config}), device, dtype)
        _parameters.inherit(self, None)

    @classmethod
    def load(
        cls, path: Path, *, device: Any = None, dtype: torch.dtype | None = None, **options: Any
    ) -> "Model":
        """From any checkpoint that seqmix_module_load reads, in evaluation mode."""
        source = _parameters.load(path, None, dtype, options)
        if "blocks" not in source.config:
            raise TypeError(f"{path} holds a layer, which seqmix.torch.Layer.load reads")
        model = cls.__new__(cls)
        nn.Module.__init__(model)
        model._adopt(source, device, dtype)
        _parameters.inherit(model, source)
        return model.eval()

    def _adopt(self, source: Module, device: Any, dtype: torch.dtype | None) -> None:
        self.config = _parameters.config_of(source)
        shared = {k: v for k, v in self.config.items() if k in tables["layer_config"].fields}
        mixers = [{}] if isinstance(shared["mixer"], str) else shared["mixer"]
        layers = [shared | own for own in mixers]
        self.eps = layers[0]["eps"]
        tensors = _parameters.tensors_of(source, device, dtype)
        for name in _STATISTICS if self.config["standardize"] else ():
            del tensors[name]
            self.register_buffer(name, torch.tensor(source.parameters[name], device=device))
        if self.config.pop("fla_names"):
            tensors = _from_fla_names(tensors)
        _parameters.attach(
            self, {k: v for k, v in tensors.items() if not k.startswith("backbone.")}
        )
        self.backbone = nn.Module()
        for name in ("backbone.embedding.weight", "backbone.embeddings.weight"):
            if name in tensors:
                self.backbone.embedding = nn.Embedding.from_pretrained(tensors[name], freeze=False)
        self.backbone.layers = nn.ModuleList(
            Block(
                layers[index % len(layers)],
                self.eps,
                self.config["dropout"],
                _parameters.under(f"backbone.layers.{index}.", tensors),
            )
            for index in range(self.config["blocks"])
        )
        _parameters.attach(self.backbone, {"norm_f.weight": tensors["backbone.norm_f.weight"]})

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """What `to`, `half` and the like call.  16 bits are too few for physical units."""
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)
        for name, cast in list(self.named_buffers(recurse=False)):
            if name in _STATISTICS and cast.element_size() < 4:
                setattr(self, name, before[name].to(cast.device))
        return self

    def save(self, path: Path) -> None:
        """Writes a file with the config, `metadata` and `lineage` too, for seqmix_module_load."""
        _parameters.save(path, self)

    def new_state(self, slots: int, dtype: torch.dtype | None = None) -> State:
        """As for a layer."""
        return {
            _prefix_of(index) + name: tensor
            for index, block in enumerate(self.backbone.layers)
            for name, tensor in block.mixer.new_state(slots, dtype).items()
        }

    def forward(
        self,
        x: Tensor,
        state: State | None = None,
        offsets: Any = None,
        *,
        state_indices: Any = None,
        snapshot_indices: Any = None,
    ) -> Tensor:
        """From [B,T,inputs] to [B,T,outputs], or from tokens [B,T] to their logits.

        The other arguments are as for a layer.
        """
        of_tokens = bool(self.config["vocabulary"])
        stream = self.backbone.embedding(x) if of_tokens else self._embed_series(x)
        slots = {"state_indices": state_indices, "snapshot_indices": snapshot_indices}
        if state is not None and len(state) > 0 and not torch.is_grad_enabled():
            check_in_place(state, stream)
        for index, block in enumerate(self.backbone.layers):
            prefix = _prefix_of(index)
            own = None if state is None else _parameters.under(prefix, state)
            stream = block(stream, own, offsets, **slots)
            if state is not None and own is not None:
                state.update({prefix + name: tensor for name, tensor in own.items()})
        stream = _normalized(self.backbone.norm_f, stream, self.eps)
        if self.config["tied_head"]:
            return nn.functional.linear(stream, self.backbone.embedding.weight)
        y: Tensor = self.lm_head(stream) if of_tokens else self.output_proj(stream)
        if self.config["standardize"]:
            y = y * _nonzero(self.output_scale) + self.output_mean
        return y

    def _embed_series(self, x: Tensor) -> Any:
        dtype = self.backbone.norm_f.weight.dtype
        if self.config["standardize"]:
            x = ((x - self.input_mean) / _nonzero(self.input_scale)).to(dtype)
        if not self.config["nan_is_missing"]:
            return self.input_proj(x)
        gaps = x.isnan()
        return self.input_proj(x.masked_fill(gaps, 0).to(dtype)) + self.missing_proj(gaps.to(dtype))
