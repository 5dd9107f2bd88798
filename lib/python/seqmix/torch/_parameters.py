"""Parameters to and from the library's modules, which give their names, shapes and values."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from seqmix._context import Context
from seqmix._errors import ArgumentError
from seqmix._modules import Module, Path

_DTYPE_NAMES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
}


@functools.cache
def _host() -> Context:
    return Context("cpu")


def _storage(dtype: torch.dtype | None) -> str:
    return "f64" if (dtype or torch.get_default_dtype()) == torch.float64 else "f32"


def create(mixer: Any, width: int, dtype: torch.dtype | None, config: Mapping[str, Any]) -> Module:
    """Seeded by PyTorch's generator, unless the config has a seed."""
    seed = int(torch.randint(2**62, (), device="cpu"))
    return Module(mixer, width, context=_host(), dtype=_storage(dtype), **{"seed": seed, **config})


def load(
    path: Path, prefix: str | None, dtype: torch.dtype | None, options: Mapping[str, Any]
) -> Module:
    return Module.load(path, prefix, context=_host(), dtype=_storage(dtype), **options)


def inherit(owner: Any, source: Module | None) -> None:
    """Gives a layer or a model what its file has beside the weights; None if it is new."""
    owner.metadata = {} if source is None else dict(source.metadata)
    owner.lineage = 0 if source is None else source.lineage


def save(path: Path, owner: Any) -> None:
    parameters = owner.state_dict()
    dtypes = (tensor.dtype for tensor in parameters.values() if tensor.dim() == 2)
    dtype = _DTYPE_NAMES[functools.reduce(torch.promote_types, dtypes)]
    module = Module(**owner.config, dtype=dtype, context=_host())
    if strangers := parameters.keys() ^ module.parameters.keys():
        names = ", ".join(sorted(strangers))
        raise ArgumentError(f"these parameters have been added or removed: {names}")
    for name, tensor in parameters.items():
        module.set_parameter(name, tensor.detach().cpu())
    for key, text in owner.metadata.items():
        module.set_metadata(key, text)
    module.lineage = owner.lineage
    module.save(path)
    owner.lineage = module.lineage


def config_of(module: Module) -> dict[str, Any]:
    return {name: value for name, value in module.config.items() if name != "dtype"}


def tensors_of(module: Module, device: Any, dtype: torch.dtype | None) -> dict[str, Tensor]:
    dtype = dtype or torch.get_default_dtype()
    return {
        name: torch.tensor(values, device=device, dtype=dtype)
        for name, values in module.parameters.items()
    }


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def attach(module: nn.Module, tensors: Mapping[str, Tensor]) -> nn.Module:
    """Gives MODULE those parameters.  Projections are nn.Linear, so that adapters can wrap them."""
    for name in dict.fromkeys(name.partition(".")[0] for name in tensors):
        if name in tensors:
            setattr(module, name, nn.Parameter(tensors[name]))
            continue
        own = under(f"{name}.", tensors)
        child = nn.Sequential() if "0.weight" in own else nn.Module()
        if "weight" in own and own["weight"].dim() == 2:
            outputs, inputs = own["weight"].shape
            child = nn.Linear(inputs, outputs, bias="bias" in own, device="meta")
        module.add_module(name, attach(child, own))
    return module
