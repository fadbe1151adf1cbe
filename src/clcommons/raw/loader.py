"""Finding a driver, and filling the function table from it at first use."""

import _thread
import contextlib
import ctypes
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator

from clcommons._native import ffi, lib
from clcommons.errors import Error, NoDeviceError, check
from clcommons.raw import dispatch
from clcommons.raw.calls import NULL, CData

SYSTEM_LOADER = {
    "win32": "OpenCL.dll",
    "darwin": "/System/Library/Frameworks/OpenCL.framework/OpenCL",
}.get(sys.platform, "libOpenCL.so.1")

ADVICE = (
    "Install your GPU's driver, or PoCL for the CPU (Debian and Ubuntu: pocl-opencl-icd; "
    "conda-forge: pocl-cpu). On x86-64, installing clcommons with its [cpu] extra brings Intel's "
    "proprietary CPU runtime without root."
)

# Intel's runtime has empty RUNPATH entries, so it would look for these in the current directory.
# One that is already loaded is not looked for.
_INTEL_NEEDS = (
    "libdl.so.2", "librt.so.1", "libm.so.6", "libz.so.1", "libgcc_s.so.1", "libpthread.so.0",
    "libstdc++.so.6",
)  # fmt: skip

_MAX_PLATFORMS = 64

_lock = _thread.allocate_lock()
attempts: list[str] = []
"""What was tried, in order, and what came of it."""
loaded = False


