"""The state behind an OpenCL object, which all of its wrappers share."""

from collections.abc import Callable
from typing import Any, ClassVar

from clcommons.errors import Error
from clcommons.objects.interrupts import Lock
from clcommons.raw import core
from clcommons.raw.calls import CData, CFunction, call

KNOWN: dict[CData, "Resource"] = {}
"""The resources whose handles can come back, from a query or from a user."""


class Resource:
    """One OpenCL object, and one reference to it.

    All of its fields change only under `lock`, which a context shares with its objects.

    Attributes:
        owners: How many wrappers own it. Each beyond the first has a further reference.
        holds: The owners, and whatever else needs the object: children, waits and deferred
            commands. While a resource is held, it holds its parent. The last `drop` retires it.
        kept: Whether it stays after its last hold, until its parent destroys it.
        exported: Whether its handle has gone to code that may use it without telling us.
        release_hook: Called when an owner goes, with this resource, the wrapper's `id`, and
            whether the wrapper was collected rather than released.
    """

    __slots__ = ("exported", "handle", "holds", "kept", "lock", "owners", "parent", "release_hook")
    retain_call: ClassVar[CFunction]
    release_call: ClassVar[CFunction]

    def __init__(self, handle: CData, parent: "Resource | None") -> None:
        self.handle = handle
        self.parent = parent
        self.lock: core.Lock = Lock() if parent is None else parent.lock
        self.owners = self.holds = 0
        self.exported = self.kept = False
        self.release_hook: Callable[[Any, int, bool], object] | None = None

    hold = core.hold
    drop = core.drop

    def retain_reference(self) -> None:
        call(self.retain_call, self.handle)

    def release_reference(self) -> None:
        call(self.release_call, self.handle)

    def retire(self) -> None:
        """The last hold has gone. A resource may take a new one here, to go later."""
        self.destroy()

    def destroy(self) -> None:
        self.forget()
        self.give_back(self.release_call, self.handle)

    def forget(self) -> None:
        KNOWN.pop(self.handle, None)

    def give_back(self, function: CFunction, *arguments: object) -> None:
        """Make a call that frees something in the driver."""
        call(function, *arguments)

    def export(self) -> None:
        self.exported = True
        KNOWN[self.handle] = self


core.register(Resource=Resource)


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
