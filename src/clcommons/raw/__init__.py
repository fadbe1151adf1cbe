"""OpenCL as C has it: `lib` holds the 114 core commands and every constant, `ffi` the types.

Nothing here is checked. The first call loads a driver. A command that the driver lacks returns a
status that `check` turns into `UnsupportedError`.

Examples:
    >>> from clcommons.raw import check, ffi, lib
    >>> count = ffi.new("cl_uint *")
    >>> check(lib.clGetPlatformIDs(0, ffi.NULL, count))
    >>> count[0] > 0
    True
"""

from clcommons._native import ffi, lib
from clcommons.errors import check
from clcommons.raw import loader as loader

__all__ = ["check", "ffi", "lib"]
