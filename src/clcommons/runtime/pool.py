"""Idle blocks of memory, kept to be used again."""

import operator
from typing import TYPE_CHECKING, Any, NamedTuple

from clcommons.runtime.resource import each

if TYPE_CHECKING:
    from clcommons.runtime.context import Context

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

    def take(self, key: int, nbytes: int, quiet: bool = False) -> Any:
        """A block that has room, or `None`. No device has work left on a `quiet` one."""
        blocks = self.idle.get(key)
        if blocks and blocks[-1].capacity >= nbytes and not quiet:
            block = blocks.pop()
        else:
            for block in reversed(blocks[-_CANDIDATES:] if blocks else ()):
                if block.capacity >= nbytes and (not quiet or block.is_quiet()):
                    self.idle[key].remove(block)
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
        blocks = [block for blocks in self.idle.values() for block in blocks]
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


class PoolStatistics(NamedTuple):
    """A context's idle device memory, and how often an allocation found some to reuse."""

    idle_bytes: int
    idle_blocks: int
    idle_limit: int
    idle_pinned_bytes: int
    hits: int
    misses: int


class MemoryPool:
    """The memory that a context keeps from released buffers: `context.pool`."""

    def __init__(self, context: "Context") -> None:
        self._context = context

    def statistics(self) -> PoolStatistics:
        site = self._context._live()
        pool = site.pool
        return PoolStatistics(
            pool.idle_bytes,
            pool.idle_blocks,
            pool.limit,
            site.pinned_pool.idle_bytes,
            pool.hits,
            pool.misses,
        )

    def trim(self) -> None:
        """Give all idle memory back to the driver."""
        with self._context._resource.lock:
            self._context._live().trim()

    def __repr__(self) -> str:
        return f"<MemoryPool of {self._context!r}>"
