"""`Context`, `Queue` and `Event`. They share a file because each can give the other two."""

import contextlib
import math
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import Any, Self, cast

from clcommons.checks import expect, kind_of, to_size
from clcommons.devices import discovery
from clcommons.devices.device import Device, root_of
from clcommons.devices.image_format import ImageFormat
from clcommons.devices.platform import Platform
from clcommons.enums import (
    CommandType,
    DeviceType,
    ExecutionStatus,
    MemFlags,
    MemObjectType,
    Named,
    QueueProperties,
    member,
)
from clcommons.errors import Error, UnsupportedError
from clcommons.execution.context_state import ContextResource, ContextState
from clcommons.execution.event_profile import EventProfile, profile_of
from clcommons.execution.event_state import DEPENDENCY_FAILED, EventState, PendingEvent
from clcommons.execution.hazards import Access
from clcommons.execution.memory_pool import MemoryPool
from clcommons.execution.modes import EVENT, FENCES, FOLLOWS
from clcommons.execution.notification import call_when_done, until_done
from clcommons.execution.queue_options import OPTIONS, check_support
from clcommons.execution.queue_state import QueueState, default_queue, make_queue
from clcommons.execution.submit import event_list, finish, submit
from clcommons.lifetime import with_release
from clcommons.objects import scopes
from clcommons.objects.handle import (
    CachedQuery,
    Handle,
    from_handle,
    held,
    lock_of,
    new_owner,
    new_view,
    state_of,
    wrapper_of,
)
from clcommons.objects.query import (
    HANDLE,
    POINTER_PROPERTIES,
    PROPERTIES,
    UINT,
    Decoder,
    Query,
    Version,
    enum_of,
    known,
)
from clcommons.objects.releasing import exclusively
from clcommons.objects.resource import KNOWN, each
from clcommons.raw import core, ffi, lib
from clcommons.raw.calls import NULL, CData, address_of, call, create

type WaitFor = Event[Any] | Iterable[Event[Any]] | None

_DEVICE_HANDLES: Decoder[list[CData]] = Decoder("cl_device_id", list, many=True)
_COMPLETE = ExecutionStatus.COMPLETE


def _hold_sub_devices(context: ContextState, devices: Iterable[Device]) -> None:
    for device in devices:
        with lock_of(device):
            if not (state := state_of(device)).kept:
                context.sub_devices.append(state)
                state.hold()


