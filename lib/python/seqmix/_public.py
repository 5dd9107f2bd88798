"""The names of the package seqmix."""

from seqmix._context import Context, Device, default_context, devices
from seqmix._errors import (
    ArgumentError,
    DeviceError,
    Error,
    FileError,
    FormatError,
    NoDeviceError,
    NotFiniteError,
    OutOfMemoryError,
    UnsupportedError,
)
from seqmix._library import library
from seqmix._modules import SKIP, Module, Optimizer, State, Tape
from seqmix._operators import define_operators
from seqmix._tables import Field, Table, tables
from seqmix._tensors import Tensor

VERSION: str = library.seqmix_version().decode()
OPERATORS = define_operators()

__all__ = [
    "SKIP",
    "ArgumentError",
    "Context",
    "Device",
    "DeviceError",
    "Error",
    "Field",
    "FileError",
    "FormatError",
    "Module",
    "NoDeviceError",
    "NotFiniteError",
    "Optimizer",
    "OutOfMemoryError",
    "State",
    "Table",
    "Tape",
    "Tensor",
    "UnsupportedError",
    "default_context",
    "devices",
    "tables",
]
