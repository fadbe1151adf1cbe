"""The sets of constants of core OpenCL. The C compiler supplies their values."""

import functools
import operator
from collections.abc import Iterable
from enum import IntEnum, IntFlag
from typing import cast

from clcommons._native import lib

type Named[E: IntEnum | IntFlag] = E | str | int | Iterable[E | str]


def member[E: IntEnum | IntFlag](kind: type[E], value: Named[E], parameter: str) -> E:
    """The member of `kind` that `value` is or names. Flags combine as `"a|b"` or in a list."""
    if isinstance(value, kind):
        return value
    is_flag = issubclass(kind, IntFlag)
    if isinstance(value, str):
        if is_flag and "|" in value:
            return member(kind, value.split("|"), parameter)
        found = kind.__members__.get(value.strip().upper())
    elif type(value) is int:
        known = functools.reduce(operator.or_, map(int, kind.__members__.values()))
        found = (
            kind(value)
            if (not value & ~known if is_flag else value in kind.__members__.values())
            else None
        )
    elif is_flag and isinstance(value, (list, tuple, set, frozenset)):
        return kind(functools.reduce(operator.or_, [member(kind, v, parameter) for v in value], 0))
    else:
        raise TypeError(f"{parameter} must be a {kind.__name__} or its name, not {value!r}")
    if found is None:
        names = ", ".join(name.lower() for name in kind.__members__)
        raise ValueError(f"{parameter} must be one of {names}; not {value!r}")
    return cast(E, found)


