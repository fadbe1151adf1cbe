"""Platforms: the installed drivers."""

from typing import Self

from clcommons.raw import lib, loader
from clcommons.raw.calls import CData, call, listing
from clcommons.runtime.hardware import Hardware
from clcommons.runtime.query import NAME_VERSIONS, TEXT, ULONG, VERSION, WORDS, Query

# The names of the platforms whose quirks need a route of their own.
POCL = "Portable Computing Language"
INTEL_CPU = "Intel(R) OpenCL"
NVIDIA = "NVIDIA CUDA"


class Platform(Hardware):
    """One driver. Get it from `platforms()`. Releasing it is harmless."""

    _c_type = "cl_platform_id"
    _prefix = "CL_PLATFORM_"
    _getter = lib.clGetPlatformInfo

    name = Query(TEXT)
    vendor = Query(TEXT)
    version = Query(TEXT)
    profile = Query(TEXT)
    extensions = Query(WORDS)
    host_timer_resolution = Query(ULONG, (2, 1))
    numeric_version = Query(VERSION, (3, 0))
    extensions_with_version = Query(NAME_VERSIONS, (3, 0))

    def __init__(self) -> None:
        raise TypeError("a Platform comes from clcommons.platforms()")

    @classmethod
    def _import(cls, handle: CData) -> Self:
        return cls._permanent(handle)

    def unload_compiler(self) -> None:
        """Tell the driver that it may free its compiler. A later build loads it again."""
        call(lib.clUnloadPlatformCompiler, self._resource.handle)

    def _describe(self) -> str:
        return f"{self.name!r}, {self.version.strip()}"


def platforms() -> list[Platform]:
    """The installed platforms. If there is none, `NoDeviceError` says what was tried."""
    loader.load()
    return [Platform._permanent(h) for h in listing(lib.clGetPlatformIDs, "cl_platform_id")]
