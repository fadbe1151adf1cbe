"""PyOpenCL's objects and ours, both ways and without a copy. `cl.wrap` is the way here.

Each side takes a reference of its own, so either may go first. An array's queue and our commands on
its memory keep their order, whichever queue ours go to.
"""

from typing import Any

from clcommons.errors import UnsupportedError
from clcommons.lifetime import let_release, with_release
from clcommons.memory.base import Memory
from clcommons.memory.buffer import Buffer
from clcommons.memory.layout import Layout, dense_layout
from clcommons.memory.svm import SVM
from clcommons.programs.build import building
from clcommons.programs.kernel import Kernel
from clcommons.programs.program import Program
from clcommons.runtime.context import Context
from clcommons.runtime.event import Event
from clcommons.runtime.handle import KINDS, Handle
from clcommons.runtime.inhabitant import Inhabitant
from clcommons.runtime.lane import EVENT, MARKER, MARKER_LABEL, Lane, refuse_gates
from clcommons.runtime.ordering import PLAIN
from clcommons.runtime.queue import Queue, wait

__all__ = ["to_pyopencl"]

_THEIR_CLASSES = {
    "cl_platform_id": "Platform",
    "cl_device_id": "Device",
    "cl_context": "Context",
    "cl_command_queue": "CommandQueue",
    "cl_event": "Event",
    "cl_mem": "MemoryObjectHolder",
    "cl_sampler": "Sampler",
    "cl_program": "Program",
    "cl_kernel": "Kernel",
}


def _share(queue: Queue) -> Lane:
    """Note that PyOpenCL may enqueue here, once it can overtake nothing that the host holds."""
    with queue._resource.lock:
        lane = queue._live()
        stalled = [other for other in lane.site.lanes if other is lane or not lane.site.is_shared]
        stalled = [other for other in stalled if other.backlog.commands]
        refuse_gates([], *stalled)
        ends = [Event._of(other.mark()) for other in stalled]
        lane.is_shared = lane.site.is_shared = True
    with with_release(ends):
        wait(ends)
    return lane


def _turn_of(memory: Any, queue: Queue | None) -> Event[None]:
    """An event, on the queue that a verb would take, after all our uses of `memory`."""
    lane = memory._live().site.lane(queue)
    with lane.lock:
        accesses = [memory._access(not memory._resource.frozen)]
        return Event._of(lane.submit(MARKER, accesses, lane.admit(()), PLAIN, EVENT, MARKER_LABEL))


def _host(memory: Any, queue: Queue | None) -> None:
    """Keep `memory` in order with PyOpenCL's `queue`, or without one with each that we know."""
    lane = queue and _share(queue)
    with memory._resource.lock:
        storage = memory._live()
        guests = [lane] if lane else [lane for lane in storage.site.lanes if lane.is_shared]
        if not guests:
            raise ValueError(
                "PyOpenCL's memory comes without a queue, so our commands could overtake its own. "
                "Wrap the queue first and keep it, as in cl.set_default(cl.wrap(queue)), or wrap a "
                "pyopencl.array.Array that has one"
            )
        for guest in guests:
            storage.add_guest(guest)


def _theirs(kind: Any, ours: Handle[Any]) -> Any:
    if isinstance(ours, Queue):
        _share(ours)
    theirs = kind.from_int_ptr(ours.int_ptr)
    if isinstance(ours, Memory):
        theirs._kept_memory = ours._resource.keeper
    if isinstance(ours, Inhabitant) and not isinstance(ours, Event):
        # On Intel's driver an object does not keep its context's handle valid.
        with ours.info("context") as context:
            theirs._kept_context = to_pyopencl(context)
    return theirs


def to_pyopencl(ours: Handle[Any], *, queue: Queue | None = None) -> Any:
    """PyOpenCL's object for one of ours. A `Buffer` becomes a `pyopencl.array.Array`.

    Args:
        queue: The array's queue. The default is the one that a verb would take.
    """
    import pyopencl
    import pyopencl.array

    if not isinstance(ours, Handle):
        raise TypeError(f"to_pyopencl takes an object of clcommons, not {type(ours).__name__}")
    state = ours._live()
    if ours._c_type != "cl_mem":
        return _theirs(getattr(pyopencl, _THEIR_CLASSES[ours._c_type]), ours)
    if isinstance(ours, SVM) or state.mirror is not None or state.frozen:
        raise UnsupportedError("SVM and arrays shared by copy=False cannot go to PyOpenCL; copy it")
    with _turn_of(ours, queue) as turn, with_release(turn.command_queue) as ours_queue:
        assert ours_queue is not None
        _host(ours, ours_queue)
        if not isinstance(ours, Buffer):
            return _theirs(pyopencl.MemoryObject, ours)
        with state.lock:
            whole = Buffer._wrap_resource(ours._live())
        with whole:
            data = _theirs(pyopencl.MemoryObject, whole)
        layout = ours._layout
        return pyopencl.array.Array(
            to_pyopencl(ours_queue),
            layout.shape,
            layout.dtype,
            data=data,
            offset=layout.offset,
            strides=layout.strides,
            events=[to_pyopencl(turn)],
        )


def _layout_of(array: Any) -> Layout:
    packed, span = dense_layout(array.shape, array.dtype), array.dtype.itemsize
    if packed.dtype != array.dtype:
        raise ValueError("the array must be in the machine's byte order")
    strides = list(packed.strides)
    for axis in reversed(range(array.ndim)):
        if array.shape[axis] > 1:
            strides[axis] = array.strides[axis]
            if strides[axis] < span:
                fault = "reversed" if strides[axis] < 0 else "transposed"
                raise ValueError(f"the array must be in C order, or a slice of that; not {fault}")
            span += (array.shape[axis] - 1) * strides[axis]
    return Layout(packed.shape, packed.dtype, array.offset, tuple(strides))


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
        layout = _layout_of(array)
        whole: Buffer = own(_ours(array.base_data))
        buffer, site = whole._view(layout, lambda _: layout), whole._resource.site
        queue = array.queue and own(_ours(array.queue))
        _host(whole, queue)
        with site.lock:
            if queue is not None and site.default is None:
                site.default = site.keep("default", queue._live)
        with with_release([_ours(event) for event in array.events]) as events:
            if events:
                (queue or own(whole.context).queue).barrier(events).release()
        _turn_of(buffer, queue).release()
        whole._resource.usage.owe()
        return buffer.retain()


def _ours(theirs: Any) -> Any:
    import pyopencl

    for c_type, name in _THEIR_CLASSES.items():
        if isinstance(theirs, getattr(pyopencl, name)):
            ours = KINDS[c_type].from_int_ptr(theirs.int_ptr)
            # Its pool, or the array that it shares, goes by the Python object's life.
            is_pooled = c_type == "cl_mem" and not isinstance(theirs, pyopencl.MemoryObject)
            if is_pooled or getattr(theirs, "hostbuf", None) is not None:
                ours._resource.depend_on(theirs)
            return ours
    return None


def _describe(program: Program, text: object) -> None:
    """Learn the signatures of PyOpenCL's program, which it builds without them by default."""
    with program._held() as state:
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
            _share(ours)
        elif isinstance(ours, Memory):
            _host(ours, None)
        elif isinstance(ours, Program):
            # PyOpenCL's cache makes a program from a binary, and only its object has the text.
            _describe(ours, getattr(theirs, "_source", None))
        elif isinstance(ours, Kernel):
            with ours.program as program:
                _describe(program, None)
            ours._resource.parameters = ours._resource.parent.signatures[ours.name]
        return ours
