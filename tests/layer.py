"""Puts layer.c between the function table and the driver."""

import collections
import ctypes
import os

from build_layer import compile_layer

from clcommons.raw import dispatch, ffi, lib, loader


class Layer:
    def __init__(self, library):
        self._library = library

    def _long(self, name):
        return ctypes.c_long.in_dll(self._library, name)

    def balance(self):
        """The references that are held, by the command that made them."""
        makers = (ctypes.c_char_p * 100_000)()
        total = self._library.held(makers, ctypes.c_long(len(makers)))
        return collections.Counter(maker.decode() for maker in makers[:total])

    def _take(self, name):
        count, self._long(name).value = self._long(name).value, 0
        return count

    def over_releases(self):
        """The releases of references that were not held, since the last call."""
        return self._take("over_releases")

    def left_unset(self):
        """The user events that went unset, since the last call. Each would hang NVIDIA's driver."""
        return self._take("left_unset")

    def calls(self):
        return self._long("calls").value

    def fail_call(self, number, status=lib.CL_OUT_OF_RESOURCES):
        """Fail the `number`th call from now, or with 0 none."""
        ctypes.c_char_p.in_dll(self._library, "failed_call").value = None
        ctypes.c_int.in_dll(self._library, "failure_status").value = status
        self._long("calls_to_failure").value = number

    def failed_call(self):
        name = ctypes.c_char_p.in_dll(self._library, "failed_call").value
        return name and name.decode()


def install(folder):
    target = os.environ.get("CLCOMMONS_TEST_LAYER") or compile_layer(folder / "layer.so")
    loader.load()
    library = ctypes.CDLL(str(target))
    driver = ffi.cast(
        "struct clc_table *", ctypes.addressof(ctypes.c_char.in_dll(library, "driver"))
    )
    driver[0] = lib.clc_table
    for name in dispatch.slots():
        if getattr(driver, name):
            address = ctypes.cast(library[f"layer_{name}"], ctypes.c_void_p).value
            setattr(lib.clc_table, name, ffi.cast("void *", address))
    return Layer(library)
