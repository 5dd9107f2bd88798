"""The library's published tables, from which the rest of the package is derived."""

import ctypes
import enum
import itertools
import math
import struct
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seqmix._errors import ArgumentError
from seqmix._library import F32, F64, FieldInfo, TableInfo, library

Kind = enum.IntEnum("Kind", "TENSOR POINTER REAL INTEGER FLAG DTYPE MIXER ACTIVATION")
Role = enum.IntEnum("Role", "INPUT STATE_IN OFFSETS INDICES OUTPUT STATE_OUT SLOTS")
Types = enum.IntEnum("Types", "CALL CALL_OR_F32 WIDE INDEX WIDE_OR_16")

Shape = Sequence[int]


def wide_type(call: int) -> int:
    """That of states and parameters."""
    return F64 if call == F64 else F32


@dataclass(frozen=True)
class Field:
    """A member of one of the library's structs."""

    name: str
    offset: int
    kind: Kind
    role: Role | None
    types: Types | None
    optional: bool
    shapes: tuple[tuple[str, ...], ...]
    """The forms that a tensor may take, in the manual's letters."""
    choices: Mapping[str, int]
    mixers: tuple[str, ...]
    """Those that take a field of a layer."""
    initial: float

    @property
    def default(self) -> Any:
        """None where the library works the value out."""
        return self.decode(self.initial)

    @property
    def type(self) -> Any:
        plain = str if self.choices else {Kind.REAL: float, Kind.FLAG: bool}.get(self.kind, int)
        return plain | None if self.default is None else plain

    @property
    def code(self) -> str:
        """For the module struct."""
        return {Kind.REAL: "d", Kind.POINTER: "P"}.get(self.kind, "q")

    def decode(self, number: float) -> Any:
        if self.choices:
            return next((name for name, value in self.choices.items() if value == number), None)
        if self.kind == Kind.REAL:
            return None if math.isnan(number) else number
        return bool(number) if self.kind == Kind.FLAG and number >= 0 else int(number)

    def store(self, memory: bytearray, value: Any) -> None:
        if self.choices:
            if not isinstance(value, str) or value not in self.choices:
                allowed = ", ".join(map(repr, self.choices))
                raise ArgumentError(f"{self.name} is {value!r}, but must be one of {allowed}")
            value = self.choices[value]
        try:
            struct.pack_into(self.code, memory, self.offset, value)
        except struct.error as error:
            raise ArgumentError(f"{self.name} is {value!r}: {error}") from None


@dataclass(frozen=True, eq=False)
class Table:
    """The arguments of an operator, or a struct of options."""

    name: str
    is_operator: bool
    fields: Mapping[str, Field]
    defaults: bytes

    def _having(self, *roles: Role | None) -> tuple[Field, ...]:
        return tuple(field for field in self.fields.values() if field.role in roles)

    @cached_property
    def inputs(self) -> tuple[Field, ...]:
        return self._having(Role.INPUT, Role.STATE_IN, Role.OFFSETS, Role.INDICES)

    @cached_property
    def differentiable(self) -> tuple[Field, ...]:
        return self._having(Role.INPUT, Role.STATE_IN)

    @cached_property
    def slots(self) -> tuple[Field, ...]:
        """The indices of states that are updated in place."""
        return self._having(Role.SLOTS)

    @cached_property
    def results(self) -> tuple[Field, ...]:
        return self._having(Role.OUTPUT)

    @cached_property
    def states(self) -> tuple[Field, ...]:
        """The states' outputs."""
        return self._having(Role.STATE_OUT)

    @cached_property
    def outputs(self) -> tuple[Field, ...]:
        return self.results + self.states

    @cached_property
    def attributes(self) -> tuple[Field, ...]:
        return self._having(None)

    def fill(self, values: Iterable[tuple[str, Any]] = ()) -> bytearray:
        """A struct with those attributes.  None leaves the default."""
        memory = bytearray(self.defaults)
        for name, value in values:
            if name not in self.fields:
                known = ", ".join(self.fields)
                raise TypeError(f"{name!r} is not a field of {self.name}, which has {known}")
            if value is not None:
                self.fields[name].store(memory, value)
        return memory

    def read(self, memory: bytes) -> dict[str, Any]:
        """The attributes that a struct holds."""
        return {
            field.name: field.decode(*struct.unpack_from(field.code, memory, field.offset))
            for field in self.attributes
        }

    def output_shapes(self, shapes: Sequence[Shape | None]) -> list[tuple[int, ...]]:
        """Of the outputs, given those of the inputs.  Checking these is left to the library."""
        sizes: dict[str, int] = {}
        for field, shape in zip(self.inputs, shapes, strict=True):
            if shape is not None and field.role != Role.STATE_IN:
                form = next((form for form in field.shapes if len(form) == len(shape)), ())
                sizes = dict(zip(form, shape, strict=False)) | sizes
        sizes["S"] = max(sizes["S+1"] - 1, 0) if "S+1" in sizes else sizes.get("B", 0)
        sizes["W-1"] = max(sizes.get("W", 0) - 1, 0)
        return [tuple(sizes.get(axis, 0) for axis in field.shapes[0]) for field in self.outputs]


def _choices(kind: Kind, bits: int) -> dict[str, int]:
    values = (value for value in range(bits.bit_length()) if bits >> value & 1)
    return {library.seqmix_choice_name(kind, value).decode(): value for value in values}


def _field(info: FieldInfo) -> Field:
    kind = Kind(info.kind)
    return Field(
        # Python matches a keyword much faster if its name is interned.
        name=sys.intern(info.name.decode()),
        offset=info.offset,
        kind=kind,
        role=Role(info.role) if info.role else None,
        types=Types(info.types) if info.types else None,
        optional=bool(info.optional),
        shapes=tuple(
            tuple(filter(None, form.split(","))) for form in info.shape.decode().split("|")
        ),
        choices=_choices(kind, info.choices),
        mixers=tuple(_choices(Kind.MIXER, info.mixers)),
        initial=info.initial,
    )


def _table(index: int) -> Table:
    table = TableInfo(size=ctypes.sizeof(TableInfo))
    library.seqmix_table_query(index, ctypes.byref(table))
    fields = []
    info = FieldInfo(size=ctypes.sizeof(FieldInfo))
    for number in itertools.count():
        if library.seqmix_field_query(table.name, number, ctypes.byref(info)):
            break
        fields.append(_field(info))
    name = table.name.decode()
    defaults = ctypes.create_string_buffer(table.bytes)
    getattr(library, f"seqmix_{name}_init")(defaults, ctypes.c_size_t(table.bytes))
    return Table(name, bool(table.is_operator), {each.name: each for each in fields}, defaults.raw)


tables: dict[str, Table] = {
    table.name: table for table in map(_table, range(library.seqmix_table_count()))
}
