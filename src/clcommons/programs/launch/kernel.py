"""Kernels, and launching them."""

import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from clcommons.checks import expect, to_size, to_sizes
from clcommons.devices.device import Device
from clcommons.enums import CommandType, DeviceType
from clcommons.errors import UnsupportedError
from clcommons.execution.modes import EVENT, FOLLOWS, PLAIN
from clcommons.execution.queue_state import choose_queue
from clcommons.execution.submit import event_list, submit
from clcommons.execution.wrappers import ContextObject, Event, Queue, WaitFor, context_query
from clcommons.memory.base import Memory
from clcommons.memory.svm import SVM
from clcommons.objects.handle import (
    CachedQuery,
    held,
    state_in,
    state_of,
)
from clcommons.objects.query import TEXT, UINT, Query, version_of
from clcommons.programs.launch import worksize
from clcommons.programs.launch.arguments import KernelArgument, ObjectRule, Rule
from clcommons.programs.launch.group_info import SubGroupInfo, WorkGroupInfo
from clcommons.programs.launch.state import KernelState
from clcommons.programs.launch.worksize import Sizes
from clcommons.programs.signature import Parameter
from clcommons.raw import core, lib


def _for_c(method: Any) -> tuple[object, bytes]:
    """What binds a method to a kernel, and its docstring with a signature as C writes that."""
    options = "local_size=None, offset=None, queue=None, wait_for=()"
    doc = f"{method.__name__}($self, global_size, *args, {options})\n--\n\n{method.__doc__}"
    return method.__get__, doc.encode()


def accelerated[T](checked: T) -> T:
    """A subclass whose `__call__` and `enqueue` try raw/launch.c before they come to Python."""
    base: Any = checked
    name = f"{base.__module__}.{base.__name__}".encode()
    quick = core.accelerate(
        base, base.__basicsize__, name, _for_c(base.__call__), _for_c(base.enqueue)
    )
    quick.__doc__ = base.__doc__
    return cast(T, quick)


def _stand_ins(rules: Sequence[Rule], args: Sequence[object]) -> tuple[Sequence[object], list[Any]]:
    """The arguments as the C launch is likeliest to know them, and what must follow the launch."""
    if len(args) != len(rules):
        return args, []
    plain: list[object] = []
    endings: list[Any] = []
    for rule, value in zip(rules, args, strict=True):
        if isinstance(value, KernelArgument):
            value, ending = value._for_kernel(isinstance(rule, ObjectRule), rule.writes)
            endings += filter(None, [ending])
        plain.append(rule.plainer(value))
    return plain, endings