class ErrorCode(IntEnum):
    """What an OpenCL call returned."""

    SUCCESS = lib.CL_SUCCESS
    DEVICE_NOT_FOUND = lib.CL_DEVICE_NOT_FOUND
    DEVICE_NOT_AVAILABLE = lib.CL_DEVICE_NOT_AVAILABLE
    COMPILER_NOT_AVAILABLE = lib.CL_COMPILER_NOT_AVAILABLE
    MEM_OBJECT_ALLOCATION_FAILURE = lib.CL_MEM_OBJECT_ALLOCATION_FAILURE
    OUT_OF_RESOURCES = lib.CL_OUT_OF_RESOURCES
    OUT_OF_HOST_MEMORY = lib.CL_OUT_OF_HOST_MEMORY
    PROFILING_INFO_NOT_AVAILABLE = lib.CL_PROFILING_INFO_NOT_AVAILABLE
    MEM_COPY_OVERLAP = lib.CL_MEM_COPY_OVERLAP
    IMAGE_FORMAT_MISMATCH = lib.CL_IMAGE_FORMAT_MISMATCH
    IMAGE_FORMAT_NOT_SUPPORTED = lib.CL_IMAGE_FORMAT_NOT_SUPPORTED
    BUILD_PROGRAM_FAILURE = lib.CL_BUILD_PROGRAM_FAILURE
    MAP_FAILURE = lib.CL_MAP_FAILURE
    MISALIGNED_SUB_BUFFER_OFFSET = lib.CL_MISALIGNED_SUB_BUFFER_OFFSET
    EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST = lib.CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
    COMPILE_PROGRAM_FAILURE = lib.CL_COMPILE_PROGRAM_FAILURE
    LINKER_NOT_AVAILABLE = lib.CL_LINKER_NOT_AVAILABLE
    LINK_PROGRAM_FAILURE = lib.CL_LINK_PROGRAM_FAILURE
    DEVICE_PARTITION_FAILED = lib.CL_DEVICE_PARTITION_FAILED
    KERNEL_ARG_INFO_NOT_AVAILABLE = lib.CL_KERNEL_ARG_INFO_NOT_AVAILABLE
    INVALID_VALUE = lib.CL_INVALID_VALUE
    INVALID_DEVICE_TYPE = lib.CL_INVALID_DEVICE_TYPE
    INVALID_PLATFORM = lib.CL_INVALID_PLATFORM
    INVALID_DEVICE = lib.CL_INVALID_DEVICE
    INVALID_CONTEXT = lib.CL_INVALID_CONTEXT
    INVALID_QUEUE_PROPERTIES = lib.CL_INVALID_QUEUE_PROPERTIES
    INVALID_COMMAND_QUEUE = lib.CL_INVALID_COMMAND_QUEUE
    INVALID_HOST_PTR = lib.CL_INVALID_HOST_PTR
    INVALID_MEM_OBJECT = lib.CL_INVALID_MEM_OBJECT
    INVALID_IMAGE_FORMAT_DESCRIPTOR = lib.CL_INVALID_IMAGE_FORMAT_DESCRIPTOR
    INVALID_IMAGE_SIZE = lib.CL_INVALID_IMAGE_SIZE
    INVALID_SAMPLER = lib.CL_INVALID_SAMPLER
    INVALID_BINARY = lib.CL_INVALID_BINARY
    INVALID_BUILD_OPTIONS = lib.CL_INVALID_BUILD_OPTIONS
    INVALID_PROGRAM = lib.CL_INVALID_PROGRAM
    INVALID_PROGRAM_EXECUTABLE = lib.CL_INVALID_PROGRAM_EXECUTABLE
    INVALID_KERNEL_NAME = lib.CL_INVALID_KERNEL_NAME
    INVALID_KERNEL_DEFINITION = lib.CL_INVALID_KERNEL_DEFINITION
    INVALID_KERNEL = lib.CL_INVALID_KERNEL
    INVALID_ARG_INDEX = lib.CL_INVALID_ARG_INDEX
    INVALID_ARG_VALUE = lib.CL_INVALID_ARG_VALUE
    INVALID_ARG_SIZE = lib.CL_INVALID_ARG_SIZE
    INVALID_KERNEL_ARGS = lib.CL_INVALID_KERNEL_ARGS
    INVALID_WORK_DIMENSION = lib.CL_INVALID_WORK_DIMENSION
    INVALID_WORK_GROUP_SIZE = lib.CL_INVALID_WORK_GROUP_SIZE
    INVALID_WORK_ITEM_SIZE = lib.CL_INVALID_WORK_ITEM_SIZE
    INVALID_GLOBAL_OFFSET = lib.CL_INVALID_GLOBAL_OFFSET
    INVALID_EVENT_WAIT_LIST = lib.CL_INVALID_EVENT_WAIT_LIST
    INVALID_EVENT = lib.CL_INVALID_EVENT
    INVALID_OPERATION = lib.CL_INVALID_OPERATION
    INVALID_GL_OBJECT = lib.CL_INVALID_GL_OBJECT
    INVALID_BUFFER_SIZE = lib.CL_INVALID_BUFFER_SIZE
    INVALID_MIP_LEVEL = lib.CL_INVALID_MIP_LEVEL
    INVALID_GLOBAL_WORK_SIZE = lib.CL_INVALID_GLOBAL_WORK_SIZE
    INVALID_PROPERTY = lib.CL_INVALID_PROPERTY
    INVALID_IMAGE_DESCRIPTOR = lib.CL_INVALID_IMAGE_DESCRIPTOR
    INVALID_COMPILER_OPTIONS = lib.CL_INVALID_COMPILER_OPTIONS
    INVALID_LINKER_OPTIONS = lib.CL_INVALID_LINKER_OPTIONS
    INVALID_DEVICE_PARTITION_COUNT = lib.CL_INVALID_DEVICE_PARTITION_COUNT
    INVALID_PIPE_SIZE = lib.CL_INVALID_PIPE_SIZE
    INVALID_DEVICE_QUEUE = lib.CL_INVALID_DEVICE_QUEUE
    INVALID_SPEC_ID = lib.CL_INVALID_SPEC_ID
    MAX_SIZE_RESTRICTION_EXCEEDED = lib.CL_MAX_SIZE_RESTRICTION_EXCEEDED


