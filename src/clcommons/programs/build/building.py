"""Taking a program's state through the compiler, or through the cache. The caller holds it."""

import contextlib
import re
import warnings
from typing import Any

from clcommons.errors import BuildError, CompilerWarning, Error, UnsupportedError
from clcommons.execution.context_state import ContextState
from clcommons.objects.leaks import depth_inside
from clcommons.programs.build import cache, compiler
from clcommons.programs.build.diagnostics import explain
from clcommons.programs.build.source import Input
from clcommons.programs.kernel_table import is_built, kept_kernel, kernel_names
from clcommons.programs.signature import Parameter
from clcommons.programs.state import ProgramState
from clcommons.raw import lib
from clcommons.raw.calls import CData

_WITHOUT_PARAMETERS = r"(\b(?:__)?kernel\b[^;{}]*?\()\s*(?:void\s*)?(\)\s*[{;])"
_STAND_IN = "clc_unused"


def _translate(state: ProgramState, links: bool, signatures: bool = True) -> str:
    state.is_pristine = False
    plain = contextlib.nullcontext(Input("", state.options.flags, {}))
    with plain if state.source is None else state.source.staged() as given:
        return compiler.translate(
            state.context, state.handle, state.source, given, links, signatures
        )


def _lacks_a_parameter(error: BuildError) -> bool:
    """NVIDIA's compiler cannot describe a kernel without parameters, and fails the whole build."""
    return "Parsing error near '}'" in error.log


def build(state: ProgramState) -> None:
    try:
        log = _translate(state, True)
    except BuildError as error:
        if state.source is None or not _lacks_a_parameter(error):
            raise
        log = _translate(state, True, signatures=False)
        describe_from_a_copy(state)
    announce(state, log)
    settle_types(state)


def describe(state: ProgramState) -> None:
    """Get the signatures of a program that another library has built, as far as it has source."""
    if state.source is None or not is_built(state):
        return
    state.is_described = True
    key = cache.key_for(state.context, "signatures", state.source.digest)
    if entry := cache.load(key):
        _restore_signatures(state, entry[0])
    else:
        describe_from_a_copy(state)
        if state.source.is_complete and state.signatures:
            cache.store(key, _stored_signatures(state))
    settle_types(state)


def _stored_signatures(state: ProgramState) -> dict[str, list[dict[str, Any]]]:
    return {name: [p.info() for p in listed] for name, listed in state.signatures.items()}


def _restore_signatures(state: ProgramState, stored: dict[str, list[dict[str, Any]]]) -> None:
    for name, parameters in stored.items():
        state.signatures[name] = tuple(map(Parameter._restored, parameters))


def describe_from_a_copy(state: ProgramState) -> None:
    """Get the signatures of a program that was built without them, by building its source again."""
    context, source = state.context, state.source
    assert source is not None
    with source.staged(
        lambda text: re.sub(_WITHOUT_PARAMETERS, rf"\1int {_STAND_IN}\2", text)
    ) as given:
        copy = ProgramState(compiler.from_text(context, given.text), context)
        try:
            with contextlib.suppress(BuildError):
                compiler.translate(context, copy.handle, source, given)
                _read_signatures(copy)
        finally:
            with copy.lock:
                copy.destroy()
    state.signatures |= {
        name: tuple(parameter for parameter in parameters if parameter.name != _STAND_IN)
        for name, parameters in copy.signatures.items()
    }


def _read_signatures(state: ProgramState) -> None:
    with state.lock:
        for name in kernel_names(state):
            with contextlib.suppress(UnsupportedError):  # told when that kernel is asked for
                kept_kernel(state, name)


def settle_types(state: ProgramState) -> None:
    """Ask about the parameters' types now, if the headers could not be kept for a later time."""
    if not all(source.is_complete for source in state.units) and is_built(state):
        _read_signatures(state)
        state.elements(tuple(p for parameters in state.signatures.values() for p in parameters))


def compile_only(state: ProgramState) -> None:
    announce(state, _translate(state, False))


def announce(state: ProgramState, log: str) -> None:
    """Note that the source has compiled, and pass on the compiler's warnings."""
    state.log = log  # read once, since NVIDIA's driver does not keep it
    state.units = [] if state.source is None else [state.source]
    remarks = explain(log, state.source, "warning")
    if remarks and "-w" not in state.options.flags:
        message = f"the compiler for {compiler.device_names(state.context)} warns:\n{remarks}"
        if "-Werror" in state.options.flags:
            status = lib.CL_BUILD_PROGRAM_FAILURE
            raise BuildError(f"-Werror is set, and {message}", status, "clBuildProgram", log)
        warnings.warn(message, CompilerWarning, stacklevel=depth_inside() + 1)


def store(state: ProgramState, key: str) -> None:
    """Cache the binaries with the signatures, which some drivers leave out of them."""
    with contextlib.suppress(Error):
        binaries = compiler.binaries_of(state.handle)
        _read_signatures(state)
        if len(binaries) == len(state.context.devices) and all(binaries):
            cache.store(key, [state.log, _stored_signatures(state)], binaries)


def restore(context: ContextState, key: str, flags: tuple[str, ...]) -> ProgramState | None:
    if (entry := cache.load(key)) is None:
        return None
    (log, signatures), binaries = entry
    handle: CData = None
    try:
        handle = compiler.from_binaries(context, list(context.devices), binaries)
        compiler.translate(context, handle, None, Input("", flags, {}))
    except Error:
        if handle:
            context.give_back(lib.clReleaseProgram, handle)
        return None
    state = ProgramState(handle, context)
    state.log, state.is_pristine = log, False
    _restore_signatures(state, signatures)
    return state
