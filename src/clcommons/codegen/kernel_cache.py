"""What generated kernels need to know of a context, and those that have been built in it."""

import dataclasses
import importlib.resources
import itertools
import math
import re
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from clcommons.devices.device import Device
from clcommons.devices.quirks import cores, quirks_of
from clcommons.enums import DeviceType, FPConfig
from clcommons.errors import UnsupportedError
from clcommons.execution.context_state import ContextState
from clcommons.execution.wrappers import Context
from clcommons.objects.handle import Handle, new_lender, new_view, state_of
from clcommons.programs.program import Program

MAX_PROGRAMS = 512
_NARROWEST_GROUP = 16
_PRELUDE = """#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define WIDEST_FLOAT double
#else
#define WIDEST_FLOAT float
#endif
/* Only a CPU's loops gain by it, and Rusticl, which takes a GPU's kernels, crashes on it. */
#define DIVIDES_AS_FLOAT(type) (GROUP == 1 && 2 * sizeof(type) <= sizeof(WIDEST_FLOAT))
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
"""


def kernel_file(name: str) -> str:
    return (importlib.resources.files(__package__) / "kernels" / name).read_text("utf-8")


def group_size(device: Device) -> int:
    """Work-items that cooperate in a group: one where a loop serves better."""
    is_gpu = device.type & (DeviceType.GPU | DeviceType.ACCELERATOR)
    if not (is_gpu or quirks_of(device).has_slow_loops):
        return 1
    size = min(256 if device.local_mem_size >= 48 << 10 else 128, device.max_work_group_size)
    return 1 << size.bit_length() - 1 if size >= _NARROWEST_GROUP else 1


class Source(NamedTuple):
    """A program's text, after the prelude. If it `is_exact`, each operation rounds as NumPy's."""

    text: str
    is_exact: bool = False


@dataclasses.dataclass(slots=True)
class _Entry:
    kernels: dict[str, Any]
    lender: Handle[Any]  # whose release ends the kernels
    key: object  # under which the context keeps the program
    last_use: float = math.inf


class KernelCache:
    """The programs that were used last. They do not keep their context alive."""

    def __init__(self, context: ContextState) -> None:
        devices = context.devices.values()
        self.context = context
        self.group = min(map(group_size, devices))
        self.compute_units = max(map(cores, devices))
        self.has_double = all(device.double_fp_config for device in devices)
        exact = FPConfig.CORRECTLY_ROUNDED_DIVIDE_SQRT
        can_be_exact = all(exact in device.single_fp_config for device in devices)
        self._exact_options = "-w" + " -cl-fp32-correctly-rounded-divide-sqrt" * can_be_exact
        self._programs: dict[Hashable, _Entry] = {}
        self._uses = itertools.count()
        self._lock = threading.RLock()

    @staticmethod
    def of(context: ContextState) -> "KernelCache":
        cache: KernelCache = context.cache.get(KernelCache) or context.cache.setdefault(
            KernelCache, KernelCache(context)
        )
        return cache

    def kernels(self, key: Hashable, write: Callable[[], Source]) -> dict[str, Any]:
        """The kernels by name of the program for `key`, which has all that its text depends on."""
        entry = self._programs.get(key) or self._add(key, write)  # a key is slow to hash
        entry.last_use = next(self._uses)
        return entry.kernels

    def _add(self, key: Hashable, write: Callable[[], Source]) -> _Entry:
        with self._lock:
            programs = self._programs
            if key not in programs:
                programs[key] = self._build(write())
            while len(programs) > MAX_PROGRAMS:
                self._discard(programs.pop(min(programs, key=lambda old: programs[old].last_use)))
            return programs[key]

    def _build(self, source: Source) -> _Entry:
        context, text = self.context, source.text
        if not self.has_double and re.search(r"\bdouble\d*\b", text):
            raise UnsupportedError(
                "the device has no double precision; convert the data to float32"
            )
        exactness = "#pragma OPENCL FP_CONTRACT OFF\n" * source.is_exact
        forced = "inline __attribute__((always_inline))"
        inline = "" if context.quirks.miscompiles_forced_inlining else forced
        macros = f"#define INLINE static {inline}\n#define GROUP {self.group}\n"
        with Program(
            f"{_PRELUDE}{exactness}{macros}{text}",
            options=self._exact_options * source.is_exact,
            context=new_view(Context, context, context.lender),
        ) as built:
            key, lender = object(), new_lender()
            program = new_view(Program, context.keep(key, lambda: state_of(built)), lender)
        return _Entry({name: program[name] for name in program}, lender, key)

    def _discard(self, entry: _Entry) -> None:
        with self.context.lock:
            entry.lender.release()
            program = self.context.kept_objects.pop(entry.key)
            program.kept = False
            program.hold()
            program.drop()  # a deferred launch may hold it for longer
