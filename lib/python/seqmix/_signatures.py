"""Gives an operator's function real parameters, annotations and a docstring."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter
from typing import Any

from seqmix._tables import Field, Role, Table, Types

_TYPES = {
    Types.CALL: "",
    Types.CALL_OR_F32: "; may be f32 in a 16-bit call",
    Types.WIDE: "; f32, or f64 in an f64 call",
    Types.WIDE_OR_16: "; f32, or f64 in an f64 call; forward, also bf16 or f16",
    Types.INDEX: "; integers",
}


def keyword(name: str, annotation: Any, default: Any = None) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def parameters_of(table: Table, tensor: Any) -> list[Parameter]:
    """The required inputs, and then by keyword the others and the attributes."""
    return [
        *(
            Parameter(field.name, Parameter.POSITIONAL_OR_KEYWORD, annotation=tensor)
            for field in table.inputs
            if not field.optional
        ),
        *(keyword(field.name, tensor | None) for field in table.inputs if field.optional),
        *(keyword(field.name, field.type, field.default) for field in table.attributes),
    ]


def _describe(field: Field) -> str:
    if field.types is None:
        return (
            f"    {field.name}: {' or '.join(map(repr, field.choices)) or field.kind.name.lower()}"
        )
    shapes = " or ".join(f"[{','.join(form)}]" for form in field.shapes)
    packing = "; where packed sequences start (cu_seqlens)" if field.role == Role.OFFSETS else ""
    return f"    {field.name}: {shapes}{_TYPES[field.types]}{packing}"


def docstring_of(table: Table, summary: str, details: str) -> str:
    return "\n".join(
        [
            f"{summary}  The manual has the formulas of {table.name}.\n\nInputs and attributes:",
            *map(_describe, table.inputs + table.attributes),
            "Outputs:",
            *map(_describe, table.outputs),
            "",
            inspect.cleandoc(details),
        ]
    )


def names(fields: Iterable[Field], prefix: str = "") -> str:
    """The source of a tuple of parameters."""
    return "(" + "".join(f"{prefix}{field.name}, " for field in fields) + ")"


def define(
    module: str,
    name: str,
    parameters: Sequence[Parameter],
    run: Callable[..., Any],
    arguments: Sequence[str],
    docstring: str,
) -> Callable[..., Any]:
    """A function that returns run(ARGUMENTS).

    It is compiled, as dataclasses do, so that Python itself binds the arguments: that is fast, and
    torch.compile can trace it.
    """
    bare = inspect.Signature([Parameter(each.name, each.kind) for each in parameters])
    scope: dict[str, Any] = {"_run": run}
    exec(f"def {name}{bare}: return _run({', '.join(arguments)})", scope)  # noqa: S102
    function: Callable[..., Any] = scope[name]
    function.__kwdefaults__ = {
        each.name: each.default for each in parameters if each.default is not Parameter.empty
    }
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    function.__module__ = module
    function.__doc__ = docstring
    return function
