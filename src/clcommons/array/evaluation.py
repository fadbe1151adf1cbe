"""Recording expressions, and deciding when and in which kernels they are computed.

An expression is *pending* while an array stands for it. It is computed when its values are needed,
before anything writes to memory that it reads, or when it has grown too large.
"""

import math
import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from clcommons.codegen import loops
from clcommons.codegen.bodies import ExpressionBody
from clcommons.codegen.expression import SCALAR, Graph, Node, Shape, Typed, graph_of, stored, typed
from clcommons.codegen.kernel_cache import KernelCache
from clcommons.codegen.operations import COPY, COSTLY
from clcommons.execution.context_state import ContextState
from clcommons.execution.hazards import HazardTracker
from clcommons.execution.queue_state import QueueState, choose_queue, queue_of_scope
from clcommons.execution.submit import wait_for_submitted
from clcommons.memory.buffer import allocate
from clcommons.objects import scopes
from clcommons.objects.handle import state_of

MAX_OPERATIONS = 128  # in one expression
MAX_PENDING = 256
_MAX_ARGUMENTS = 110  # OpenCL promises room for 128, and a reduction adds some of its own
_MAX_SIBLINGS = 16
_MAX_CHECKS = 64  # that are remembered for one block
_OPERATIONS_IN_A_LOOP = 24
_SITE_BITS = 240
_MEMBER_BITS = 509
_SMALL = 4096  # elements, at which a launch costs more than any repeated arithmetic

_site_bits: dict[int, int] = {}
_evaluations = operator.attrgetter("evaluations")


def copy_of(node: Node, dtype: Any = None, shape: Shape | None = None) -> Node:
    dtype = node.dtype if dtype is None else dtype
    return Node(typed(COPY, dtype, dtype), (node,), node.shape if shape is None else shape)


def known_value(node: Node) -> Any:
    """The one real number that `node` is filled with, if that is known without a kernel."""
    args = node.args  # which another thread may compute meanwhile
    if not args or node.op.operation is not COPY or args[0].op.operation is not SCALAR:
        return None
    return args[0].value if args[0].dtype == node.dtype and node.dtype.kind != "c" else None


def _extent(node: Node) -> tuple[int, int]:
    """The range of bytes that an input in memory lies in."""
    if not hasattr(node, "strides"):  # a pointer may reach anywhere
        return 0, 1 << 63
    reaches = [
        (length - 1) * stride for length, stride in zip(node.shape, node.strides, strict=True)
    ]
    first = node.offset + sum(reach for reach in reaches if reach < 0)
    last = node.offset + sum(reach for reach in reaches if reach > 0)
    return first * node.dtype.itemsize, (last + 1) * node.dtype.itemsize


def _may_overlap(a: Node, b: Node) -> bool:
    (start, stop), (first, last) = _extent(a), _extent(b)
    return first < stop and start < last


def _place(node: Node) -> tuple[object, ...]:
    """What is equal for two inputs on one block if each index has the same element in both."""
    return node.shape, node.offset, getattr(node, "strides", None), node.dtype


def _inputs_in(hazards: HazardTracker, node: Node) -> list[Node]:
    inputs = graph_of(node).inputs
    return [n for n in inputs if n.buffer is not None and state_of(n.buffer).hazards is hazards]


class _Watch:
    """A block's hook for the next write, which removes it. `passed` is therefore never stale."""

    __slots__ = ("before_write", "passed")

    def __init__(self, before_write: Callable[[HazardTracker], None]) -> None:
        self.before_write = before_write
        self.passed: set[Hashable] = set()

    def __call__(self, hazards: HazardTracker) -> None:
        self.before_write(hazards)


