"""What a device tells of a kernel's work-groups and sub-groups."""

from typing import Any

from clcommons.objects.query import SIZE, SIZES, ULONG, Query, Snapshot
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData


class WorkGroupInfo(Snapshot):
    """What a kernel needs and allows on one device."""

    _prefix = "CL_KERNEL_"
    _getter = lib.clGetKernelWorkGroupInfo

    work_group_size = Query(SIZE)
    compile_work_group_size = Query(SIZES)
    preferred_work_group_size_multiple = Query(SIZE)
    local_mem_size = Query(ULONG)
    private_mem_size = Query(ULONG)
    global_work_size = Query(SIZES)


def clGetKernelSubGroupInfo(
    kernel: CData, device: CData, local: tuple[int, ...], count: int, key: int, *answer: Any
) -> int:
    """The command, in the shape of the other queries."""
    given = ffi.new("size_t[]", local)
    if key == lib.CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT:
        given = ffi.new("size_t[]", [count])
        if not answer[1]:  # the size of the answer tells the driver the number of dimensions
            answer[2][0] = len(local) * ffi.sizeof("size_t")
            return 0
    return int(lib.clGetKernelSubGroupInfo(kernel, device, key, ffi.sizeof(given), given, *answer))


class SubGroupInfo(Snapshot):
    """How a device divides a kernel's work-groups."""

    _prefix = "CL_KERNEL_"
    _getter = clGetKernelSubGroupInfo

    max_sub_group_size_for_ndrange = Query(SIZE)
    sub_group_count_for_ndrange = Query(SIZE)
    local_size_for_sub_group_count = Query(SIZES)
    max_num_sub_groups = Query(SIZE)
    compile_num_sub_groups = Query(SIZE)
