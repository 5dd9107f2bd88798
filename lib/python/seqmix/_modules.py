"""Layers and models, their states, and training, all inside the library."""

import copy
import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import byref
from types import MappingProxyType
from typing import Any, Literal

import numpy

from seqmix._context import Context, default_context, release_with
from seqmix._errors import ArgumentError
from seqmix._library import F32, HOST, View, c_string, library
from seqmix._tables import Kind, tables, wide_type
from seqmix._tensors import Array, Operand, array_of, empty, index_list, offsets_of, slots_of

Path = str | os.PathLike[str]
Mixers = str | Sequence[Mapping[str, Any]]

_LAYER, _MODEL, _ARGS = tables["layer_config"], tables["model_config"], tables["module_args"]
_STATED_ZERO = -1
SKIP = -1
"""In place of a slot of a state."""


def _load_options(options: Mapping[str, Any]) -> bytes:
    """In C, a real option of 0 is not stated.  Here that is None."""
    table = tables["load_options"]
    reals = {field.name for field in table.attributes if field.kind == Kind.REAL}
    stated = ((k, _STATED_ZERO if k in reals and v == 0 else v) for k, v in options.items())
    return bytes(table.fill(stated))


def _listed(name_at: Callable[..., bytes | None], handle: ctypes.c_void_p) -> list[str]:
    return [name.decode() for name in _raw_names(name_at, handle)]


def _raw_names(name_at: Callable[..., bytes | None], handle: ctypes.c_void_p) -> list[bytes]:
    names: list[bytes] = []
    while (name := name_at(handle, len(names))) is not None:
        names.append(name)
    return names


def _utf8(name: str, text: str) -> bytes:
    """Whatever the locale.  The library refuses a lone surrogate."""
    if not isinstance(text, str):
        raise TypeError(f"{name} is a {type(text).__name__}, not a str")
    if "\0" in text:
        raise ArgumentError(f"{name} has a null character")
    return text.encode(errors="surrogatepass")


class _Object:
    """Owns what a create or load function of the library made."""

    _destroy: Callable[..., None]

    def _make(self, context: Context, create: Callable[..., int], *arguments: Any) -> None:
        self.context = context
        self._handle = ctypes.c_void_p()
        context._call(create, *arguments, byref(self._handle))
        release_with(self, _destroy_in_turn, context, type(self)._destroy, self._handle)

    def _views(
        self, view_of: Callable[..., int], names: list[str], writable: bool, owner: Any = None
    ) -> dict[str, Any]:
        owner = self if owner is None else owner
        views = {name: View() for name in names}
        for name, view in views.items():
            self.context._call(view_of, self._handle, name.encode(), byref(view))
        return {name: array_of(self.context, view, owner, writable) for name, view in views.items()}

    def __reduce__(self) -> str:
        raise TypeError(f"a seqmix.{type(self).__name__} cannot be copied or pickled")


def _destroy_in_turn(context: Context, destroy: Callable[..., None], handle: Any) -> None:
    with context._lock:
        destroy(handle)


def _handle_of(name: str, value: _Object | None, kind: type[_Object]) -> int | None:
    """The library cannot tell one kind of address from another."""
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} is a {type(value).__name__}, not a seqmix.{kind.__name__}")
    return None if value is None else value._handle.value


class Tape(_Object):
    """Records a forward pass for the backward one."""

    _destroy = library.seqmix_tape_destroy

    def __init__(self, module: "Module") -> None:
        self._make(module.context, library.seqmix_tape_create)
        self._input: tuple[int, int, tuple[int, ...]] | None = None


class _Lease:
    """Keeps a state alive for its views, and shows that they exist."""

    def __init__(self, state: "State") -> None:
        self.state = state


