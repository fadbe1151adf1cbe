"""OpenCL for Python and NumPy: checked, leak-free and fast. Importing it loads no driver."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from clcommons import dtypes, interop, raw
from clcommons.devices.device import Device
from clcommons.devices.discovery import best_device, devices
from clcommons.devices.image_format import ImageFormat
from clcommons.devices.platform import Platform, platforms
from clcommons.enums import (
    AccessQualifier,
    AddressingMode,
    AddressQualifier,
    AffinityDomain,
    AtomicCapabilities,
    BinaryType,
    BuildStatus,
    ChannelOrder,
    ChannelType,
    CommandType,
    ContextProperty,
    DeviceEnqueueCapabilities,
    DeviceType,
    ErrorCode,
    ExecCapabilities,
    ExecutionStatus,
    FilterMode,
    FPConfig,
    LocalMemType,
    MapFlags,
    MemCacheType,
    MemFlags,
    MemObjectType,
    MigrationFlags,
    PartitionProperty,
    QueueProperties,
    SVMCapabilities,
    TypeQualifier,
)
from clcommons.errors import (
    BuildError,
    CompilerWarning,
    Error,
    LeakError,
    NoContextError,
    NoDeviceError,
    OutOfBoundsError,
    OutOfMemoryError,
    ReleasedError,
    UnsupportedError,
)
from clcommons.execution import process as _process  # noqa: F401 - registers the exit and fork hooks
from clcommons.execution.defaults import (
    clear_default,
    current_context,
    current_device,
    current_platform,
    current_queue,
    set_default,
    with_context,
    with_cpu,
    with_default,
    with_gpu,
    with_platform,
    with_queue,
)
from clcommons.execution.event_profile import EventProfile
from clcommons.execution.memory_pool import MemoryPool, PoolStatistics
from clcommons.execution.wrappers import Context, Event, Queue, UserEvent, wait
from clcommons.lifetime import is_releasable, let_release, release, with_release
from clcommons.memory.buffer import Buffer
from clcommons.memory.guards import check_bounds
from clcommons.memory.images.image import Image
from clcommons.memory.images.sampler import Sampler
from clcommons.memory.mapping import Mapped
from clcommons.memory.pinning import pinned
from clcommons.memory.pipe import Pipe
from clcommons.memory.svm import SVM
from clcommons.objects.leaks import live_objects, track_leaks
from clcommons.objects.query import NameVersion
from clcommons.profiling import Report, profile
from clcommons.programs.launch.arguments import Local
from clcommons.programs.launch.group_info import SubGroupInfo, WorkGroupInfo
from clcommons.programs.launch.kernel import BoundKernel
from clcommons.programs.program import BuildInfo, Kernel, Program
from clcommons.programs.signature import Parameter
from clcommons.protocols import (
    Info,
    Mappable,
    Releasable,
    Viewable,
    Wrappable,
    Wrapper,
    extract,
    info,
    mmap,
    unmap,
    view,
)
from clcommons.scalars import (
    double_fn,
    long_fn,
    wrap_byte,
    wrap_double,
    wrap_float,
    wrap_int,
    wrap_long,
    wrap_short,
)
from clcommons.wrapping import wrap

if TYPE_CHECKING:
    from clcommons import algorithms as algorithms
    from clcommons import array as array

__version__ = "0.2.0"

__all__ = [
    "SVM",
    "AccessQualifier",
    "AddressQualifier",
    "AddressingMode",
    "AffinityDomain",
    "AtomicCapabilities",
    "BinaryType",
    "BoundKernel",
    "Buffer",
    "BuildError",
    "BuildInfo",
    "BuildStatus",
    "ChannelOrder",
    "ChannelType",
    "CommandType",
    "CompilerWarning",
    "Context",
    "ContextProperty",
    "Device",
    "DeviceEnqueueCapabilities",
    "DeviceType",
    "Error",
    "ErrorCode",
    "Event",
    "EventProfile",
    "ExecCapabilities",
    "ExecutionStatus",
    "FPConfig",
    "FilterMode",
    "Image",
    "ImageFormat",
    "Info",
    "Kernel",
    "LeakError",
    "Local",
    "LocalMemType",
    "MapFlags",
    "Mappable",
    "Mapped",
    "MemCacheType",
    "MemFlags",
    "MemObjectType",
    "MemoryPool",
    "MigrationFlags",
    "NameVersion",
    "NoContextError",
    "NoDeviceError",
    "OutOfBoundsError",
    "OutOfMemoryError",
    "Parameter",
    "PartitionProperty",
    "Pipe",
    "Platform",
    "PoolStatistics",
    "Program",
    "Queue",
    "QueueProperties",
    "Releasable",
    "ReleasedError",
    "Report",
    "SVMCapabilities",
    "Sampler",
    "SubGroupInfo",
    "TypeQualifier",
    "UnsupportedError",
    "UserEvent",
    "Viewable",
    "WorkGroupInfo",
    "Wrappable",
    "Wrapper",
    "best_device",
    "check_bounds",
    "clear_default",
    "current_context",
    "current_device",
    "current_platform",
    "current_queue",
    "devices",
    "double_fn",
    "dtypes",
    "extract",
    "info",
    "interop",
    "is_releasable",
    "let_release",
    "live_objects",
    "long_fn",
    "mmap",
    "pinned",
    "platforms",
    "profile",
    "raw",
    "release",
    "set_default",
    "track_leaks",
    "unmap",
    "view",
    "wait",
    "with_context",
    "with_cpu",
    "with_default",
    "with_gpu",
    "with_platform",
    "with_queue",
    "with_release",
    "wrap",
    "wrap_byte",
    "wrap_double",
    "wrap_float",
    "wrap_int",
    "wrap_long",
    "wrap_short",
]


def __getattr__(name: str) -> ModuleType:
    if name not in ("algorithms", "array"):
        raise AttributeError(f"module 'clcommons' has no attribute {name!r}")
    return importlib.import_module(f"clcommons.{name}")
