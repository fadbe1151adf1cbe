"""Programs: from source, binaries or SPIR-V, built whole or compiled and linked."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from clcommons.checks import expect
from clcommons.devices.device import Device
from clcommons.enums import BinaryType, BuildStatus
from clcommons.errors import Error, UnsupportedError
from clcommons.execution.context_state import ContextState
from clcommons.execution.wrappers import Context, ContextObject, chosen_context, context_query
from clcommons.lifetime import let_release, release
from clcommons.objects.handle import (
    Handle,
    from_handle,
    held,
    lock_of,
    new_owner,
    new_view,
    state_in,
    state_of,
    swap_resources,
    wrapper_of,
)
from clcommons.objects.query import (
    BOOL,
    BYTES,
    HANDLE,
    SIZE,
    TEXT,
    UINT,
    Query,
    Snapshot,
    corrected,
    enum_of,
    tuple_of,
    version_of,
)
from clcommons.programs.build import building, cache, compiler
from clcommons.programs.build import source as sources
from clcommons.programs.build.headers import may_include
from clcommons.programs.build.options import define_texts, parse
from clcommons.programs.build.source import Part, Path, Recipe, Source, text_part
from clcommons.programs.kernel_table import (
    ask_names,
    check_name,
    is_built,
    kept_kernel,
    kernel_names,
    new_kernel,
)
from clcommons.programs.launch.kernel import KernelBase, accelerated
from clcommons.programs.launch.state import KernelState
from clcommons.programs.state import ProgramState
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData, call, create

type Options = str | Sequence[str]
type Defines = Mapping[str, object] | None
type Folders = Path | Iterable[Path]

_LINKABLE = (BinaryType.COMPILED_OBJECT, BinaryType.LIBRARY)
_SPIRV_MAGIC = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")


class BuildInfo(Snapshot):
    """How a program's build went on one device."""

    _prefix = "CL_PROGRAM_"
    _getter = lib.clGetProgramBuildInfo

    build_status = Query(enum_of(BuildStatus))
    build_options = Query(TEXT)
    build_log = Query(TEXT)
    binary_type = Query(enum_of(BinaryType))
    build_global_variable_total_size = Query(SIZE, (2, 0))


def _parts_of(source: str | Iterable[str]) -> list[Part]:
    if isinstance(source, str):
        return [text_part("<source>", source)]
    if isinstance(source, (bytes, os.PathLike)) or not isinstance(source, Iterable):
        raise TypeError(
            f"source must be text or a list of texts, not {type(source).__name__}; see "
            "Program.from_file, from_binaries and from_il"
        )
    return [
        text_part(f"<source {n}>", expect(text, str, "each source"))
        for n, text in enumerate(source, 1)
    ]


def _source_of(program: "Program") -> str:
    state = state_of(program)
    if state.recipe is None:
        return TEXT.ask(lib.clGetProgramInfo, state.handle, lib.CL_PROGRAM_SOURCE)
    *earlier, last = [part.text for part in state.recipe.parts] or [""]
    return "".join(text if text.endswith("\n") else text + "\n" for text in earlier) + last


def _binaries_of(program: "Program") -> tuple[bytes, ...]:
    state = state_of(program)
    for name in ask_names(state) if is_built(state) else ():
        check_name(state, name)
    return compiler.binaries_of(state.handle)