class KernelBase(ContextObject[KernelState]):
    """All of `Kernel` but what needs `Program`, beside which that is defined."""

    __slots__ = ()
    _c_type = "cl_kernel"
    _state_type = KernelState
    _prefix = "CL_KERNEL_"
    _getter = lib.clGetKernelInfo

    context = context_query()
    function_name: Query[str] = CachedQuery("_resource.name")
    num_args = CachedQuery(lambda self: len(self._resource.parameters))
    attributes = Query(TEXT)
    reference_count = Query(UINT)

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
                structs; a `Buffer`, array, `SVM`, `Image`, `Sampler`, `Pipe` or `Local` for others.
            local_size: The work-group. By default, what the kernel requires or the driver picks.
            offset: The first global id.
            queue: The default is the current one.
            wait_for: Events that must complete first.

        Raises:
            TypeError: An argument does not suit its parameter. The message shows the signature.
            OverflowError: A number is out of its type's range.
            ValueError: A work size or the local memory passes a limit of the device.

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
            global_size, args, local_size, offset, queue, wait_for, EVENT
        )
        return made

    def _launch(
        self,
        global_size: Sizes,
        args: tuple[object, ...],
        local_size: Sizes | None,
        offset: Sizes | None,
        queue: Queue | None,
        wait_for: WaitFor,
        mode: int,
    ) -> Any:
        """A launch that the C methods have declined, since something about it is new or unusual."""
        state = self._checker()
        plain, endings = _stand_ins(state.rules or (), args)
        has_lists = list in map(type, (global_size, local_size, offset))
        if has_lists:
            global_size, local_size, offset = worksize.parse(global_size, local_size, offset)
        if has_lists or any(map(operator.is_not, plain, args)):
            again: Any = self.enqueue if mode == EVENT else self
            event = again(
                global_size,
                *plain,
                local_size=local_size,
                offset=offset,
                queue=queue,
                wait_for=wait_for,
            )
            if not endings:
                return event
            chosen = choose_queue(state.context, queue)
            for ending in endings:
                ending(chosen)
            if event is None:
                return None
            with event:  # the caller's event must include what came after the launch
                return submit(CommandType.MARKER, None, (), (), chosen, (), EVENT | FOLLOWS)
        chosen, events = choose_queue(state.context, queue), event_list(wait_for)
        work = worksize.parse(global_size, local_size, offset)
        values = state.check(args)
        for rule, value in zip(state.rules or (), values, strict=True):
            if rule.writes and isinstance(value, Memory):
                state_of(value).hazards.announce_write()
        with chosen.lock:
            return self._live().launch(self, chosen, work, values, events, mode)

    def _checker(self) -> KernelState:
        if self._live().rules is None:
            with held(self) as state:
                state.make_rules()
        return self._resource

    def bind(self, *args: object) -> "BoundKernel":
        """This kernel with its arguments, checked now and held. Call the result with a size.

        Args:
            args: As for a launch.
        """
        state = self._checker()
        state.check(_stand_ins(state.rules or (), args)[0])
        return BoundKernel(
            self, tuple(a.copy() if isinstance(a, (np.ndarray, np.void, list)) else a for a in args)
        )

    def use_svm(self, *blocks: SVM) -> None:
        """Name the SVM that this kernel reaches through pointers, not as arguments. It is held.

        Args:
            blocks: They replace those of an earlier call.
        """
        with self._resource.lock:
            state = self._live()
            for block in blocks:
                state_in(state.context, expect(block, SVM, "each block"), "block")
            state.indirect_svm = blocks
            state.checked_plans.clear()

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
        """Work-group limits and memory use on a device.

        Args:
            device: The default is the context's first.
        """
        with self._resource.lock:
            state = self._live()
            context, target = state.context, state.context.device_handle(device)
            root = context.devices[target]
            is_fixed = DeviceType.CUSTOM in root.type or state.name in root.built_in_kernels
            without = "" if is_fixed else "global_work_size"
            return WorkGroupInfo(context.version, state.handle, target, without=without)

    def sub_group_info(
        self, local_size: Sizes, device: Device | None = None, *, sub_group_count: int = 1
    ) -> SubGroupInfo:
        """How a device divides this kernel's work-groups.

        Args:
            local_size: The work-group to ask about.
            device: The default is the context's first.
            sub_group_count: The count to give a local size for.

        Raises:
            UnsupportedError: The device has no sub-groups.
        """
        local = worksize.parse(to_sizes(local_size, "local_size", 1), None, None).global_size
        count = to_size(sub_group_count, "sub_group_count", 1)
        with self._resource.lock:
            context = self._live().context
            target = context.device_handle(device)
            context.require((2, 1), "asking about sub-groups")
            if (
                version_of(context.devices[target]) < (2, 1)
                or not context.devices[target].max_num_sub_groups
            ):
                raise UnsupportedError(f"{context.devices[target].name} has no sub-groups")
            return SubGroupInfo(context.version, self._resource.handle, target, local, count)

    def _describe(self) -> str:
        return self._resource.signature


class BoundKernel:
    """A kernel and its arguments, from `kernel.bind`. It takes the keywords that a launch takes.

    Examples:
        >>> source = "kernel void add(global int *x, int n) { *x += n; }"
        >>> with cl.Program(source) as program, cl.wrap([1], np.int32) as x:
        ...     program["add"].bind(x, 10)(1)
        ...     x.read()
        array([11], dtype=int32)
    """

    __slots__ = ("args", "kernel")

    def __init__(self, kernel: KernelBase, args: tuple[object, ...]) -> None:
        self.kernel = kernel
        self.args = args

    def __call__(self, global_size: Sizes, **options: Any) -> None:
        """Launch it.

        Args:
            global_size: As for a kernel.
            options: `local_size`, `offset`, `queue` and `wait_for`.
        """
        self.kernel(global_size, *self.args, **options)

    def enqueue(self, global_size: Sizes, **options: Any) -> Event[None]:
        """Launch it, and return the event."""
        return self.kernel.enqueue(global_size, *self.args, **options)

    def __repr__(self) -> str:
        return f"<BoundKernel {self.kernel.name}({', '.join(map(repr, self.args))})>"
