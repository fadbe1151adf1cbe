"""Compiles layer.c with `CC`. Run as a script, it does so ahead of tests that cannot compile."""

import functools
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
CC = os.environ.get("CC", "cc")


@functools.cache
def build_script():
    """The names in build_ffi.py, which can find and read the Khronos headers."""
    return runpy.run_path(str(ROOT / "build_ffi.py"))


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


def compile_layer(target):
    build, folder = build_script(), target.parent
    headers = build["khronos_include_dir"]()
    commands = build["commands"](build["read_declarations"](headers / "CL/cl.h"))
    (folder / "commands.inc").write_text("".join(build["table_row"](*c) for c in commands))
    (folder / "wrapped.inc").write_text(
        "".join(wrapper(*command, build["parameter_names"](command[2])) for command in commands)
    )
    includes = [f"-I{path}" for path in (ROOT / "include", folder, headers)]
    source = ROOT / "tests/layer.c"
    subprocess.run([CC, "-shared", "-fPIC", "-w", *includes, source, "-o", target], check=True)
    return target


if __name__ == "__main__":
    compile_layer(Path(sys.argv[1]))
