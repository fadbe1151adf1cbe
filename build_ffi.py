"""Describe the `clcommons._native` extension to CFFI.

The declarations are read from the Khronos `cl.h`, and the C compiler then checks each of them and
supplies every constant.
"""

import contextlib
import importlib.metadata
import os
import re
import sys
import sysconfig
from pathlib import Path

from cffi import FFI

ROOT = Path(__file__).parent
GENERATED = Path("build/generated")
SYSTEM_INCLUDE_DIRS = [
    f"{sys.prefix}/include",
    "/usr/local/include",
    "/usr/include",
    "/opt/homebrew/opt/opencl-headers/include",
    "/usr/local/opt/opencl-headers/include",
]

# From cl_platform.h, and the structures whose C text is more than CFFI parses.
TYPES = """
typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
{typedefs}
typedef struct {{ cl_uint image_channel_order, image_channel_data_type; }} cl_image_format;
typedef struct {{ size_t origin, size; }} cl_buffer_region;
typedef struct {{ cl_version version; char name[...]; }} cl_name_version;
typedef struct {{
    cl_mem_object_type image_type;
    size_t image_width, image_height, image_depth, image_array_size;
    size_t image_row_pitch, image_slice_pitch;
    cl_uint num_mip_levels, num_samples;
    cl_mem buffer;
}} cl_image_desc;
"""


def khronos_include_dir() -> Path:
    """The folder that holds `CL/cl.h`."""
    folders = [Path(folder) for folder in os.environ.get("CPATH", "").split(os.pathsep) if folder]
    for wheel in importlib.metadata.distributions(name="nvidia-cuda-opencl"):
        folders += [Path(f.locate()).parents[1] for f in wheel.files or () if f.name == "cl.h"]
    folders += map(Path, SYSTEM_INCLUDE_DIRS)
    for folder in folders:
        header = folder / "CL/cl.h"
        if header.is_file() and "CL_VERSION_3_0" in header.read_text("utf-8"):
            return folder
    raise SystemExit(
        "clcommons needs the Khronos OpenCL 3.0 headers (CL/cl.h) to build. Install "
        "opencl-c-headers (Debian, Ubuntu) or opencl-headers (Fedora, Arch, Homebrew, conda), "
        f"or name their folder in CPATH. Looked in: {', '.join(map(str, folders))}"
    )


def read_declarations(header: Path) -> str:
    """A header without its comments, and without what came after OpenCL 3.0."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text("utf-8"), flags=re.S)
    return re.sub(r"#ifdef CL_VERSION_(3_[1-9]|[4-9]).*?#endif", "", text, flags=re.S)


def commands(text: str) -> list[tuple[str, str, str]]:
    """The result type, name and parameters of each command."""
    pattern = r"extern CL_API_ENTRY\s+(?:CL_\w+\s+)*([\w\s*]+?)\s*CL_API_CALL\s+(\w+)\(([^;]*)\)"
    return [
        (result, name, " ".join(parameters.split()))
        for result, name, parameters in re.findall(pattern, text)
    ]


def parameter_names(parameters: str) -> list[str]:
    flat = re.sub(r"\(\s*CL_CALLBACK\s*\*\s*(\w+)\)\s*\([^)]*\)", r"\1", parameters)
    return [] if flat == "void" else re.findall(r"(\w+)(?:\[\])?\s*(?:,|$)", flat)


def table_row(result: str, name: str, parameters: str) -> str:
    """The line that makes raw/table.c define one command."""
    names = parameter_names(parameters)
    by_result = {"cl_int": "STATUS", "void": "NOTHING"}
    kind = "OBJECT" if "errcode_ret" in names else by_result.get(result, "POINTER")
    return f"COMMAND({kind}, {result}, {name}, ({parameters}), ({', '.join(names)}))\n"


def make_builder() -> FFI:
    include_dir = khronos_include_dir()
    khronos = read_declarations(include_dir / "CL/cl.h")
    own = read_declarations(ROOT / "include/CL/clcommons.h")
    core = commands(khronos)

    (ROOT / GENERATED).mkdir(parents=True, exist_ok=True)
    (ROOT / GENERATED / "commands.inc").write_text("".join(table_row(*row) for row in core))

    typedefs = dict.fromkeys(" ".join(t.split()) for t in re.findall(r"typedef [^;{]+;", khronos))
    constants = dict.fromkeys(re.findall(r"#define (CL_\w+)[ \t]+\S", khronos))
    constants |= dict.fromkeys(re.findall(r"(CLC_\w+) =", own))
    ffi = FFI()
    ffi.cdef(TYPES.format(typedefs="\n".join(typedefs)))
    ffi.cdef("\n".join(f"#define {name} ..." for name in constants))
    ffi.cdef("".join(f"{r} {n}({p.replace('CL_CALLBACK', '')});" for r, n, p in core))
    ffi.cdef(f"struct clc_table {{ {''.join(f'void *{name};' for _, name, _ in core)} }};")
    ffi.cdef("\n".join(re.findall(r"^extern [^;]+;", own, flags=re.M)))
    ffi.cdef('extern "Python+C" cl_int clc_load(void);')

    # The extension defines clFinish and the rest, which must not stand in for a loader's.
    flags = [] if os.name == "nt" else ["-fvisibility=hidden"]
    if sys.platform == "linux":
        flags.append("-fno-plt")  # a launch is mostly small calls into Python
    versions = ("1_1", "1_2", "2_0", "2_1", "2_2")
    macros = [(f"CL_USE_DEPRECATED_OPENCL_{version}_APIS", "1") for version in versions]
    free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
    ffi.set_source(
        "clcommons._native",
        "#include <CL/clcommons.h>",
        sources=[f"src/clcommons/raw/{c.name}" for c in sorted(ROOT.glob("src/clcommons/raw/*.c"))],
        include_dirs=["include", str(GENERATED), str(include_dir)],
        # For a free-threaded Python, CFFI itself asks for abi3t where that exists.
        define_macros=macros if free_threaded else [*macros, ("Py_LIMITED_API", "0x030C0000")],
        py_limited_api=not free_threaded or sys.version_info >= (3, 15),
        extra_compile_args=flags,
    )
    return ffi


if __name__ == "__main__":  # for a cross compiler: write the C to a file, and print the arguments
    builder = make_builder()
    with contextlib.redirect_stdout(sys.stderr):
        builder.emit_c_code(sys.argv[1])
    options = builder._assigned_source[3]
    print(*options["sources"], *(f"-I{folder}" for folder in options["include_dirs"]))
    print(*(f"-D{name}={value}" for name, value in options["define_macros"]))