class DeviceType(IntFlag):
    """Kinds of device."""

    DEFAULT = lib.CL_DEVICE_TYPE_DEFAULT
    CPU = lib.CL_DEVICE_TYPE_CPU
    GPU = lib.CL_DEVICE_TYPE_GPU
    ACCELERATOR = lib.CL_DEVICE_TYPE_ACCELERATOR
    CUSTOM = lib.CL_DEVICE_TYPE_CUSTOM
    ALL = lib.CL_DEVICE_TYPE_ALL


class FPConfig(IntFlag):
    """What a device's floating-point arithmetic supports."""

    DENORM = lib.CL_FP_DENORM
    INF_NAN = lib.CL_FP_INF_NAN
    ROUND_TO_NEAREST = lib.CL_FP_ROUND_TO_NEAREST
    ROUND_TO_ZERO = lib.CL_FP_ROUND_TO_ZERO
    ROUND_TO_INF = lib.CL_FP_ROUND_TO_INF
    FMA = lib.CL_FP_FMA
    SOFT_FLOAT = lib.CL_FP_SOFT_FLOAT
    CORRECTLY_ROUNDED_DIVIDE_SQRT = lib.CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT


class MemCacheType(IntEnum):
    """How a device caches global memory."""

    NONE = lib.CL_NONE
    READ_ONLY_CACHE = lib.CL_READ_ONLY_CACHE
    READ_WRITE_CACHE = lib.CL_READ_WRITE_CACHE


class LocalMemType(IntEnum):
    """Whether local memory is dedicated or lies in global memory."""

    NONE = lib.CL_NONE
    LOCAL = lib.CL_LOCAL
    GLOBAL = lib.CL_GLOBAL


class ExecCapabilities(IntFlag):
    """What a device can run."""

    KERNEL = lib.CL_EXEC_KERNEL
    NATIVE_KERNEL = lib.CL_EXEC_NATIVE_KERNEL


class QueueProperties(IntFlag):
    """How a queue runs its commands."""

    OUT_OF_ORDER_EXEC_MODE_ENABLE = lib.CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE
    PROFILING_ENABLE = lib.CL_QUEUE_PROFILING_ENABLE
    ON_DEVICE = lib.CL_QUEUE_ON_DEVICE
    ON_DEVICE_DEFAULT = lib.CL_QUEUE_ON_DEVICE_DEFAULT


class ContextProperty(IntEnum):
    """Keys of a context's property list."""

    PLATFORM = lib.CL_CONTEXT_PLATFORM
    INTEROP_USER_SYNC = lib.CL_CONTEXT_INTEROP_USER_SYNC


class PartitionProperty(IntEnum):
    """Ways to divide a device."""

    EQUALLY = lib.CL_DEVICE_PARTITION_EQUALLY
    BY_COUNTS = lib.CL_DEVICE_PARTITION_BY_COUNTS
    BY_AFFINITY_DOMAIN = lib.CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN


class AffinityDomain(IntFlag):
    """Parts of the memory hierarchy along which a device divides."""

    NUMA = lib.CL_DEVICE_AFFINITY_DOMAIN_NUMA
    L4_CACHE = lib.CL_DEVICE_AFFINITY_DOMAIN_L4_CACHE
    L3_CACHE = lib.CL_DEVICE_AFFINITY_DOMAIN_L3_CACHE
    L2_CACHE = lib.CL_DEVICE_AFFINITY_DOMAIN_L2_CACHE
    L1_CACHE = lib.CL_DEVICE_AFFINITY_DOMAIN_L1_CACHE
    NEXT_PARTITIONABLE = lib.CL_DEVICE_AFFINITY_DOMAIN_NEXT_PARTITIONABLE


class SVMCapabilities(IntFlag):
    """Kinds of shared virtual memory."""

    COARSE_GRAIN_BUFFER = lib.CL_DEVICE_SVM_COARSE_GRAIN_BUFFER
    FINE_GRAIN_BUFFER = lib.CL_DEVICE_SVM_FINE_GRAIN_BUFFER
    FINE_GRAIN_SYSTEM = lib.CL_DEVICE_SVM_FINE_GRAIN_SYSTEM
    ATOMICS = lib.CL_DEVICE_SVM_ATOMICS


