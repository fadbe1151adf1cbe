"""The state behind a context, and behind each object in one."""

import collections
import functools
import gc
import operator
import time
from collections.abc import Callable
from typing import Any, Protocol

from clcommons.checks import expect
from clcommons.devices.device import Device
from clcommons.devices.image_format import ImageFormat, supported_formats
from clcommons.devices.quirks import combined_quirks
from clcommons.enums import MemObjectType
from clcommons.errors import OutOfMemoryError, ReleasedError, UnsupportedError
from clcommons.execution.pageable_transfers import PageableTransfers
from clcommons.execution.pending_releases import PendingReleases
from clcommons.execution.pool import Pool
from clcommons.objects import workers
from clcommons.objects.handle import new_lender, state_of
from clcommons.objects.query import UINT, Version, version_of
from clcommons.objects.releasing import exclusively, run_postponed
from clcommons.objects.resource import KNOWN, Resource, each
from clcommons.ranges import Reservations
from clcommons.raw import core, lib
from clcommons.raw.calls import CData, CFunction, address_of, call

GIB = 1 << 30
_LONGEST_WAIT_FOR_EVENTS = 1.0  # seconds


class QueueLike(Protocol):
    """What a context and an event need to know of a queue."""

    @property
    def is_busy(self) -> bool: ...
    def flush(self) -> None: ...
    def forget_order(self) -> None: ...
    def when_done(self, action: Callable[[], object]) -> None: ...