class State(_Object):
    """The recurrent states of a module, for so many new sequences.

    `dtype` may be "bf16" or "f16", for the large tensors.  `capacity` is room to grow in.
    """

    _destroy = library.seqmix_state_destroy

    def __init__(
        self, module: "Module", sequences: int = 1, *, dtype: str | None = None, capacity: int = 0
    ) -> None:
        handle = _handle_of("module", module, Module)
        options = bytes(tables["state_options"].fill([("dtype", dtype), ("capacity", capacity)]))
        self._make(module.context, library.seqmix_state_create_with, handle, sequences, options)

    @classmethod
    def load(cls, module: "Module", path: Path, *, any_lineage: bool = False) -> "State":
        """From a file that `save` wrote for this module, or with `any_lineage`, for another."""
        state, options = cls.__new__(cls), _load_options({"any_lineage": any_lineage})
        arguments = _handle_of("module", module, Module), c_string(path), options
        state._make(module.context, library.seqmix_state_load_with, *arguments)
        return state

    def save(self, path: Path) -> None:
        """Writes one safetensors file, wholly or not at all."""
        self.context._call(library.seqmix_state_save, self._handle, c_string(path))

    def __len__(self) -> int:
        return int(library.seqmix_state_sequences(self._handle))

    @property
    def tensors(self) -> dict[str, Any]:
        """Views to read or write, with the sequences on the first axis."""
        names = _listed(library.seqmix_state_name, self._handle)
        views = self._views(library.seqmix_state_tensor, names, True, lease := _Lease(self))
        self._leases.add(lease)
        return views

    @functools.cached_property
    def _leases(self) -> weakref.WeakSet[_Lease]:
        return weakref.WeakSet()

    def resize(self, sequences: int) -> None:
        """Adds new sequences, or drops the last.  That may move it, so no view may be left."""
        if self._leases:
            raise BufferError("the state cannot be resized while views of its tensors exist")
        self.context._call(library.seqmix_state_resize, self._handle, sequences)

    def reset(self, sequences: Iterable[int] | None = None) -> None:
        """Makes those sequences new, or all of them."""
        chosen = index_list("sequences", range(len(self)) if sequences is None else sequences)
        reset = library.seqmix_state_reset_sequences
        self.context._call(reset, self._handle, chosen.ctypes.data, len(chosen))

    def copy_from(
        self, other: "State", sources: Iterable[int], targets: Iterable[int] | None = None
    ) -> None:
        """self[targets[i]] = other[sources[i]].  `targets` is 0, 1 and so on, unless given."""
        taken = index_list("sources", sources)
        put = index_list("targets", range(len(taken)) if targets is None else targets)
        if len(put) != len(taken):
            raise ArgumentError(f"there are {len(taken)} sources, but {len(put)} targets")
        source = _handle_of("other", other, State), taken.ctypes.data, len(taken)
        self.context._call(library.seqmix_state_copy, self._handle, put.ctypes.data, *source)


