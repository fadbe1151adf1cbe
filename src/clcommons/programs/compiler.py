"""The driver's compiler and linker. These calls take long, so they are made without the lock."""

import contextlib
import hashlib
import re
import time
from collections.abc import Sequence

from clcommons.errors import BuildError, Error, UnsupportedError, check
from clcommons.programs.diagnostics import explain
from clcommons.programs.source import Source
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, call, create
from clcommons.runtime.platform import NVIDIA, POCL
from clcommons.runtime.query import SIZES, TEXT
from clcommons.runtime.site import Site

_FAILURES = {
    lib.CL_BUILD_PROGRAM_FAILURE: "the program did not build",
    lib.CL_COMPILE_PROGRAM_FAILURE: "the program did not compile",
    lib.CL_LINK_PROGRAM_FAILURE: "the programs did not link",
    lib.CL_INVALID_BINARY: "the binary is not valid",
    lib.CL_INVALID_BUILD_OPTIONS: "the options {!r} are not valid",
    lib.CL_INVALID_COMPILER_OPTIONS: "the options {!r} are not valid",
    lib.CL_INVALID_LINKER_OPTIONS: "the options {!r} are not valid",
}


def from_text(site: Site, text: str) -> CData:
    encoded = ffi.new("char[]", text.encode(errors="replace"))
    return create(lib.clCreateProgramWithSource, site.handle, 1, [encoded], NULL)


def from_binaries(site: Site, devices: Sequence[CData], binaries: Sequence[bytes]) -> CData:
    lengths = [len(binary) for binary in binaries]
    pointers = [ffi.from_buffer("unsigned char[]", binary) for binary in binaries]
    return create(
        lib.clCreateProgramWithBinary, site.handle, len(devices), devices, lengths, pointers, NULL
    )


def binaries_of(program: CData) -> tuple[bytes, ...]:
    sizes = SIZES.ask(lib.clGetProgramInfo, program, lib.CL_PROGRAM_BINARY_SIZES)
    blocks = [ffi.new("unsigned char[]", size) for size in sizes]
    if any(sizes):
        table = ffi.new("unsigned char *[]", blocks)
        call(lib.clGetProgramInfo, program, lib.CL_PROGRAM_BINARIES, ffi.sizeof(table), table, NULL)
    return tuple(bytes(ffi.buffer(block)) for block in blocks)


def log_of(site: Site, program: CData) -> str:
    """What the compiler said for all the devices, each different log once."""
    logs = []
    for device in site.devices:
        with contextlib.suppress(UnsupportedError):  # PoCL has none before a build
            logs += [TEXT.ask(lib.clGetProgramBuildInfo, program, device, lib.CL_PROGRAM_BUILD_LOG)]
    return "\n".join(dict.fromkeys(filter(None, map(str.strip, logs))))


def device_names(site: Site) -> str:
    return ", ".join(dict.fromkeys(device.name.strip() for device in site.devices.values()))


def _check(
    status: int, function: str, site: Site, program: CData, options: str, source: Source | None
) -> None:
    if status not in _FAILURES:
        check(status, function)
        return
    log = ""
    with contextlib.suppress(Error):
        log = log_of(site, program) if program else ""
    summary = _FAILURES[status].format(options)
    details = explain(log, source, "error") or log
    raise BuildError(
        f"{summary} for {device_names(site)}\n{details}".strip(), status, function, log
    )


def words_of(options: str) -> list[str]:
    return re.findall(r'(?:"[^"]*"|\S)+', options)


def _passed(site: Site, options: str, source: Source | None, signatures: bool = True) -> bytes:
    if site.platform.name == NVIDIA:
        # These two would hold for every later build in the process, so building.py acts on them.
        words = words_of(options)
        options = " ".join([word for word in words if word not in ("-w", "-Werror")])
        if "-Werror" in words:  # its own cache drops the warnings of a build that it has seen
            options += f" -DCLCOMMONS_BUILD={time.time_ns()}"
    if source is not None and site.platform.name == POCL:
        # Its own cache would give the log of another text that preprocesses alike.
        digest = hashlib.sha256(source.text.encode(errors="replace")).hexdigest()
        options += f" -DCLCOMMONS_TEXT=0x{digest[:8]}"
    return f"{options}{' -cl-kernel-arg-info' * signatures}".encode()


def build(
    site: Site, program: CData, options: str, source: Source | None, signatures: bool = True
) -> None:
    status = lib.clBuildProgram(
        program, 0, NULL, _passed(site, options, source, signatures), NULL, NULL
    )
    _check(status, "clBuildProgram", site, program, options, source)


def compile_only(
    site: Site, program: CData, options: str, source: Source | None, signatures: bool = True
) -> None:
    passed = _passed(site, options, source, signatures)
    status = lib.clCompileProgram(program, 0, NULL, passed, 0, NULL, NULL, NULL, NULL)
    _check(status, "clCompileProgram", site, program, options, source)


def link(site: Site, programs: Sequence[CData], options: str) -> CData:
    if site.platform.name == NVIDIA and any(b".printf." in binaries_of(p)[0] for p in programs):
        raise UnsupportedError(
            "NVIDIA's linker crashes on a program that calls printf; build the sources as one "
            "instead, with Program([first, second])"
        )
    # Only PoCL wants the option that keeps signatures here too, and others refuse it.
    passed = _passed(site, options, None) if site.platform.name == POCL else options.encode()
    status = ffi.new("cl_int *")
    linked = lib.clLinkProgram(
        site.handle, 0, NULL, passed, len(programs), programs, NULL, NULL, status
    )
    try:
        _check(status[0], "clLinkProgram", site, linked, options, None)
    except Error:
        if linked:
            lib.clReleaseProgram(linked)
        raise
    return linked
