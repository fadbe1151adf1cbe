"""PyOpenCL's objects and ours, both ways and without a copy. `cl.wrap` is the way here.

Each side takes a reference of its own, so either may go first. An array's queue and our commands on
its memory keep their order, whichever queue ours go to.
"""

import math
from typing import Any

from clcommons.devices.device import Device
from clcommons.devices.platform import Platform
from clcommons.enums import CommandType
from clcommons.errors import UnsupportedError
from clcommons.execution.deferred import overtaken_error, wait_for_host_steps
from clcommons.execution.modes import EVENT, PLAIN
from clcommons.execution.queue_state import QueueState, choose_queue, default_queue
from clcommons.execution.submit import submit
from clcommons.execution.wrappers import Context, ContextObject, Event, Queue
from clcommons.lifetime import let_release, with_release
from clcommons.memory.base import Memory, check_usable, layout_of, view_of
from clcommons.memory.buffer import Buffer
from clcommons.memory.images.sampler import Sampler
from clcommons.memory.layout import strided_layout
from clcommons.memory.svm import SVM
from clcommons.objects.handle import (
    Handle,
    held,
    lock_of,
    new_owner,
    state_of,
)
from clcommons.programs.build import building
from clcommons.programs.launch.arguments import KernelArgument
from clcommons.programs.program import Kernel, Program

__all__ = ["to_pyopencl"]

_THEIR_CLASSES: dict[type[Handle[Any]], str] = {
    Platform: "Platform",
    Device: "Device",
    Context: "Context",
    Queue: "CommandQueue",
    Event: "Event",
    Memory: "MemoryObjectHolder",
    Sampler: "Sampler",
    Program: "Program",
    Kernel: "Kernel",
}
KINDS = {kind._c_type: kind for kind in _THEIR_CLASSES}


def _share(queue: QueueState) -> None:
    """Note that PyOpenCL may enqueue here, once it can overtake nothing that the host holds."""
    context = queue.context
    wait_for_host_steps(context, math.inf)
    with context.lock:
        # The first to be shared also waits for what could yet become a step of the host's.
        if queue.deferred or (not context.is_shared and any(q.deferred for q in context.queues)):
            raise overtaken_error()
        queue.is_shared = context.is_shared = True


def _turn_of(memory: Memory, queue: object) -> Event[None]:
    """An event on `queue`, after all our uses of `memory`."""
    writes, reads = ((), (memory,)) if state_of(memory).hazards.is_read_only else ((memory,), ())
    turn: Event[None] = submit(CommandType.MARKER, None, writes, reads, queue, (), PLAIN | EVENT)
    return turn


def _keep_in_order(memory: Memory, queue: QueueState | None) -> None:
    """Keep `memory` in order with PyOpenCL's `queue`, or without one with each that we know."""
    if queue is not None:
        _share(queue)
    with lock_of(memory):
        storage = state_of(memory)
        queues = [queue] if queue else [q for q in storage.context.queues if q.is_shared]
        if not queues:
            raise ValueError(
                "PyOpenCL's memory comes without a queue, so our commands could overtake its own. "
                "Wrap the queue first and keep it, as in cl.set_default(cl.wrap(queue)), or wrap a "
                "pyopencl.array.Array that has one"
            )
        if storage.hazards.deferred:
            raise overtaken_error()
        for foreign in queues:
            storage.add_foreign_queue(foreign)


def _theirs(kind: Any, ours: Handle[Any]) -> Any:
    if isinstance(ours, Queue):
        _share(state_of(ours))
    theirs = kind.from_int_ptr(ours.int_ptr)
    if isinstance(ours, Memory):
        theirs._kept_memory = state_of(ours).keeper
    if isinstance(ours, ContextObject) and not isinstance(ours, Event):
        # On Intel's driver an object does not keep its context's handle valid.
        with ours.info("context") as context:
            theirs._kept_context = to_pyopencl(context)
    return theirs


