"""Taking a program's state through the compiler, or through the cache. The caller holds it."""

import contextlib
import re
import warnings

from clcommons.errors import BuildError, CompilerWarning, Error
from clcommons.programs import cache, compiler
from clcommons.programs.diagnostics import explain
from clcommons.programs.kernel_table import kept_kernel, kernel_names
from clcommons.programs.signature import Parameter
from clcommons.programs.source import Unit
from clcommons.programs.state import ProgramState
from clcommons.raw import lib
from clcommons.raw.calls import CData
from clcommons.runtime.leaks import depth_inside
from clcommons.runtime.site import Site

_WITHOUT_PARAMETERS = r"(\b(?:__)?kernel\b[^;{}]*?\()\s*(?:void\s*)?(\)\s*[{;])"
_STAND_IN = "clc_unused"


def build(state: ProgramState) -> None:
    state.is_pristine = False
    try:
        compiler.build(state.site, state.handle, state.options, state.source)
    except BuildError as error:
        if state.source is None or "Parsing error near '}'" not in error.log:
            raise
        compiler.build(state.site, state.handle, state.options, state.source, signatures=False)
        state.signatures = _signatures_of_a_twin(state, state.source.text)
    announce(state, compiler.log_of(state.site, state.handle))


def _signatures_of_a_twin(state: ProgramState, text: str) -> dict[str, tuple[Parameter, ...]]:
    """NVIDIA's compiler cannot describe a kernel without parameters, so give a copy's each one."""
    text = re.sub(_WITHOUT_PARAMETERS, rf"\1int {_STAND_IN}\2", text)
    twin = ProgramState(compiler.from_text(state.site, text), state.site)
    try:
        with contextlib.suppress(BuildError):
            compiler.build(twin.site, twin.handle, state.options, None)
            _read_signatures(twin)
    finally:
        with twin.lock:
            twin.destroy()
    return {
        name: tuple(parameter for parameter in parameters if parameter.name != _STAND_IN)
        for name, parameters in twin.signatures.items()
    }


def _read_signatures(state: ProgramState) -> None:
    with state.lock:
        for name in kernel_names(state):
            kept_kernel(state, name)


def compile_only(state: ProgramState) -> None:
    state.is_pristine = False
    compiler.compile_only(state.site, state.handle, state.options, state.source)
    announce(state, compiler.log_of(state.site, state.handle))


def announce(state: ProgramState, log: str) -> None:
    """Note that the source has compiled, and pass on the compiler's warnings."""
    state.log = log  # read once, since NVIDIA's driver does not keep it
    state.units = [] if state.source is None else [Unit(state.source, state.options)]
    remarks = explain(log, state.source, "warning")
    if remarks and "-w" not in (words := compiler.words_of(state.options)):
        message = f"the compiler for {compiler.device_names(state.site)} warns:\n{remarks}"
        if "-Werror" in words:
            status = lib.CL_BUILD_PROGRAM_FAILURE
            raise BuildError(f"-Werror is set, and {message}", status, "clBuildProgram", log)
        warnings.warn(message, CompilerWarning, stacklevel=depth_inside() + 1)


def store(state: ProgramState, key: str) -> None:
    """Cache the binaries with the signatures, which some drivers leave out of them."""
    with contextlib.suppress(Error):
        binaries = compiler.binaries_of(state.handle)
        _read_signatures(state)
        signatures = {name: [p.info() for p in listed] for name, listed in state.signatures.items()}
        if len(binaries) == len(state.site.devices) and all(binaries):
            cache.store(key, [state.log, signatures], binaries)


def restore(site: Site, key: str, options: str) -> ProgramState | None:
    if (entry := cache.load(key)) is None:
        return None
    (log, signatures), binaries = entry
    handle: CData = None
    try:
        handle = compiler.from_binaries(site, list(site.devices), binaries)
        compiler.build(site, handle, options, None)
    except Error:
        if handle:
            lib.clReleaseProgram(handle)
        return None
    state = ProgramState(handle, site)
    state.log, state.is_pristine = log, False
    for name, parameters in signatures.items():
        state.signatures[name] = tuple(map(Parameter._restored, parameters))
    return state
