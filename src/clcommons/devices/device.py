"""Devices, their limits, and dividing them."""

from collections.abc import Sequence
from typing import Self

from clcommons.checks import to_size, to_sizes
from clcommons.devices import hardware
from clcommons.devices.hardware import Hardware, HardwareState
from clcommons.devices.platform import Platform
from clcommons.display import html_table
from clcommons.enums import (
    AffinityDomain,
    AtomicCapabilities,
    DeviceEnqueueCapabilities,
    DeviceType,
    ExecCapabilities,
    FPConfig,
    LocalMemType,
    MemCacheType,
    Named,
    PartitionProperty,
    QueueProperties,
    SVMCapabilities,
    member,
)
from clcommons.errors import UnsupportedError
from clcommons.objects.handle import from_handle, new_owner, wrapper_of
from clcommons.objects.query import (
    BOOL,
    HANDLE,
    NAME_VERSIONS,
    NAMES,
    POINTER_PROPERTIES,
    SIZE,
    SIZES,
    TEXT,
    UINT,
    ULONG,
    VERSION,
    WORDS,
    Decoder,
    Query,
    enum_of,
    known,
    version_of,
)
from clcommons.objects.resource import KNOWN
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData, call, listing

_SCHEMES = Decoder(
    "intptr_t", lambda codes: tuple(known(PartitionProperty, c) for c in codes if c), many=True
)