class Context(Handle[ContextState]):
    """One or more devices of one platform, which share memory and programs.

    The objects made in a context keep working after its release, for as long as they live.

    Args:
        devices: A device, or several.

    Raises:
        ValueError: There is no device, or they are of several platforms.

    Examples:
        >>> with cl.Context(cl.best_device()) as context, cl.wrap([1, 2], context=context) as x:
        ...     x.read()
        array([1, 2])
    """

    __slots__ = ("_queue",)
    _c_type = "cl_context"
    _state_type = ContextState
    _prefix = "CL_CONTEXT_"
    _getter = lib.clGetContextInfo
    _queue: "weakref.ref[Queue]"

    devices = Query(lambda self: tuple(from_handle(Device, h) for h in self._resource.devices))
    num_devices = CachedQuery(lambda self: len(self._resource.devices))
    properties = Query(POINTER_PROPERTIES)
    reference_count = Query(UINT)

    def __init__(self, devices: Device | Iterable[Device]) -> None:
        self._begin()
        given = devices if isinstance(devices, Iterable) else [devices]
        chosen = list(dict.fromkeys(expect(device, Device, "each device") for device in given))
        if not chosen:
            raise ValueError("a Context needs at least one device")
        platform = chosen[0].platform
        if any(device.platform != platform for device in chosen):
            raise ValueError(f"the devices of a Context must be of one platform, unlike {chosen}")
        with contextlib.ExitStack() as stack:
            handles = [stack.enter_context(held(device)).handle for device in chosen]
            context = ContextState(NULL, {handle: root_of(handle) for handle in handles})
            properties = [lib.CL_CONTEXT_PLATFORM, address_of(state_of(platform).handle), 0]
            context.handle = create(
                lib.clCreateContext, properties, len(handles), handles, NULL, NULL
            )
            _hold_sub_devices(context, chosen)
        self._adopt(context)
        KNOWN[context.handle] = context

    @classmethod
    def from_type(cls, type: Named[DeviceType], platform: Platform | None = None) -> Self:
        """A context over all devices of a type.

        Args:
            type: As for `devices`.
            platform: The default is that of the best such device.

        Raises:
            NoDeviceError: There is none.
        """
        return cls(discovery.devices(type, discovery.best_device(type, platform).platform))

    @classmethod
    def _import(cls, handle: CData) -> Handle[Any]:
        handles = _DEVICE_HANDLES.ask(lib.clGetContextInfo, handle, lib.CL_CONTEXT_DEVICES)
        context = ContextState(handle, {device: root_of(device) for device in handles})
        context.exported = True
        with context.lock:
            call(lib.clRetainContext, handle)
            if KNOWN.setdefault(handle, context) is context:
                with with_release([from_handle(Device, device) for device in handles]) as devices:
                    _hold_sub_devices(context, devices)
                return new_owner(cls, context)
        call(lib.clReleaseContext, handle)  # another thread came first
        return cls._from_handle(handle)

    @property
    def queue(self) -> "Queue":
        """The default queue, on the first device. It is lent, and goes with this context."""
        with self._resource.lock:
            context = self._live()
            queue = self._queue() if hasattr(self, "_queue") else None
            if queue is None or queue.released:
                queue = new_view(Queue, default_queue(context), self)
                self._queue = weakref.ref(queue)
            return queue

    @property
    def platform(self) -> Platform:
        """The platform of the devices."""
        return self._live().platform

    @property
    def pool(self) -> MemoryPool:
        """The memory kept from released buffers, with `statistics()` and `trim()`."""
        return MemoryPool(self)

    def image_formats(
        self, flags: Named[MemFlags] = "read_write", type: Named[MemObjectType] = "image2d"
    ) -> list[ImageFormat]:
        """The core formats that all the devices support for a kind of image.

        Args:
            flags: What kernels are to do with the image.
            type: `"image1d"`, `"image2d"`, `"image3d"`, `"image2d_array"` and so on.
        """
        access, kind = member(MemFlags, flags, "flags"), member(MemObjectType, type, "type")
        with self._resource.lock:
            context = self._live()
            has_images = all(device.image_support for device in context.devices.values())
            return list(context.image_formats(access, kind)) if has_images else []

    def release(self) -> None:
        """Give this wrapper's reference back, and with the last one the pool's idle memory."""
        is_last = self._owner is None and not self._released and self._resource.owners == 1
        super().release()
        if is_last:
            exclusively(self._resource.lock, self._resource.trim, True)

    def _version(self) -> Version:
        return self._resource.version

    def _describe(self) -> str:
        return "on " + ", ".join(repr(d.name.strip()) for d in self._resource.devices.values())


def chosen_context(context: Context | None) -> Context:
    """What a constructor's `context=` means."""
    if context is not None:
        return expect(context, Context, "context")
    current: Context | None = scopes.current().context
    if current is None:
        raise scopes.missing()
    return current


def context_query() -> Query[Context]:
    """Each class declares its own, since the name of the constant differs."""
    return Query(lambda subject: new_owner(Context, state_of(subject).context))


class ContextObject[R: ContextResource](Handle[R]):
    """An object that belongs to a context."""

    __slots__ = ()

    @property
    def context_cache(self) -> dict[Any, Any]:
        """A dict that lasts as long as this object's context, for libraries to keep things in.

        Keep plain values and what `Program.shared` lends. An owner here would never be released.
        """
        return self._live().context.cache

    def _version(self) -> Version:
        return self._resource.context.version

    def _access(self, writes: bool) -> Access | None:
        """What a command that has this as an operand uses, if it is memory. Raise if it may not."""
        return None

    @classmethod
    def _import(cls, handle: CData) -> Handle[Any]:
        query = cls._queries["context"]
        context = HANDLE.ask(query.getter, handle, query.number)
        with from_handle(Context, ffi.cast("cl_context", context)) as owner:
            return cls._take_in(handle, owner, lambda: cls._foreign_state(handle, state_of(owner)))

    @classmethod
    def _take_in(cls, handle: CData, parent: Handle[Any], make: Callable[[], R]) -> Handle[Any]:
        with lock_of(parent):
            resource = KNOWN.get(handle)
            if resource is None:
                call(cls._state_type.retain_call, handle)
                try:
                    resource = make()
                except BaseException:
                    call(cls._state_type.release_call, handle)
                    raise
                resource.export()
            return cls._wrap_resource(resource)

    @classmethod
    def _foreign_state(cls, handle: CData, context: ContextState) -> R:
        """The state for a handle from elsewhere, to which a reference has been taken."""
        raise NotImplementedError


