"""What the layers have in common."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from seqmix._errors import ArgumentError
from seqmix._modules import Module, Path
from seqmix.torch import _parameters
from seqmix.torch._f16 import back_to_f16, beyond_f16
from seqmix.torch._ops import OPERATORS
from seqmix.torch._sequences import Sequences, State

LAYERS: dict[str, type["Layer"]] = {}


class Layer(nn.Module):
    """A recurrent mixer from [B,T,width] to the same, with its authors' parameter names.

    `config` has the fields of seqmix_layer_config, such as `head_size`.
    """

    mixer: ClassVar[str]
    config: dict[str, Any]
    _last_projection = "out_proj"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "mixer" in vars(cls):
            LAYERS[cls.mixer] = cls

    def __init__(
        self, width: int, *, device: Any = None, dtype: torch.dtype | None = None, **config: Any
    ) -> None:
        super().__init__()
        source = _parameters.create(self.mixer, width, dtype, config)
        self.config = _parameters.config_of(source)
        if "blocks" in self.config:
            raise TypeError("the fields of a model are for seqmix.torch.Model")
        self._check_config()
        _parameters.attach(self, _parameters.tensors_of(source, device, dtype))
        _parameters.inherit(self, None)

    @staticmethod
    def _of(
        config: Mapping[str, Any], tensors: Mapping[str, Tensor], source: Module | None = None
    ) -> "Layer":
        kind = LAYERS[config["mixer"]]
        layer = kind.__new__(kind)
        nn.Module.__init__(layer)
        layer.config = dict(config)
        layer._check_config()
        _parameters.attach(layer, tensors)
        _parameters.inherit(layer, source)
        return layer

    @classmethod
    def load(
        cls,
        path: Path,
        prefix: str = "",
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> "Layer":
        """The layer under `prefix` in any checkpoint that the library reads."""
        source = _parameters.load(path, prefix, dtype, options)
        config = _parameters.config_of(source)
        if config["mixer"] != getattr(cls, "mixer", config["mixer"]):
            raise ArgumentError(f"{path} has a {config['mixer']} layer, not {cls.mixer}")
        return cls._of(config, _parameters.tensors_of(source, device, dtype), source)

    def save(self, path: Path) -> None:
        """Writes a file with the config, `metadata` and `lineage` too, for seqmix_module_load."""
        _parameters.save(path, self)

    def extra_repr(self) -> str:
        sizes = (name for name in ("width", "heads", "head_size") if self.config.get(name))
        return ", ".join(f"{name}={self.config[name]}" for name in sizes)

    def new_state(self, slots: int, dtype: torch.dtype | None = None) -> State:
        """Zeros, which stand for new sequences.  The large state has `dtype`, if that is given."""
        like = next(getattr(self, self._last_projection).parameters())
        shapes: State = {}
        with torch.no_grad():
            token = like.new_zeros(1, 1, self.config["width"])
            self._mix(token, Sequences(token, shapes))
        return {
            name: one.new_zeros((slots, *one.shape[1:]), dtype=dtype if name == "state" else None)
            for name, one in shapes.items()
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
        """Sequences continue from `state`, and leave their new states in it.

        Under no_grad its tensors are overwritten; otherwise they are replaced by differentiable
        ones.  `offsets` packs sequences in a batch of 1, as cu_seqlens does.

        Under no_grad, sequence s may use the slot `state_indices[s]` of a `new_state`, and leave a
        copy after token t in the slot `snapshot_indices[b, t]`.  seqmix.SKIP stands for no slot.
        """
        if x.dim() != 3 or x.shape[2] != self.config["width"]:
            wanted = f"[B,T,{self.config['width']}]"
            raise ArgumentError(f"x has shape {list(x.shape)}, but must be {wanted}")
        sequences = Sequences(x, state, offsets, state_indices, snapshot_indices)
        mixed = back_to_f16(self._mix(x, sequences), x)
        return getattr(self, self._last_projection)(mixed)

    def _check_config(self) -> None:
        """Refuses what the library's layer has, but this class lacks."""

    def _mix(self, x: Tensor, sequences: Sequences) -> Tensor:
        """All but the last projection."""
        raise NotImplementedError

    def _norm(self, norm: Any, x: Tensor, **options: Any) -> Tensor:
        y: Tensor = beyond_f16(
            OPERATORS["gated_norm"], x, norm.weight, eps=self.config["eps"], **options
        )
        return y

    def _options(self, *names: str) -> dict[str, Any]:
        return {name: self.config[name] for name in names}


def split_last(tensor: Tensor, parts: int) -> Tensor:
    return tensor.unflatten(-1, (parts, tensor.shape[-1] // parts))
