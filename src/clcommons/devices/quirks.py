"""What a device and its driver do that OpenCL does not tell. docs/drivers.md explains each."""

from collections.abc import Iterable
from typing import NamedTuple

from clcommons.devices.device import Device
from clcommons.enums import DeviceType

LONGEST_NAME = 240
"""The bytes in a kernel's name that every driver can take."""


class Quirks(NamedTuple):
    """Each field is true where the library must take more care, so devices combine by `any`."""

    is_discrete: bool  # transfers cross a link, so pinned memory pays
    has_own_memory: bool  # it does not work in the host's
    may_cache_host_memory: bool  # so the host sees its writes only through a map or a read
    needs_aligned_host_memory: bool
    checks_accesses: bool  # it reports those past the end of a buffer
    copies_first_layer_only: bool  # between a 1D image array and a buffer
    scales_copy_offsets: bool  # by the size of a pixel, in a copy from an image to a buffer
    refuses_images_of_slices: bool
    misreads_packed_arguments: bool
    hangs_after_early_queue_release: bool
    releases_events_late: bool  # on its own threads, which then read the queue's device
    has_slow_binaries: bool  # asking for them compiles every kernel
    has_sticky_warning_options: bool  # -w and -Werror hold for every later build
    searches_current_folder_first: bool  # unless an option moves it to the end
    cannot_demote_current_folder: bool  # it searches there first, and has no such option
    links_without_signatures: bool  # unless the linker is given -cl-kernel-arg-info too
    cannot_link_printf: bool
    cannot_run_long_names: bool
    cannot_build_long_names: bool
    miscompiles_forced_inlining: bool  # of functions that return structs
    has_slow_loops: bool  # so even as a CPU it needs the kernels that are written for a GPU
    overflows_stack: bool  # in the work-groups that it picks for large private arrays


def is_discrete(device: Device) -> bool:
    return not device.host_unified_memory and DeviceType.CPU not in device.type


def cores(device: Device) -> int:
    """Compute units that compare between vendors. Intel's GPUs count 16 to each of their cores."""
    is_intel_gpu = device.vendor_id == 0x8086 and DeviceType.CPU not in device.type
    return -(-device.max_compute_units // 16) if is_intel_gpu else device.max_compute_units


def quirks_of(device: Device) -> Quirks:
    platform, is_cpu = device.platform.name, DeviceType.CPU in device.type
    is_pocl = platform == "Portable Computing Language"
    is_intel = platform == "Intel(R) OpenCL"
    is_nvidia = platform == "NVIDIA CUDA"
    is_rusticl = platform == "rusticl"
    has_own_memory = is_discrete(device) or not device.host_unified_memory
    return Quirks(
        is_discrete=is_discrete(device),
        has_own_memory=has_own_memory,
        may_cache_host_memory=has_own_memory or not (is_cpu and (is_pocl or is_intel)),
        needs_aligned_host_memory=not is_pocl,
        checks_accesses=platform == "Oclgrind",
        copies_first_layer_only=is_discrete(device),
        scales_copy_offsets=is_rusticl,
        refuses_images_of_slices=is_pocl,
        misreads_packed_arguments=is_rusticl,
        hangs_after_early_queue_release=is_intel,
        releases_events_late=is_pocl,
        has_slow_binaries=is_pocl,
        has_sticky_warning_options=is_nvidia,
        searches_current_folder_first=is_pocl,
        cannot_demote_current_folder=is_nvidia,
        links_without_signatures=is_pocl,
        cannot_link_printf=is_nvidia,
        cannot_run_long_names=is_pocl,
        cannot_build_long_names=is_nvidia,
        miscompiles_forced_inlining=is_rusticl,
        has_slow_loops=is_rusticl,
        overflows_stack=is_pocl and is_cpu,
    )


def combined_quirks(devices: Iterable[Device]) -> Quirks:
    return Quirks(*map(any, zip(*map(quirks_of, devices), strict=True)))
