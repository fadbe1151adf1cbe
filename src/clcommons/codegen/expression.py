"""Elementwise expressions: graphs of operations over strided memory and scalars."""

import functools
from typing import Any

import numpy as np

from clcommons.codegen.operations import Operation
from clcommons.conversion import DType
from clcommons.memory.base import layout_of, view_of
from clcommons.memory.buffer import Buffer
from clcommons.objects.handle import state_of

type Shape = tuple[int, ...]

LOAD, SCALAR, INDEX = Operation("load"), Operation("scalar"), Operation("index")
POINTER, TARGET = Operation("pointer"), Operation("target")  # for an operation to read, or to write
INT64 = np.dtype(np.int64)


class Typed:
    """An operation with the dtypes that its operands are cast to. Equal ones are one object."""

    __slots__ = ("dtype", "inputs", "operation")

    def __init__(self, operation: Operation, dtype: DType, inputs: tuple[DType, ...]) -> None:
        self.operation, self.dtype, self.inputs = operation, dtype, inputs


@functools.cache
def typed(operation: Operation, dtype: DType, *inputs: DType) -> Typed:
    return Typed(operation, dtype, inputs)


@functools.lru_cache(1024)
def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(step)
        step *= length or 1
    return tuple(strides[::-1])


class Node:
    """A value for each index of `shape`: an operation on `args`, or without any an input.

    Offsets and strides count elements. An input in memory has the whole block as its `buffer`, a
    scalar has a `value`, and an index is the sum of each coordinate times its stride.

    Attributes:
        size: About how many operations its graph has, and at least its longest chain of them.
        members: One bit for each of them, so that a shared one is counted once.
        cost: The sum of their costs.
        sites: One bit for each place in the user's code that made one of them.
        evaluations: How many kernels have computed it without storing it.
        is_operand: Whether another node has it among its `args`.
    """

    __slots__ = (
        "args", "buffer", "cost", "dtype", "evaluations", "is_operand", "members", "offset", "op",
        "scope", "shape", "sites", "size", "strides", "value",
    )  # fmt: skip
    offset: int
    strides: Shape
    value: Any

    def __init__(
        self,
        op: Typed,
        args: tuple["Node", ...],
        shape: Shape,
        size: int = 0,
        cost: int = 0,
        members: int = 0,
        sites: int = 0,
        scope: Any = None,
    ) -> None:
        self.op = op
        self.args = args
        self.shape = shape
        self.dtype = op.dtype
        self.size = size
        self.cost = cost
        self.members = members
        self.sites = sites
        self.scope = scope  # that was current when it was written
        self.buffer: Any = None
        self.evaluations = 0
        self.is_operand = False

    def become_stored(self, buffer: Buffer) -> None:
        """Stand for the values in `buffer` from now on, and let go of what they came from."""
        self.offset, self.strides = 0, dense_strides(self.shape)
        self.buffer, self.op, self.args = buffer, typed(LOAD, self.dtype), ()
        self.size = self.members = self.cost = self.sites = 0
        self.scope = self.value = None


class ReadOnlyNode(Node):
    """An input in memory that must not be assigned to."""

    __slots__ = ()


def stored(
    buffer: Buffer,
    dtype: DType,
    shape: Shape,
    offset: int = 0,
    strides: Shape | None = None,
    kind: type[Node] = Node,
) -> Node:
    node = kind(typed(LOAD, dtype), (), shape)
    node.buffer, node.offset = buffer, offset
    node.strides = dense_strides(shape) if strides is None else strides
    return node


def in_buffer(buffer: Buffer) -> Node | None:
    """The input for a buffer or a view, unless its elements are not at multiples of their size."""
    layout, size = layout_of(buffer), buffer.dtype.itemsize
    if any(
        nbytes % size for nbytes in (layout.offset, state_of(buffer).host_address, *layout.strides)
    ):
        return None
    whole = view_of(buffer, state_of(buffer).layout)
    strides = tuple([stride // size for stride in layout.strides])
    return stored(whole, np.dtype(layout.dtype.str), layout.shape, layout.offset // size, strides)


def scalar(value: object, dtype: DType) -> Node:
    """`value` must be what a launch takes for the C type that `dtype` is computed in."""
    node = Node(typed(SCALAR, dtype), (), ())
    node.value = value
    return node


def index(shape: Shape, strides: Shape | None = None) -> Node:
    node = Node(typed(INDEX, INT64), (), shape)
    node.strides = dense_strides(shape) if strides is None else strides
    return node


def pointer(memory: Node, is_written: bool = False) -> Node:
    """The address of the first element of an input in memory."""
    node = Node(typed(TARGET if is_written else POINTER, memory.dtype), (), ())
    node.buffer, node.offset = memory.buffer, memory.offset
    return node


class Graph:
    """The nodes that some roots need, each once and after its operands.

    `structure` has all that their code depends on: for each node its `Typed`, and for an operation
    the numbers of its operands too.
    """

    __slots__ = ("inputs", "numbers", "operations", "structure")

    def __init__(self) -> None:
        self.numbers: dict[Node, int] = {}
        self.structure: list[Any] = []
        self.inputs: list[Node] = []
        self.operations: list[Node] = []

    def add(self, node: Node) -> None:
        numbers = self.numbers
        if node not in numbers:
            entry: tuple[Any, ...] = (node.op,)
            for arg in node.args:
                if arg not in numbers:
                    self.add(arg)
                entry += (numbers[arg],)
            (self.operations if node.args else self.inputs).append(node)
            self.structure.append(entry)
            numbers[node] = len(numbers)


def graph_of(*roots: Node) -> Graph:
    graph = Graph()
    for root in roots:
        graph.add(root)
    return graph