class Module(_Object):
    """A layer or a model, with its parameters and their gradients.

    `config` has the fields of seqmix_layer_config, such as `dtype` and `head_size`.  With any field
    of seqmix_model_config, such as `blocks` or `vocabulary`, the module is a model of such layers.
    For blocks that differ, `mixer` is a list of each one's own fields, which repeats.
    """

    _destroy = library.seqmix_module_destroy

    def __init__(
        self, mixer: Mixers, width: int, *, context: Context | None = None, **config: Any
    ) -> None:
        model = {name: config.pop(name) for name in _MODEL.fields if name in config}
        own = [{"mixer": mixer}] if isinstance(mixer, str) else mixer
        layers = b"".join(_LAYER.fill({"width": width, **config, **each}.items()) for each in own)
        context = context or default_context()
        if model or len(own) != 1:
            if not own or "mixers" in model:
                raise ArgumentError(
                    "mixer lists the blocks' configs, of which there must be one or more"
                )
            filled = bytes(_MODEL.fill([*model.items(), ("mixers", len(own))]))
            self._make(context, library.seqmix_model_create_mixed, filled, layers)
        else:
            self._make(context, library.seqmix_layer_create, layers)
        self._read_config()

    @classmethod
    def load(
        cls,
        path: Path,
        prefix: str | None = None,
        *,
        context: Context | None = None,
        **options: Any,
    ) -> "Module":
        """From a checkpoint's folder, or a file that `save` wrote.

        With `prefix`, the layer whose tensors' names start with it.  `options` are the fields of
        seqmix_load_options: they state what the checkpoint does not, or override it.
        """
        module, stated = cls.__new__(cls), _load_options(options)
        context = context or default_context()
        if prefix is None:
            module._make(context, library.seqmix_module_load, c_string(path), stated)
        else:
            where = c_string(path), c_string(prefix)
            module._make(context, library.seqmix_layer_load, *where, None, stated)
        module._read_config()
        return module

    def for_inference(self) -> "Module":
        """A copy that cannot be trained, and holds its matrices only in its own type."""
        module = type(self).__new__(type(self))
        module._make(self.context, library.seqmix_module_for_inference, self._handle)
        module._read_config()
        return module

    def _block_config(self, block: int) -> dict[str, Any]:
        layer = ctypes.create_string_buffer(_LAYER.defaults)
        self.context._call(library.seqmix_module_block_config, self._handle, block, layer)
        config = _LAYER.read(layer.raw)
        return {k: v for k, v in config.items() if config["mixer"] in _LAYER.fields[k].mixers}

    def _read_config(self) -> None:
        model = ctypes.create_string_buffer(_MODEL.defaults)
        self.context._call(library.seqmix_module_config, self._handle, model, None)
        whole = _MODEL.read(model.raw)
        layers = [self._block_config(block) for block in range(whole.pop("mixers") or 1)]
        config = layers[0]
        if len(layers) > 1:
            config = {"mixer": layers, "width": config["width"], "dtype": config["dtype"]}
            for layer in layers:
                del layer["width"], layer["dtype"]
        self._config = config | whole if whole["blocks"] else config
        self._dtype = _LAYER.fields["dtype"].choices[config["dtype"]]
        self._outputs = whole["vocabulary"] or whole["outputs"] or config["width"]
        self._names = _listed(library.seqmix_module_parameter_name, self._handle)

    @property
    def config(self) -> dict[str, Any]:
        """The arguments that would make it again, with the defaults worked out."""
        return copy.deepcopy(self._config)

    def save(self, path: Path) -> None:
        """Writes one safetensors file, wholly or not at all."""
        self.context._call(library.seqmix_module_save, self._handle, c_string(path))

    @property
    def metadata(self) -> Mapping[str, str]:
        """The texts that are saved with it, by key.  Change them with `set_metadata`."""
        with self.context._lock:
            keys = _raw_names(library.seqmix_module_metadata_key, self._handle)
            items = [(key, library.seqmix_module_metadata(self._handle, key)) for key in keys]
        decode = functools.partial(bytes.decode, errors="replace")
        return MappingProxyType({decode(key): decode(text) for key, text in items})

    def set_metadata(self, key: str, text: str | None) -> None:
        """None removes the key.  "format" and "seqmix.*" are seqmix's own."""
        encoded = _utf8("key", key), None if text is None else _utf8("text", text)
        self.context._call(library.seqmix_module_set_metadata, self._handle, *encoded)

    @property
    def lineage(self) -> int:
        """Tells its states and optimisers from another model's.  Setting 0 has it derived anew."""
        lineage = ctypes.c_int64()
        self.context._call(library.seqmix_module_lineage, self._handle, byref(lineage))
        return lineage.value

    @lineage.setter
    def lineage(self, lineage: int) -> None:
        self.context._call(library.seqmix_module_set_lineage, self._handle, lineage)

    @property
    def parameters(self) -> dict[str, Any]:
        """Views to read, by the authors' names.  Change them with `set_parameter`."""
        return self._views(library.seqmix_module_parameter, self._names, False)

    @property
    def gradients(self) -> dict[str, Any]:
        """Views to read or write."""
        return self._views(library.seqmix_module_gradient, self._names, True)

    def set_parameter(self, name: str, value: Array) -> None:
        """Copies a value of any floating-point type."""
        operand = Operand(self.context, name, value)
        function = library.seqmix_module_set_parameter
        self.context._call(function, self._handle, c_string(name), byref(operand.view))

    @property
    def trainable(self) -> list[str]:
        """The names of the parameters that are not frozen."""
        is_trainable = functools.partial(library.seqmix_module_trainable, self._handle)
        return [name for index, name in enumerate(self._names) if is_trainable(index)]

    def set_trainable(self, prefix: str, flag: bool) -> None:
        """With False, freezes the parameters whose names start with `prefix`; "" is all."""
        function = library.seqmix_module_set_trainable
        self.context._call(function, self._handle, c_string(prefix), bool(flag))

    def _args(
        self,
        tensors: Mapping[str, Operand],
        states: Iterable[State | None],
        **attributes: int,
    ) -> bytes:
        pairs = zip(("state_in", "state_out"), states, strict=True)
        args = _ARGS.fill((name, _handle_of(name, state, State)) for name, state in pairs)
        for name, value in attributes.items():
            _ARGS.fields[name].store(args, value)
        for name, operand in tensors.items():
            operand.store(args, _ARGS.fields[name].offset)
        return bytes(args)

    def __call__(
        self,
        x: Array,
        state: State | None = None,
        *,
        state_out: State | None = None,
        offsets: Iterable[int] | Array | None = None,
        tape: Tape | None = None,
        y: Array | None = None,
        state_indices: Iterable[int] | Array | None = None,
        snapshot_indices: Iterable[Iterable[int]] | Array | None = None,
        outputs: Literal["all", "last", "none"] = "all",
        f32: bool = False,
        dropout_seed: int = 0,
        dropout_counters: Iterable[Iterable[int]] | Array | None = None,
        recompute: bool = False,
    ) -> Any:
        """The output for x, which is [B,T,features], or tokens [B,T].

        Sequences continue from `state`, which is updated, unless `state_out` is to get the result.
        `offsets` packs sequences.  `tape` records the pass for `backward`.

        Sequence s can use the slot `state_indices[s]` of `state`, and after token t leave a copy in
        `snapshot_indices[b, t]`; SKIP is no slot.  `outputs` says which tokens get one: with "last"
        y is [S,1,features].  With `f32`, a 16-bit module's y has that type, as it always does with
        `standardize`.

        A model's dropout applies with a `dropout_seed` above 0, and `dropout_counters[b, t]` can
        number the tokens for it.  With `recompute`, the tape keeps only each block's input.
        """
        if outputs not in ("all", "last", "none"):
            raise ArgumentError(f"outputs is {outputs!r}, but must be 'all', 'last' or 'none'")
        tensors = {"x": Operand(self.context, "x", x)}
        memory, shape = tensors["x"].view.memory, tensors["x"].shape
        rows = tuple(shape[:1])
        if offsets is not None:
            tensors["offsets"] = Operand(self.context, "offsets", offsets_of(offsets))
            rows = tuple(max(length - 1, 0) for length in tensors["offsets"].shape)
        for name, given in (
            ("state_indices", state_indices),
            ("snapshot_indices", snapshot_indices),
            ("dropout_counters", dropout_counters),
        ):
            if given is not None:
                tensors[name] = Operand(self.context, name, slots_of(name, given))
        if y is None and outputs != "none":
            rows = (*rows, 1) if outputs == "last" else tuple(shape[:2])
            own = wide_type(self._dtype) if self._config.get("standardize") else self._dtype
            y = empty(self.context, memory, F32 if f32 else own, (*rows, self._outputs))
        if y is not None:
            tensors["y"] = Operand(self.context, "y", y, written=True)
        states = state, state if state_out is None else state_out
        args = self._args(
            tensors,
            states,
            last_only=outputs == "last",
            dropout_seed=dropout_seed,
            recompute=recompute,
        )
        recorder = _handle_of("tape", tape, Tape)
        self.context._call(library.seqmix_module_forward, self._handle, args, recorder)
        if tape is not None:
            form = memory, tensors["x"].view.dtype, shape
            tape._input = None if self._config.get("vocabulary") else form
        return y

    def backward(
        self,
        tape: Tape,
        grad_y: Array,
        *,
        grad_state_out: State | None = None,
        grad_state_in: State | None = None,
    ) -> Any:
        """Adds to `gradients`, and returns the gradient of x, or None if x was tokens."""
        recorded = _handle_of("tape", tape, Tape)
        tensors = {"y": Operand(self.context, "grad_y", grad_y)}
        grad_x = None
        if tape._input:
            grad_x = empty(self.context, *tape._input)
            tensors["x"] = Operand(self.context, "grad_x", grad_x)
        grads = self._args(tensors, (grad_state_in, grad_state_out))
        self.context._call(library.seqmix_module_backward, self._handle, recorded, grads)
        return grad_x

    def zero_gradients(self) -> None:
        """Call this before each step's backward passes."""
        self.context._call(library.seqmix_module_zero_gradients, self._handle)

    def clip_gradients(self, max_norm: float) -> float:
        """Scales the gradients down to that norm at most, and returns the norm that they had."""
        norm = Operand(self.context, "norm", empty(self.context, HOST, wide_type(self._dtype), ()))
        clip = library.seqmix_module_clip_gradients
        self.context._call(clip, self._handle, max_norm, byref(norm.view))
        return float(numpy.asarray(norm.array))

    def check_gradients(self) -> None:
        """Raises NotFiniteError if they are not finite, or were zeroed for that by clipping."""
        self.context._call(library.seqmix_module_check_gradients, self._handle)


