"""A command's place in an out-of-order queue."""

from clcommons.raw import lib
from clcommons.raw.calls import NULL, CData, call

# After all that came before, and before all that follows.
FREE, FOLLOWS, FENCES = 0, 1, 2
PLAIN = FOLLOWS | FENCES

_MAX_LOOSE = 64


class Ordering:
    """Keeps those places by wait lists, and owns the events that they need.

    Barriers would be simpler, but each costs PoCL time in the square of the pending commands.
    """

    def __init__(self, queue: CData) -> None:
        self._queue = queue
        self._fence: list[CData] = []  # the last plain verb
        self._loose: list[CData] = []  # what has come since
        self._has_overflowed = False  # so that `_loose` lacks some
        self._is_broken = False  # a command failed between `before` and `after`

    def before(self, order: int, has_strangers: bool) -> list[CData]:
        """What the next command must wait for. `has_strangers` if others enqueue here too."""
        if self._is_broken or (order & FOLLOWS and (has_strangers or self._has_overflowed)):
            call(lib.clEnqueueBarrierWithWaitList, self._queue, 0, NULL, NULL)
            self.clear()
        self._is_broken = True
        return self._fence + self._loose if order & FOLLOWS else self._fence

    def forgo(self) -> None:
        """No command has come of `before`."""
        self._is_broken = False

    def after(self, order: int, event: CData) -> None:
        if lib.clRetainEvent(event):
            return
        self._has_overflowed |= len(self._loose) >= _MAX_LOOSE
        if order & FOLLOWS or self._has_overflowed:
            _release(self._loose)
        if order == PLAIN:
            _release(self._fence)
        (self._fence if order == PLAIN else self._loose).append(event)
        self._is_broken = False

    def clear(self) -> None:
        """Every command so far has ended, or lies before a barrier."""
        _release(self._fence)
        _release(self._loose)
        self._has_overflowed = self._is_broken = False


def _release(events: list[CData]) -> None:
    while events:
        lib.clReleaseEvent(events.pop())
