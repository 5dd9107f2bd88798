"""A forward and a backward function for each operator's table."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from seqmix._context import Context, default_context
from seqmix._library import library
from seqmix._signatures import define, docstring_of, keyword, names, parameters_of
from seqmix._tables import Field, Role, Table, Types, tables, wide_type
from seqmix._tensors import Array, Operand, empty, offsets_of, slots_of

_FORWARD = """
    Returns the outputs; one alone is not put in a tuple.  States are among them if they are given,
    or with `return_states`.  An output that is not given is made in the first input's memory.  To
    update a state in place, give one array as its NAME_in and NAME_out.  Sequence s can then
    use the slot `state_indices[s]` of such states, and leave a copy in `snapshot_indices[b, t]`.
"""
_BACKWARD = """
    Takes each output's gradient as grad_NAME; one that is left out is zero.  Returns a dict of the
    gradients of the inputs in `wanted`, by default all that are given.
"""


class _Call:
    """One call's struct, and the operands that must outlive it."""

    def __init__(
        self, table: Table, context: Context | None, inputs: Sequence[Any], values: Sequence[Any]
    ) -> None:
        self.context = context or default_context()
        self.args = table.fill(zip((field.name for field in table.attributes), values, strict=True))
        self.alive: list[Operand] = []
        self.inputs: dict[str, Operand] = {}
        for field, array in zip(table.inputs, inputs, strict=True):
            if array is not None and field.role == Role.OFFSETS:
                array = offsets_of(array)
            if array is not None or not field.optional:
                self.inputs[field.name] = self.put(self.args, field, array)
        self.first = self.inputs[table.inputs[0].name].view
        shapes = [
            self.inputs[f.name].shape if f.name in self.inputs else None for f in table.inputs
        ]
        self.output_shapes = dict(
            zip((field.name for field in table.outputs), table.output_shapes(shapes), strict=True)
        )

    def put(self, memory: bytearray, field: Field, array: Any, written: bool = False) -> Operand:
        name = field.name if memory is self.args else f"the gradient of {field.name}"
        operand = Operand(self.context, name, array, written)
        operand.store(memory, field.offset)
        self.alive.append(operand)
        return operand

    def new_output(self, field: Field) -> Any:
        dtype = self.first.dtype if field.types == Types.CALL else wide_type(self.first.dtype)
        return empty(self.context, self.first.memory, dtype, self.output_shapes[field.name])

    def new_gradient(self, field: Field) -> Any:
        if field.name in self.inputs:
            operand = self.inputs[field.name]
            return empty(self.context, operand.view.memory, operand.view.dtype, operand.shape)
        shape = self.output_shapes.get(field.name.removesuffix("_in") + "_out", ())
        return empty(self.context, self.first.memory, wide_type(self.first.dtype), shape)


def _forward(
    table: Table,
    inputs: Sequence[Any],
    attributes: Sequence[Any],
    outputs: Sequence[Any],
    slots: Sequence[Any],
    context: Context | None,
    return_states: bool = False,
) -> Any:
    call = _Call(table, context, inputs, attributes)
    for field, array in zip(table.slots, slots, strict=True):
        if array is not None:
            call.put(call.args, field, slots_of(field.name, array))
    results = []
    for field, array in zip(table.outputs, outputs, strict=True):
        if array is None and (return_states or field.role == Role.OUTPUT):
            array = call.new_output(field)
        if array is not None:
            call.put(call.args, field, array, written=True)
            results.append(array)
    call.context._call(library.seqmix_call, table.name.encode(), bytes(call.args), None)
    return results[0] if len(results) == 1 else tuple(results)


def _backward(
    table: Table,
    inputs: Sequence[Any],
    attributes: Sequence[Any],
    output_gradients: Sequence[Any],
    context: Context | None,
    wanted: Collection[str] | None,
) -> dict[str, Any]:
    if all(array is None for array in output_gradients):
        raise TypeError(f"{table.name}_backward needs grad_{table.outputs[0].name}")
    call = _Call(table, context, inputs, attributes)
    grads = table.fill()
    for field, array in zip(table.outputs, output_gradients, strict=True):
        if array is not None:
            call.put(grads, field, array)
    fields = {field.name: field for field in table.differentiable}
    gradients = {}
    for name in [name for name in fields if name in call.inputs] if wanted is None else wanted:
        if name not in fields:
            raise TypeError(f"{name!r} is wanted, but the gradients are of {', '.join(fields)}")
        gradients[name] = call.new_gradient(fields[name])
        call.put(grads, fields[name], gradients[name], written=True)
    call.context._call(library.seqmix_call, table.name.encode(), bytes(call.args), bytes(grads))
    return gradients


def _define(table: Table) -> list[Callable[..., Any]]:
    common = [*parameters_of(table, Array), keyword("context", Context | None)]
    given = [names(table.inputs), names(table.attributes)]
    states = [keyword("return_states", bool, False)] if table.states else []
    forward = define(
        "seqmix",
        table.name,
        [*common, *(keyword(f.name, Array | None) for f in table.outputs + table.slots), *states],
        functools.partial(_forward, table),
        [
            *given,
            names(table.outputs),
            names(table.slots),
            "context",
            *(each.name for each in states),
        ],
        docstring_of(table, "The forward pass.", _FORWARD),
    )
    backward = define(
        "seqmix",
        f"{table.name}_backward",
        [
            *common,
            *(keyword(f"grad_{field.name}", Array | None) for field in table.outputs),
            keyword("wanted", Collection[str] | None),
        ],
        functools.partial(_backward, table),
        [*given, names(table.outputs, "grad_"), "context", "wanted"],
        docstring_of(table, "The backward pass.", _BACKWARD),
    )
    return [forward, backward]


def define_operators() -> dict[str, Callable[..., Any]]:
    operators = (table for table in tables.values() if table.is_operator)
    return {function.__name__: function for table in operators for function in _define(table)}
