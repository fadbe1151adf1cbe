"""The exceptions of clcommons, and the one translation from OpenCL's statuses."""

from clcommons._native import lib
from clcommons.enums import ErrorCode


class Error(Exception):
    """Anything that went wrong in OpenCL.

    Attributes:
        code: The OpenCL status, or `None` where clcommons itself refused.
        call: The name of the C function that returned it.
    """

    def __init__(self, message: str, code: int | None = None, call: str | None = None) -> None:
        super().__init__(message)
        self.code = code if code is None else _CODES.get(code, code)
        self.call = call


class ReleasedError(Error):
    """An object was used after its release."""


class BuildError(Error):
    """A program did not compile or link. `log` holds the compiler's own words."""

    def __init__(
        self, message: str, code: int | None = None, call: str | None = None, log: str = ""
    ) -> None:
        super().__init__(message, code, call)
        self.log = log


class NoDeviceError(Error):
    """There is no driver, or no device of the kind that was asked for."""


class NoContextError(Error):
    """An object was made outside any scope and without `context=`."""


class UnsupportedError(Error):
    """The device or its driver lacks a feature."""


class OutOfMemoryError(Error, MemoryError):
    """The device or the host has no room."""

    # Dask unpickles an error by calling this, and Python refuses the one from MemoryError.
    __new__ = Exception.__new__  # type: ignore[assignment]


class OutOfBoundsError(Error):
    """A kernel wrote past either end of a buffer that was made under `check_bounds`."""


class LeakError(Error):
    """Objects made under `track_leaks` were still held at its end."""


class CompilerWarning(UserWarning):
    """The device compiler had something to say about a program that it built."""


_CODES = {int(code): code for code in ErrorCode}
OUT_OF_MEMORY = frozenset({lib.CL_MEM_OBJECT_ALLOCATION_FAILURE, lib.CL_OUT_OF_HOST_MEMORY})
_MEANINGS: dict[int, tuple[type[Error], str]] = {
    lib.CL_MEM_OBJECT_ALLOCATION_FAILURE: (OutOfMemoryError, "the device is out of memory"),
    lib.CL_OUT_OF_HOST_MEMORY: (OutOfMemoryError, "the driver is out of host memory"),
    lib.CL_OUT_OF_RESOURCES: (Error, "the device ran out of resources, or a kernel faulted"),
    lib.CL_DEVICE_NOT_FOUND: (NoDeviceError, "there is no such device"),
    lib.CL_DEVICE_NOT_AVAILABLE: (NoDeviceError, "the device is not available now"),
    lib.CL_COMPILER_NOT_AVAILABLE: (UnsupportedError, "the driver has no compiler"),
    lib.CL_LINKER_NOT_AVAILABLE: (UnsupportedError, "the driver has no linker"),
    lib.CL_IMAGE_FORMAT_NOT_SUPPORTED: (UnsupportedError, "the device lacks this image format"),
    lib.CL_INVALID_QUEUE_PROPERTIES: (UnsupportedError, "the device lacks this kind of queue"),
    lib.CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST: (Error, "an event it depends on failed"),
    lib.CLC_NO_DRIVER: (NoDeviceError, "no driver loads; clcommons.platforms() says why"),
    lib.CLC_NO_ENTRY_POINT: (UnsupportedError, "the driver lacks this entry point"),
    lib.CLC_FORKED: (
        Error,
        "OpenCL does not survive fork(), and the parent process had already used it. Start "
        'processes with the "spawn" method: multiprocessing.get_context("spawn")',
    ),
}


def error_for(status: int, call: str, subject: str | None = None) -> Error:
    """The exception for `status`, which `call` returned."""
    kind, meaning = _MEANINGS.get(status, (Error, ""))
    name = f"CL_{_CODES[status].name} ({status})" if status in _CODES else f"status {status}"
    message = f"{subject or call} failed with {name}"
    return kind(f"{message}: {meaning}" if meaning else message, status, call)


def check(status: int, call: str = "the OpenCL call") -> None:
    """Raise the exception for a status, unless it is `CL_SUCCESS`."""
    if status:
        raise error_for(status, call)
