"""Command queues."""

from collections.abc import Iterable
from typing import Any, Self, cast

from clcommons.checks import kind_of, to_size
from clcommons.enums import CommandType, QueueProperties
from clcommons.errors import UnsupportedError
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData, call
from clcommons.runtime.context import Context, chosen_context, device_in, require
from clcommons.runtime.device import Device
from clcommons.runtime.event import Event, WaitFor, event_list
from clcommons.runtime.handle import wrapper_of
from clcommons.runtime.inhabitant import Inhabitant
from clcommons.runtime.lane import BARRIER, EVENT, MARKER, Lane, Step, make_queue
from clcommons.runtime.ordering import FENCES, FOLLOWS, FREE
from clcommons.runtime.query import HANDLE, PROPERTIES, UINT, Query, enum_of
from clcommons.runtime.resource import KNOWN, each
from clcommons.runtime.site import Site

_OPTIONS = {
    "profiling": QueueProperties.PROFILING_ENABLE,
    "out_of_order": QueueProperties.OUT_OF_ORDER_EXEC_MODE_ENABLE,
    "on_device": QueueProperties.ON_DEVICE,
    "on_device_default": QueueProperties.ON_DEVICE_DEFAULT,
}


def _size_of(queue: "Queue") -> int:
    if not queue._resource.is_on_device:
        raise UnsupportedError("only an on-device queue has a size")
    return UINT.ask(queue._getter, queue._resource.handle, lib.CL_QUEUE_SIZE)


class Queue(Inhabitant[Lane]):
    """A stream of commands for one device. Releasing it does not wait: its commands still run.

    Args:
        context: Its context, or `None` for the current one.
        device: One of the context's devices. The default is the first.
        profiling: Time each command, for `event.profile`.
        out_of_order: Let `enqueue` verbs overtake each other. Plain verbs keep their order.
        on_device: Make a queue for kernels to enqueue to, as a `queue_t` argument.
        on_device_default: The same, and make it the one that `get_default_queue()` gives them.
        size: The bytes of an on-device queue.
    """

    __slots__ = ()
    _c_type = "cl_command_queue"
    _state_type = Lane
    _prefix = "CL_QUEUE_"
    _getter = lib.clGetCommandQueueInfo

    context = Inhabitant._context_query()
    device: Query[Device] = Query(lambda q: cast(Device, Device._from_handle(q._resource.device)))
    properties = Query(enum_of(QueueProperties))
    reference_count = Query(UINT)
    size = Query(_size_of, (2, 0))
    device_default: "Query[Queue | None]" = Query(wrapper_of("cl_command_queue"), (2, 1))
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
        wanted = [flag for flag, wish in zip(_OPTIONS.values(), wishes, strict=True) if wish]
        properties = QueueProperties(sum(wanted))
        size = None if size is None else to_size(size, "size", 1)
        context = chosen_context(context)
        with context._resource.lock:
            site = context._live()
            target = device_in(site, device)
            _check_support(site, site.devices[target], properties, size)
            handle = make_queue(site, target, properties, size)
            if handle in KNOWN:  # a device has one default queue, however often it is asked for
                call(lib.clReleaseCommandQueue, handle)
            self._adopt(cast(Lane, KNOWN.get(handle)) or Lane(handle, site, target, properties))

    @classmethod
    def _foreign_state(cls, handle: CData, site: Site) -> Lane:
        device = ffi.cast("cl_device_id", HANDLE.ask(cls._getter, handle, lib.CL_QUEUE_DEVICE))
        properties = enum_of(QueueProperties).ask(cls._getter, handle, lib.CL_QUEUE_PROPERTIES)
        return Lane(handle, site, device, properties)

    @property
    def profiling(self) -> bool:
        """Whether commands are timed."""
        return _OPTIONS["profiling"] in self._live().properties

    @property
    def out_of_order(self) -> bool:
        """Whether `enqueue` verbs may overtake each other."""
        return not self._live().in_order

    def finish(self) -> None:
        """Wait for every command so far. Raise `Error` if a plain verb among them failed."""
        self._live().finish()

    def flush(self) -> None:
        """Send every command so far to the device, without waiting."""
        with self._resource.lock:
            lane = self._live()
            lane.admit(())
            lane.flush()

    def marker(self, wait_for: WaitFor = None) -> Event[None]:
        """An event that completes after `wait_for`, or without any after every command so far."""
        return self._synchronise(MARKER, FREE, CommandType.MARKER, wait_for)

    def barrier(self, wait_for: WaitFor = None) -> Event[None]:
        """Like `marker`, and later commands wait for it."""
        return self._synchronise(BARRIER, FENCES, CommandType.BARRIER, wait_for)

    def _synchronise(
        self, steps: list[Step], order: int, kind: CommandType, wait_for: WaitFor
    ) -> Event[None]:
        events = event_list(wait_for)
        with self._resource.lock:
            lane = self._live()
            order |= FREE if events else FOLLOWS
            return Event._of(lane.submit(steps, (), lane.admit(events), order, EVENT, (kind, 0)))

    def with_properties(self, **options: Any) -> Self:
        """Finish this queue, and make one like it but for `options`, as `Queue` takes them."""
        properties = self._live().properties
        if QueueProperties.ON_DEVICE not in properties:
            self.finish()
        current: dict[str, Any] = {name: flag in properties for name, flag in _OPTIONS.items()}
        with self.context as context, self.device as device:
            return type(self)(context, device, **(current | options))

    def make_device_default(self) -> None:
        """Make this on-device queue the one that `get_default_queue()` gives kernels."""
        with self._resource.lock:
            lane = self._live()
            if not lane.is_on_device:
                raise ValueError("only an on-device queue can be a device's default")
            require(lane.site, (2, 1), "replacing the default on-device queue")
            call(lib.clSetDefaultDeviceCommandQueue, lane.site.handle, lane.device, lane.handle)

    def _describe(self) -> str:
        lane = self._resource
        options = [name for name, flag in _OPTIONS.items() if flag in lane.properties]
        return ", ".join([f"on {lane.site.devices[lane.device].name.strip()!r}", *options])


def _check_support(site: Site, device: Device, wanted: QueueProperties, size: int | None) -> None:
    """Refuse what the device lacks. PoCL exits the process if asked for an on-device queue."""
    if QueueProperties.ON_DEVICE not in wanted:
        if size is not None:
            raise ValueError("size is for on-device queues; pass on_device=True with it")
        if wanted & ~device.queue_properties:
            raise UnsupportedError(f"{device.name} has no out-of-order queues")
        return
    require(site, (2, 0), "an on-device queue")
    if device._version() < (2, 0) or not device.max_on_device_queues:
        raise UnsupportedError(f"{device.name} has no on-device queues")
    if size is not None and size > device.queue_on_device_max_size:
        raise ValueError(
            f"size is {size}, and the limit is {device.queue_on_device_max_size} bytes"
        )


def wait(*subjects: Event[Any] | Queue | Iterable[Event[Any] | Queue]) -> None:
    """Wait for events and finish queues, of any contexts. Then raise the first failure, if any."""
    flat = [s for given in subjects for s in (given if isinstance(given, Iterable) else [given])]
    for subject in flat:
        if not isinstance(subject, Event | Queue):
            raise TypeError(f"wait takes events and queues, not {kind_of(subject)}")
    each(
        lambda subject: subject.finish() if isinstance(subject, Queue) else subject.wait(),
        flat[::-1],
    )
