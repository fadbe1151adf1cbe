"""The state behind a program: how it was made, and what is known of its kernels."""

import math
import operator
import re
from typing import Any

from clcommons import dtypes
from clcommons.devices.device import Device
from clcommons.devices.quirks import quirks_of
from clcommons.enums import AccessQualifier, TypeQualifier
from clcommons.execution.context_state import ContextResource, ContextState
from clcommons.objects.resource import KNOWN, each
from clcommons.programs.build import probe
from clcommons.programs.build.elements import Element, built_in_element
from clcommons.programs.build.options import Options
from clcommons.programs.build.private_memory import private_bytes
from clcommons.programs.build.source import Part, Recipe, Source
from clcommons.programs.signature import Parameter, element_text, is_known
from clcommons.raw import lib
from clcommons.raw.calls import CData

_WITHOUT_LAYOUT = ("void", "bool", "sampler_t", "queue_t")
_STACK_BYTES = 1 << 20  # half of the smallest stack that glibc gives a thread by default
_GROUP_WITHOUT_SOURCE = 16


class ProgramState(ContextResource):
    """A program. It keeps one kernel of each name that has been asked for."""

    retain_call = lib.clRetainProgram
    release_call = lib.clReleaseProgram

    def __init__(self, handle: CData, context: ContextState) -> None:
        super().__init__(handle, context)
        self.identity = object()
        self.recipe: Recipe | None = None
        self.source: Source | None = None
        self.options = Options()
        self.units: list[Source] = []  # what was compiled: several if it was linked
        self.is_pristine = True  # nothing has tried to compile it
        self.is_described = False  # the signatures of another library's program have been sought
        self.log: str | None = None  # of a build that succeeded
        self.signatures: dict[str, tuple[Parameter, ...]] = {}
        self.kernels: dict[str, Any] = {}
        self._elements: dict[str, Element] = {}
        KNOWN[handle] = self

    def take_source(self, text: str) -> None:
        """Learn the source of a program that another library has made."""
        self.source = Source(Recipe((Part("<source>", text),), {}, ()), self.options)
        self.units = [self.source]

    def group_limit(self, device: Device) -> int:
        """The size that a default work-group must stay within, or 0 if there is none.

        PoCL keeps the private arrays of a whole work-group on one thread's stack, picks groups that
        overflow it, and reports the same private memory for every kernel.
        """
        if not quirks_of(device).overflows_stack:
            return 0
        has_source = self.units and all(unit.is_complete for unit in self.units)
        nbytes = (
            sum(private_bytes(unit.all_text) for unit in self.units) if has_source else math.inf
        )
        if not nbytes < math.inf:
            return _GROUP_WITHOUT_SOURCE
        fitting = int(_STACK_BYTES / max(nbytes, 1))
        return 0 if fitting >= device.max_work_group_size else max(fitting, 1)

    def elements(self, parameters: tuple[Parameter, ...]) -> list[Element]:
        """What each parameter's type is. This may compile, so call it without the lock."""
        names = [_layout_name(parameter) for parameter in parameters]
        if set(names) - {"", *dtypes.BUILT_IN, *self._elements}:
            others = [_layout_name(p) for listed in list(self.signatures.values()) for p in listed]
            self._resolve(sorted({*names, *others} - {"", *dtypes.BUILT_IN, *self._elements}))
        return [
            built_in_element(name)
            if name in dtypes.BUILT_IN
            else self._elements.get(name, Element())
            for name in names
        ]

    def _resolve(self, names: list[str]) -> None:
        meanings: dict[str, set[Element]] = {name: set() for name in names}
        for index, unit in enumerate(self.units):
            words = set(re.findall(r"\w+", unit.all_text))
            here = [n for n in names if len(self.units) == 1 or _main_word(n) in words]
            units = [unit, *self.units[:index], *self.units[index + 1 :]]
            found = probe.resolve(self.context, units, here) if here else {}
            for name, element in found.items():
                meanings[name] |= {element} if element.size else set()
        # Linked units may each mean something else by one name, and then nothing is guessed.
        for name, elements in meanings.items():
            is_clear = len(elements) == 1
            self._elements[name] = elements.pop() if is_clear else Element()

    def destroy(self) -> None:
        parts = [super(), *self.kernels.values()]
        self.kernels, self.units, self.source, self.recipe = {}, [], None, None
        each(operator.methodcaller("destroy"), parts)


def _layout_name(parameter: Parameter) -> str:
    if not is_known(parameter) or element_text(parameter) in _WITHOUT_LAYOUT:
        return ""
    is_pipe = TypeQualifier.PIPE in parameter.type_qualifier
    is_image = parameter.access_qualifier is not AccessQualifier.NONE and not is_pipe
    return "" if is_image else element_text(parameter)


def _main_word(name: str) -> str:
    return str(re.findall(r"[A-Za-z_]\w*", name)[-1])
