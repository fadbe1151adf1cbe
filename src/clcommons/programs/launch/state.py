"""The state behind a kernel, and the launch that checks everything.

Each launch here remembers what it has accepted: in the plan, the rules and the arguments. The C
launch then takes the same kinds of argument without any Python.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from clcommons.enums import AddressQualifier, CommandType
from clcommons.errors import ReleasedError, UnsupportedError, error_for
from clcommons.execution.commands import Step, Verified
from clcommons.execution.context_state import ContextResource
from clcommons.execution.modes import KEEPS
from clcommons.execution.queue_state import QueueState
from clcommons.execution.submit import submit
from clcommons.memory.base import layout_of
from clcommons.memory.guards import BoundsCheck, GuardedArgument, GuardedStorage
from clcommons.memory.svm import SVM
from clcommons.objects.handle import Handle, state_of
from clcommons.objects.query import SIZE, SIZES, ULONG, version_of
from clcommons.programs.launch import worksize
from clcommons.programs.launch.arguments import (
    ObjectRule,
    PointerRule,
    Rule,
    rule_by_trial,
    rule_for,
)
from clcommons.programs.launch.worksize import WorkSize
from clcommons.programs.signature import is_known, read_parameters
from clcommons.programs.state import ProgramState
from clcommons.raw import core, ffi, lib
from clcommons.raw.calls import CData, address_of, call, create

_TOO_MANY_ITEMS = (lib.CL_INVALID_WORK_GROUP_SIZE, lib.CL_OUT_OF_RESOURCES)
_MAX_GLOBAL_SIZES = 256
_RESERVED_PRIVATE_BYTES = 1024  # NVIDIA's driver stops the device to reserve more for each item


class Plan:
    """A kernel on one device. Its slots are what the C launch knows of it.

    Attributes:
        local_sizes: The local sizes that have passed, as given and as launched.
        default_local: What a launch without one gets. It is unset until that has been checked.
        local_for_global: In place of that, where it depends on the global size.
    """

    __slots__ = (
        "__dict__",
        "default_local",
        "kernel",
        "local_budget",
        "local_for_global",
        "local_sizes",
        "rules",
    )

    def __init__(self, state: "KernelState", device: CData) -> None:
        self.kernel = address_of(state.launcher)
        self.rules = tuple(state.rules or ())
        self.objects = [(i, r) for i, r in enumerate(self.rules) if isinstance(r, ObjectRule)]
        self.local_sizes: dict[object, tuple[int, ...] | None] = {}
        self.local_for_global: dict[object, tuple[int, ...] | None] = {}
        self.local_budget = (
            state.context.devices[device].local_mem_size - state.static_local[device]
        )
        self.required_size = state.ask(SIZES, device, lib.CL_KERNEL_COMPILE_WORK_GROUP_SIZE)
        self.largest_group = min(
            state.ask(SIZE, device, lib.CL_KERNEL_WORK_GROUP_SIZE),
            state.context.devices[device].max_work_group_size,
        )
        self.group_limit = state.parent.group_limit(state.context.devices[device])
        self.last_fit: tuple[WorkSize | None, Any] = None, None  # as given, and as launched

    def remember(self, work: WorkSize, launched: tuple[int, ...] | None) -> None:
        if work.local_size is not None:
            table, given = self.local_sizes, work.local_size
        elif any(self.required_size) or not self.group_limit:
            self.default_local = launched if any(self.required_size) else None
            return
        else:
            table, given = self.local_for_global, work.global_size
            if len(table) > _MAX_GLOBAL_SIZES:
                table.clear()
        table[given] = table[given[0] if len(given) == 1 else given] = launched


class KernelState(ContextResource):
    """A kernel. `checked_plans` has, by device, the plans that the C launch may use."""

    __slots__ = ("__dict__", "checked_plans")
    retain_call = lib.clRetainKernel
    release_call = lib.clReleaseKernel
    parent: ProgramState

    def __init__(self, handle: CData, program: ProgramState, name: str) -> None:
        super().__init__(handle, program.context, program)
        self.name = name
        self.parameters = program.signatures.get(name) or read_parameters(handle)
        program.signatures[name] = self.parameters
        self.rules: list[Rule] | None = None
        self.indirect_svm: tuple[SVM, ...] = ()
        self.checked_plans: dict[CData, Plan] = {}
        self._plans: dict[CData, Plan] = {}
        self.launcher = handle
        self._last_indirect: list[CData] = []
        self._launched_on: set[CData] = set()

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"

    def export(self) -> None:
        super().export()
        self.checked_plans.clear()

    @property
    def _is_launcher_shared(self) -> bool:
        """Others would undo our arguments, and we theirs."""
        return self.exported and self.launcher is self.handle

    def make_rules(self) -> None:
        """This may compile, so call it held but without the lock."""
        self.parameters = self.parent.signatures[self.name]
        elements = self.parent.elements(self.parameters)
        if self.context.quirks.misreads_packed_arguments:
            for parameter, element in zip(self.parameters, elements, strict=True):
                if element.is_packed and parameter.address_qualifier is AddressQualifier.PRIVATE:
                    raise UnsupportedError(
                        f"argument `{parameter}` of {self.name} is a packed struct, which Rusticl "
                        "reads wrongly when it is passed by value; pass a pointer to it"
                    )
        with self.lock:
            if self.rules is None:
                if self._is_launcher_shared:
                    self._replace_launcher()
                self.item_sizes = tuple(element.size for element in elements)
                self.static_local = {
                    device: self.ask(ULONG, device, lib.CL_KERNEL_LOCAL_MEM_SIZE)
                    for device in self.context.devices
                }
                self.rules = [
                    rule_for(f"argument `{parameter}` of {self.name}", parameter, elements[index])
                    if is_known(parameter)
                    else rule_by_trial(f"argument {index} of {self.name}", self.launcher, index)
                    for index, parameter in enumerate(self.parameters)
                ]

    def ask(self, decoder: Any, device: CData, constant: int) -> Any:
        return decoder.ask(lib.clGetKernelWorkGroupInfo, self.handle, device, constant)

    def check(self, arguments: Sequence[object]) -> list[Any]:
        """Values as bytes, local memory as sizes, and objects as they are. It needs no lock."""
        rules = self.rules or ()
        try:
            if len(arguments) != len(rules):
                raise TypeError(
                    f"{self.name} takes {len(rules)} argument{'s' * (len(rules) != 1)} after the "
                    f"work size, not {len(arguments)}"
                )
            return [rule.check(value) for rule, value in zip(rules, arguments, strict=True)]
        except TypeError as error:
            error.args = (f"{error}\n  the kernel is {self.signature}",)
            raise

    def _plan_for(self, device: CData) -> Plan:
        if device not in self._plans:
            self._plans[device] = Plan(self, device)
        return self._plans[device]

    def _fit(self, plan: Plan, queue: QueueState, work: WorkSize, values: list[Any]) -> WorkSize:
        device = self.context.devices[queue.device]
        asked = sum([value for value in values if type(value) is int])
        if asked > plan.local_budget:
            raise ValueError(
                f"{self.name} would use {asked + self.static_local[queue.device]:,} bytes of local "
                f"memory, and local_mem_size is {device.local_mem_size:,}"
            )
        if work != plan.last_fit[0]:
            is_uniform = not _allows_ragged_groups(self.parent.options.text, device)
            try:
                plan.last_fit = (
                    work,
                    worksize.fit(work, device, plan.required_size, is_uniform, plan.group_limit),
                )
            except ValueError as error:
                error.args = (f"{self.name}: {error}",)
                raise
        fitted: WorkSize = plan.last_fit[1]
        return fitted

    def launch(
        self,
        wrapper: Handle[Any],
        queue: QueueState,
        work: WorkSize,
        values: list[Any],
        events: list[Any],
        mode: int,
    ) -> Any:
        """Launch with values that `check` gave, under the lock."""
        plan = self._plan_for(queue.device)
        fitted = self._fit(plan, queue, work, values)
        objects = [(rule, values[i]) for i, rule in plan.objects if isinstance(values[i], Handle)]
        for rule, value in objects:
            rule.check_use(value, self.context)
        prepared = values.copy()
        for index, rule in plan.objects:
            prepared[index] = rule.argument(values[index])
        step = self._step(queue.device, fitted, tuple(prepared)) if all(work.global_size) else None
        writes = (*(value for rule, value in objects if rule.writes), *self.indirect_svm)
        reads = (wrapper, *(value for rule, value in objects if not rule.writes))
        what: object = step
        if (guarded := self._guarded(plan, values)) and step is not None:
            check = BoundsCheck(self.name, guarded)
            what, mode = Verified([*check.steps(), step], check.verify), mode | KEEPS
        event = submit(CommandType.NDRANGE_KERNEL, what, writes, reads, queue, events, mode)
        is_unusual = self._is_launcher_shared or self.indirect_svm or queue.deferred or guarded
        if step is not None and not is_unusual:
            plan = self.checked_plans[queue.device] = self._plan_for(queue.device)
            plan.remember(work, fitted.local_size)
            # Another thread may have marked a wrapper as released since it was checked.
            with contextlib.suppress(ReleasedError):
                for index, rule in plan.objects:
                    if isinstance(values[index], Handle):
                        rule.remember(values[index], prepared[index])
        return event

    def _guarded(self, plan: Plan, values: list[Any]) -> list[GuardedArgument]:
        return [
            GuardedArgument(
                self.parameters[i].name if is_known(self.parameters[i]) else f"argument {i}",
                rule.writes,
                rule.element.size or values[i].dtype.itemsize,
                storage,
                layout_of(values[i]),
            )
            for i, rule in plan.objects
            if isinstance(values[i], Handle)
            and isinstance(storage := state_of(values[i]), GuardedStorage)
        ]

    def _step(self, device: CData, work: WorkSize, values: tuple[object, ...]) -> Step:
        indirect = [ffi.cast("void *", block.address) for block in self.indirect_svm]

        def step(queue: CData, count: int, waits: CData, event: CData) -> int:
            if self._is_launcher_shared or self._has_svm_in_the_way(values, indirect):
                self._replace_launcher()
            plan, self._last_indirect = self._plan_for(device), indirect
            if device not in self._launched_on:
                self._prepare_first_launch(device)
            if indirect:
                table, key = ffi.new("void *[]", indirect), lib.CL_KERNEL_EXEC_INFO_SVM_PTRS
                call(lib.clSetKernelExecInfo, self.launcher, key, ffi.sizeof(table), table)
            on, listed, made = map(address_of, (queue, waits, event))
            status, index = core.launch_prepared(plan, values, *work, on, count, listed, made)
            if status:
                self._explain(status, index, plan, work)
            else:
                self._launched_on.add(device)
            return status

        step.__name__ = "clEnqueueNDRangeKernel"
        return step, ()

    def _prepare_first_launch(self, device: CData) -> None:
        if self.ask(ULONG, device, lib.CL_KERNEL_PRIVATE_MEM_SIZE) > _RESERVED_PRIVATE_BYTES:
            self.context.pageable_transfers.finish()

    def _has_svm_in_the_way(self, values: tuple[object, ...], indirect: list[CData]) -> bool:
        """On NVIDIA's driver nothing makes a kernel forget an SVM address, not even its end."""
        for rule, value in zip(self.rules or (), values, strict=True):
            if type(rule.last) is tuple and type(value) is bytes and isinstance(rule, PointerRule):
                return True
        return self._last_indirect not in ([], indirect)

    def _replace_launcher(self) -> None:
        old = self.launcher
        self.launcher = create(lib.clCreateKernel, self.parent.handle, self.name.encode())
        self._plans.clear()
        self.checked_plans.clear()
        for rule in self.rules or ():
            rule.last = None
        if old is not self.handle:
            self.give_back(self.release_call, old)

    def _explain(self, status: int, index: int, plan: Plan, work: WorkSize) -> None:
        if index >= 0 and self.rules:
            what = self.rules[index].what
            if status == lib.CL_INVALID_ARG_SIZE:
                raise TypeError(f"{what} has another size than the value that was given")
            raise error_for(status, "clSetKernelArg", f"setting {what}")
        # Only now, because NVIDIA's driver runs larger groups than the limit that it reports.
        if status in _TOO_MANY_ITEMS and math.prod(work.local_size or ()) > plan.largest_group:
            raise ValueError(
                f"{self.name}: local_size {work.local_size} passes this kernel's work_group_size "
                f"of {plan.largest_group}"
            )

    def destroy(self) -> None:
        self.indirect_svm = ()
        self.checked_plans.clear()
        try:
            if self.launcher is not self.handle:
                self.give_back(self.release_call, self.launcher)
        finally:
            super().destroy()


core.register(KernelState=KernelState, Plan=Plan, launch_kind=CommandType.NDRANGE_KERNEL)


def _allows_ragged_groups(options: str, device: Any) -> bool:
    if ("-cl-std=CL2" not in options and "-cl-std=CL3" not in options) or "-cl-uniform-" in options:
        return False
    version = version_of(device)
    return bool(device.non_uniform_work_group_support if version >= (3, 0) else version >= (2, 0))