def to_pyopencl(ours: Any, *, queue: Queue | None = None) -> Any:
    """PyOpenCL's object for one of ours. A buffer or an array becomes a `pyopencl.array.Array`.

    Args:
        ours: Any object but SVM and a `copy=False` buffer that is read-only or copied.
        queue: The array's queue. The default is the one that a verb would take.

    Raises:
        UnsupportedError: It cannot be shared, or a command on it waits for a `UserEvent`.
    """
    import pyopencl
    import pyopencl.array

    if not isinstance(ours, Handle) and isinstance(ours, KernelArgument):
        with ours.wrap() as buffer:  # type: ignore[attr-defined]
            return to_pyopencl(buffer, queue=queue)
    if not isinstance(ours, Handle):
        raise TypeError(f"to_pyopencl takes an object of clcommons, not {type(ours).__name__}")
    state = state_of(ours)
    if not isinstance(ours, Memory):
        name = next(name for kind, name in _THEIR_CLASSES.items() if isinstance(ours, kind))
        return _theirs(getattr(pyopencl, name), ours)
    if isinstance(ours, SVM) or state.hazards.shadow is not None or state.hazards.is_read_only:
        raise UnsupportedError("SVM and arrays shared by copy=False cannot go to PyOpenCL; copy it")
    check_usable(state, True)
    chosen = choose_queue(state.context, queue)
    _keep_in_order(ours, chosen)
    with _turn_of(ours, chosen) as turn, with_release(turn.command_queue) as ours_queue:
        assert ours_queue is not None
        if not isinstance(ours, Buffer):
            return _theirs(pyopencl.MemoryObject, ours)
        with state.lock:
            whole = new_owner(Buffer, state_of(ours))
        with whole:
            data = _theirs(pyopencl.MemoryObject, whole)
        layout = layout_of(ours)
        return pyopencl.array.Array(
            to_pyopencl(ours_queue),
            layout.shape,
            layout.dtype,
            data=data,
            offset=layout.offset,
            strides=layout.strides,
            events=[to_pyopencl(turn)],
        )


def _from_array(array: Any) -> Buffer:
    import pyopencl

    with with_release() as own:
        if not array.size:
            return Buffer(
                array.shape, array.dtype, context=own(Context.from_int_ptr(array.context.int_ptr))
            )
        if not isinstance(array.base_data, pyopencl.MemoryObjectHolder):
            raise UnsupportedError(
                "only PyOpenCL arrays in buffers can be wrapped, not those in SVM"
            )
        layout = strided_layout(array.shape, array.dtype, array.offset, array.strides)
        whole: Buffer = own(_ours(array.base_data))
        buffer, queue = view_of(whole, layout), array.queue and own(_ours(array.queue))
        _keep_in_order(whole, queue and state_of(queue))
        if queue is not None:
            default_queue(state_of(whole).context, state_of(queue))
        with with_release([_ours(event) for event in array.events]) as events:
            if events:
                (queue or own(whole.context).queue).barrier(events).release()
        _turn_of(buffer, queue).release()
        state_of(whole).hazards.inherit()
        return buffer.retain()


def _ours(theirs: Any) -> Any:
    import pyopencl

    for kind, name in _THEIR_CLASSES.items():
        if isinstance(theirs, getattr(pyopencl, name)):
            ours = kind.from_int_ptr(theirs.int_ptr)
            # Its pool, or the array that it shares, goes by the Python object's life.
            is_pooled = kind is Memory and not isinstance(theirs, pyopencl.MemoryObject)
            if is_pooled or getattr(theirs, "hostbuf", None) is not None:
                state_of(ours).depend_on(theirs)
            return ours
    return None


def _describe(program: Program, text: object) -> None:
    """Learn the signatures of PyOpenCL's program, which it builds without them by default."""
    with held(program) as state:
        if state.recipe is None and not state.is_described:
            if state.source is None and isinstance(text, str):
                state.take_source(text)
            building.describe(state)


def from_pyopencl(theirs: Any) -> Any:
    """Our wrapper for an object of PyOpenCL's, or `None` for anything else."""
    import pyopencl.array

    if isinstance(theirs, pyopencl.array.Array):
        return _from_array(theirs)
    with let_release(_ours(theirs)) as ours:
        if isinstance(ours, Queue):
            _share(state_of(ours))
        elif isinstance(ours, Memory):
            _keep_in_order(ours, None)
        elif isinstance(ours, Program):
            # PyOpenCL's cache makes a program from a binary, and only its object has the text.
            _describe(ours, getattr(theirs, "_source", None))
        elif isinstance(ours, Kernel):
            with ours.program as program:
                _describe(program, None)
            state_of(ours).parameters = state_of(ours).parent.signatures[ours.name]
        return ours
