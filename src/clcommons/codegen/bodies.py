"""The body of a generated loop: what it computes at one index. loops.py has the loops.

In the C text here and there, `$` starts the names that must not clash with a user's. A loop gives
`$k`, the number of the result, and `$r`, that of the element which is reduced into it. On a CPU it
takes a strip of `$n` elements along one of those two, and `$j` counts them.
"""

import functools
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from clcommons import dtypes
from clcommons.codegen import numbers
from clcommons.codegen.expression import (
    INDEX,
    LOAD,
    POINTER,
    SCALAR,
    TARGET,
    Graph,
    Node,
    Shape,
    Typed,
)
from clcommons.codegen.geometry import GIVEN, geometry
from clcommons.codegen.kernel_cache import kernel_file
from clcommons.codegen.operations import NUMBERS_IN_A_BLOCK
from clcommons.codegen.statements import Variable, for_strip, in_stages, lift_calls

_MAX_NAME = 60
_MOST_REPEATED = 40  # nodes in a body whose code is written several times over


class Body:
    """A body that is given as C text, over flat indices.

    Attributes:
        key: All that its code depends on.
        parameters: The declarations of its kernel parameters, each of which ends with its name.
        arguments: What a launch gives them.
        value: An expression, in which `$K` and `$R` are `$k` and `$r` with `$j` added.
    """

    is_exact = False
    index_type = "long"
    kept_run = 0
    items = 4  # that a GPU's work-item takes in an elementwise kernel

    def __init__(
        self,
        name: str,
        head: str,
        parameters: tuple[str, ...],
        value: str,
        arguments: Sequence[object],
        kept: int,
        reduced: int,
    ) -> None:
        self.text = name, head, parameters, value
        self.key: Hashable = self.text
        self.arguments, self.kept, self.reduced = arguments, kept, reduced

    def name(self) -> str:
        return self.text[0]

    def head(self) -> str:
        return self.text[1]

    def parameters(self) -> list[str]:
        return list(self.text[2])

    def locate(self, axis: str) -> str:
        """Statements that find the coordinates of `$k` or `$r`."""
        return ""

    def longest_strip(self, axis: str, limit: str) -> str:
        """The least of `limit` and what is left along the last axis."""
        return limit

    def store(self, number: int, value: str, strip: str | None) -> str:
        """A statement that sets an element of one of the outputs."""
        raise NotImplementedError

    def shared_blocks(self, axis: str) -> tuple[int, str]:
        """How many strips share their random blocks, and a test of being at the first of them."""
        return 1, ""

    def statements(self, strip: str | None, sink: str, strips: int = 1) -> str:
        """Compute `$value` and run `sink`: at one index, or for a strip along `"k"` or `"r"`."""
        return for_strip(strip, sink.replace("$value", self.text[3]))


@functools.cache
def _functions() -> dict[str, str]:
    blocks = kernel_file("functions.cl").split("\n\n")[1:]
    return {re.findall(r"(\w+)_T\(", block)[0]: block for block in blocks}


def _instantiated(text: str, name: str) -> str:
    return re.sub(r"(?<![A-Za-z0-9])T(2?)\b", rf"{name}\1", text)


def definitions_for(text: str, defined: dict[str, str]) -> None:
    """Add the functions that `text` calls to `defined`, each after those that it calls."""
    for function, kind in re.findall(rf"\b({'|'.join(_functions())})_([a-z]+)\(", text):
        if (name := f"{function}_{kind}") not in defined:
            definition = _instantiated(_functions()[function], kind)
            definitions_for(definition.replace(name, ""), defined)
            defined[name] = definition + "\n"


