"""Which queues have used a block of memory, so that commands on other queues can follow them."""

from collections.abc import Sequence

from clcommons.runtime.lane import Lane


class Use:
    """The bytes that one lane has read, or has written.

    `followers` are the lanes that have been put in order after it. While `stamp` is not empty, the
    lane may do the same again without telling us: that is what a launch's ticket stands on.
    """

    __slots__ = ("followers", "stamp", "start", "stop")

    def __init__(self, start: int, stop: int) -> None:
        self.start = start
        self.stop = stop
        self.followers: set[Lane] = set()
        self.stamp: list[bool] = []

    def overlaps(self, start: int, stop: int) -> bool:
        return self.start < stop and start < self.stop


class Usage:
    """A plain verb follows other lanes' conflicting uses. An `enqueue` verb follows only debts.

    Debts are uses that the user cannot know of, such as those of a pooled block's previous owner.
    """

    __slots__ = ("_debts", "_has_travelled", "_has_unordered", "_owed", "_uses")

    def __init__(self) -> None:
        self._uses: dict[tuple[Lane, bool], Use] = {}
        self._debts: dict[Lane, set[Lane]] = {}
        self._owed = self._has_travelled = self._has_unordered = False

    def owe(self) -> None:
        """Make a debt of every use so far."""
        self._owed = True
        if self._has_unordered:  # such a lane must follow even itself
            self._has_unordered = False
            self.revoke()
        if self._has_travelled:  # or the next lane would wait for whatever these take up meanwhile
            for key in [key for key in self._uses if not key[0].busy]:
                self._uses.pop(key).stamp.clear()

    def claim(self, lane: Lane, start: int, stop: int, writes: bool, plain: bool) -> Sequence[Lane]:
        """Note a use, and name the lanes whose work so far must end before it."""
        uses = self._uses
        own = uses.get((lane, writes))
        if own and own.stamp and own.start <= start and stop <= own.stop and lane.in_order:
            return ()
        leaders: dict[Lane, None] = {}
        if self._owed:
            self._owed = False
            self._debts = {other: set() for other, _ in uses if other.busy}
        if self._debts:
            self._pay_debts(lane, leaders)
        if own is None:
            own = uses[lane, writes] = Use(start, stop)
        elif start < own.start or own.stop < stop or own.followers:
            own.start, own.stop, own.followers = min(start, own.start), max(stop, own.stop), set()
        # A stamp is for the lane's whole range, so that is what must be clear of others' work.
        is_settled = lane.in_order or not self._debts
        self._has_unordered |= not lane.in_order
        for key, use in list(uses.items()):
            other = key[0]
            if other is lane:
                continue
            self._has_travelled = True
            conflicts = (writes or key[1]) and use.overlaps(own.start, own.stop)
            if other.closed or (conflicts and not other.busy):
                uses.pop(key).stamp.clear()
            elif conflicts:
                use.stamp.clear()
                if plain and lane not in use.followers and use.overlaps(start, stop):
                    _follow(lane, other, use.followers, leaders)
                is_settled &= lane in use.followers
        if not is_settled:
            own.stamp.clear()
        elif not own.stamp:
            own.stamp = [True]
        return list(leaders) if leaders else ()

    def unclaim(self, lane: Lane) -> None:
        self.revoke()
        for followers in [*self._debts.values(), *(use.followers for use in self._uses.values())]:
            followers.discard(lane)

    def _pay_debts(self, lane: Lane, leaders: dict[Lane, None]) -> None:
        for other, followers in list(self._debts.items()):
            if not other.busy:
                del self._debts[other]
            elif lane not in followers and (other is not lane or not lane.in_order):
                _follow(lane, other, followers, leaders)

    def stamp(self, lane: Lane, writes: bool) -> list[bool]:
        return self._uses[lane, writes].stamp

    def revoke(self) -> None:
        for use in self._uses.values():
            use.stamp.clear()

    def is_quiet(self, apart_from: Lane | None = None) -> bool:
        """Whether every use has ended, or every other lane's."""
        for lane, _ in self._uses:  # noqa: SIM110 - a generator would cost more than a small read
            if lane.busy and lane is not apart_from:
                return False
        return True


def _follow(lane: Lane, leader: Lane, followers: set[Lane], leaders: dict[Lane, None]) -> None:
    leaders[leader] = None
    # Work behind a user event is not followed yet; and an out-of-order lane's next command may
    # overtake this one.
    if lane.in_order and not leader.backlog.gates():
        followers.add(lane)
