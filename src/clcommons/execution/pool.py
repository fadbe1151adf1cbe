"""Idle blocks of memory, kept to be used again."""

import operator
from collections.abc import Iterator
from typing import Any

from clcommons.objects.resource import each

_MAX_IDLE_BLOCKS = 4096
_CANDIDATES = 8


def size_class(nbytes: int) -> int:
    """The upper bound of the class of `nbytes`. There are eight classes to each doubling."""
    step = 1 << max(nbytes.bit_length() - 4, 0)
    return -(-nbytes // step) * step


class Pool:
    """Blocks by key, newest last. Each has `key`, `capacity`, `age`, `is_quiet` and `destroy`."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.idle: dict[int, list[Any]] = {}
        self.idle_bytes = self.idle_blocks = self.hits = self.misses = 0

    def __iter__(self) -> Iterator[Any]:
        return (block for blocks in self.idle.values() for block in blocks)

    def take(self, key: int, nbytes: int, quiet: bool = False) -> Any:
        """A block that has room, or `None`. No device has work left on a `quiet` one."""
        blocks = self.idle.get(key) or []
        # The newest is likeliest to be in a cache, and the oldest to be quiet.
        if blocks and blocks[-1].capacity >= nbytes and (not quiet or blocks[-1].is_quiet()):
            block = blocks.pop()
        else:
            for block in blocks[:_CANDIDATES] + blocks[-_CANDIDATES:]:
                if block.capacity >= nbytes and (not quiet or block.is_quiet()):
                    blocks.remove(block)
                    break
            else:
                self.misses += 1
                return None
        self.hits += 1
        self.idle_blocks -= 1
        self.idle_bytes -= block.capacity
        return block

    def put(self, block: Any) -> None:
        if block.capacity > self.limit:
            block.destroy()
            return
        block.age = self.hits + self.misses
        try:
            self.idle[block.key].append(block)
        except KeyError:
            self.idle[block.key] = [block]
        self.idle_blocks += 1
        self.idle_bytes += block.capacity
        if self.idle_bytes > self.limit or self.idle_blocks > _MAX_IDLE_BLOCKS:
            self.trim(self.limit, _MAX_IDLE_BLOCKS // 2)

    def trim(self, nbytes: int = 0, count: int = 0) -> None:
        """Destroy the oldest blocks, until no more than `nbytes` and `count` are left."""
        blocks = list(self)
        oldest = []
        self.idle = {}
        for block in sorted(blocks, key=operator.attrgetter("age")):
            if self.idle_bytes > nbytes or self.idle_blocks > count:
                self.idle_bytes -= block.capacity
                self.idle_blocks -= 1
                oldest.append(block)
            else:
                self.idle.setdefault(block.key, []).append(block)
        each(operator.methodcaller("destroy"), oldest)