class Queue(ContextObject[QueueState]):
    """A stream of commands for one device. Releasing it does not wait: its commands still run.

    Args:
        context: Its context, or `None` for the current one.
        device: One of the context's devices. The default is the first.
        profiling: Time each command, for `event.profile`.
        out_of_order: Let `enqueue` verbs overtake each other. Plain verbs keep their order.
        on_device: Make a queue for kernels to enqueue to, as a `queue_t` argument.
        on_device_default: The same, and make it the one that `get_default_queue()` gives them.
        size: The bytes of an on-device queue.

    Raises:
        UnsupportedError: The device has no such queue.

    Examples:
        >>> with cl.Queue() as queue, cl.Buffer(2, np.int32) as x:
        ...     x.fill(7, queue=queue)
        ...     x.read()  # on the current queue, after the fill
        array([7, 7], dtype=int32)
    """

    __slots__ = ()
    _c_type = "cl_command_queue"
    _state_type = QueueState
    _prefix = "CL_QUEUE_"
    _getter = lib.clGetCommandQueueInfo

    def _size(self) -> int:
        if not self._resource.is_on_device:
            raise UnsupportedError("only an on-device queue has a size")
        return UINT.ask(self._getter, self._resource.handle, lib.CL_QUEUE_SIZE)

    context = context_query()
    device: Query[Device] = Query(lambda self: from_handle(Device, self._resource.device))
    properties = Query(enum_of(QueueProperties))
    reference_count = Query(UINT)
    size = Query(_size, (2, 0))
    device_default: "Query[Queue | None]" = Query(wrapper_of(_c_type, lambda: Queue), (2, 1))
    properties_array = Query(PROPERTIES, (3, 0))

    def __init__(
        self,
        context: Context | None = None,
        device: Device | None = None,
        *,
        profiling: bool = False,
        out_of_order: bool = False,
        on_device: bool = False,
        on_device_default: bool = False,
        size: int | None = None,
    ) -> None:
        self._begin()
        on_device = on_device or on_device_default
        wishes = [profiling, out_of_order or on_device, on_device, on_device_default]
        wanted = [flag for flag, wish in zip(OPTIONS.values(), wishes, strict=True) if wish]
        properties = QueueProperties(sum(wanted))
        size = None if size is None else to_size(size, "size", 1)
        context = chosen_context(context)
        with lock_of(context):
            state = state_of(context)
            target = state.device_handle(device)
            check_support(state, state.devices[target], properties, size)
            handle = make_queue(state, target, properties, size)
            if handle in KNOWN:  # a device has one default queue, however often it is asked for
                call(lib.clReleaseCommandQueue, handle)
            self._adopt(KNOWN.get(handle) or QueueState(handle, state, target, properties))

    @classmethod
    def _foreign_state(cls, handle: CData, context: ContextState) -> QueueState:
        device = ffi.cast("cl_device_id", HANDLE.ask(cls._getter, handle, lib.CL_QUEUE_DEVICE))
        properties = enum_of(QueueProperties).ask(cls._getter, handle, lib.CL_QUEUE_PROPERTIES)
        return QueueState(handle, context, device, properties)

    @property
    def profiling(self) -> bool:
        """Whether commands are timed."""
        return OPTIONS["profiling"] in self._live().properties

    @property
    def out_of_order(self) -> bool:
        """Whether `enqueue` verbs may overtake each other."""
        return not self._live().in_order

    def finish(self) -> None:
        """Wait for every command so far.

        Raises:
            Error: A plain verb among them has failed, and nothing has raised that yet.
        """
        finish(self._live())

    def flush(self) -> None:
        """Send every command so far to the device, without waiting."""
        with self._resource.lock:
            self._live().check()
            self._resource.flush()

    def marker(self, wait_for: WaitFor = None) -> "Event[None]":
        """An event for a point in the queue.

        Args:
            wait_for: The events that it completes after. Without any, every command so far.
        """
        return self._synchronise(CommandType.MARKER, EVENT, wait_for)

    def barrier(self, wait_for: WaitFor = None) -> "Event[None]":
        """Like `marker`, and later commands wait for it.

        Args:
            wait_for: As for `marker`.
        """
        return self._synchronise(CommandType.BARRIER, EVENT | FENCES, wait_for)

    def _synchronise(self, kind: CommandType, mode: int, wait_for: WaitFor) -> "Event[None]":
        events = event_list(wait_for)
        self._live().context.submit_expressions(self._resource)
        mode |= 0 if events else FOLLOWS
        return cast("Event[None]", submit(kind, None, (), (), self._live(), events, mode))

    def with_properties(self, **options: Any) -> Self:
        """Finish this queue, and make another like it.

        Args:
            options: What is to differ, as `Queue` takes it.

        Returns:
            The new queue, which the caller owns.
        """
        properties = self._live().properties
        if QueueProperties.ON_DEVICE not in properties:
            self.finish()
        current: dict[str, Any] = {name: flag in properties for name, flag in OPTIONS.items()}
        with self.context as context, self.device as device:
            return type(self)(context, device, **(current | options))

    def make_device_default(self) -> None:
        """Make this on-device queue the one that `get_default_queue()` gives kernels."""
        with self._resource.lock:
            queue = self._live()
            if not queue.is_on_device:
                raise ValueError("only an on-device queue can be a device's default")
            context = queue.context
            context.require((2, 1), "replacing the default on-device queue")
            call(lib.clSetDefaultDeviceCommandQueue, context.handle, queue.device, queue.handle)

    def _describe(self) -> str:
        queue = self._resource
        options = [name for name, flag in OPTIONS.items() if flag in queue.properties]
        return ", ".join([f"on {queue.context.devices[queue.device].name.strip()!r}", *options])


