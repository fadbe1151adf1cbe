"""Builds layer.c, and puts it between the function table and the driver."""

import collections
import ctypes
import re
import subprocess
from pathlib import Path

from support import ROOT, build_script

from clcommons.raw import ffi, lib, loader


def wrapper(result, name, parameters, arguments):
    """The C function that stands in for one command."""
    real, names = f"REAL({name})({', '.join(arguments)})", f'"{name}"'
    after = ""
    if name == "clSVMFree":
        body = f"tally(svm_pointer, -1, {names}); {real};"
    elif name.startswith("clRelease"):
        # A release that fails has still happened, or no program could balance its books.
        body = f"tally({arguments[0]}, -1, {names});"
        body += f"cl_int status = {real}; return status ? status : injected({names});"
    else:
        if name.startswith("clRetain"):
            after = f"if (!made) tally({arguments[0]}, 1, {names});"
        elif name == "clCreateSubDevices":
            after = "for (cl_uint i = 0; !made && i < num_devices; i++)"
            after += f"tally(out_devices[i], 1, {names});"
        elif name == "clSVMAlloc" or (
            name.startswith(("clCreate", "clLink")) and result != "cl_int"
        ):
            after = f"tally(made, 1, {names});"
        elif re.search(r"cl_event \* event\b", parameters):
            succeeded = "!made" if result == "cl_int" else "made"
            after = f"if ({succeeded} && event) tally(*event, 1, {names});"
        refusal = "return refused;" if result == "cl_int" else "return NULL;"
        if "errcode_ret" in arguments:
            refusal = "if (errcode_ret) *errcode_ret = refused; return NULL;"
        body = f"cl_int refused = injected({names}); if (refused) {{ {refusal} }}"
        body += f"{result} made = {real}; {after} return made;"
    return f"{result} layer_{name}({parameters}) {{ {body} }}\n"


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
    build = build_script()
    headers = build["khronos_include_dir"]()
    commands = build["commands"](build["read_declarations"](headers / "CL/cl.h"))
    (folder / "commands.inc").write_text("".join(build["table_row"](*c) for c in commands))
    (folder / "wrapped.inc").write_text(
        "".join(wrapper(*command, build["parameter_names"](command[2])) for command in commands)
    )
    includes = [f"-I{path}" for path in (ROOT / "include", folder, headers)]
    source, target = Path(__file__).with_suffix(".c"), folder / "layer.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-w", *includes, source, "-o", target], check=True)

    loader.load()
    library = ctypes.CDLL(str(target))
    driver = ffi.cast(
        "struct clc_table *", ctypes.addressof(ctypes.c_char.in_dll(library, "driver"))
    )
    driver[0] = lib.clc_table
    for _, name, _ in commands:
        if getattr(driver, name):
            address = ctypes.cast(library[f"layer_{name}"], ctypes.c_void_p).value
            setattr(lib.clc_table, name, ffi.cast("void *", address))
    return Layer(library)
