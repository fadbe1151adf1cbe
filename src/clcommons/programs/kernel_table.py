"""Finding and making the kernels of a built program."""

from clcommons.checks import expect
from clcommons.devices.quirks import LONGEST_NAME
from clcommons.enums import BinaryType, BuildStatus
from clcommons.errors import Error, UnsupportedError
from clcommons.objects.query import NAMES, SIZE, UINT
from clcommons.programs.launch.state import KernelState
from clcommons.programs.state import ProgramState
from clcommons.raw import lib
from clcommons.raw.calls import call, create


def is_built(program: ProgramState) -> bool:
    subject = lib.clGetProgramBuildInfo, program.handle, next(iter(program.context.devices))
    return (
        UINT.ask(*subject, lib.CL_PROGRAM_BUILD_STATUS) == BuildStatus.SUCCESS
        and UINT.ask(*subject, lib.CL_PROGRAM_BINARY_TYPE) == BinaryType.EXECUTABLE
    )


def ask_names(program: ProgramState) -> tuple[str, ...]:
    if not SIZE.ask(lib.clGetProgramInfo, program.handle, lib.CL_PROGRAM_NUM_KERNELS):
        return ()  # NVIDIA's driver crashes in listing none
    return NAMES.ask(lib.clGetProgramInfo, program.handle, lib.CL_PROGRAM_KERNEL_NAMES)


def kernel_names(program: ProgramState) -> tuple[str, ...]:
    try:
        return ask_names(program)
    except UnsupportedError:
        message = "this Program has not been built: call build(), or link it"
        raise Error(message, lib.CL_INVALID_PROGRAM_EXECUTABLE, "clGetProgramInfo") from None


def check_name(program: ProgramState, name: str) -> None:
    """PoCL names files after a kernel, and aborts the process if it cannot create them."""
    if program.context.quirks.cannot_run_long_names and len(name.encode()) > LONGEST_NAME:
        raise UnsupportedError(
            f"the kernel {name[:32]}... has a name of {len(name.encode())} bytes, and PoCL can run "
            f"names of up to {LONGEST_NAME}; shorten it"
        )


def new_kernel(program: ProgramState, name: str) -> KernelState:
    if expect(name, str, "a kernel's name") not in program.signatures:
        names = kernel_names(program)
        if name not in names:
            raise KeyError(f"there is no kernel {name!r}; there are: {', '.join(names) or 'none'}")
    check_name(program, name)
    handle = create(lib.clCreateKernel, program.handle, name.encode())
    try:
        return KernelState(handle, program, name)
    except BaseException:
        call(lib.clReleaseKernel, handle)
        raise


def kept_kernel(program: ProgramState, name: str) -> KernelState:
    if name not in program.kernels:
        program.kernels[name] = new_kernel(program, name)
        program.kernels[name].kept = True
    kernel: KernelState = program.kernels[name]
    return kernel