class AtomicCapabilities(IntFlag):
    """Memory orders and scopes of atomics and fences."""

    ORDER_RELAXED = lib.CL_DEVICE_ATOMIC_ORDER_RELAXED
    ORDER_ACQ_REL = lib.CL_DEVICE_ATOMIC_ORDER_ACQ_REL
    ORDER_SEQ_CST = lib.CL_DEVICE_ATOMIC_ORDER_SEQ_CST
    SCOPE_WORK_ITEM = lib.CL_DEVICE_ATOMIC_SCOPE_WORK_ITEM
    SCOPE_WORK_GROUP = lib.CL_DEVICE_ATOMIC_SCOPE_WORK_GROUP
    SCOPE_DEVICE = lib.CL_DEVICE_ATOMIC_SCOPE_DEVICE
    SCOPE_ALL_DEVICES = lib.CL_DEVICE_ATOMIC_SCOPE_ALL_DEVICES


class DeviceEnqueueCapabilities(IntFlag):
    """Support for on-device queues."""

    SUPPORTED = lib.CL_DEVICE_QUEUE_SUPPORTED
    REPLACEABLE_DEFAULT = lib.CL_DEVICE_QUEUE_REPLACEABLE_DEFAULT


class MemFlags(IntFlag):
    """How memory is used. Read and write are meant from the kernel's side."""

    READ_WRITE = lib.CL_MEM_READ_WRITE
    WRITE_ONLY = lib.CL_MEM_WRITE_ONLY
    READ_ONLY = lib.CL_MEM_READ_ONLY
    USE_HOST_PTR = lib.CL_MEM_USE_HOST_PTR
    ALLOC_HOST_PTR = lib.CL_MEM_ALLOC_HOST_PTR
    COPY_HOST_PTR = lib.CL_MEM_COPY_HOST_PTR
    HOST_WRITE_ONLY = lib.CL_MEM_HOST_WRITE_ONLY
    HOST_READ_ONLY = lib.CL_MEM_HOST_READ_ONLY
    HOST_NO_ACCESS = lib.CL_MEM_HOST_NO_ACCESS
    SVM_FINE_GRAIN_BUFFER = lib.CL_MEM_SVM_FINE_GRAIN_BUFFER
    SVM_ATOMICS = lib.CL_MEM_SVM_ATOMICS
    KERNEL_READ_AND_WRITE = lib.CL_MEM_KERNEL_READ_AND_WRITE


class MigrationFlags(IntFlag):
    """Where memory migrates to, and whether its contents go with it."""

    HOST = lib.CL_MIGRATE_MEM_OBJECT_HOST
    CONTENT_UNDEFINED = lib.CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED


class MapFlags(IntFlag):
    """What the host does with a mapped region."""

    READ = lib.CL_MAP_READ
    WRITE = lib.CL_MAP_WRITE
    WRITE_INVALIDATE_REGION = lib.CL_MAP_WRITE_INVALIDATE_REGION


class MemObjectType(IntEnum):
    """Kinds of memory object."""

    BUFFER = lib.CL_MEM_OBJECT_BUFFER
    IMAGE2D = lib.CL_MEM_OBJECT_IMAGE2D
    IMAGE3D = lib.CL_MEM_OBJECT_IMAGE3D
    IMAGE2D_ARRAY = lib.CL_MEM_OBJECT_IMAGE2D_ARRAY
    IMAGE1D = lib.CL_MEM_OBJECT_IMAGE1D
    IMAGE1D_ARRAY = lib.CL_MEM_OBJECT_IMAGE1D_ARRAY
    IMAGE1D_BUFFER = lib.CL_MEM_OBJECT_IMAGE1D_BUFFER
    PIPE = lib.CL_MEM_OBJECT_PIPE