@accelerated
class Kernel(KernelBase):
    """A function of a program. Call it to launch it. Threads may share it.

    `program["name"]` is the usual way to one. The constructor makes a separate kernel object.

    Args:
        program: A built program.
        name: The function's name.

    Raises:
        KeyError: There is no such kernel. The message lists those that there are.

    Examples:
        >>> with cl.Program("kernel void one(global int *x) { *x = 1; }") as program:
        ...     program["one"].signature
        'one(global int *x)'
    """

    __slots__ = ()

    program: "Query[Program]" = Query(lambda self: new_owner(Program, self._resource.parent))

    def __init__(self, program: "Program", name: str) -> None:
        self._begin()
        with lock_of(expect(program, Program, "program")):
            self._adopt(new_kernel(state_of(program), name))

    @classmethod
    def _import(cls, handle: CData) -> Handle[Any]:
        name = TEXT.ask(cls._getter, handle, lib.CL_KERNEL_FUNCTION_NAME)
        parent = ffi.cast("cl_program", HANDLE.ask(cls._getter, handle, lib.CL_KERNEL_PROGRAM))
        with from_handle(Program, parent) as program:
            return cls._take_in(
                handle, program, lambda: KernelState(handle, state_of(program), name)
            )


class Program(ContextObject[ProgramState]):
    """OpenCL C, built for every device of a context. `program["name"]` is a kernel.

    Builds from source are cached on disk. A failure is a `BuildError` that shows the file and the
    line, and the compiler's warnings are `CompilerWarning`s.

    Args:
        source: A text, or several that make one program.
        options: For the compiler, such as `"-cl-fast-relaxed-math"`.
        defines: Macros. A value is C text, a number, a dtype, or `None` for an empty one.
        include_dirs: Where `#include` looks, after the including file's folder.
        build: With `False`, call `build` or `compile` later.
        context: The default is the current one.

    Raises:
        BuildError: It does not compile. The message shows the file and the line.

    Examples:
        >>> source = "kernel void seven(global T *x) { *x = N; }"
        >>> with cl.Program(source, defines={"T": np.float32, "N": 7}) as program:
        ...     program.kernel_names
        ('seven',)
    """

    __slots__ = ("_kernels", "_retired")
    _c_type = "cl_program"
    _state_type = ProgramState
    _prefix = "CL_PROGRAM_"
    _getter = lib.clGetProgramInfo
    _kernels: dict[str, Kernel]
    _retired: list[Kernel]

    context = context_query()
    devices: Query[tuple[Device, ...]] = Query(tuple_of(wrapper_of("cl_device_id", lambda: Device)))
    num_devices = Query(UINT)
    source = Query(_source_of)
    il = Query(BYTES, (2, 1))
    binary_sizes: Query[tuple[int, ...]] = Query(
        lambda program: tuple(map(len, _binaries_of(program)))
    )
    binaries = Query(_binaries_of)
    num_kernels = Query(SIZE)
    kernel_names = Query(lambda program: ask_names(state_of(program)))
    scope_global_ctors_present = Query(BOOL, (2, 2))
    scope_global_dtors_present = Query(BOOL, (2, 2))
    reference_count = Query(UINT)

    def __init__(
        self,
        source: str | Iterable[str],
        *,
        options: Options = "",
        defines: Defines = None,
        include_dirs: Folders = (),
        build: bool = True,
        context: Context | None = None,
    ) -> None:
        self._begin()
        self._cook(
            sources.recipe(_parts_of(source), defines, include_dirs), options, build, context
        )

    @classmethod
    def from_file(
        cls,
        path: Path | Iterable[Path],
        *,
        options: Options = "",
        defines: Defines = None,
        include_dirs: Folders = (),
        build: bool = True,
        context: Context | None = None,
    ) -> Self:
        """A program from UTF-8 files.

        Args:
            path: A path, or several that make one program.
            options: As for the constructor.
            defines: As for the constructor.
            include_dirs: As for the constructor.
            build: As for the constructor.
            context: The default is the current one.

        Raises:
            BuildError: It does not compile. The message shows the file and the line.
            OSError: A file cannot be read.
        """
        paths = [path] if isinstance(path, (str, os.PathLike)) else path
        recipe = sources.recipe(map(sources.file_part, paths), defines, include_dirs)
        return cls._blank()._cook(recipe, options, build, context)

    @classmethod
    def shared(
        cls,
        source: str,
        *,
        options: Options = "",
        defines: Defines = None,
        context: Context | None = None,
    ) -> Self:
        """A program that is built once for each context, and lent for as long as that lasts.

        This is for libraries: neither it nor its kernels need a release, or keep the context alive.

        Args:
            source: One text.
            options: As for the constructor.
            defines: As for the constructor.
            context: The default is the current one.

        Raises:
            BuildError: It does not compile. The message shows the file and the line.
        """
        context = chosen_context(context)
        parsed, texts = parse(options), tuple(define_texts(defines).items())
        key: tuple[object, ...] = ("program", expect(source, str, "source"), parsed, texts)
        if may_include(source):  # an edited header makes it another program
            built_from = Source(sources.recipe(_parts_of(source), defines, ()), parsed)
            key += (built_from.digest,)
        if key not in state_of(context).kept_objects:
            with cls(source, options=options, defines=defines, context=context) as built:
                state_of(context).keep(key, lambda: state_of(built))
        return new_view(cls, state_of(context).kept_objects[key], state_of(context).lender)

    @classmethod
    def from_binaries(
        cls,
        binaries: bytes | Sequence[bytes],
        *,
        options: Options = "",
        build: bool = True,
        context: Context | None = None,
    ) -> Self:
        """A program from what `binaries` gave.

        Drivers run a binary as it is, so it must be whole and trusted. Some keep no signatures in
        it, and then scalars must be typed, as in `np.float32(2)`.

        Args:
            binaries: One for each device of the context, or one for all.
            options: As for the constructor.
            build: As for the constructor.
            context: The default is the current one.

        Raises:
            BuildError: The driver does not take a binary.
        """
        context = chosen_context(context)
        devices = list(state_of(context).devices)
        given = [binaries] * len(devices) if isinstance(binaries, (bytes, bytearray)) else binaries
        blobs = [bytes(memoryview(binary)) for binary in given]
        if len(blobs) != len(devices) or not all(blobs):
            raise ValueError(
                f"binaries must have one that is not empty for each of {len(devices)} devices"
            )
        program = cls._blank()._make(
            context, lambda context: compiler.from_binaries(context, devices, blobs)
        )
        return program._finish(options, build)

    @classmethod
    def from_il(
        cls,
        il: bytes,
        *,
        options: Options = "",
        constants: Mapping[int, np.generic] | None = None,
        build: bool = True,
        context: Context | None = None,
    ) -> Self:
        """A program from SPIR-V.

        Args:
            il: The module.
            options: As for the constructor.
            constants: Typed values for specialization constants, by number.
            build: As for the constructor.
            context: The default is the current one.

        Raises:
            UnsupportedError: A device does not take SPIR-V.
        """
        module, context = bytes(memoryview(il)), chosen_context(context)
        state_of(context).require((2, 2) if constants else (2, 1), "SPIR-V")
        for device in state_of(context).devices.values():
            if version_of(device) < (2, 1) or not device.il_version:
                raise UnsupportedError(f"{device.name} does not take SPIR-V")
        if module[:4] not in _SPIRV_MAGIC or len(module) % 4 or len(module) <= 20:
            raise ValueError("il is not a SPIR-V module")
        program = cls._blank()._make(
            context,
            lambda context: create(lib.clCreateProgramWithIL, context.handle, module, len(module)),
        )
        with let_release(program):
            for number, value in (constants or {}).items():
                if not isinstance(value, np.generic):
                    raise TypeError(f"constant {number} must be typed, as in np.int32(1)")
                data = value.tobytes()
                handle = state_of(program).handle
                call(lib.clSetProgramSpecializationConstant, handle, number, len(data), data)
        return program._finish(options, build)

    @classmethod
    def from_built_in(cls, names: str | Iterable[str], *, context: Context | None = None) -> Self:
        """A program of the kernels that the devices list in `built_in_kernels`.

        Args:
            names: One name or several.
            context: The default is the current one.

        Raises:
            UnsupportedError: A device lacks one of them.
        """
        wanted = [names] if isinstance(names, str) else list(names)
        context = chosen_context(context)
        devices = state_of(context).devices
        for device in devices.values():
            if not wanted or set(wanted) - set(device.built_in_kernels):
                raise UnsupportedError(
                    f"{device.name} has the built-in kernels {device.built_in_kernels}"
                )
        arguments = (len(devices), list(devices), ";".join(wanted).encode())
        return cls._blank()._make(
            context,
            lambda context: create(
                lib.clCreateProgramWithBuiltInKernels, context.handle, *arguments
            ),
        )

    @classmethod
    def link(cls, programs: Iterable["Program"], *, options: Options = "") -> Self:
        """Link compiled programs and libraries.

        Args:
            programs: Each must have been compiled, or be a library.
            options: For the linker. `"-create-library"` makes a library.

        Returns:
            A new program, which the caller owns.

        Raises:
            BuildError: They do not link.
        """
        inputs = [expect(program, Program, "each program") for program in programs]
        if not inputs:
            raise ValueError("link needs at least one program")
        with contextlib.ExitStack() as stack:
            context = stack.enter_context(inputs[0].context)
            states = [stack.enter_context(held(program)) for program in inputs]
            for program in inputs:
                state_in(state_of(context), program, "programs")
                if program.build_info().binary_type not in _LINKABLE:
                    raise ValueError(
                        "link takes programs after compile(), not before it or after a build"
                    )
            handles, flags = [state.handle for state in states], parse(options).flags
            linked = cls._blank()._make(
                context, lambda context: compiler.link(context, handles, flags)
            )
            state_of(linked).units = [unit for state in states for unit in state.units]
            state_of(linked).options = parse(" ".join(state.options.text for state in states))
            with let_release(linked):
                return linked._run(building.settle_types)

    def __new__(cls, *arguments: object, **named: object) -> Self:
        program = super().__new__(cls)
        program._kernels, program._retired = {}, []
        return program

    @classmethod
    def _blank(cls) -> Self:
        return Program.__new__(cls)

    def _make(self, context: Context, make: Callable[[ContextState], CData]) -> Self:
        return self._take(context, lambda context: ProgramState(make(context), context))

    def _take(self, context: Context, make: Callable[[ContextState], ProgramState]) -> Self:
        with held(context) as target:
            state = make(target)
            with target.lock:
                return self._adopt(state)

    def _finish(self, options: Options, build: bool) -> Self:
        with let_release(self):
            self._resource.options = parse(options)
            return self._run(building.build) if build else self

    def _cook(self, recipe: Recipe, options: Options, build: bool, context: Context | None) -> Self:
        parsed, context = parse(options), chosen_context(context)
        source, target = Source(recipe, parsed), state_of(context)
        # PoCL compiles every kernel when it is asked for binaries, and has a good cache of its own.
        is_cacheable = build and source.is_complete and not target.quirks.has_slow_binaries
        key = cache.key_for(target, "program", source.digest) if is_cacheable else ""

        def make(context: ContextState) -> ProgramState:
            restored = building.restore(context, key, parsed.flags) if key else None
            return restored or ProgramState(compiler.from_text(context, source.text), context)

        with let_release(self._take(context, make)):
            state = self._resource
            state.recipe, state.source, state.options = recipe, source, parsed
            if state.log is not None:
                building.announce(state, state.log)
            elif build:
                building.build(state)
                if key and (not source.files or source.is_current()):
                    building.store(state, key)
        return self

    def _run(self, step: Callable[[ProgramState], None]) -> Self:
        with held(self) as state:
            step(state)
        return self

    def _prepare(self, options: Options | None, headers: Mapping[str, str] | None) -> None:
        """Take new options. OpenCL cannot rebuild under a kernel, so source gets a new program."""
        old = self._live()
        if old.kept:
            raise ValueError("a shared Program cannot be built again")
        parsed = old.options if options is None else parse(options)
        source = old.recipe and Source(old.recipe, parsed, headers)
        if source is None or (old.is_pristine and old.source and source.text == old.source.text):
            if old.kernels:
                raise Error("this Program has kernels, and no source to build a new one from")
            old.source, old.options, old.log = source, parsed, None
            return
        with self.context as context:
            fresh = self._blank()._make(
                context, lambda context: compiler.from_text(context, source.text)
            )
        with fresh, old.lock:
            new = state_of(fresh)
            new.identity, new.recipe = old.identity, old.recipe
            new.source, new.options = source, parsed
            self._live()
            self._retired += self._kernels.values()
            self._kernels = {}
            swap_resources(self, fresh)

    def build(self, options: Options | None = None) -> Self:
        """Build it. Kernels that were taken from an earlier build keep their code.

        Args:
            options: In place of the constructor's.

        Returns:
            This program.

        Raises:
            BuildError: It does not compile. The message shows the file and the line.
        """
        self._prepare(options, None)
        return self._run(building.build)

    def compile(
        self,
        options: Options | None = None,
        *,
        headers: Mapping[str, "str | Program"] | None = None,
    ) -> Self:
        """Compile it, for `Program.link`.

        Args:
            options: In place of the constructor's.
            headers: Texts for `#include`, by name.

        Returns:
            This program.

        Raises:
            BuildError: It does not compile. The message shows the file and the line.
        """
        texts = {
            name: header.source if isinstance(header, Program) else expect(header, str, "a header")
            for name, header in (headers or {}).items()
        }
        self._prepare(options, texts)
        return self._run(building.compile_only)

    @classmethod
    def _foreign_state(cls, handle: CData, context: ContextState) -> ProgramState:
        text = TEXT.ask(cls._getter, handle, lib.CL_PROGRAM_SOURCE)
        built = BuildInfo(context.version, handle, next(iter(context.devices)))
        state = ProgramState(handle, context)
        state.options = parse(built.info().get("build_options", ""))
        if text:
            state.take_source(text)
        return state

    @property
    def build_log(self) -> str:
        """What the compiler said, for all devices."""
        with self._resource.lock:
            state = self._live()
            return state.log or compiler.log_of(state.context, state.handle)

    def build_info(self, device: Device | None = None) -> BuildInfo:
        """The status, options and log of the build on a device.

        Args:
            device: The default is the context's first.
        """
        with self._resource.lock:
            state = self._live()
            info = BuildInfo(
                state.context.version, state.handle, state.context.device_handle(device)
            )
            answers = {"build_options": state.options.text}
            if state.log is not None and len(state.context.devices) == 1:
                answers["build_log"] = state.log
            return corrected(info, answers)

    def __getitem__(self, name: str) -> Kernel:
        """The kernel of that name, made once. `release()` of this program releases it too."""
        kernel = self._kernels.get(name)
        if kernel is None or kernel._released:
            with self._resource.lock:
                state, kernel = self._live(), self._kernels.get(name)
                if kernel is None or kernel.released:
                    kept, lender = kept_kernel(state, name), self._owner
                    kernel = (
                        new_owner(Kernel, kept)
                        if lender is None
                        else new_view(Kernel, kept, lender)
                    )
                    self._kernels[name] = kernel
        return kernel

    def __iter__(self) -> Iterator[str]:
        with self._resource.lock:
            return iter(kernel_names(self._live()))

    def release(self) -> None:
        """Give this wrapper's reference back, and those of the kernels that `[]` made."""
        self._released = True
        kernels = [*self._retired, *self._kernels.copy().values()]
        self._kernels, self._retired = {}, []
        try:
            release(kernels)
        finally:
            super().release()

    def _identity(self) -> object:
        return self._resource.identity

    def _describe(self) -> str:
        with self._resource.lock:
            if not is_built(self._live()):
                return "not built"
            return f"with {', '.join(self) or 'no kernels'}"
