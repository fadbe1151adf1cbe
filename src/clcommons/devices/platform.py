"""Platforms: the installed drivers."""

from clcommons.devices.hardware import Hardware
from clcommons.objects.handle import from_handle
from clcommons.objects.query import NAME_VERSIONS, TEXT, ULONG, VERSION, WORDS, Query
from clcommons.raw import lib, loader
from clcommons.raw.calls import call, listing


class Platform(Hardware):
    """One driver. Get it from `platforms()`. Releasing it is harmless.

    Examples:
        >>> cl.platforms()[0].version.startswith("OpenCL")
        True
    """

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

    def unload_compiler(self) -> None:
        """Tell the driver that it may free its compiler. A later build loads it again."""
        call(lib.clUnloadPlatformCompiler, self._resource.handle)

    def _describe(self) -> str:
        return f"{self.name!r}, {self.version.strip()}"


def platforms() -> list[Platform]:
    """The installed platforms. If there is none, `NoDeviceError` says what was tried."""
    loader.load()
    return [from_handle(Platform, h) for h in listing(lib.clGetPlatformIDs, "cl_platform_id")]