def parse_version(text: str) -> tuple[int, int]:
    """The major and minor number in a string such as "OpenCL 3.0 CUDA"."""
    found = re.search(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else (1, 0)


def cpu_extra_path() -> str:
    """Where the `[cpu]` extra's driver is."""
    import importlib.metadata

    for distribution in importlib.metadata.distributions(name="intel-opencl-rt"):
        for file in distribution.files or ():
            if file.name in ("libintelocl.so", "intelocl64.dll"):
                return os.path.realpath(str(file.locate()))
    raise OSError("not installed")


def _open(path: str) -> ctypes.CDLL:
    if os.path.basename(path).startswith("libintelocl"):
        for name in _INTEL_NEEDS:
            ctypes.CDLL(name)
    return ctypes.CDLL(path)


def _symbol(library: ctypes.CDLL, name: str) -> CData:
    found = getattr(library, name, None)
    return NULL if found is None else ffi.cast("void *", ctypes.cast(found, ctypes.c_void_p).value)


def _as(name: str, address: CData) -> CData:
    """`address` as a function with the signature of the command `name`."""
    return ffi.cast(ffi.typeof(getattr(lib, name)), address)


def _first_platform(get_platforms: CData) -> CData:
    platform, count = ffi.new("cl_platform_id *"), ffi.new("cl_uint *")
    if not get_platforms:
        raise OSError("not an OpenCL library")
    if _as("clGetPlatformIDs", get_platforms)(1, platform, count) or not count[0]:
        raise OSError("it loads, but has no platform")
    return platform[0]


def _entry_points(library: ctypes.CDLL) -> dict[str, CData]:
    """The commands of a loader, or of a single driver through its dispatch table."""
    find = _symbol(library, "clGetExtensionFunctionAddress")
    get_platforms = find and _as("clGetExtensionFunctionAddress", find)(b"clIcdGetPlatformIDsKHR")
    if not get_platforms:
        _first_platform(_symbol(library, "clGetPlatformIDs"))
        return {name: _symbol(library, name) for name in dispatch.slots()}
    platform = _first_platform(get_platforms)
    table, text = ffi.cast("void ***", platform)[0], ffi.new("char[1024]")
    get_info = table[dispatch.slots()["clGetPlatformInfo"]]
    if not get_info:
        raise OSError("its dispatch table is empty")
    check(_as("clGetPlatformInfo", get_info)(platform, lib.CL_PLATFORM_VERSION, 1024, text, NULL))
    slots = dispatch.slots(parse_version(ffi.string(text).decode(errors="replace")))
    return {name: table[index] for name, index in slots.items()} | {
        "clGetPlatformIDs": get_platforms
    }


def _platforms(entry_points: dict[str, CData]) -> list[CData]:
    platforms, count = ffi.new("cl_platform_id[]", _MAX_PLATFORMS), ffi.new("cl_uint *")
    _as("clGetPlatformIDs", entry_points["clGetPlatformIDs"])(_MAX_PLATFORMS, platforms, count)
    return list(platforms[0 : min(count[0], _MAX_PLATFORMS)])


def _has_a_device(entry_points: dict[str, CData]) -> bool:
    get_devices, count = _as("clGetDeviceIDs", entry_points["clGetDeviceIDs"]), ffi.new("cl_uint *")
    return any(
        not get_devices(platform, lib.CL_DEVICE_TYPE_ALL, 0, NULL, count) and count[0]
        for platform in _platforms(entry_points)
    )


def _set_dispatch_data(entry_points: dict[str, CData]) -> None:
    """Do for an ICD 2 driver, such as PoCL 7, what a recent loader would have done.

    Its objects inherit a table from their platform, and PyOpenCL's loader calls through that. It
    is null until a loader sets it, so without this PyOpenCL would crash on the objects made here.
    """
    name = "clGetExtensionFunctionAddressForPlatform"
    for platform in _platforms(entry_points) if entry_points.get(name) else ():
        if setter := _as(name, entry_points[name])(platform, b"clIcdSetPlatformDispatchDataKHR"):
            table, data = ffi.cast("void **", platform)[0:2]
            if not data:
                ffi.cast("cl_int (*)(cl_platform_id, void *)", setter)(platform, table)


def _process_environment() -> dict[bytes, bytes]:
    """The variables that a child process would inherit. `os.environ` is only Python's copy."""
    variables = {}
    if sys.platform == "linux":
        entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
        for entry in itertools.takewhile(bool, map(entries.__getitem__, itertools.count())):
            name, _, value = entry.partition(b"=")
            variables[name] = value
    return variables


@contextlib.contextmanager
def _environment_kept() -> Iterator[None]:
    """Undo changes to the environment. The Khronos loader cuts its lists at the first colon."""
    before = _process_environment()
    try:
        yield
    finally:
        after = _process_environment()
        for name, value in before.items() - after.items():
            os.putenv(name, value)
        for name in after.keys() - before.keys() - set(map(os.fsencode, os.environ)):
            os.unsetenv(name)


def _candidates() -> dict[str, Callable[[], str]]:
    if path := os.environ.get("CLCOMMONS_DRIVER"):
        return {f"CLCOMMONS_DRIVER={path}": lambda: path}
    return {
        f"the system's loader, {SYSTEM_LOADER}": lambda: SYSTEM_LOADER,
        "the [cpu] extra": cpu_extra_path,
    }


def load() -> None:
    """Fill the function table, unless it is full."""
    global loaded
    if lib.clc_forked:
        check(lib.CLC_FORKED, "loading a driver")
    with _lock:
        if loaded:
            return
        attempts.clear()
        chosen: dict[str, CData] = {}
        with _environment_kept():
            for name, locate in _candidates().items():
                try:
                    entry_points = _entry_points(_open(locate()))
                except (OSError, Error) as error:
                    attempts.append(f"{name}: {error}")
                    continue
                if _has_a_device(entry_points):
                    attempts.append(f"{name}: in use")
                    chosen = entry_points
                    break
                attempts.append(f"{name}: it loads, but none of its platforms has a device")
                chosen = chosen or entry_points
        for command, address in chosen.items():
            setattr(lib.clc_table, command, address)
        if loaded := bool(chosen):
            _set_dispatch_data(chosen)
            return
    tried = "".join(f"\n  {attempt}" for attempt in attempts)
    raise NoDeviceError(f"no OpenCL driver was found. Tried:{tried}\n{ADVICE}")


@ffi.def_extern(error=lib.CLC_NO_DRIVER)  # type: ignore[untyped-decorator]
def clc_load() -> int:
    try:
        load()
    except Error as error:
        return int(error.code or lib.CLC_NO_DRIVER)
    return 0


def _disable_in_child() -> None:
    global _lock
    _lock = _thread.allocate_lock()
    if loaded:
        lib.clc_forked = 1
        for command in dispatch.slots():
            setattr(lib.clc_table, command, NULL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_in_child)