class ExpressionBody(Body):
    """A body that computes a graph. Its `$value` is the first of `roots`."""

    is_exact = True

    def __init__(
        self,
        graph: Graph,
        roots: Sequence[Node],
        outputs: Sequence[Node],
        shape: Shape,
        axes: Shape | None,
        by_strips: bool = False,
    ) -> None:
        arguments: list[object] = []
        operands = []
        for node in (*graph.inputs, *outputs):
            operation = node.op.operation
            if operation is SCALAR:
                arguments.append(node.value)
            elif operation is not INDEX:
                arguments += node.buffer, node.offset
            if operation is LOAD or operation is INDEX:
                operands.append((node.shape, node.strides))
        self._pattern, given, self.kept, self.reduced, self.kept_run = geometry(
            shape, axes, tuple(operands), by_strips
        )
        self.arguments = [*arguments, *given]
        self.index_type = self._pattern.index_type
        self._structure = structure = tuple(graph.structure)
        self.roots = [graph.numbers[root] for root in roots]
        self._outputs = [output.dtype for output in outputs]
        self.output_count = len(outputs)
        self.items = 4 if len(structure) <= 24 else 1
        self.key = (structure, self._pattern, *self.roots, None, *self._outputs)

    def name(self) -> str:
        names = dict.fromkeys(op.operation.name for op, *args in self._structure if args)
        return "_".join(names or ["array"])[:_MAX_NAME]

    def head(self) -> str:
        defined: dict[str, str] = {}
        definitions_for(self.statements(None, ""), defined)
        return "".join(defined.values())

    def parameters(self) -> list[str]:
        declared = []
        for number, (op, *args) in enumerate(self._structure):
            if op.operation is SCALAR:
                declared.append(f"const {numbers.computed_as(op.dtype)} $t{number}")
            elif not args and op.operation is not INDEX:
                declared += _memory_parameters(f"{number}", op.operation is TARGET)
        for number in range(len(self._outputs)):
            declared += _memory_parameters(f"out{number}", True)
        for axis, group in zip("kr", self._pattern, strict=False):
            for place, strides in enumerate(group):
                names = [f"${axis}n{place}"] * (place > 0)
                names += [
                    f"${axis}s{place}_{m}" for m, stride in enumerate(strides) if stride == GIVEN
                ]
                declared += [f"const {self.index_type} {name}" for name in names]
        return declared

    def locate(self, axis: str) -> str:
        kind, rest, lines = self.index_type, f"(u{self.index_type})${axis}", []
        for place in reversed(range(1, len(self._pattern["kr".index(axis)]))):
            lines.append(f"const {kind} ${axis}{place} = {rest} % ${axis}n{place};\n")
            rest = f"{rest} / ${axis}n{place}"
        return "".join(lines) + f"const {kind} ${axis}0 = {rest};\n"

    def longest_strip(self, axis: str, limit: str) -> str:
        last = len(self._pattern["kr".index(axis)]) - 1
        return f"min({limit}, ${axis}n{last} - ${axis}{last})" if last else limit

    def _offset(self, operand: int, strip: str | None) -> str:
        terms = []
        for axis, group in zip("kr", self._pattern, strict=False):
            for place, strides in enumerate(group):
                is_moving = axis == strip and place == len(group) - 1
                coordinate = f"(${axis}{place} + $j)" if is_moving else f"${axis}{place}"
                if stride := strides[operand]:
                    terms.append(coordinate + f" * ${axis}s{place}_{operand}" * (stride == GIVEN))
        return " + ".join(terms) or "0"

    def _running_indices(self, axis: str) -> dict[int, str]:
        """By their nodes' numbers, the indices that count along a strip, at its start."""
        operands = (
            n for n, (op, *_) in enumerate(self._structure) if op.operation in (LOAD, INDEX)
        )
        return {
            number: self._offset(operand, None)
            for operand, number in enumerate(operands)
            if self._structure[number][0].operation is INDEX
            and self._pattern["kr".index(axis)][-1][operand] == 1
        }

    def shared_blocks(self, axis: str) -> tuple[int, str]:
        strips = max(NUMBERS_IN_A_BLOCK.get(op.operation, 1) for op, *_ in self._structure)
        starts = self._running_indices(axis).values()
        if not starts or len(self._structure) > _MOST_REPEATED:
            return 1, ""
        return strips, " && ".join(f"({start}) % ({strips} * STRIP) == 0" for start in starts)

    def store(self, number: int, value: str, strip: str | None) -> str:
        operand = len(self._pattern.kept[0]) - len(self._outputs) + number
        dtype = self._outputs[number]
        return (
            numbers.store(
                _pointer(f"out{number}", dtype, True), self._offset(operand, strip), dtype, value
            )
            + "\n"
        )

    def _variables(self, strip: str | None) -> dict[str, Variable]:
        """One for each node but the scalars and pointers, which are the kernel's parameters."""
        variables, operand = {}, 0
        for number, (op, *args) in enumerate(self._structure):
            name, c_type = f"$t{number}", numbers.computed_as(op.dtype)
            if op.operation is LOAD or op.operation is INDEX:
                text, operand = self._offset(operand, strip), operand + 1
                if op.operation is LOAD:
                    text = numbers.load(_pointer(number, op.dtype), text, op.dtype)
                variables[name] = Variable(c_type, [text])
            elif args:
                variables |= _applied(op, self._operands(op, args), name, bool(strip))
        return variables

    def _operands(self, op: Typed, args: list[int]) -> list[str]:
        texts = []
        for arg, wanted in zip(args, op.inputs, strict=True):
            given = self._structure[arg][0]
            if given.operation in (POINTER, TARGET):
                texts.append(_pointer(arg, given.dtype, given.operation is TARGET))
            else:
                texts.append(numbers.cast(f"$t{arg}", given.dtype, wanted))
        return texts

    def statements(self, strip: str | None, sink: str, strips: int = 1) -> str:
        variables = self._variables(strip)
        if strip and strips > 1:
            # With indices put together from bits, the compiler computes each random block once.
            for number, start in self._running_indices(strip).items():
                text = f"((long)({start}) & -{strips} * STRIP) | ($i & STRIP - 1) | $ahead"
                variables[f"$t{number}"] = Variable("long", [text])
        return in_stages(variables, sink.replace("$value", f"$t{self.roots[0]}"), strip, strips)


