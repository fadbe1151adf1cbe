"""The driver's compiler and linker. These calls take long, so they are made without the lock."""

import contextlib
import os
import re
import time
from collections.abc import Sequence

from clcommons.devices.quirks import LONGEST_NAME
from clcommons.errors import BuildError, Error, UnsupportedError, check
from clcommons.execution.context_state import ContextState
from clcommons.objects.query import SIZES, TEXT
from clcommons.programs.build import headers
from clcommons.programs.build.diagnostics import explain
from clcommons.programs.build.source import Input, Source
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, call, create

_FAILURES = {
    lib.CL_BUILD_PROGRAM_FAILURE: "the program did not build",
    lib.CL_COMPILE_PROGRAM_FAILURE: "the program did not compile",
    lib.CL_LINK_PROGRAM_FAILURE: "the programs did not link",
    lib.CL_INVALID_BINARY: "the binary is not valid",
    lib.CL_INVALID_BUILD_OPTIONS: "the options {!r} are not valid",
    lib.CL_INVALID_COMPILER_OPTIONS: "the options {!r} are not valid",
    lib.CL_INVALID_LINKER_OPTIONS: "the options {!r} are not valid",
}


def from_text(context: ContextState, text: str) -> CData:
    encoded = ffi.new("char[]", text.encode(errors="surrogateescape"))
    return create(lib.clCreateProgramWithSource, context.handle, 1, [encoded], NULL)


def from_binaries(
    context: ContextState, devices: Sequence[CData], binaries: Sequence[bytes]
) -> CData:
    lengths = [len(binary) for binary in binaries]
    pointers = [ffi.from_buffer("unsigned char[]", binary) for binary in binaries]
    return create(
        lib.clCreateProgramWithBinary,
        context.handle,
        len(devices),
        devices,
        lengths,
        pointers,
        NULL,
    )


def binaries_of(program: CData) -> tuple[bytes, ...]:
    sizes = SIZES.ask(lib.clGetProgramInfo, program, lib.CL_PROGRAM_BINARY_SIZES)
    blocks = [ffi.new("unsigned char[]", size) for size in sizes]
    if any(sizes):
        table = ffi.new("unsigned char *[]", blocks)
        call(lib.clGetProgramInfo, program, lib.CL_PROGRAM_BINARIES, ffi.sizeof(table), table, NULL)
    return tuple(bytes(ffi.buffer(block)) for block in blocks)


def log_of(context: ContextState, program: CData) -> str:
    """What the compiler said for all the devices, each different log once."""
    logs = []
    for device in context.devices:
        with contextlib.suppress(UnsupportedError):  # PoCL has none before a build
            logs += [TEXT.ask(lib.clGetProgramBuildInfo, program, device, lib.CL_PROGRAM_BUILD_LOG)]
    return "\n".join(dict.fromkeys(filter(None, map(str.strip, logs))))


def device_names(context: ContextState) -> str:
    return ", ".join(dict.fromkeys(device.name.strip() for device in context.devices.values()))


def _check(
    status: int,
    function: str,
    context: ContextState,
    log: str,
    flags: Sequence[str],
    source: Source | None,
) -> None:
    if status not in _FAILURES:
        check(status, function)
        return
    options = " ".join(flags) if source is None else source.options.text
    summary = _FAILURES[status].format(options)
    # A log without a place in the source is often about an option, which it need not name.
    given = f"\nThe options: {options}" if options and summary == _FAILURES[status] else ""
    details = explain(log, source, "error") or log + given
    raise BuildError(
        f"{summary} for {device_names(context)}\n{details}".strip(), status, function, log
    )


def _check_names(text: str) -> None:
    if found := re.search(rf"\b(\w{{{LONGEST_NAME + 1},}}+)\s*\(", text):
        raise UnsupportedError(
            f"the function {found[1][:32]}... has a name of {len(found[1])} bytes, and NVIDIA's "
            f"driver is safe with names of up to {LONGEST_NAME}; shorten it"
        )


def _check_current_folder(source: Source) -> None:
    texts = {"": source.text, **source.files}
    if wrong := headers.hidden_by(os.curdir, texts, source.folders):
        raise UnsupportedError(
            f"NVIDIA's compiler searches the current folder first, so it would include "
            f"{os.path.abspath(wrong)} and not the one in include_dirs; rename one of them, or "
            "build from another folder"
        )


def translate(
    context: ContextState,
    program: CData,
    source: Source | None,
    given: Input,
    links: bool = True,
    signatures: bool = True,
) -> str:
    """Build a program, or without `links` only compile it. Return the compiler's log."""
    if source is not None and context.quirks.cannot_build_long_names:
        _check_names(source.all_text)
    if source is not None and source.files and context.quirks.cannot_demote_current_folder:
        _check_current_folder(source)
    flags = [*given.flags, *["-cl-kernel-arg-info"] * signatures]
    if context.quirks.has_sticky_warning_options:
        # These two would hold for every later build in the process, so building.py acts on them.
        flags = [flag for flag in flags if flag not in ("-w", "-Werror")]
        if "-Werror" in given.flags:  # its own cache drops the warnings of a build that it has seen
            flags.append(f"-DCLCOMMONS_BUILD={time.time_ns()}")
    if source is not None:
        # Drivers have caches of their own. NVIDIA's does not look at headers, and PoCL's would give
        # the log of another text that preprocesses alike.
        flags.append(f"-DCLCOMMONS_SOURCE=0x{source.digest[:16]}")
    is_shadowed = given.folders and not os.path.samefile(given.folders[0], os.curdir)
    if context.quirks.searches_current_folder_first and is_shadowed:
        # PoCL searches the current folder before those that it is given. Naming that folder again
        # moves it to the end. PoCL passes on such an option only as part of a macro's.
        flags.append("-DCLCOMMONS_FOLDERS\t-idirafter\t.")
    options = " ".join(flags).encode()
    build = context.pageable_transfers.build
    if links:
        status = build(lib.clBuildProgram, program, 0, NULL, options, NULL, NULL)
    else:
        status = build(lib.clCompileProgram, program, 0, NULL, options, 0, NULL, NULL, NULL, NULL)
    log = log_of(context, program)
    for link, folder in given.links.items():
        log = log.replace(link + os.sep, os.path.join(folder, ""))
    _check(
        status, "clBuildProgram" if links else "clCompileProgram", context, log, given.flags, source
    )
    return log


def link(context: ContextState, programs: Sequence[CData], flags: Sequence[str]) -> CData:
    if context.quirks.cannot_link_printf and any(
        b".printf." in binaries_of(p)[0] for p in programs
    ):
        raise UnsupportedError(
            "NVIDIA's linker crashes on a program that calls printf; build the sources as one "
            "instead, with Program([first, second])"
        )
    # Only PoCL wants the option that keeps signatures here too, and others refuse it.
    passed = " ".join(
        [*flags, *["-cl-kernel-arg-info"] * context.quirks.links_without_signatures]
    ).encode()
    status = ffi.new("cl_int *")
    arguments = context.handle, 0, NULL, passed, len(programs), programs, NULL, NULL, status
    linked: CData = context.pageable_transfers.build(lib.clLinkProgram, *arguments)
    try:
        log = log_of(context, linked) if status[0] and linked else ""
        _check(status[0], "clLinkProgram", context, log, flags, None)
    except Error:
        if linked:
            context.give_back(lib.clReleaseProgram, linked)
        raise
    return linked
