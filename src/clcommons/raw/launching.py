"""The Python functions of launch.c, which exist once it has added them to the extension."""

from clcommons._native import lib

if not lib.clc_add_launch_functions():
    raise ImportError("the launch functions could not be added to clcommons._native")

from clcommons._native import accelerate, launch_after, launch_prepared

__all__ = ["accelerate", "launch_after", "launch_prepared"]