class Device(Hardware):
    """A CPU, a GPU or an accelerator. Releasing one is harmless, unless `partition` made it.

    Examples:
        >>> device = cl.best_device()
        >>> device.max_work_item_dimensions, device in cl.devices()
        (3, True)
    """

    _c_type = "cl_device_id"
    _prefix = "CL_DEVICE_"
    _getter = lib.clGetDeviceInfo

    platform: Query[Platform] = Query(wrapper_of("cl_platform_id", lambda: Platform))
    parent_device: "Query[Device | None]" = Query(wrapper_of("cl_device_id", lambda: Device))
    driver_version = Query(TEXT, constant="CL_DRIVER_VERSION")
    name = Query(TEXT)
    vendor = Query(TEXT)
    vendor_id = Query(UINT)
    type = Query(enum_of(DeviceType))
    version = Query(TEXT)
    profile = Query(TEXT)
    opencl_c_version = Query(TEXT)
    extensions = Query(WORDS)
    available = Query(BOOL)
    compiler_available = Query(BOOL)
    linker_available = Query(BOOL)
    built_in_kernels = Query(NAMES)
    il_version = Query(WORDS, (2, 1))
    numeric_version = Query(VERSION, (3, 0))
    extensions_with_version = Query(NAME_VERSIONS, (3, 0))
    ils_with_version = Query(NAME_VERSIONS, (3, 0))
    built_in_kernels_with_version = Query(NAME_VERSIONS, (3, 0))
    opencl_c_all_versions = Query(NAME_VERSIONS, (3, 0))
    opencl_c_features = Query(NAME_VERSIONS, (3, 0))
    latest_conformance_version_passed = Query(TEXT, (3, 0))
    reference_count = Query(UINT)

    max_compute_units = Query(UINT)
    max_clock_frequency = Query(UINT)
    max_work_item_dimensions = Query(UINT)
    max_work_item_sizes = Query(SIZES)
    max_work_group_size = Query(SIZE)
    preferred_work_group_size_multiple = Query(SIZE, (3, 0))
    non_uniform_work_group_support = Query(BOOL, (3, 0))
    work_group_collective_functions_support = Query(BOOL, (3, 0))
    max_num_sub_groups = Query(UINT, (2, 1))
    sub_group_independent_forward_progress = Query(BOOL, (2, 1))
    execution_capabilities = Query(enum_of(ExecCapabilities))
    max_parameter_size = Query(SIZE)
    printf_buffer_size = Query(SIZE)
    profiling_timer_resolution = Query(SIZE)
    preferred_interop_user_sync = Query(BOOL)

    preferred_vector_width_char = Query(UINT)
    preferred_vector_width_short = Query(UINT)
    preferred_vector_width_int = Query(UINT)
    preferred_vector_width_long = Query(UINT)
    preferred_vector_width_half = Query(UINT)
    preferred_vector_width_float = Query(UINT)
    preferred_vector_width_double = Query(UINT)
    native_vector_width_char = Query(UINT)
    native_vector_width_short = Query(UINT)
    native_vector_width_int = Query(UINT)
    native_vector_width_long = Query(UINT)
    native_vector_width_half = Query(UINT)
    native_vector_width_float = Query(UINT)
    native_vector_width_double = Query(UINT)
    single_fp_config = Query(enum_of(FPConfig))
    double_fp_config = Query(enum_of(FPConfig))

    address_bits = Query(UINT)
    endian_little = Query(BOOL)
    host_unified_memory = Query(BOOL)
    error_correction_support = Query(BOOL)
    max_mem_alloc_size = Query(ULONG)
    mem_base_addr_align = Query(UINT)
    min_data_type_align_size = Query(UINT)
    global_mem_size = Query(ULONG)
    global_mem_cache_type = Query(enum_of(MemCacheType))
    global_mem_cache_size = Query(ULONG)
    global_mem_cacheline_size = Query(UINT)
    local_mem_type = Query(enum_of(LocalMemType))
    local_mem_size = Query(ULONG)
    max_constant_buffer_size = Query(ULONG)
    max_constant_args = Query(UINT)
    max_global_variable_size = Query(SIZE, (2, 0))
    global_variable_preferred_total_size = Query(SIZE, (2, 0))
    generic_address_space_support = Query(BOOL, (3, 0))
    svm_capabilities = Query(enum_of(SVMCapabilities), (2, 0))
    preferred_platform_atomic_alignment = Query(UINT, (2, 0))
    preferred_global_atomic_alignment = Query(UINT, (2, 0))
    preferred_local_atomic_alignment = Query(UINT, (2, 0))
    atomic_memory_capabilities = Query(enum_of(AtomicCapabilities), (3, 0))
    atomic_fence_capabilities = Query(enum_of(AtomicCapabilities), (3, 0))

    image_support = Query(BOOL)
    max_samplers = Query(UINT)
    max_read_image_args = Query(UINT)
    max_write_image_args = Query(UINT)
    max_read_write_image_args = Query(UINT, (2, 0))
    image2d_max_width = Query(SIZE)
    image2d_max_height = Query(SIZE)
    image3d_max_width = Query(SIZE)
    image3d_max_height = Query(SIZE)
    image3d_max_depth = Query(SIZE)
    image_max_buffer_size = Query(SIZE)
    image_max_array_size = Query(SIZE)
    image_pitch_alignment = Query(UINT, (2, 0))
    image_base_address_alignment = Query(UINT, (2, 0))

    pipe_support = Query(BOOL, (3, 0))
    max_pipe_args = Query(UINT, (2, 0))
    pipe_max_active_reservations = Query(UINT, (2, 0))
    pipe_max_packet_size = Query(UINT, (2, 0))

    queue_properties = Query(enum_of(QueueProperties))
    queue_on_host_properties = Query(enum_of(QueueProperties))
    queue_on_device_properties = Query(enum_of(QueueProperties), (2, 0))
    queue_on_device_preferred_size = Query(UINT, (2, 0))
    queue_on_device_max_size = Query(UINT, (2, 0))
    max_on_device_queues = Query(UINT, (2, 0))
    max_on_device_events = Query(UINT, (2, 0))
    device_enqueue_capabilities = Query(enum_of(DeviceEnqueueCapabilities), (3, 0))

    partition_max_sub_devices = Query(UINT)
    partition_properties = Query(_SCHEMES)
    partition_affinity_domain = Query(enum_of(AffinityDomain))
    partition_type = Query(POINTER_PROPERTIES)

    def __init__(self) -> None:
        raise TypeError("a Device comes from clcommons.devices() or clcommons.best_device()")

    @classmethod
    def _import(cls, handle: CData) -> Self:
        if not _parent_of(handle):
            return super()._import(handle)
        with hardware.lock:
            if handle in KNOWN:
                return from_handle(cls, handle)
            call(lib.clRetainDevice, handle)
            return new_owner(cls, HardwareState(handle))

    def partition(
        self,
        *,
        equally: int | None = None,
        counts: Sequence[int] | None = None,
        affinity: Named[AffinityDomain] | None = None,
    ) -> "list[Device]":
        """Sub-devices, which the caller owns. Give one of the three ways to divide.

        Args:
            equally: As many as there is room for, each of this many compute units.
            counts: One for each number of compute units.
            affinity: One for each NUMA node or cache, such as `"numa"`.

        Raises:
            UnsupportedError: The device cannot be divided in that way.
            ValueError: It has too few compute units.
        """
        if [equally, counts, affinity].count(None) != 2:
            raise TypeError("partition takes exactly one of equally=, counts= and affinity=")
        if equally is not None:
            scheme, values = PartitionProperty.EQUALLY, [to_size(equally, "equally", 1)]
        elif affinity is not None:
            scheme = PartitionProperty.BY_AFFINITY_DOMAIN
            values = [member(AffinityDomain, affinity, "affinity")]
        else:
            scheme, values = PartitionProperty.BY_COUNTS, [*to_sizes(counts, "counts", 1), 0]
        if scheme not in self.partition_properties:
            raise UnsupportedError(f"{self.name} cannot be partitioned {scheme.name.lower()}")
        if affinity is None and not 0 < sum(values) <= self.max_compute_units:
            raise ValueError(
                f"a partition takes 1 to {self.max_compute_units} compute units, not {sum(values)}"
            )
        with hardware.lock:
            handle = self._live().handle
            parts = listing(lib.clCreateSubDevices, "cl_device_id", handle, [scheme, *values, 0])
            return [new_owner(Device, HardwareState(part)) for part in parts]

    def timers(self) -> tuple[int, int]:
        """The device's clock and the host's, in nanoseconds, read at the same moment."""
        if version_of(self.platform) < (2, 1) or not self.platform.host_timer_resolution:
            raise UnsupportedError(f"{self.name} cannot synchronise its timer with the host's")
        stamps = ffi.new("cl_ulong[2]")
        with hardware.lock:
            call(lib.clGetDeviceAndHostTimer, self._live().handle, stamps, stamps + 1)
        return stamps[0], stamps[1]

    def _repr_html_(self) -> str | None:
        if self.released:
            return None
        rows: dict[str, object] = {
            "platform": self.platform.name,
            "type": self.type.name,
            "version": self.version,
            "compute units": self.max_compute_units,
            "global memory": f"{self.global_mem_size / 2**30:.1f} GiB",
            "local memory": f"{self.local_mem_size >> 10} KiB",
            "largest work-group": self.max_work_group_size,
            "double precision": bool(self.double_fp_config),
        }
        return html_table(self.name, rows)

    def _describe(self) -> str:
        return f"{self.name.strip()!r} on {self.platform.name!r}"


def _parent_of(handle: CData) -> CData:
    return HANDLE.ask(lib.clGetDeviceInfo, handle, lib.CL_DEVICE_PARENT_DEVICE)


def root_of(handle: CData) -> Device:
    """The device that a sub-device was cut from, or the device itself."""
    while parent := _parent_of(handle):
        handle = ffi.cast("cl_device_id", parent)
    return from_handle(Device, handle)
