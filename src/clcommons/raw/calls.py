"""The three shapes that OpenCL's commands come in, with their statuses turned into errors."""

from typing import Any

from clcommons._native import ffi
from clcommons.errors import error_for

type CData = Any
type CFunction = Any
NULL = ffi.NULL


def call(function: CFunction, *arguments: object) -> None:
    """Call a command that returns a status."""
    if status := function(*arguments):
        raise error_for(status, function.__name__)


def create(function: CFunction, *arguments: object) -> CData:
    """Call a command that returns an object and leaves its status in a last parameter."""
    status = ffi.new("cl_int *")
    handle = function(*arguments, status)
    if status[0]:
        raise error_for(status[0], function.__name__)
    return handle


def listing(function: CFunction, item_type: str, *arguments: object) -> CData:
    """Call a command that fills an array, after asking it how long that must be."""
    count = ffi.new("cl_uint *")
    call(function, *arguments, 0, NULL, count)
    items = ffi.new(f"{item_type}[]", count[0])
    if count[0]:
        call(function, *arguments, count[0], items, NULL)
    return items


def address_of(pointer: CData) -> int:
    return int(ffi.cast("uintptr_t", pointer))