class Optimizer(_Object):
    """AdamW for one module."""

    _destroy = library.seqmix_optimizer_destroy

    def __init__(self, module: Module) -> None:
        self.module = module
        handle = _handle_of("module", module, Module)
        self._make(module.context, library.seqmix_optimizer_create, handle)

    @classmethod
    def load(cls, module: Module, path: Path, *, any_lineage: bool = False) -> "Optimizer":
        """From a file that `save` wrote for this module, or with `any_lineage`, for another."""
        optimizer, options = cls.__new__(cls), _load_options({"any_lineage": any_lineage})
        optimizer.module = module
        arguments = _handle_of("module", module, Module), c_string(path), options
        optimizer._make(module.context, library.seqmix_optimizer_load_with, *arguments)
        return optimizer

    def save(self, path: Path) -> None:
        """Writes the moments and the count of steps, wholly or not at all."""
        self.context._call(library.seqmix_optimizer_save, self._handle, c_string(path))

    @property
    def steps(self) -> int:
        """Those taken so far."""
        return int(library.seqmix_optimizer_steps(self._handle))

    def step(self, **config: float) -> None:
        """One step, with the fields of seqmix_adamw_config, such as `learning_rate`.

        If the gradients are not finite, it changes nothing, and raises NotFiniteError.
        """
        filled = bytes(tables["adamw_config"].fill(config.items()))
        self.context._call(library.seqmix_adamw_step, self.module._handle, self._handle, filled)
