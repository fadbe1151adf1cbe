"""The bits of a command's mode: its place in its queue's order, and what its caller gets."""

from clcommons.raw import lib

FOLLOWS: int = lib.CLC_FOLLOWS
"""It runs after all earlier commands of its queue, even if that is out-of-order."""
FENCES: int = lib.CLC_FENCES
"""All later commands of its queue run after it."""
PLAIN: int = lib.CLC_PLAIN
"""Both, and it follows conflicting uses of its memory on other queues. A plain verb has this."""
INHERITED: int = lib.CLC_INHERITED
"""It follows earlier uses of its memory, and later ones follow it, even those of twins."""

EVENT: int = lib.CLC_EVENT
"""The caller gets an `Event`. An `enqueue` twin has this."""
HELD: int = lib.CLC_HELD
"""The caller gets the event's state, with one hold."""
WAITS: int = lib.CLC_WAITS
"""The call returns when the command has ended, and raises if it failed."""

KEEPS: int = lib.CLC_KEEPS
"""The command reads or writes host memory, which is kept alive until it ends."""
BLOCKS: int = lib.CLC_BLOCKS
"""The transfer is the driver's blocking one."""
IN_PLACE: int = lib.CLC_IN_PLACE
"""The device works in our memory, so if nothing is pending the host does the transfer or fill."""
IF_IDLE: int = lib.CLC_IF_IDLE
"""If anything is pending, nothing is enqueued, and the caller gets `NotImplemented`."""
