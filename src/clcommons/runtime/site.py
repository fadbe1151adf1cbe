"""The state behind a context."""

import functools
import gc
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from clcommons.checks import kind_of
from clcommons.enums import DeviceType
from clcommons.errors import OutOfMemoryError, ReleasedError
from clcommons.raw import lib
from clcommons.raw.calls import CData, CFunction, call
from clcommons.runtime import scopes, workers
from clcommons.runtime.interrupts import uninterrupted
from clcommons.runtime.lane import Lane, make_queue
from clcommons.runtime.platform import INTEL_CPU, POCL
from clcommons.runtime.pool import Pool
from clcommons.runtime.releasing import exclusively, run_postponed
from clcommons.runtime.resource import KNOWN, Resource, each

if TYPE_CHECKING:
    from clcommons.runtime.device import Device
    from clcommons.runtime.queue import Queue

GIB = 1 << 30


def is_discrete(device: "Device") -> bool:
    """Whether transfers cross a link, so that pinned memory pays."""
    return not device.host_unified_memory and DeviceType.CPU not in device.type


class Lender:
    """Stands as the owner of wrappers that are good for as long as their context lasts."""

    _owner = None
    _released = False


class Site(Resource):
    """A context. `devices` maps each device's handle to the root device whose limits it has."""

    retain_call = lib.clRetainContext
    release_call = lib.clReleaseContext

    def __init__(self, handle: CData, devices: "dict[CData, Device]") -> None:
        super().__init__(handle, None)
        roots = list(devices.values())
        self.devices = devices
        self.units: list[Resource] = []  # held, as no driver keeps a context's sub-devices for it
        self.platform = roots[0].platform
        self.version = self.platform._version()
        self.discrete = any(map(is_discrete, roots))
        self.unified = all(root.host_unified_memory for root in roots) and not self.discrete
        # These drivers' CPU devices work in the very memory that they are given.
        self.coherent = (
            self.unified
            and all(DeviceType.CPU in root.type for root in roots)
            and self.platform.name in (POCL, INTEL_CPU)
        )
        self.alignment = max(root.mem_base_addr_align for root in roots) // 8
        self.max_allocation = min(root.max_mem_alloc_size for root in roots)
        # A GPU's callback comes late, and a CPU device needs the core that spinning would take.
        self.spin_seconds = 0.01 if self.discrete else 200e-6
        memory = min(root.global_mem_size for root in roots)
        self.pool = Pool(min(memory // 8, 4 * GIB if self.discrete else GIB))
        self.pinned_pool = Pool(GIB // 2)
        self.staged_bytes = 0
        self.lanes: list[Lane] = []
        self.kept_objects: dict[object, Any] = {}
        self.sharers: list[Any] = []  # the buffers over users' arrays
        self.lender = Lender()
        self.cache: dict[Any, Any] = {}
        self.default: Lane | None = None
        self.is_shared = False  # with another library, whose commands cannot wait for the host
        self.closed = self._advancing = False

    def lane(self, queue: "Queue | None") -> Lane:
        """Where a verb goes: to `queue`, or the scope's queue if it is ours, or our default."""
        if queue is None:
            scope = scopes.current()
            if scope.site is not self or (queue := scope.queue) is None:
                return self.default or self.default_lane()
        try:
            lane = queue._resource
            if type(lane) is Lane and lane.site is self and not queue._released:
                return lane if queue._owner is None else queue._live()
        except AttributeError:
            lane = None
        if type(lane) is not Lane:
            raise TypeError(f"queue must be a Queue, not {kind_of(queue)}")
        return queue._within(self, "queue")

    def default_lane(self) -> Lane:
        with self.lock:
            self.default = self.default or self.own_lane("default")
            return self.default

    def own_lane(self, purpose: object, device: CData = None) -> Lane:
        """An in-order lane that lasts as long as the context."""
        device = device or next(iter(self.devices))
        return self.keep(
            (purpose, device), lambda: Lane(make_queue(self, device, 0), self, device, 0)
        )

    def keep[T](self, key: object, make: Callable[[], T]) -> T:
        """The resource that is kept under `key`, made at the first call."""
        with self.lock:
            if self.closed:
                raise ReleasedError("the Context has been released")
            if key not in self.kept_objects:
                self.kept_objects[key] = make()
                self.kept_objects[key].kept = True
            kept: T = self.kept_objects[key]
            return kept

    @uninterrupted
    def advance(self) -> None:
        """Move every backlog as far as it will go."""
        if self._advancing:
            return
        self._advancing = True
        self.hold()
        try:
            while any([lane.backlog.advance() for lane in self._stalled()]):  # noqa: C419
                pass
        finally:
            self._advancing = False
            self.drop()

    def _stalled(self) -> list[Lane]:
        return [lane for lane in self.lanes if lane.backlog.commands]

    def outlast(self, resource: Resource) -> None:
        """Hold `resource` until the work that is on the devices now has ended."""
        for lane in self.lanes.copy():
            if lane.busy:
                resource.hold()
                lane.linger(then=resource.drop)

    def give_back(self, function: CFunction, *arguments: object) -> None:
        # NVIDIA's driver waits for the device in a release, and Ctrl-C cannot end that wait.
        if self.discrete and (workers.reaper.unfinished or any(lane.busy for lane in self.lanes)):
            workers.reaper.post(functools.partial(workers.run_or_warn, call, function, *arguments))
        else:
            call(function, *arguments)

    def allocate[T](self, make: Callable[[], T]) -> T:
        """Call `make`, and once more after making room if memory has run out."""
        try:
            return make()
        except OutOfMemoryError:
            self.make_room()
        return make()

    def make_room(self) -> None:
        gc.collect()
        run_postponed(self.lock)
        self.trim()
        for site in sites():
            if site is not self:
                exclusively(site.lock, site.trim, False)
        workers.reaper.drain()

    def trim(self) -> None:
        each(Pool.trim, [self.pool, self.pinned_pool])

    def retire(self) -> None:
        self.outlast(self)
        if not self.holds and not self.closed:
            self.closed = self.lender._released = True
            self.cache.clear()
            parts = [self, *self.lanes, *self._kept_apart_from_lanes()]
            self.kept_objects.clear()
            try:
                self.trim()
            finally:
                each(operator.methodcaller("destroy"), parts)

    def destroy(self) -> None:
        try:
            super().destroy()
        finally:
            for unit in self.units:
                with unit.lock:
                    unit.drop()

    def _kept_apart_from_lanes(self) -> list[Resource]:
        return [kept for kept in self.kept_objects.values() if not isinstance(kept, Lane)]


def sites() -> list[Site]:
    return [resource for resource in KNOWN.copy().values() if isinstance(resource, Site)]


class Resident(Resource):
    """A resource of a context, other than a queue or an event."""

    __slots__ = ("site",)

    def __init__(self, handle: CData, site: Site, parent: Resource | None = None) -> None:
        super().__init__(handle, parent or site)
        self.site = site

    def give_back(self, function: CFunction, *arguments: object) -> None:
        self.site.give_back(function, *arguments)
