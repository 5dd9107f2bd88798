"""Cuts time across the ranks of torch.distributed, for every operator that has states."""

import bisect
import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from seqmix._context import Context
from seqmix._errors import ArgumentError, DeviceError, UnsupportedError
from seqmix._library import CUDA, HOST, View, library
from seqmix._tables import Field, Role, Table
from seqmix.torch._chain import NEXT, PREVIOUS, Chain, OutOfStepError
from seqmix.torch._kernels import Forward, Tensors, wide_dtype
from seqmix.torch._plan import DTYPES

_Transfer = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_int64
)


class _Neighbors(ctypes.Structure):
    """seqmix_neighbors."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("size", "has_previous", "has_next")),
        ("send", _Transfer),
        ("receive", _Transfer),
        ("data", ctypes.c_void_p),
    )


def _view(tensor: Tensor) -> View:
    if tensor.dtype not in DTYPES:
        raise ArgumentError(f"a tensor is {tensor.dtype}, which seqmix does not take")
    return View(
        handle=tensor.data_ptr(),
        memory=CUDA if tensor.is_cuda else HOST,
        dtype=DTYPES[tensor.dtype],
        rank=tensor.dim(),
        shape=tuple(tensor.shape),
        strides=tensor.stride(),
    )


def _struct(memory: bytearray, fields: Sequence[Field], tensors: Tensors) -> bytes:
    for field, tensor in zip(fields, tensors, strict=True):
        if tensor is not None:
            memory[field.offset : field.offset + ctypes.sizeof(View)] = bytes(_view(tensor))
    return bytes(memory)


@functools.cache
def _context_on(index: int | None, threads: int) -> Context:
    return Context("cpu", threads=threads) if index is None else Context(f"cuda:{index}")


class Segment:
    """This rank's `length` tokens, which begin at `start` among the `total` of all the ranks."""

    current: "Segment | None" = None
    """For every thread, since autograd has its own."""

    def __init__(self, chain: Chain, length: int) -> None:
        self._chain, self._contexts = chain, set[Context]()
        self._has_previous, self._has_next = PREVIOUS in chain.peers, NEXT in chain.peers
        lengths = chain.gather([length if isinstance(length, int) and length >= 0 else None])
        if len(lengths) < chain.size:
            raise OutOfStepError("not all ranks can be reached")
        if None in lengths:
            raise ArgumentError(f"the length of rank {lengths.index(None)} is not a count")
        self.length, self.start, self.total = length, sum(lengths[: chain.rank]), sum(lengths)

    def _own_offsets(self, given: Tensor) -> Tensor:
        """Neighbours share the sequence at their boundary, even if it starts just there."""
        offsets = given.tolist()
        inner = offsets[1:-1] if given.dim() == 1 else []
        if given.is_floating_point() or offsets != sorted([0, *inner, self.total]):
            raise ArgumentError(
                f"offsets must be those of the whole batch, which ascend from 0 to {self.total}"
            )
        first, end = (bisect.bisect(inner, t) for t in (self.start, self.start + self.length))
        own = [0, *(offset - self.start for offset in inner[first:end]), self.length]
        return torch.tensor(own, device="cpu")

    def _context(self, device: torch.device) -> Context:
        context = _context_on(
            device.index if device.type == "cuda" else None, torch.get_num_threads()
        )
        if device.type == "cuda":
            context.set_stream(torch.cuda.current_stream(device).cuda_stream)
        self._contexts.add(context)
        return context

    def _exchange(
        self, context: Context, name: bytes, args: bytes, grads: bytes | None, summary: Tensor
    ) -> None:
        errors: list[BaseException] = []

        def transfer(sends: bool, _data: Any, side: int, address: int, count: int) -> int:
            data = torch.frombuffer(
                (ctypes.c_char * count).from_address(address), dtype=torch.uint8
            )
            try:
                self._chain.transfer(side, data, sends)
            except BaseException as error:  # noqa: BLE001 (it cannot pass through C)
                errors.append(error)
            return len(errors)

        callbacks = [_Transfer(functools.partial(transfer, sends)) for sends in (True, False)]
        neighbors = _Neighbors(
            ctypes.sizeof(_Neighbors), self._has_previous, self._has_next, *callbacks
        )
        pointers = ctypes.byref(neighbors), ctypes.byref(_view(summary))
        try:
            context._call(library.seqmix_exchange_states, name, args, grads, *pointers)
        except DeviceError:
            if errors:
                raise errors[0] from None
            raise

    # torch.compiler.disable would import the compiler at once.
    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def run(
        self, table: Table, tensors: Tensors, attributes: Any, states: bool, in_place: bool
    ) -> Any:
        """As the operator: its outputs, and if asked for, the STATES."""
        inputs = dict(zip((field.name for field in table.inputs), tensors, strict=False))
        options = dict(zip((field.name for field in table.attributes), attributes, strict=True))
        given = [inputs[field.name.removesuffix("_out") + "_in"] for field in table.states]
        first: Any = tensors[0]
        if any(slots is not None for slots in tensors[len(inputs) :]):
            raise UnsupportedError("split_time takes neither state_indices nor snapshot_indices")
        if first.shape[1:2] != (self.length,):
            raise ArgumentError(
                f"{table.name} has the shape {list(first.shape)}, but T must be {self.length},"
                " the length that split_time was given"
            )
        if inputs["offsets"] is not None:
            if states or in_place or any(state is not None for state in given):
                raise UnsupportedError("in split_time, packed sequences take and give no states")
            inputs["offsets"] = self._own_offsets(inputs["offsets"])
        if "zero_is_new" in options and inputs["variance_in"] is None:
            options["zero_is_new"] = True
        y, *new = _Split.apply(self, table, options, *inputs.values())
        for old, state in zip(given, new, strict=True):
            if in_place and old is not None:
                old.copy_(state)
        return (y, *new) if states else y


