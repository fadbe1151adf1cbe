"""Finding which ranges of bytes overlap, among many."""

import bisect
from collections.abc import Iterator


class RangeSet[T]:
    """Items by their half-open ranges. A search costs little unless their lengths differ widely."""

    def __init__(self) -> None:
        self._entries: list[tuple[int, int, int, T]] = []  # start, id, stop and item, in order
        self._longest = 0

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, item: T, start: int, stop: int) -> None:
        bisect.insort(self._entries, (start, id(item), stop, item))
        self._longest = max(self._longest, stop - start)

    def remove(self, item: T, start: int) -> None:
        del self._entries[bisect.bisect_left(self._entries, (start, id(item)))]
        if not self._entries:
            self._longest = 0

    def overlapping(self, start: int, stop: int) -> Iterator[T]:
        entries = self._entries
        first, last = (bisect.bisect_left(entries, (at,)) for at in (start - self._longest, stop))
        return (item for _, _, end, item in entries[first:last] if start < end)


class Reservations[T]:
    """Ranges that are reserved for reading, which others may share, or for writing."""

    def __init__(self) -> None:
        self.readers: RangeSet[T] = RangeSet()
        self.writers: RangeSet[T] = RangeSet()

    def of_kind(self, writes: bool) -> RangeSet[T]:
        return self.writers if writes else self.readers

    def conflicts(self, start: int, stop: int, writes: bool) -> Iterator[T]:
        if self.writers:
            yield from self.writers.overlapping(start, stop)
        if writes and self.readers:
            yield from self.readers.overlapping(start, stop)
