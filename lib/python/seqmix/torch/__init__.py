"""seqmix in PyTorch: a differentiable function for each operator, layers, and `accelerate`."""

from collections.abc import Callable
from typing import Any

# Before the library, which then shares its OpenMP.
import torch  # noqa: F401

from seqmix.torch._accelerate import accelerate
from seqmix.torch._delta_rules import KDA, KDN, GatedDeltaNet
from seqmix.torch._layer import Layer
from seqmix.torch._mambas import Mamba1, Mamba2, Mamba3
from seqmix.torch._model import Model
from seqmix.torch._ops import OPERATORS
from seqmix.torch._runtime import last_path, set_batch_invariant
from seqmix.torch._segments import split_time
from seqmix.torch._sequences import State

__all__ = [
    "KDA",
    "KDN",
    "GatedDeltaNet",
    "Layer",
    "Mamba1",
    "Mamba2",
    "Mamba3",
    "Model",
    "State",
    "accelerate",
    "last_path",
    "set_batch_invariant",
    "split_time",
]
__all__ += list(OPERATORS)
globals().update(OPERATORS)


def __getattr__(name: str) -> Callable[..., Any]:
    """Tells type checkers that there are more functions than this file names."""
    raise AttributeError(f"module 'seqmix.torch' has no attribute '{name}'")