class _Split(torch.autograd.Function):
    """Each of an operator's passes, after the exchange that gives it its true states."""

    @staticmethod
    def forward(ctx: Any, segment: Segment, table: Table, options: Any, *given: Any) -> Any:
        inputs, name = list(given), table.name.encode()
        y, *zeros = Forward(table).results(inputs, True)
        places = [i for i, field in enumerate(table.inputs) if field.role == Role.STATE_IN]
        ctx.wanted = list(ctx.needs_input_grad[3:])
        for place, state in zip(places, zeros, strict=True):
            if segment._has_previous:
                inputs[place], ctx.wanted[place] = state.zero_(), False
        args = _struct(table.fill(options.items()), table.inputs + table.results, [*inputs, y])
        context, size = segment._context(y.device), ctypes.c_int64()
        context._call(library.seqmix_summary_size, name, args, ctypes.byref(size))
        ctx.summary = torch.empty(size.value, dtype=wide_dtype(given[0].dtype), device="cpu")
        segment._exchange(context, name, args, None, ctx.summary)
        y, *states = getattr(torch.ops.seqmix, table.name)(*inputs, *options.values(), True)
        ctx.segment, ctx.table, ctx.options = segment, table, options
        ctx.state_shapes = [state.shape for state in states]
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        if segment._has_next:
            ctx.mark_non_differentiable(*states)
        return y, *states

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *grads: Tensor | None) -> Any:
        segment, table = ctx.segment, ctx.table
        if torch.is_grad_enabled():
            raise UnsupportedError(f"{table.name} has no second derivative, for create_graph=True")
        if ctx.segment is not Segment.current:
            raise UnsupportedError("backward must be in the same split_time block as forward")
        inputs = ctx.saved_tensors
        if segment._has_next:
            wide = ctx.summary.dtype
            grads = tuple(inputs[0].new_zeros(shape, dtype=wide) for shape in ctx.state_shapes)
        segment._exchange(
            segment._context(inputs[0].device),
            table.name.encode(),
            _struct(table.fill(ctx.options.items()), table.inputs, inputs),
            _struct(table.fill(), table.outputs, [dy, *grads]),
            ctx.summary,
        )
        gradient = getattr(torch.ops.seqmix, f"{table.name}_backward")
        return None, None, None, *gradient(*inputs, *ctx.options.values(), dy, *grads, ctx.wanted)


@contextlib.contextmanager
def split_time(length: int, group: Any = None) -> Iterator[Segment]:
    """In this block, the ranks of `group` hold consecutive segments of the same sequences.

    This rank has `length` tokens.  Every operator with states, and so every layer, then computes
    its part of the whole.  All ranks run the same passes, backward too, inside the block.  If one
    raises an exception there, so do all.  The group must take CPU tensors, as gloo does.
    """
    if Segment.current is not None:
        raise UnsupportedError("split_time blocks cannot be nested")
    chain, segment = Chain(group), None
    try:
        Segment.current = segment = Segment(chain, length)
        yield segment
    except BaseException as error:
        cause = chain.end(error)
        if isinstance(error, OutOfStepError):
            raise DeviceError(f"split_time: {cause}") from None
        raise
    else:
        if cause := chain.end(None):
            raise DeviceError(f"split_time: {cause}")
    finally:
        Segment.current = None
        for context in segment._contexts if segment else ():
            context.release_workspace()
