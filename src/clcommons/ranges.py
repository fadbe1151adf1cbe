"""Finding which ranges of bytes overlap, among many."""

import bisect


class RangeSet[T]:
    """Items by their half-open ranges. A search costs little unless their lengths differ widely."""

    __slots__ = ("_longest", "entries")

    def __init__(self) -> None:
        self.entries: list[tuple[int, int, int, T]] = []  # start, id, stop and item, in order
        self._longest = 0

    def add(self, item: T, start: int, stop: int) -> None:
        bisect.insort(self.entries, (start, id(item), stop, item))
        self._longest = max(self._longest, stop - start)

    def remove(self, item: T, start: int) -> None:
        del self.entries[bisect.bisect_left(self.entries, (start, id(item)))]
        if not self.entries:
            self._longest = 0

    def overlapping(self, start: int, stop: int) -> list[T]:
        entries = self.entries
        first, last = (bisect.bisect_left(entries, (at,)) for at in (start - self._longest, stop))
        return [item for _, _, end, item in entries[first:last] if start < end]


class Reservations[T]:
    """Ranges that are reserved for reading, which others may share, or for writing."""

    __slots__ = ("readers", "writers")

    def __init__(self) -> None:
        self.readers: RangeSet[T] = RangeSet()
        self.writers: RangeSet[T] = RangeSet()

    def of_kind(self, writes: bool) -> RangeSet[T]:
        return self.writers if writes else self.readers

    def conflicts(self, start: int, stop: int, writes: bool) -> list[T]:
        found = self.writers.overlapping(start, stop) if self.writers.entries else []
        if writes and self.readers.entries:
            found += self.readers.overlapping(start, stop)
        return found
