"""Loads libseqmix, and declares what seqmix.h has beside the tables.

ctypes releases the GIL during each call.
"""

import ctypes
import os
import sys
from ctypes import c_char, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

from seqmix._errors import ArgumentError

MAX_RANK = 6
WORKSPACE_ALIGNMENT = 256
HOST, CUDA, OPENCL = 1, 2, 3
F64, F32, BF16, F16, I64, I32 = range(1, 7)


class View(ctypes.Structure):
    """seqmix_tensor."""

    _fields_ = (
        ("handle", c_void_p),
        ("reserved_handle", c_void_p),
        ("offset", c_int64),
        *((name, c_int32) for name in ("memory", "dtype", "rank", "reserved_flags")),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
        ("reserved", c_int64 * 3),
    )


class DeviceInfo(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("size", "usable", "is_gpu", "dtypes")),
        ("name", c_char * 32),
        ("description", c_char * 160),
        ("problem", c_char * 320),
    )


class TableInfo(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("size", "is_operator", "bytes", "field_count")),
        ("name", c_char * 32),
    )


class FieldInfo(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("size", "offset", "kind", "role", "types", "optional")),
        *((name, c_int64) for name in ("choices", "mixers")),
        *((name, c_double) for name in ("initial", "least", "most")),
        ("name", c_char * 32),
        ("shape", c_char * 64),
    )


_LETTERS = {
    "p": c_void_p,
    "s": c_char_p,
    "i": c_int,
    "l": c_int64,
    "z": c_size_t,
    "d": c_double,
    "v": None,
}

# For each result and its parameters, in those letters, the functions that have them.
_PROTOTYPES = {
    "s": "version",
    "si": "dtype_name status_name",
    "sil": "choice_name",
    "sp": "last_error last_path",
    "spl": "module_parameter_name module_metadata_key state_name",
    "sps": "module_metadata",
    "pp": "context_stream",
    "lp": "workspace_held state_sequences state_size optimizer_steps",
    "vp": "context_destroy module_destroy state_destroy tape_destroy optimizer_destroy",
    "i": "device_count table_count",
    "iip": "device_query table_query",
    "isip": "field_query",
    "ispp": "context_create_with",
    "ip": "synchronize workspace_release",
    "ipp": "context_device context_set_stream tensor_free tape_create state_reset "
    "module_zero_gradients module_check_gradients",
    "ippl": "workspace_supply state_resize module_set_lineage",
    "ipps": "module_save state_save optimizer_save",
    "ippp": "copy layer_create module_for_inference module_lineage optimizer_create"
    " state_export state_import",
    "ipppp": "model_create_mixed module_config module_forward module_backward adamw_step",
    "ipppl": "state_reset_sequences",
    "ipppppl": "state_copy",
    "ipplp": "module_block_config",
    "ipplpp": "state_create_with",
    "ippdp": "module_clip_gradients",
    "ippsp": "module_parameter module_set_parameter module_gradient state_tensor",
    "ippss": "module_set_metadata",
    "ippsi": "module_set_trainable",
    "ipl": "module_trainable",
    "ippspp": "state_load_with optimizer_load_with",
    "ipspp": "call module_load summary_size",
    "ipsppp": "workspace_size",
    "ipspppp": "exchange_states",
    "ipssppp": "layer_load",
    "ipiipp": "tensor_allocate",
}


def _share_openmp() -> None:
    """Makes PyTorch's OpenMP global, so that the library binds to it rather than to its own copy.

    With two pools, the threads of one would spin while those of the other compute.
    """
    torch_core = getattr(sys.modules.get("torch._C"), "__file__", None)
    entry = torch_core and getattr(ctypes.CDLL(torch_core), "GOMP_parallel", None)
    place = (c_char_p * 4)()  # a Dl_info, which starts with the file's name
    if entry and ctypes.CDLL(None).dladdr(entry, place):
        ctypes.CDLL(os.fsdecode(place[0] or b""), ctypes.RTLD_GLOBAL)


def _load() -> ctypes.CDLL:
    path = os.environ.get("SEQMIX_LIBRARY") or str(Path(__file__).parent / "lib" / "libseqmix.so")
    _share_openmp()
    try:
        loaded = ctypes.CDLL(path)
        for letters, names in _PROTOTYPES.items():
            for name in names.split():
                function = getattr(loaded, f"seqmix_{name}")
                function.restype, *function.argtypes = (_LETTERS[letter] for letter in letters)
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"{error}.  Install seqmix with pip, or set SEQMIX_LIBRARY to this release's libseqmix."
        ) from error
    return loaded


library = _load()


def c_string(text: "str | os.PathLike[str]") -> bytes:
    """C would stop at a null character, and so name another file or tensor."""
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ArgumentError(f"{text!r} has a null character")
    return encoded