class ContextState(Resource):
    """A context. `devices` maps each device's handle to the root device whose limits it has."""

    __slots__ = ("__dict__", "busy_queues", "spin_seconds")
    retain_call = lib.clRetainContext
    release_call = lib.clReleaseContext

    def __init__(self, handle: CData, devices: dict[CData, Device]) -> None:
        super().__init__(handle, None)
        roots = list(devices.values())
        self.devices = devices
        self.sub_devices: list[Resource] = []  # held, since no driver keeps them for a context
        self.platform = roots[0].platform
        self.version = version_of(self.platform)
        self.quirks = combined_quirks(roots)
        is_discrete = self.quirks.is_discrete
        self.alignment = max(root.mem_base_addr_align for root in roots) // 8
        self.max_allocation = min(root.max_mem_alloc_size for root in roots)
        # A GPU's callback comes late, and a CPU device needs the core that spinning would take.
        self.spin_seconds = 0.01 if is_discrete else 200e-6

        # Rusticl reports no memory at all where it cannot read how much the host has.
        self.memory = memory = max(min(root.global_mem_size for root in roots), self.max_allocation)
        self.pool = Pool(min(memory // 8, 4 * GIB if is_discrete else GIB))
        self.has_exact_sizes = self.quirks.checks_accesses  # a larger block would hide an overrun
        self.pinned_pool = Pool(GIB // 2)
        self.released_limit = min(memory // 4, 8 * GIB if is_discrete else GIB // 2)
        self.released: set[Any] = set()  # blocks that have left the pool with work pending
        self.pending_releases = PendingReleases(self.lock, self.queues_at_work)
        self.pageable_transfers = PageableTransfers(self.lock, self.queues_at_work)
        self.bytes_since_check = self.staged_bytes = 0
        self.bounce_buffers: list[Any] = []  # those that no read is using
        self.bounce_buffer_count = 0
        self.shared_arrays: Reservations[Any] = Reservations()  # by their addresses

        self.queues: set[Any] = set()
        self.busy_queues: set[QueueLike] = set()  # some may have become idle since
        self.default_queue: Any = None
        self.awaited_user_events: set[Any] = set()
        self.host_steps: dict[Any, Any] = {}  # the event of each, and the event that it follows
        self.ready_commands: collections.deque[Any] = collections.deque()
        self.is_advancing = False

        self.kept_objects: dict[object, Any] = {}
        self.lender = new_lender()  # of the views that work for as long as the context lasts
        self.cache: dict[Any, Any] = {}
        self.is_shared = False  # with another library, whose commands cannot wait for the host
        self.closed = False
        self.array_device: Any = None  # set by the first array
        # Arrays replace this. It submits the work that they have put off for a queue, or for all.
        self.submit_expressions: Callable[[Any], object] = lambda queue: None

    def device_handle(self, device: Device | None) -> CData:
        """The handle of `device`, which must be one of the context's, or of its first."""
        if device is None:
            return next(iter(self.devices))
        handle = state_of(expect(device, Device, "device")).handle
        if handle not in self.devices:
            raise ValueError(f"device: {device!r} is not in the context")
        return handle

    def require(self, version: Version, feature: str) -> None:
        """Refuse what the platform's dispatch table is too short for."""
        if self.version < version:
            raise UnsupportedError(
                f"{feature} needs OpenCL {version[0]}.{version[1]}, and the platform is "
                f"{self.platform.version.strip()}"
            )

    def image_formats(self, access: int, kind: MemObjectType) -> tuple[ImageFormat, ...]:
        """Kept, because listing them takes many times as long as making an image."""
        if (key := (ImageFormat, access, kind)) not in self.cache:
            self.cache[key] = tuple(supported_formats(self.handle, access, kind))
        formats: tuple[ImageFormat, ...] = self.cache[key]
        return formats

    def keep[T](self, key: object, make: Callable[[], T]) -> T:
        """The resource that lasts as long as the context under `key`, made at the first call."""
        with self.lock:
            if self.closed:
                raise ReleasedError("the Context has been released")
            if key not in self.kept_objects:
                self.kept_objects[key] = make()
                self.kept_objects[key].kept = True
            kept: T = self.kept_objects[key]
            return kept

    def is_busy(self) -> bool:
        """Whether a command may still be running. Each idle queue is looked at only once."""
        while self.busy_queues:
            if (queue := self.busy_queues.pop()).is_busy:
                self.busy_queues.add(queue)
                return True
        return False

    def queues_at_work(self) -> list[Any]:
        self.busy_queues = {queue for queue in self.busy_queues if queue.is_busy}
        return list(self.busy_queues)

    def hold_until_idle(self, resource: Resource) -> None:
        """Hold `resource` until the work that is on the devices now has ended."""
        for queue in self.queues_at_work():
            resource.hold()
            queue.when_done(resource.drop)

    def give_back(self, function: CFunction, *arguments: object) -> None:
        with self.lock:
            if self.quirks.is_discrete and (self.pending_releases.calls or self.is_busy()):
                self.pending_releases.add(function, arguments)
            else:
                call(function, *arguments)

    def with_room[T](self, action: Callable[..., T], *arguments: object) -> T:
        """Call `action`, and once more after making room if memory has run out."""
        try:
            return action(*arguments)
        except OutOfMemoryError:
            self.make_room()
        return action(*arguments)

    def make_room(self) -> None:
        gc.collect()
        run_postponed(self.lock)
        self._free_unused()
        for other in all_contexts():
            if other is not self:
                exclusively(other.lock, other._free_unused, False)

    def _free_unused(self) -> None:
        try:
            self.trim()
        finally:
            self.pending_releases.run()

    def trim(self) -> None:
        each(Pool.trim, [self.pool, self.pinned_pool])

    def retire(self) -> None:
        self.hold_until_idle(self)
        if not self.holds and not self.closed:
            self.closed = True
            self.lender.release()
            self.cache.clear()
            others = [kept for kept in self.kept_objects.values() if kept not in self.queues]
            self.kept_objects.clear()
            try:
                self._free_unused()
            finally:
                each(operator.methodcaller("destroy"), [self, *self.queues, *others])

    def destroy(self) -> None:
        if not self.sub_devices:
            super().destroy()
            return
        self.forget()  # the rest may wait, and must follow the releases that are already posted
        workers.slow_releases.post(functools.partial(workers.run_or_warn, self._release_last))

    def _release_last(self) -> None:
        """Release the context, and then its sub-devices, which must outlive all of its events."""
        release = functools.partial(call, self.release_call, self.handle)
        each(operator.call, [self._drop_sub_devices, release, self._wait_for_late_events])

    def _wait_for_late_events(self) -> None:
        """PoCL's threads release an event some time after its command has ended.

        Each event has a reference to the context, so its count tells when they are done. If another
        library holds the context too, the count stays higher, and only the deadline ends the wait.
        """
        deadline = time.monotonic() + _LONGEST_WAIT_FOR_EVENTS
        while self.quirks.releases_events_late and time.monotonic() < deadline:
            if UINT.ask(lib.clGetContextInfo, self.handle, lib.CL_CONTEXT_REFERENCE_COUNT) == 1:
                break
            time.sleep(0.001)

    def _drop_sub_devices(self) -> None:
        for device in self.sub_devices:
            with device.lock:
                device.drop()


def all_contexts() -> list[ContextState]:
    return [resource for resource in KNOWN.copy().values() if isinstance(resource, ContextState)]


class ContextResource(Resource):
    """A resource of a context.

    Attributes:
        address: The handle as an integer, which C reads more quickly.
        checked: Only of what kernels take: what the driver is given for it, by the layout of the
            view and the type of the parameter, once a launch has checked it.
    """

    __slots__ = ("address", "checked", "context")
    checked: dict[object, dict[str, object]]

    def __init__(
        self, handle: CData, context: ContextState, parent: Resource | None = None
    ) -> None:
        super().__init__(handle, parent or context)
        self.context = context
        self.address = address_of(handle)

    def give_back(self, function: CFunction, *arguments: object) -> None:
        self.context.give_back(function, *arguments)

    def destroy(self) -> None:
        super().destroy()
        if (pending := self.context.pending_releases).calls:
            pending.nbytes += getattr(self, "capacity", 0)


core.register(ContextState=ContextState, ContextResource=ContextResource)