class ChannelOrder(IntEnum):
    """The channels of a pixel, in memory order."""

    R = lib.CL_R
    A = lib.CL_A
    RG = lib.CL_RG
    RA = lib.CL_RA
    RGB = lib.CL_RGB
    RGBA = lib.CL_RGBA
    BGRA = lib.CL_BGRA
    ARGB = lib.CL_ARGB
    INTENSITY = lib.CL_INTENSITY
    LUMINANCE = lib.CL_LUMINANCE
    RX = lib.CL_Rx
    RGX = lib.CL_RGx
    RGBX = lib.CL_RGBx
    DEPTH = lib.CL_DEPTH
    SRGB = lib.CL_sRGB
    SRGBX = lib.CL_sRGBx
    SRGBA = lib.CL_sRGBA
    SBGRA = lib.CL_sBGRA
    ABGR = lib.CL_ABGR


class ChannelType(IntEnum):
    """How each channel of a pixel is stored."""

    SNORM_INT8 = lib.CL_SNORM_INT8
    SNORM_INT16 = lib.CL_SNORM_INT16
    UNORM_INT8 = lib.CL_UNORM_INT8
    UNORM_INT16 = lib.CL_UNORM_INT16
    UNORM_SHORT_565 = lib.CL_UNORM_SHORT_565
    UNORM_SHORT_555 = lib.CL_UNORM_SHORT_555
    UNORM_INT_101010 = lib.CL_UNORM_INT_101010
    SIGNED_INT8 = lib.CL_SIGNED_INT8
    SIGNED_INT16 = lib.CL_SIGNED_INT16
    SIGNED_INT32 = lib.CL_SIGNED_INT32
    UNSIGNED_INT8 = lib.CL_UNSIGNED_INT8
    UNSIGNED_INT16 = lib.CL_UNSIGNED_INT16
    UNSIGNED_INT32 = lib.CL_UNSIGNED_INT32
    HALF_FLOAT = lib.CL_HALF_FLOAT
    FLOAT = lib.CL_FLOAT
    UNORM_INT_101010_2 = lib.CL_UNORM_INT_101010_2


class AddressingMode(IntEnum):
    """What a sampler reads outside an image."""

    NONE = lib.CL_ADDRESS_NONE
    CLAMP_TO_EDGE = lib.CL_ADDRESS_CLAMP_TO_EDGE
    CLAMP = lib.CL_ADDRESS_CLAMP
    REPEAT = lib.CL_ADDRESS_REPEAT
    MIRRORED_REPEAT = lib.CL_ADDRESS_MIRRORED_REPEAT


class FilterMode(IntEnum):
    """How a sampler reads between pixels."""

    NEAREST = lib.CL_FILTER_NEAREST
    LINEAR = lib.CL_FILTER_LINEAR


class BuildStatus(IntEnum):
    """How far a program's build has come."""

    SUCCESS = lib.CL_BUILD_SUCCESS
    NONE = lib.CL_BUILD_NONE
    ERROR = lib.CL_BUILD_ERROR
    IN_PROGRESS = lib.CL_BUILD_IN_PROGRESS


class BinaryType(IntEnum):
    """What a program's binary is."""

    NONE = lib.CL_PROGRAM_BINARY_TYPE_NONE
    COMPILED_OBJECT = lib.CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT
    LIBRARY = lib.CL_PROGRAM_BINARY_TYPE_LIBRARY
    EXECUTABLE = lib.CL_PROGRAM_BINARY_TYPE_EXECUTABLE


class AddressQualifier(IntEnum):
    """The address space of a kernel parameter."""

    GLOBAL = lib.CL_KERNEL_ARG_ADDRESS_GLOBAL
    LOCAL = lib.CL_KERNEL_ARG_ADDRESS_LOCAL
    CONSTANT = lib.CL_KERNEL_ARG_ADDRESS_CONSTANT
    PRIVATE = lib.CL_KERNEL_ARG_ADDRESS_PRIVATE


