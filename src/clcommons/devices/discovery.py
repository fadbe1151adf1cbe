"""Listing devices, and choosing one."""

import os
import re

from clcommons.checks import expect
from clcommons.devices.device import Device
from clcommons.devices.platform import Platform, platforms
from clcommons.devices.quirks import cores
from clcommons.enums import DeviceType, Named, member
from clcommons.errors import Error, NoDeviceError
from clcommons.objects import scopes
from clcommons.objects.handle import from_handle, state_of
from clcommons.raw import lib, loader
from clcommons.raw.calls import listing


def _devices_of(platform: Platform, kind: DeviceType) -> list[Device]:
    try:
        handles = listing(lib.clGetDeviceIDs, "cl_device_id", state_of(platform).handle, kind)
    except Error as error:
        if error.code in (lib.CL_DEVICE_NOT_FOUND, lib.CL_INVALID_DEVICE_TYPE):  # NVIDIA: custom
            return []
        raise
    return [from_handle(Device, handle) for handle in handles]


def devices(type: Named[DeviceType] = "all", platform: Platform | None = None) -> list[Device]:
    """The devices of a type, on one platform or on all. The list may be empty.

    Args:
        type: `"all"`, `"cpu"`, `"gpu"`, `"accelerator"` or `"custom"`.
        platform: The default is the one of `with_platform`, or else all.

    Raises:
        NoDeviceError: There is no driver at all.
    """
    kind = member(DeviceType, type, "type")
    platform = scopes.current().chosen if platform is None else platform
    sources = platforms() if platform is None else [expect(platform, Platform, "platform")]
    return [device for source in sources for device in _devices_of(source, kind)]


def indexed_devices() -> dict[str, Device]:
    """Every device, under the `platform:device` indices that `CLCOMMONS_DEVICE` takes."""
    return {
        f"{platform_index}:{device_index}": device
        for platform_index, platform in enumerate(platforms())
        for device_index, device in enumerate(_devices_of(platform, DeviceType.ALL))
    }


def _wished_for(wish: str) -> list[Device]:
    indexed = indexed_devices()
    if re.fullmatch(r"\d+:\d+", wish):
        return [indexed[wish]] if wish in indexed else []
    if wish.upper() in DeviceType.__members__:
        return [device for platform in platforms() for device in devices(wish, platform)]
    return [
        device
        for device in indexed.values()
        if wish.lower() in device.name.lower() or wish.lower() in device.platform.name.lower()
    ]


def _merit(device: Device) -> tuple[bool, bool, bool, int, int]:
    # A simulator claims to be of every type.
    is_special = DeviceType.CPU not in device.type
    capacity = cores(device) * device.max_clock_frequency
    return (
        is_special and DeviceType.GPU in device.type,
        is_special,
        is_special and not device.host_unified_memory,  # vendors' compute units do not compare
        capacity,
        device.global_mem_size,
    )


def _no_device(what: str) -> NoDeviceError:
    lines = [f"\n  {index}  {device!r}" for index, device in indexed_devices().items()]
    return NoDeviceError(f"{what}. " + (f"There are:{''.join(lines)}" if lines else loader.ADVICE))


def best_device(type: Named[DeviceType] = "all", platform: Platform | None = None) -> Device:
    """A discrete GPU, else an integrated one, else a CPU: the most compute units times clock rate.

    `CLCOMMONS_DEVICE` narrows the choice, as far as `type` and `platform` leave room: it is a type,
    part of a device's or a platform's name, or `platform:device` indices.

    Args:
        type: As for `devices`.
        platform: As for `devices`.

    Raises:
        NoDeviceError: Nothing matches. The message lists the devices that there are.
    """
    candidates = [device for device in devices(type, platform) if device.available]
    if wish := os.environ.get("CLCOMMONS_DEVICE", "").strip():
        wished = _wished_for(wish)
        if not wished:
            raise _no_device(f"no device matches CLCOMMONS_DEVICE={wish}")
        candidates = [device for device in candidates if device in wished] or candidates
    if not candidates:
        raise _no_device(f"no device of type {type!r} is available")
    return max(candidates, key=_merit)
