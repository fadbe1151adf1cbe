"""Contexts."""

import contextlib
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self, cast

from clcommons.checks import expect
from clcommons.enums import DeviceType, MemFlags, MemObjectType, Named, member
from clcommons.errors import UnsupportedError
from clcommons.lifetime import with_release
from clcommons.raw import lib
from clcommons.raw.calls import NULL, CData, address_of, call, create, listing
from clcommons.runtime import discovery, scopes
from clcommons.runtime.device import Device, root_of
from clcommons.runtime.handle import KINDS, Fact, Handle
from clcommons.runtime.image_format import ImageFormat
from clcommons.runtime.platform import Platform
from clcommons.runtime.pool import MemoryPool
from clcommons.runtime.query import (
    POINTER_PROPERTIES,
    UINT,
    Decoder,
    Query,
    Version,
)
from clcommons.runtime.releasing import exclusively
from clcommons.runtime.resource import KNOWN
from clcommons.runtime.site import Site

if TYPE_CHECKING:
    from clcommons.runtime.queue import Queue

_DEVICE_HANDLES: Decoder[list[CData]] = Decoder("cl_device_id", list, many=True)


def _devices_in(context: "Context") -> tuple[Device, ...]:
    return tuple(cast(Device, Device._from_handle(handle)) for handle in context._resource.devices)


def _hold_devices(site: Site, devices: Iterable[Handle[Any]]) -> None:
    for device in devices:
        with device._resource.lock:
            device._resource.hold()
            site.units.append(device._resource)


class Context(Handle[Site]):
    """One or more devices of one platform, which share memory and programs.

    The objects made in a context keep working after its release, for as long as they live.
    """

    __slots__ = ("_queue",)
    _c_type = "cl_context"
    _state_type = Site
    _prefix = "CL_CONTEXT_"
    _getter = lib.clGetContextInfo
    _queue: "weakref.ref[Queue]"

    devices = Query(_devices_in)
    num_devices = Fact(lambda context: len(context._resource.devices))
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
            handles = [stack.enter_context(device._held()).handle for device in chosen]
            site = Site(NULL, {handle: root_of(handle) for handle in handles})
            properties = [lib.CL_CONTEXT_PLATFORM, address_of(platform._resource.handle), 0]
            site.handle = create(lib.clCreateContext, properties, len(handles), handles, NULL, NULL)
            _hold_devices(site, chosen)
        self._adopt(site)
        KNOWN[site.handle] = site

    @classmethod
    def from_type(cls, type: Named[DeviceType], platform: Platform | None = None) -> Self:
        """A context over all devices of a type, on `platform` or on that of the best of them."""
        return cls(discovery.devices(type, discovery.best_device(type, platform).platform))

    @classmethod
    def _import(cls, handle: CData) -> Handle[Any]:
        handles = _DEVICE_HANDLES.ask(lib.clGetContextInfo, handle, lib.CL_CONTEXT_DEVICES)
        site = Site(handle, {device: root_of(device) for device in handles})
        site.exported = True
        with site.lock:
            call(lib.clRetainContext, handle)
            if KNOWN.setdefault(handle, site) is site:
                with with_release([Device._from_handle(device) for device in handles]) as devices:
                    _hold_devices(site, devices)
                return cls._blank()._adopt(site)
        call(lib.clReleaseContext, handle)  # another thread came first
        return cls._from_handle(handle)

    @property
    def queue(self) -> "Queue":
        """The default queue, on the first device. It is lent, and goes with this context."""
        with self._resource.lock:
            site = self._live()
            queue = self._queue() if hasattr(self, "_queue") else None
            if queue is None or queue._released:
                blank = cast("Queue", KINDS["cl_command_queue"]._blank())
                queue = blank._borrow(site.default_lane(), self)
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
        """The core formats that all the devices support for a kind of image."""
        with self._resource.lock:
            return supported_formats(
                self._live(), member(MemFlags, flags, "flags"), member(MemObjectType, type, "type")
            )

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


def supported_formats(site: Site, flags: int, kind: MemObjectType) -> list[ImageFormat]:
    if not all(device.image_support for device in site.devices.values()):
        return []
    formats = []
    for found in listing(
        lib.clGetSupportedImageFormats, "cl_image_format", site.handle, flags, kind
    ):
        with contextlib.suppress(ValueError):  # an extension's
            formats.append(ImageFormat(found.image_channel_order, found.image_channel_data_type))
    return formats


def chosen_context(context: Context | None) -> Context:
    """What a constructor's `context=` means."""
    if context is not None:
        return expect(context, Context, "context")
    context = scopes.current().context
    if context is None:
        raise scopes.missing()
    return context


def device_in(site: Site, device: Device | None) -> CData:
    """The handle of `device`, which must be one of the context's, or of its first."""
    if device is None:
        return next(iter(site.devices))
    handle = expect(device, Device, "device")._live().handle
    if handle not in site.devices:
        raise ValueError(f"device: {device!r} is not in the context")
    return handle


def require(site: Site, version: Version, feature: str) -> None:
    """Refuse what the platform's dispatch table is too short for."""
    if site.version < version:
        raise UnsupportedError(
            f"{feature} needs OpenCL {version[0]}.{version[1]}, and the platform is "
            f"{site.platform.version.strip()}"
        )