class Evaluator:
    """The pending expressions of one context. Threads may record at once, and compute in turn."""

    def __init__(self, context: ContextState) -> None:
        self.context = context
        self.cache = KernelCache.of(context)
        self.pending: dict[Node, None] = {}
        self.lock = threading.RLock()
        self._recorded = 0
        self._loops: dict[Shape, tuple[int, int]] = {}  # a loop's first site, and when it was seen
        # Operands that only an expression keeps alive must not fill the device.
        self._most_bytes = context.memory // 8
        context.submit_expressions = self._compute_all

    def record(self, op: Typed, args: tuple[Node, ...], shape: Shape, site: int) -> Node:
        """A new pending node. `site` is a number for the place in the user's code that asks."""
        bit = _site_bits.get(site) or _new_site_bit(site)
        self._recorded = serial = self._recorded + 1
        own = members = 1 << serial % _MEMBER_BITS
        size, cost, sites = 0, op.operation.cost, 0
        for arg in args:
            arg.is_operand = True
            if arg.args:
                if arg.cost >= COSTLY and arg.shape != shape and math.prod(shape) > _SMALL:
                    self.compute(arg)  # or broadcasting would repeat its work
                    continue
                cost += arg.cost
                sites |= arg.sites
                members |= arg.members
                if arg.size > size:
                    size = arg.size
        size = count if (count := members.bit_count()) > size else size + 1
        if (sites & bit and self._ends_loop(bit, shape)) or (
            size > 4 and self._is_too_large(args, size, shape)
        ):
            for arg in args:
                self.compute(arg)
            size, cost, sites, members = 1, op.operation.cost, 0, own
        node = Node(op, args, shape, size, cost, members, sites | bit, scopes.current())
        self.pending[node] = None
        try:
            for arg in args:
                if arg.buffer is not None and not self._watch(arg):
                    self.compute(node)
                    self.wait_for_host_memory(args)
                    break
            if len(self.pending) > MAX_PENDING:
                for oldest in list(self.pending)[: MAX_PENDING // 2]:
                    self.compute(oldest)
        except BaseException:
            self.pending.pop(node, None)
            raise
        return node

    def _ends_loop(self, bit: int, shape: Shape) -> bool:
        """An operation has an earlier result of its own among its operands, so it is in a loop.

        A loop's expressions are always cut at the same place in its body, so that they come out
        alike each time and need no new kernels.
        """
        first, since = self._loops.get(shape) or self._loops.setdefault(
            shape, (bit, self._recorded)
        )
        age = self._recorded - since
        if age < (_OPERATIONS_IN_A_LOOP if first == bit else 4 * MAX_OPERATIONS):
            return False
        self._loops = {other: loop for other, loop in self._loops.copy().items() if loop[1] > since}
        for node in reversed(list(self.pending)):
            if node.shape == shape:
                self.compute(node)
        return True

    def _is_too_large(self, args: Sequence[Node], size: int, shape: Shape) -> bool:
        if size > MAX_OPERATIONS:
            return True
        if math.prod(shape) * size * 16 <= self._most_bytes:
            return False
        inputs = graph_of(*args).inputs
        blocks = {state_of(node.buffer) for node in inputs if node.buffer is not None}
        return len(blocks) > 4 and sum(block.capacity for block in blocks) > self._most_bytes

    def wait_for_host_memory(self, nodes: Iterable[Node], queue: QueueState | None = None) -> None:
        """The caller may use shared or mapped memory at once, so a kernel must be done with it."""
        for node in nodes:
            if node.buffer is not None and state_of(node.buffer).is_open_to_host:
                wait_for_submitted(queue or self.queue)
                return

    def _watch(self, node: Node) -> bool:
        """Ask to hear before a write to an input. That is no use if some writes cannot be seen."""
        storage = state_of(node.buffer)
        hazards = storage.hazards
        if hazards.before_write is None:
            with storage.lock:
                if storage.is_written_unseen:
                    return False
                hazards.before_write, hazards.may_write = _Watch(self.before_write), False
        return True

    def check_once(self, node: Node, key: Hashable, check: Callable[[], object]) -> None:
        """Call `check`, which `key` names, unless the values passed it after their last write."""
        self._watch(node)
        watch, key = state_of(node.buffer).hazards.before_write, (key, *_place(node))
        if not isinstance(watch, _Watch):
            check()
        elif key not in watch.passed:
            check()
            if len(watch.passed) < _MAX_CHECKS:
                watch.passed.add(key)

    def before_write(self, hazards: HazardTracker, but_for: Node | None = None) -> None:
        """Compute the pending expressions that read a block."""
        with self.lock:
            with self.context.lock:
                hazards.before_write = None
                hazards.refresh()
            try:
                for node in reversed(list(self.pending)):
                    if node is not but_for and node.args and _inputs_in(hazards, node):
                        self.compute(node)
            except BaseException:
                hazards.before_write, hazards.may_write = _Watch(self.before_write), False
                raise
            with self.context.lock:
                hazards.inherit()  # even a twin must not overtake those kernels

    def _compute_all(self, queue: QueueState | None) -> None:
        for node in reversed(list(self.pending)):
            if node.args and (queue is None or queue_of_scope(self.context, node.scope) is queue):
                self.compute(node)

    def compute(self, node: Node) -> Node:
        """Make `node` stand for stored values. The same kernel stores related pending nodes."""
        if node.args:
            with self.lock:
                if node.args:
                    self._compute(node)
        return node

    def _compute(self, node: Node, with_siblings: bool = True) -> None:
        shape, pending = node.shape, self.pending
        graph = self._graph_for(node, is_stored=True)
        roots = [n for n in graph.operations if n is node or (n in pending and n.shape == shape)]
        if with_siblings and len(pending) > len(roots):
            roots += self._add_siblings(graph, node)
        outputs = [
            stored(allocate(self.context, shape, root.dtype), root.dtype, shape) for root in roots
        ]
        body = ExpressionBody(graph, roots, outputs, shape, None, self.cache.group == 1)
        if len(body.arguments) > _MAX_ARGUMENTS and (with_siblings or self._split(node)):
            del graph, outputs, body
            self._compute(node, with_siblings=False)
            return
        loops.for_each(self.cache, body, queue_of_scope(self.context, node.scope))
        self._note_evaluation(graph)
        for root, output in zip(roots, outputs, strict=True):
            root.become_stored(output.buffer)
            pending.pop(root, None)
            if root.is_operand:
                self._watch(root)

    def _note_evaluation(self, graph: Graph) -> None:
        """Also forget the loops that `graph` ends, so that their next runs are cut alike."""
        members = 0
        for operation in graph.operations:
            operation.evaluations += 1
            members |= operation.members
        for shape, (_, since) in self._loops.copy().items():
            if members >> since % _MEMBER_BITS & 1:
                self._loops.pop(shape, None)

    def _add_siblings(self, graph: Graph, node: Node) -> list[Node]:
        """Add the pending nodes that share work with `node`, such as a function's other results."""
        known, members = len(graph.operations), node.members
        for other in list(self.pending)[-_MAX_SIBLINGS:]:
            if other.members & members and other.shape == node.shape and other.scope is node.scope:
                new = (other.members & ~members).bit_count()
                if len(graph.inputs) + 2 * new < _MAX_ARGUMENTS // 2:
                    graph.add(other)
                    members |= other.members
        return [n for n in graph.operations[known:] if n in self.pending and n.shape == node.shape]

    def _split(self, node: Node) -> bool:
        """Compute about half of an expression that needs too many arguments, if it has parts."""
        *parts, _ = graph_of(node).operations
        if parts:
            self.compute(parts[len(parts) // 2])
        return bool(parts)

    def _graph_for(self, root: Node, is_stored: bool) -> Graph:
        """The graph of `root`, after storing what it would otherwise compute yet again.

        A cheap value that an array still stands for may be computed a few times. If none does, a
        loop is extending the expression, and each turn would need a new kernel.
        """
        while True:
            graph = graph_of(root)
            if not any(map(_evaluations, graph.operations)):
                return graph
            tops = [
                root,
                *(arg for node in graph.operations if not node.evaluations for arg in node.args),
            ]
            for node in tops:
                if node.args and node.evaluations and not (is_stored and node.shape == root.shape):
                    if node not in self.pending:
                        self.compute([n for n in graph.operations if n.shape == node.shape][-1])
                        break
                    if node.cost >= COSTLY or node.evaluations > 2:
                        self.compute(node)
                        break
            else:
                return graph

    def consume(
        self,
        node: Node,
        outputs: Sequence[Node],
        shape: Shape,
        axes: Shape | None,
        launch: Callable[[KernelCache, ExpressionBody, QueueState | None], None],
        queue: QueueState | None = None,
    ) -> None:
        """Call `launch` with the body of a kernel that uses `node` without storing it."""
        with self.lock:
            while True:
                graph = self._graph_for(node, is_stored=False)
                body = ExpressionBody(graph, [node], outputs, shape, axes, self.cache.group == 1)
                if len(body.arguments) <= _MAX_ARGUMENTS or not self._split(node):
                    break
            self._note_evaluation(graph)
            launch(self.cache, body, queue)
        self.wait_for_host_memory((*graph.inputs, *outputs), queue)

    def run(self, statement: Node, in_order: bool = False) -> None:
        """Compute a node for what it writes through a pointer. Only a CPU can work `in_order`."""
        shape = statement.shape
        if in_order:
            self.consume(statement, (), shape, tuple(range(len(shape))), loops.for_each_in_order)
        else:
            self.consume(statement, (), shape, None, loops.for_each)

    @property
    def queue(self) -> QueueState:
        return choose_queue(self.context, None)

    def assign(self, target: Node, value: Node, queue: QueueState | None = None) -> None:
        """Write `value`, broadcast and cast, to stored memory, as if it had been computed first."""
        hazards, place = state_of(target.buffer).hazards, _place(target)
        if value.buffer is target.buffer and _place(value) == place:
            return  # Python ends `x[key] += y` by assigning the updated view to itself
        with self.lock:
            if hazards.before_write is not None:
                self.before_write(hazards, but_for=value)
            reads = _inputs_in(hazards, value)
            is_apart = all(
                _place(read) == place or not _may_overlap(read, target) for read in reads
            )
            is_pending = value in self.pending
            is_alike = (value.shape, value.dtype) == (target.shape, target.dtype)
            if not is_apart or (reads and is_pending and not is_alike):
                value = self.compute(value if value.args else copy_of(value))
            cast = copy_of(value, target.dtype)
            self.consume(cast, [target], target.shape, None, loops.for_each, queue)
            if reads and value in self.pending:
                # Its operands have changed, but the target now equals it.
                value.op, value.args = typed(COPY, value.dtype, value.dtype), (target,)
                value.size, value.cost, value.evaluations = 1, 0, 0
                self._watch(target)


def _new_site_bit(site: int) -> int:
    if len(_site_bits) >= 16 * _SITE_BITS:
        _site_bits.clear()
    return _site_bits.setdefault(site, 1 << len(_site_bits) % _SITE_BITS)
