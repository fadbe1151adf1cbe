"""The state behind a kernel, and the launch that checks everything.

Each launch here leaves its verdicts in a plan and in tickets. From them, the C launch can then
take the same kinds of argument without any Python.
"""

import math
from collections.abc import Sequence
from typing import Any

from clcommons.enums import CommandType
from clcommons.errors import Error, error_for
from clcommons.memory.svm import SVM
from clcommons.programs import worksize
from clcommons.programs.arguments import (
    ObjectRule,
    PointerRule,
    Rule,
    rule_by_trial,
    rule_for,
)
from clcommons.programs.signature import read_parameters
from clcommons.programs.state import ProgramState
from clcommons.programs.worksize import WorkSize
from clcommons.raw import ffi, launching, lib
from clcommons.raw.calls import CData, address_of, call, create
from clcommons.runtime.completion import Completion
from clcommons.runtime.lane import EVENT, MARKER, NO_EVENT, Access, Lane, Step
from clcommons.runtime.ordering import PLAIN
from clcommons.runtime.query import SIZE, SIZES, ULONG
from clcommons.runtime.site import Resident
from clcommons.runtime.tickets import Ticket, admits, issue

_TOO_MANY_ITEMS = (lib.CL_INVALID_WORK_GROUP_SIZE, lib.CL_OUT_OF_RESOURCES)
_EVENTS = ffi.typeof("cl_event[]")


class Plan:
    """A kernel on one device. Its slots are what the C launch knows of it.

    `default_local` is not set until a launch without a local size has been checked.
    """

    __slots__ = ("__dict__", "default_local", "kernel", "local_budget", "local_sizes", "rules")

    def __init__(self, state: "KernelState", device: CData) -> None:
        self.kernel = address_of(state.launcher)
        self.rules = tuple(state.rules or ())
        self.objects = [(i, r) for i, r in enumerate(self.rules) if isinstance(r, ObjectRule)]
        self.local_sizes: dict[object, tuple[int, ...] | None] = {}  # as given, and as launched
        self.local_budget = state.site.devices[device].local_mem_size - state.static_local[device]
        self.required_size = state.ask(SIZES, device, lib.CL_KERNEL_COMPILE_WORK_GROUP_SIZE)
        self.largest_group = state.ask(SIZE, device, lib.CL_KERNEL_WORK_GROUP_SIZE)
        self.group_limit = state.parent.group_limit(state.site.devices[device])
        self.last_fit: tuple[WorkSize | None, Any] = None, None  # as given, and as launched

    def admit_local_size(
        self, given: tuple[int, ...] | None, launched: tuple[int, ...] | None
    ) -> None:
        if given is None:
            if any(self.required_size) or not self.group_limit:
                self.default_local = launched if any(self.required_size) else None
        else:
            self.local_sizes[given] = launched
            if len(given) == 1:
                self.local_sizes[given[0]] = launched


