"""Kernels, and launching them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from clcommons.checks import expect, to_size, to_sizes
from clcommons.enums import DeviceType
from clcommons.errors import UnsupportedError
from clcommons.memory.buffer import Buffer
from clcommons.memory.svm import SVM
from clcommons.programs import worksize
from clcommons.programs.arguments import INTEGERS, Local, Rule
from clcommons.programs.group_info import SubGroupInfo, WorkGroupInfo
from clcommons.programs.kernel_table import new_kernel
from clcommons.programs.plan import KernelState, Plan, wait_bytes
from clcommons.programs.signature import Parameter
from clcommons.programs.worksize import Sizes, WorkSize
from clcommons.raw import ffi, launching, lib
from clcommons.raw.calls import CData
from clcommons.runtime import scopes
from clcommons.runtime.backlog import is_issuable
from clcommons.runtime.completion import Completion
from clcommons.runtime.context import device_in, require
from clcommons.runtime.device import Device
from clcommons.runtime.event import Event, WaitFor, event_list
from clcommons.runtime.handle import KINDS, Fact, Handle
from clcommons.runtime.inhabitant import Inhabitant
from clcommons.runtime.lane import Lane
from clcommons.runtime.ordering import FREE, PLAIN
from clcommons.runtime.query import HANDLE, TEXT, UINT, Query
from clcommons.runtime.queue import Queue
from clcommons.runtime.resource import Resource
from clcommons.runtime.tickets import Ticket

if TYPE_CHECKING:
    from clcommons.programs.program import Program

_EVENT = ffi.typeof("cl_event")


def _program_of(kernel: "Kernel") -> "Program":
    return cast("Program", KINDS["cl_program"]._wrap_resource(kernel._resource.parent))


def _event_at(lane: Lane, address: int) -> Event[None]:
    handle = ffi.cast(_EVENT, address)
    if lane.in_order:
        lane.busy = handle
    return object.__new__(Event)._adopt(Completion(handle, lane.site, lane))


def _c_doc(method: Callable[..., object]) -> bytes:
    options = "local_size=None, offset=None, queue=None, wait_for=()"
    return (
        f"{method.__name__}($self, global_size, *args, {options})\n--\n\n{method.__doc__}".encode()
    )


def _accelerated[T](checked: T) -> T:
    """The class, under the subclass of raw/launch.c that stands for it."""
    base: Any = checked
    known = Handle, Buffer, Queue, Resource, Lane, scopes.Scope, Ticket, Plan, Rule, Local
    quick: Any = launching.accelerate(
        base,
        (_c_doc(base.__call__), _c_doc(base.enqueue)),
        {kind.__name__: kind for kind in known},
        INTEGERS,
        scopes.stack.get,
        scopes.outermost,
        base._lane_for,
        _event_at,
    )
    quick.__doc__ = base.__doc__
    KINDS[base._c_type] = quick
    return cast(T, quick)


@_accelerated
class Kernel(Inhabitant[KernelState]):
    """A function of a program. Call it to launch it. Threads may share it.

    `program["name"]` is the usual way to one. The constructor makes a separate kernel object.
    """

    __slots__ = ()
    _c_type = "cl_kernel"
    _state_type = KernelState
    _prefix = "CL_KERNEL_"
    _getter = lib.clGetKernelInfo

    context = Inhabitant._context_query()
    program = Query(_program_of)
    function_name: Query[str] = Fact("_resource.name")
    num_args = Fact(lambda kernel: len(kernel._resource.parameters))
    attributes = Query(TEXT)
    reference_count = Query(UINT)

    def __init__(self, program: "Program", name: str) -> None:
        self._begin()
        with expect(program, KINDS["cl_program"], "program")._resource.lock:
            self._adopt(new_kernel(program._live(), name))

    def _adopt(self, resource: KernelState) -> Self:
        self._tickets = resource.tickets
        return super()._adopt(resource)

    @classmethod
    def _of(cls, state: KernelState, lender: object) -> Self:
        kernel = cls._blank()
        kernel._tickets = state.tickets
        return kernel._adopt(state) if lender is None else kernel._borrow(state, lender)

    @classmethod
    def _import(cls, handle: CData) -> Handle[Any]:
        name = TEXT.ask(cls._getter, handle, lib.CL_KERNEL_FUNCTION_NAME)
        parent = ffi.cast("cl_program", HANDLE.ask(cls._getter, handle, lib.CL_KERNEL_PROGRAM))
        with KINDS["cl_program"]._from_handle(parent) as program:
            return cls._take_in(
                handle, program, lambda: KernelState(handle, program._resource, name)
            )

    def __call__(
        self,
        global_size: Sizes,
        *args: object,
        local_size: Sizes | None = None,
        offset: Sizes | None = None,
        queue: Queue | None = None,
        wait_for: WaitFor = (),
    ) -> None:
        """Launch the kernel, without waiting for it. Each argument is checked by the signature.

        Args:
            global_size: Work-items in 1 to 3 dimensions, dimension 0 first. Zero does nothing.
            args: Numbers for scalars; tuples or NumPy values for vectors; NumPy records for
                structs; a `Buffer`, `SVM`, `Image`, `Sampler`, `Pipe` or `Local` for the rest.
            local_size: The work-group. By default, what the kernel requires or the driver picks.
            offset: The first global id.

        Examples:
            >>> source = "kernel void add(global int *x, int n) { x[get_global_id(0)] += n; }"
            >>> with cl.Program(source) as program, cl.wrap([1, 2], np.int32) as x:
            ...     program["add"](x.size, x, 10)
            ...     x.read()
            array([11, 12], dtype=int32)
        """
        self._launch(global_size, args, local_size, offset, queue, wait_for, PLAIN)

    def enqueue(
        self,
        global_size: Sizes,
        *args: object,
        local_size: Sizes | None = None,
        offset: Sizes | None = None,
        queue: Queue | None = None,
        wait_for: WaitFor = (),
    ) -> Event[None]:
        """Launch the kernel, and return its event."""
        made: Event[None] = self._launch(
            global_size, args, local_size, offset, queue, wait_for, FREE
        )
        return made

    def _lane_for(self, queue: Queue | None) -> Lane:
        return self._live().site.lane(queue)

    def _launch(
        self,
        global_size: Sizes,
        args: tuple[object, ...],
        local_size: Sizes | None,
        offset: Sizes | None,
        queue: Queue | None,
        wait_for: WaitFor,
        order: int,
    ) -> Any:
        """A launch that the C methods have declined: it needs a wait list, or is something new."""
        lane, events = self._lane_for(queue), event_list(wait_for)
        work = worksize.parse(global_size, local_size, offset)
        with lane.lock:
            made = self._launch_again(lane, lane.admit(events), order, work, args)
        if made is not NotImplemented:
            if order == PLAIN and made is not None:  # its event was only for the queue's ordering
                made.release()
                return None
            return made
        values = self._checker().check(args)
        with lane.lock:
            completion = self._live().launch(lane, work, values, lane.admit(events), order)
            return completion and Event._of(completion)

    def _launch_again(
        self,
        lane: Lane,
        waits: list[Completion],
        order: int,
        work: WorkSize,
        args: Sequence[object],
    ) -> Any:
        """Give the C launch a wait list, under the lock. It may still decline."""
        if not (lane.is_clear and all(map(is_issuable, waits))):
            return NotImplemented
        events, ordering = lane.wait_list(waits), lane.ordering
        if ordering is not None:
            events += ordering.before(order, lane.exported)
        wants_event = order == FREE or ordering is not None
        launch: Any = self, lane, lane.address, wait_bytes(events), wants_event, *work
        made = launching.launch_after(*launch, *args)
        if made is NotImplemented and (renewed := self._live().renew(lane, args)):
            made = launching.launch_after(*launch, *renewed)
        if ordering is not None:
            if made is NotImplemented:
                ordering.forgo()
            else:
                ordering.after(order, made._resource.last)
        return made

    def _checker(self) -> KernelState:
        if self._live().rules is None:
            with self._held() as state:
                state.make_rules()
        return self._resource

    def bind(self, *args: object) -> "BoundKernel":
        """This kernel with its arguments, checked now and held. Call the result with a size."""
        self._checker().check(args)
        return BoundKernel(
            self, tuple(a.copy() if isinstance(a, np.ndarray | np.void | list) else a for a in args)
        )

    def use_svm(self, *blocks: SVM) -> None:
        """Name the SVM that this kernel reaches through pointers, not as arguments. It is held."""
        with self._resource.lock:
            state = self._live()
            for block in blocks:
                expect(block, SVM, "each block")._within(state.site, "block")
            state.indirect_svm = blocks
            state.tickets.clear()

    @property
    def name(self) -> str:
        """The function's name."""
        return self._resource.name

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters, in order."""
        return self._live().parameters

    @property
    def item_sizes(self) -> tuple[int, ...]:
        """The bytes of each parameter's value, or of what it points to. It is 0 where unknown."""
        return self._checker().item_sizes

    @property
    def signature(self) -> str:
        """The name and the parameters as C text."""
        return self._live().signature

    def work_group_info(self, device: Device | None = None) -> WorkGroupInfo:
        """Work-group limits and memory use on a device. The default is the context's first."""
        with self._resource.lock:
            state = self._live()
            site, target = state.site, device_in(state.site, device)
            root = site.devices[target]
            is_fixed = DeviceType.CUSTOM in root.type or state.name in root.built_in_kernels
            without = "" if is_fixed else "global_work_size"
            return WorkGroupInfo(site.version, state.handle, target, without=without)

    def sub_group_info(
        self, local_size: Sizes, device: Device | None = None, *, sub_group_count: int = 1
    ) -> SubGroupInfo:
        """The sub-groups in a work-group of `local_size`, and the size for `sub_group_count`."""
        local = worksize.parse(to_sizes(local_size, "local_size", 1), None, None).global_size
        count = to_size(sub_group_count, "sub_group_count", 1)
        with self._resource.lock:
            site = self._live().site
            target = device_in(site, device)
            require(site, (2, 1), "asking about sub-groups")
            if (
                site.devices[target]._version() < (2, 1)
                or not site.devices[target].max_num_sub_groups
            ):
                raise UnsupportedError(f"{site.devices[target].name} has no sub-groups")
            return SubGroupInfo(site.version, self._resource.handle, target, local, count)

    def _describe(self) -> str:
        return self._resource.signature


class BoundKernel:
    """A kernel and its arguments, from `kernel.bind`. It takes the keywords that a launch takes."""

    __slots__ = ("args", "kernel")

    def __init__(self, kernel: Kernel, args: tuple[object, ...]) -> None:
        self.kernel = kernel
        self.args = args

    def __call__(self, global_size: Sizes, **options: Any) -> None:
        """Launch it."""
        self.kernel(global_size, *self.args, **options)

    def enqueue(self, global_size: Sizes, **options: Any) -> Event[None]:
        """Launch it, and return the event."""
        return self.kernel.enqueue(global_size, *self.args, **options)

    def __repr__(self) -> str:
        return f"<BoundKernel {self.kernel.name}({', '.join(map(repr, self.args))})>"
