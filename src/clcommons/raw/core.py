"""The C functions that work on Python's objects. They exist once core.c has added them."""

from clcommons._native import lib

if not lib.clc_add_core_functions():
    raise ImportError("the core's functions could not be added to clcommons._native")

from clcommons._native import (
    Lock,
    accelerate,
    adopt,
    conclude,
    drop,
    finalise,
    find_leaders,
    hold,
    is_initialised,
    issue,
    launch_prepared,
    register,
    release,
    release_postponed,
    submit,
)

__all__ = [
    "Lock",
    "accelerate",
    "adopt",
    "conclude",
    "drop",
    "finalise",
    "find_leaders",
    "hold",
    "is_initialised",
    "issue",
    "launch_prepared",
    "register",
    "release",
    "release_postponed",
    "submit",
]