class KernelState(Resident):
    """A kernel. Its wrappers share `tickets`, with the plans that the C launch may use."""

    retain_call = lib.clRetainKernel
    release_call = lib.clReleaseKernel
    parent: ProgramState

    def __init__(self, handle: CData, program: ProgramState, name: str) -> None:
        super().__init__(handle, program.site, program)
        self.name = name
        self.parameters = program.signatures.get(name) or read_parameters(handle)
        program.signatures[name] = self.parameters
        self.rules: list[Rule] | None = None
        self.indirect_svm: tuple[SVM, ...] = ()
        self.tickets: list[Ticket] = []
        self._plans: dict[CData, Plan] = {}
        self.launcher = handle
        self._last_indirect: list[CData] = []

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"

    def export(self) -> None:
        super().export()
        self.tickets.clear()

    @property
    def _is_launcher_shared(self) -> bool:
        """Others would undo our arguments, and we theirs."""
        return self.exported and self.launcher is self.handle

    def make_rules(self) -> None:
        """This may compile, so call it held but without the lock."""
        self.parameters = self.parent.signatures[self.name]
        elements = self.parent.elements(self.parameters)
        with self.lock:
            if self.rules is None:
                if self._is_launcher_shared:
                    self._replace_launcher()
                self.item_sizes = tuple(element.size for element in elements)
                self.static_local = {
                    device: self.ask(ULONG, device, lib.CL_KERNEL_LOCAL_MEM_SIZE)
                    for device in self.site.devices
                }
                self.rules = [
                    rule_for(f"argument `{parameter}` of {self.name}", parameter, elements[index])
                    if parameter._is_known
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

    def renew(self, lane: Lane, arguments: Sequence[object]) -> list[object] | None:
        """Try what is usually all that a declined launch needs: new tickets, or plainer values."""
        if not admits(self.tickets, lane, None):
            return None
        try:
            pairs = zip(self.rules or (), arguments, strict=True)
            return [rule.renew(value, lane) for rule, value in pairs]
        except (Error, TypeError, ValueError):
            return None  # `check` and `launch` will tell it in full

    def _plan_for(self, device: CData) -> Plan:
        if device not in self._plans:
            self._plans[device] = Plan(self, device)
        return self._plans[device]

    def _fit(self, plan: Plan, lane: Lane, work: WorkSize, values: list[Any]) -> WorkSize:
        device = self.site.devices[lane.device]
        asked = sum([value for value in values if type(value) is int])
        if asked > plan.local_budget:
            raise ValueError(
                f"{self.name} would use {asked + self.static_local[lane.device]:,} bytes of local "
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
        self, lane: Lane, work: WorkSize, values: list[Any], waits: list[Completion], order: int
    ) -> Any:
        """Launch with values that `check` gave, under the lock. Give the held event, if one."""
        plan = self._plan_for(lane.device)
        fitted = self._fit(plan, lane, work, values)
        objects = plan.objects
        accesses: list[Access] = [(self, 0, 0, False)]
        accesses += filter(None, [rule.attach(values[i], lane) for i, rule in objects])
        accesses += [block._access(True) for block in self.indirect_svm]
        prepared = values.copy()
        for index, rule in objects:
            prepared[index] = rule.argument(values[index])
        steps = (
            [self._step(lane.device, fitted, tuple(prepared))] if all(work.global_size) else MARKER
        )
        event = NO_EVENT if order == PLAIN else EVENT
        label = (CommandType.NDRANGE_KERNEL, self.name)
        completion = lane.submit(steps, accesses, waits, order, event, label)
        if lane.is_clear and not (self._is_launcher_shared or self.indirect_svm):
            plan = self._plan_for(lane.device)
            issue(self.tickets, Ticket(lane, None, [True], plan))
            for index, rule in objects:
                rule.issue_ticket(values[index], lane, prepared[index])
            plan.admit_local_size(work.local_size, fitted.local_size)
        return completion

    def _step(self, device: CData, work: WorkSize, values: tuple[object, ...]) -> Step:
        indirect = [ffi.cast("void *", block.address) for block in self.indirect_svm]

        def step(queue: CData, count: int, waits: Sequence[CData], event: CData) -> int:
            if self._is_launcher_shared or self._has_svm_in_the_way(values, indirect):
                self._replace_launcher()
            plan, self._last_indirect = self._plan_for(device), indirect
            if indirect:
                table, key = ffi.new("void *[]", indirect), lib.CL_KERNEL_EXEC_INFO_SVM_PTRS
                call(lib.clSetKernelExecInfo, self.launcher, key, ffi.sizeof(table), table)
            sizes, local, offset = work
            listed = wait_bytes(waits)
            status, index, made = launching.launch_prepared(
                plan, address_of(queue), values, sizes, local, offset, listed, bool(event)
            )
            if status:
                self._explain(status, index, plan, work)
            elif event:
                event[0] = ffi.cast("cl_event", made)
            return status

        step.__name__ = "clEnqueueNDRangeKernel"
        return step, ()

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
        self.tickets.clear()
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
        self.tickets.clear()
        try:
            if self.launcher is not self.handle:
                self.give_back(self.release_call, self.launcher)
        finally:
            super().destroy()


def wait_bytes(events: Sequence[CData]) -> bytes:
    return ffi.buffer(ffi.new(_EVENTS, events))[:] if events else b""


def _allows_ragged_groups(options: str, device: Any) -> bool:
    if ("-cl-std=CL2" not in options and "-cl-std=CL3" not in options) or "-cl-uniform-" in options:
        return False
    version = device._version()
    return bool(device.non_uniform_work_group_support if version >= (3, 0) else version >= (2, 0))