class Event[T](ContextObject[EventState]):
    """The progress of one command, as an `enqueue` verb returns it. Dropping it never waits.

    Examples:
        >>> with cl.wrap([1, 2, 3]) as buffer, buffer.enqueue_read() as event:
        ...     event.result()
        array([1, 2, 3])
    """

    __slots__ = ("_result",)
    _result: Any
    _c_type = "cl_event"
    _state_type = EventState
    _prefix = "CL_EVENT_"
    _getter = lib.clGetEventInfo

    def _status(self) -> ExecutionStatus | int:
        if self._resource.outcome == 0:
            return _COMPLETE
        with self._resource.lock:
            self._live().flush()
            return known(ExecutionStatus, self._resource.poll())

    context = context_query()
    command_queue: Query[Queue | None] = Query(
        lambda self: self._resource.queue and new_owner(Queue, self._resource.queue)
    )
    command_type: Query[CommandType] = CachedQuery("_resource.kind")
    command_execution_status = CachedQuery(_status)
    reference_count = Query(UINT)

    def __init__(self) -> None:
        raise TypeError("an Event comes from an enqueue verb; make a UserEvent to set yourself")

    def _sibling(self) -> Self:
        sibling = self._blank()
        sibling._result = getattr(self, "_result", None)
        return sibling

    @classmethod
    def _wrap_resource(cls, resource: EventState) -> Handle[Any]:
        kind: type[Event[Any]] = UserEvent if resource.kind is CommandType.USER else Event
        return object.__new__(kind)._adopt(resource)

    @classmethod
    def _foreign_state(cls, handle: CData, context: ContextState) -> EventState:
        kind = enum_of(CommandType).ask(cls._getter, handle, lib.CL_EVENT_COMMAND_TYPE)
        if kind is CommandType.USER:
            return PendingEvent(context, None, kind, handle)
        queue = HANDLE.ask(cls._getter, handle, lib.CL_EVENT_COMMAND_QUEUE)
        if lib.clc_spin(address_of(handle), 0) > 0:  # the queue of a finished command may be gone
            lib.clFlush(ffi.cast("cl_command_queue", queue))
        return EventState(handle, context, None, kind)

    @property
    def status(self) -> ExecutionStatus | int:
        """How far the command has come. A negative number is the code of its failure."""
        return self.command_execution_status

    @property
    def profile(self) -> EventProfile:
        """The command's times, after waiting for it. Its queue must have `profiling=True`."""
        self.wait()
        with self._resource.lock:
            event = self._live()
            profile = profile_of(event.issued if isinstance(event, PendingEvent) else event)
        if "end" not in profile.info() or (event.queue and not event.queue.has_timers):
            raise UnsupportedError(
                "this event has no times: it must be a command's, on a queue with profiling=True",
                lib.CL_PROFILING_INFO_NOT_AVAILABLE,
                "clGetEventProfilingInfo",
            )
        return profile

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the command to end.

        Args:
            timeout: The most seconds to wait.

        Raises:
            Error: The command, or one that it depends on, has failed.
            TimeoutError: The time has passed. The command goes on.
        """
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be 0 or more seconds, not {timeout}")
        with self._resource.lock:
            self._live().hold()
        self._resource.wait_and_drop(math.inf if timeout is None else float(timeout))

    def result(self, timeout: float | None = None) -> T:
        """`wait`, and return what the plain verb would have: a read's array, or else `None`.

        Args:
            timeout: As for `wait`.
        """
        self.wait(timeout)
        return cast(T, getattr(self, "_result", None))

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Have a function called when the command has ended, well or badly.

        All callbacks run on one thread of the library's. For an event that has already ended, it
        runs at once in the caller's.

        Args:
            callback: It is given the event.
        """
        if not callable(callback):
            raise TypeError(f"callback must be callable, not {type(callback).__name__}")
        call_when_done(self, self._sibling(), callback)

    def __await__(self) -> Generator[Any, None, T]:
        yield from until_done(self)
        return self.result()

    def _describe(self) -> str:
        status, kind = self.status, self._resource.kind
        state = status.name.lower() if isinstance(status, ExecutionStatus) else f"failed ({status})"
        return f"{getattr(kind, 'name', str(kind)).lower()}, {state}"


