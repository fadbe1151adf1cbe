"""The C parameter lists that users give, and the buffers that go with them."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from clcommons.algorithms.temporaries import Temporaries, check_buffer
from clcommons.codegen.bodies import Body
from clcommons.memory.buffer import Buffer

_PARAMETER = re.compile(r"([\w\s]+?)\s*(\*[\w\s]*?)?\s*\b([A-Za-z_]\w*)\s*(\[\s*\])?")


class Parameter(NamedTuple):
    type: str
    name: str
    is_pointer: bool
    is_written: bool
    is_table: bool  # declared as `name[]`, so that it may have any length

    def declared(self, name: str, qualifier: str = "") -> str:
        return f"{self.type} *{qualifier} {name}" if self.is_pointer else f"{self.type} {name}"


@functools.lru_cache(256)
def parse(text: str) -> tuple[Parameter, ...]:
    """The parameters of a list such as `const float *x, float a`. Pointers are global."""
    parameters = []
    for piece in re.sub(r"//.*|(?s:/\*.*?\*/)", " ", text).split(","):
        found = _PARAMETER.fullmatch(piece.strip())
        if found is None or found[3] == "i" or re.search(r"\b(__)?local\b", piece):
            raise ValueError(
                f"parameters: {piece.strip()!r} is not a value or a pointer to global memory, "
                "with a name other than i"
            )
        kind, is_pointer = " ".join(found[1].split()), bool(found[2] or found[4])
        is_written = is_pointer and not re.search(r"\b(__)?const(ant)?\b", kind)
        if is_pointer and not re.search(r"\b(__)?(global|constant)\b", kind):
            kind = f"global {kind}"
        parameters.append(Parameter(kind, found[3], is_pointer, is_written, bool(found[4])))
    if not any(parameter.is_pointer and not parameter.is_table for parameter in parameters):
        raise ValueError("parameters must include a pointer, since buffers give the size")
    return tuple(parameters)


def body_of(parameters: Sequence[Parameter], function: str, is_reduced: bool) -> Body:
    """A body without arguments that calls `function`. That has `DECLARED` as its parameter list."""
    listed = ", ".join([*(p.declared(p.name) for p in parameters), "const long i"])
    declared = [p.declared(p.name, "restrict") for p in parameters]
    call = f"$function({', '.join(p.name for p in parameters)}, {'$R' if is_reduced else '$K'})"
    return Body("statement", function.replace("DECLARED", listed), tuple(declared), call, (), 1, 1)


def bound(body: Body, operands: "Operands", is_reduced: bool = False) -> Body:
    name, head, declared, call = body.text
    if operands.is_aliased:
        declared = tuple(text.replace("*restrict", "*") for text in declared)
    counts = (1, operands.length) if is_reduced else (operands.length, 1)
    return Body(name, head, declared, call, operands.values, *counts)


def first_buffer(parameters: Sequence[Parameter], arguments: Sequence[object]) -> Buffer:
    if len(arguments) != len(parameters):
        listed = ", ".join(p.declared(p.name) for p in parameters)
        raise TypeError(f"({listed}) takes {len(parameters)} arguments, not {len(arguments)}")
    pairs = zip(parameters, arguments, strict=True)
    buffers = [check_buffer(value, p.name) for p, value in pairs if p.is_pointer]
    return buffers[0]


class Operands(NamedTuple):
    """The arguments as a kernel can take them, and how many elements each buffer has."""

    values: Sequence[object]
    length: int
    is_aliased: bool


def _common_count(buffers: list[tuple[int, Parameter, Buffer]], sizes: Sequence[int]) -> int:
    """Elements are counted as the kernel sees them, which for bytes or vectors is not `size`."""
    buffers = [entry for entry in buffers if not entry[1].is_table]
    counts = [
        buffer.nbytes / (sizes[index] or buffer.dtype.itemsize) for index, _, buffer in buffers
    ]
    _, leader, first = buffers[0]
    for (_, parameter, buffer), count in zip(buffers, counts, strict=True):
        is_as_long = buffer.size == first.size
        is_transposed = (
            is_as_long and buffer.shape != first.shape and min(buffer.ndim, first.ndim) > 1
        )
        if count != counts[0] or count % 1 or is_transposed:
            raise (TypeError if is_as_long and not is_transposed else ValueError)(
                f"`{parameter.declared(parameter.name)}` is given {buffer!r}, and "
                f"`{leader.declared(leader.name)}` {first!r}: each buffer must hold the same "
                "number of elements, of its parameter's type, and in the same shape or flat"
            )
    return int(counts[0])


def prepare(
    temporaries: Temporaries,
    parameters: Sequence[Parameter],
    arguments: Sequence[Any],
    sizes: Sequence[int],
) -> Operands:
    buffers = [(i, p, arguments[i]) for i, p in enumerate(parameters) if p.is_pointer]
    first, blocks = buffers[0][2], set()
    shape, count = first.shape, first.size
    for index, parameter, buffer in buffers:
        block, start, stop = buffer.span
        if (
            start
            or parameter.is_table
            or stop != count * sizes[index]
            or buffer.shape != shape
            or not buffer.contiguous
            or block in blocks
        ):
            return _prepare_awkward(temporaries, buffers, arguments, sizes)
        blocks.add(block)
    return Operands(arguments, count, False)


def _prepare_awkward(
    temporaries: Temporaries,
    buffers: list[tuple[int, Parameter, Buffer]],
    arguments: Sequence[Any],
    sizes: Sequence[int],
) -> Operands:
    """For slices, buffers that share memory, and those whose dtype is not their parameter's."""
    count, values, is_aliased = _common_count(buffers, sizes), list(arguments), False
    written = [(index, buffer) for index, parameter, buffer in buffers if parameter.is_written]
    for index, parameter, buffer in buffers:
        writers = [other for at, other in written if at != index and buffer.shares_memory(other)]
        is_aliased |= bool(writers)
        # As in NumPy, an input is read as it was before, however an output overlaps it.
        is_shifted = any(other != buffer or parameter.is_table for other in writers)
        if parameter.is_written and is_shifted:
            raise ValueError(
                f"{parameter.name} overlaps another buffer that may be written; declare the one "
                "that is only read as const"
            )
        twins = (
            [
                at
                for at, p, other in buffers
                if at < index and other == buffer and not (p.is_table or parameter.is_table)
            ]
            if written
            else []
        )
        writes = parameter.is_written or buffer in writers
        values[index] = (
            values[twins[0]]
            if twins
            else temporaries.passable(buffer, writes=writes, apart=is_shifted)
        )
    return Operands(values, count, is_aliased)