def _memory_parameters(name: str, is_written: bool) -> list[str]:
    # The launch checks no type for `void`, so one block can be seen as several.
    return [
        f"global {'' if is_written else 'const '}void *restrict $p{name}",
        f"const long $o{name}",
    ]


def _pointer(name: object, dtype: Any, is_written: bool = False) -> str:
    return f"((global {'' if is_written else 'const '}{dtypes.c_name(dtype)} *)$p{name} + $o{name})"


def _applied(op: Typed, operands: list[str], name: str, by_strips: bool) -> dict[str, Variable]:
    """The variable `name` for an operation, after those of the built-ins that a CPU calls apart."""
    first, texts = op.inputs[0], op.operation.texts
    text = texts["e" if first == np.float16 and "e" in texts else first.kind]
    if {first.kind, op.inputs[-1].kind} == {"i", "u"} and op.dtype.kind == "b":
        # NumPy compares int64 with uint64 exactly. A negative number is less than them all.
        signed, as_less = ("a", "b") if first.kind == "i" else ("b", "a")
        text = f"{signed} < 0 ? {text.replace(signed, '0').replace(as_less, '1')} : {text}"
    if op.dtype == np.float16:
        text = f"to_half_float({text})"
    real = numbers.computed_as(first).removesuffix("2")
    variables, text = lift_calls(text, name, real) if by_strips else ({}, text)
    variables[name] = Variable(numbers.computed_as(op.dtype), [text])
    words = dict(zip("abcd", operands, strict=False))
    words |= {"U": "ulong" if first.itemsize == 8 else "uint", "BITS": str(8 * first.itemsize)}
    for variable in variables.values():
        variable.texts[:] = [
            re.sub(r"\b([abcdU]|BITS)\b", lambda found: words[found[1]], _instantiated(text, real))
            for text in variable.texts
        ]
    return variables
