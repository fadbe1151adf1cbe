"""The state behind an OpenCL object, which all of its wrappers share."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from clcommons.errors import Error
from clcommons.raw.calls import CData, CFunction, call
from clcommons.runtime.interrupts import RLock

KNOWN: dict[CData, "Resource"] = {}
"""The resources whose handles can come back, from a query or from a user."""


class Resource:
    """One OpenCL object, and one reference to it.

    `owners` counts its wrappers; each beyond the first has a further reference. `holds` counts
    them and whatever else needs the object: children, waits and commands not yet enqueued. While a
    resource is held it holds its parent. One that is `kept` outlasts its holds, until its parent
    destroys it. All of this changes only under `lock`, which a context shares with its objects.
    """

    __slots__ = ("exported", "handle", "holds", "kept", "lock", "owners", "parent")
    retain_call: ClassVar[CFunction]
    release_call: ClassVar[CFunction]
    mirror: Any = None
    guests: Sequence[Any] = ()  # the lanes on which another library may be using it

    def __init__(self, handle: CData, parent: "Resource | None") -> None:
        self.handle = handle
        self.parent = parent
        self.lock: Any = RLock() if parent is None else parent.lock
        self.owners = self.holds = 0
        self.exported = self.kept = False

    def hold(self) -> None:
        self.holds += 1
        if self.holds == 1 and (parent := self.parent) is not None:
            if parent.holds:
                parent.holds += 1
            else:
                parent.hold()

    def drop(self) -> None:
        self.holds -= 1
        if not self.holds:
            try:
                if not self.kept:
                    self.retire()
            finally:
                if (parent := self.parent) is not None:
                    if parent.holds > 1:
                        parent.holds -= 1
                    else:
                        parent.drop()

    def claim(self, lane: Any, start: int, stop: int, writes: bool, plain: bool) -> Sequence[Any]:
        """Note a command's use of some bytes, and name the lanes whose work must end before it."""
        return ()

    def unclaim(self, lane: Any) -> None:
        """A command has failed, so `lane` has not followed what its claim named."""

    def mirrored(self, steps: Any, start: int, stop: int, writes: bool) -> Any:
        """What a command must run in place of `steps`, where there is a `mirror`."""
        return self.mirror.around(steps, start, stop, writes)

    def abandon(self) -> None:
        """The last wrapper is going."""

    def retire(self) -> None:
        """The last hold has gone. A resource may take a new one here, to go later."""
        self.destroy()

    def destroy(self) -> None:
        self.forget()
        self.give_back(self.release_call, self.handle)

    def forget(self) -> None:
        KNOWN.pop(self.handle, None)

    def give_back(self, function: CFunction, *arguments: object) -> None:
        """Make a releasing call."""
        call(function, *arguments)

    def export(self) -> None:
        """The handle is going to code that may use it behind our back."""
        self.exported = True
        KNOWN[self.handle] = self


def each(action: Callable[[Any], object], items: list[Any]) -> None:
    """Clean up every item, last to first, and then raise the first error."""
    first = None
    while items:
        try:
            action(items.pop())
        except Error as error:
            first = first or error
    try:
        if first:
            raise first
    finally:
        del first  # or the traceback would hold itself, and with it every caller's variables