class AccessQualifier(IntEnum):
    """What a kernel may do with an image or a pipe."""

    READ_ONLY = lib.CL_KERNEL_ARG_ACCESS_READ_ONLY
    WRITE_ONLY = lib.CL_KERNEL_ARG_ACCESS_WRITE_ONLY
    READ_WRITE = lib.CL_KERNEL_ARG_ACCESS_READ_WRITE
    NONE = lib.CL_KERNEL_ARG_ACCESS_NONE


class TypeQualifier(IntFlag):
    """The qualifiers of a kernel parameter's type."""

    NONE = lib.CL_KERNEL_ARG_TYPE_NONE
    CONST = lib.CL_KERNEL_ARG_TYPE_CONST
    RESTRICT = lib.CL_KERNEL_ARG_TYPE_RESTRICT
    VOLATILE = lib.CL_KERNEL_ARG_TYPE_VOLATILE
    PIPE = lib.CL_KERNEL_ARG_TYPE_PIPE


class CommandType(IntEnum):
    """The command that an event stands for."""

    NDRANGE_KERNEL = lib.CL_COMMAND_NDRANGE_KERNEL
    TASK = lib.CL_COMMAND_TASK
    NATIVE_KERNEL = lib.CL_COMMAND_NATIVE_KERNEL
    READ_BUFFER = lib.CL_COMMAND_READ_BUFFER
    WRITE_BUFFER = lib.CL_COMMAND_WRITE_BUFFER
    COPY_BUFFER = lib.CL_COMMAND_COPY_BUFFER
    READ_IMAGE = lib.CL_COMMAND_READ_IMAGE
    WRITE_IMAGE = lib.CL_COMMAND_WRITE_IMAGE
    COPY_IMAGE = lib.CL_COMMAND_COPY_IMAGE
    COPY_IMAGE_TO_BUFFER = lib.CL_COMMAND_COPY_IMAGE_TO_BUFFER
    COPY_BUFFER_TO_IMAGE = lib.CL_COMMAND_COPY_BUFFER_TO_IMAGE
    MAP_BUFFER = lib.CL_COMMAND_MAP_BUFFER
    MAP_IMAGE = lib.CL_COMMAND_MAP_IMAGE
    UNMAP_MEM_OBJECT = lib.CL_COMMAND_UNMAP_MEM_OBJECT
    MARKER = lib.CL_COMMAND_MARKER
    ACQUIRE_GL_OBJECTS = lib.CL_COMMAND_ACQUIRE_GL_OBJECTS
    RELEASE_GL_OBJECTS = lib.CL_COMMAND_RELEASE_GL_OBJECTS
    READ_BUFFER_RECT = lib.CL_COMMAND_READ_BUFFER_RECT
    WRITE_BUFFER_RECT = lib.CL_COMMAND_WRITE_BUFFER_RECT
    COPY_BUFFER_RECT = lib.CL_COMMAND_COPY_BUFFER_RECT
    USER = lib.CL_COMMAND_USER
    BARRIER = lib.CL_COMMAND_BARRIER
    MIGRATE_MEM_OBJECTS = lib.CL_COMMAND_MIGRATE_MEM_OBJECTS
    FILL_BUFFER = lib.CL_COMMAND_FILL_BUFFER
    FILL_IMAGE = lib.CL_COMMAND_FILL_IMAGE
    SVM_FREE = lib.CL_COMMAND_SVM_FREE
    SVM_MEMCPY = lib.CL_COMMAND_SVM_MEMCPY
    SVM_MEMFILL = lib.CL_COMMAND_SVM_MEMFILL
    SVM_MAP = lib.CL_COMMAND_SVM_MAP
    SVM_UNMAP = lib.CL_COMMAND_SVM_UNMAP
    SVM_MIGRATE_MEM = lib.CL_COMMAND_SVM_MIGRATE_MEM


class ExecutionStatus(IntEnum):
    """How far a command has come. A failed command has a negative code instead."""

    COMPLETE = lib.CL_COMPLETE
    RUNNING = lib.CL_RUNNING
    SUBMITTED = lib.CL_SUBMITTED
    QUEUED = lib.CL_QUEUED