class UserEvent(Event[None]):
    """An event that the host sets. Commands that wait for it fail if it fails or is released unset.

    Args:
        context: The default is the current one.

    Examples:
        >>> with cl.UserEvent() as gate, cl.Buffer(2, np.int32) as buffer:
        ...     buffer.fill(7, wait_for=gate)
        ...     gate.complete()
        ...     buffer.read()
        array([7, 7], dtype=int32)
    """

    __slots__ = ()

    def __init__(self, context: Context | None = None) -> None:
        self._begin()
        context = chosen_context(context)
        with lock_of(context):
            self._adopt(PendingEvent(state_of(context), None, CommandType.USER))

    def complete(self) -> None:
        """Let the commands that wait for this event run.

        Raises:
            Error: It has already been set.
        """
        self._resolve(lib.CL_COMPLETE)

    def fail(self, code: int = DEPENDENCY_FAILED) -> None:
        """Fail this event, and with it the commands that wait for it.

        Args:
            code: The negative number that becomes its status.

        Raises:
            Error: It has already been set.
        """
        if not isinstance(code, int) or not -(2**31) <= code < 0:
            raise ValueError(f"code must be a negative 32-bit integer, not {code!r}")
        self._resolve(int(code))

    def _resolve(self, status: int) -> None:
        with self._resource.lock:
            pending = self._live()
            assert isinstance(pending, PendingEvent)
            if pending.poll() <= 0:
                raise Error(
                    "this UserEvent has already been set",
                    lib.CL_INVALID_OPERATION,
                    "clSetUserEventStatus",
                )
            pending.resolve(status)


core.register(Queue=Queue, Event=Event)


def event_with_result(state: EventState, result: object) -> Event[Any]:
    """The wrapper for a held event. It takes over that hold."""
    with state.lock:
        try:
            event: Event[Any] = new_owner(Event, state)
        finally:
            state.drop()
    event._result = result
    return event


def wait(*subjects: Event[Any] | Queue | Iterable[Event[Any] | Queue]) -> None:
    """Wait for events and finish queues, of any contexts.

    Args:
        subjects: Events, queues, and lists of them.

    Raises:
        Error: The first failure, once all have been waited for.
    """
    flat = [s for given in subjects for s in (given if isinstance(given, Iterable) else [given])]
    for subject in flat:
        if not isinstance(subject, (Event, Queue)):
            raise TypeError(f"wait takes events and queues, not {kind_of(subject)}")
    each(
        lambda subject: subject.finish() if isinstance(subject, Queue) else subject.wait(),
        flat[::-1],
    )
