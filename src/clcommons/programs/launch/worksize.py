"""Checking a launch's work sizes against the kernel and the device."""

import math
from typing import NamedTuple

from clcommons.checks import to_sizes
from clcommons.devices.device import Device

type Sizes = int | tuple[int, ...]

# Drivers count work-groups in 32 bits, and PoCL aborts beyond that.
MAX_GROUPS = 2**32 - 1


class WorkSize(NamedTuple):
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    offset: tuple[int, ...] | None


def parse(global_size: object, local_size: object, offset: object) -> WorkSize:
    if type(global_size).__name__.endswith("Queue"):  # as PyOpenCL has it
        raise TypeError(
            "a launch is kernel(global_size, *args), with queue= and local_size= by name"
        )
    sizes = to_sizes(global_size, "global_size")
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"global_size must have 1 to 3 dimensions, not {len(sizes)}")
    local = None if local_size is None else to_sizes(local_size, "local_size", 1)
    start = None if offset is None else to_sizes(offset, "offset")
    for name, other in (("local_size", local), ("offset", start)):
        if other is not None and len(other) != len(sizes):
            raise ValueError(f"{name} {other} must have as many dimensions as global_size {sizes}")
    return WorkSize(sizes, local, start)


def fit(
    work: WorkSize, device: Device, required: tuple[int, ...], uniform: bool, group_limit: int
) -> WorkSize:
    """`work` with a local size wherever the driver must not choose it. Raise if it cannot run."""
    sizes, local, offset = work
    if any(required):
        local = local or required[: len(sizes)]
        if (*local, 1, 1)[:3] != required:
            raise ValueError(f"local_size is {local}, and the kernel requires {required}")
    items, limit = math.prod(sizes), 2**device.address_bits - 1
    ends = map(sum, zip(sizes, offset or (0,) * len(sizes), strict=True))
    if max(items, *ends) >= limit:
        raise ValueError(f"global_size {sizes} and its offset pass the device's limit of {limit}")
    if local is None and (group_limit or items > MAX_GROUPS):
        widest = min(device.max_work_group_size, device.max_work_item_sizes[0], group_limit or 256)
        width = next(n for n in range(widest, 0, -1) if not sizes[0] % n)
        local = (width, 1, 1)[: len(sizes)]
    if local is not None:
        # ROCm runs a required size beyond the limit that it reports, so there the driver decides.
        if math.prod(local) > device.max_work_group_size and not any(required):
            raise ValueError(
                f"local_size {local} has {math.prod(local)} work-items, and max_work_group_size "
                f"is {device.max_work_group_size}"
            )
        _check_groups(sizes, local, device, uniform)
    return WorkSize(sizes, local, offset)


def _check_groups(
    sizes: tuple[int, ...], local: tuple[int, ...], device: Device, uniform: bool
) -> None:
    if any(size > most for size, most in zip(local, device.max_work_item_sizes, strict=False)):
        raise ValueError(
            f"local_size {local} passes max_work_item_sizes {device.max_work_item_sizes}"
        )
    groups = [-(-whole // part) for whole, part in zip(sizes, local, strict=True)]
    rounded = tuple(count * part for count, part in zip(groups, local, strict=True))
    if uniform and rounded != sizes:
        raise ValueError(
            f"local_size {local} does not divide global_size {sizes}; round that up to {rounded} "
            "and let the kernel check its bounds"
        )
    if math.prod(groups) > MAX_GROUPS:
        raise ValueError(f"global_size {sizes} makes over {MAX_GROUPS:,} work-groups of {local}")
