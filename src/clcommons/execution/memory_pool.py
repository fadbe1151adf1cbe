"""What users see of a context's pool."""

from typing import NamedTuple

from clcommons.execution.context_state import ContextState
from clcommons.objects.handle import Handle, lock_of, state_of


class PoolStatistics(NamedTuple):
    """A context's idle device memory, and how often an allocation found some to reuse."""

    idle_bytes: int
    idle_blocks: int
    idle_limit: int
    idle_pinned_bytes: int
    hits: int
    misses: int


class MemoryPool:
    """The memory that a context keeps from released buffers: `context.pool`.

    Examples:
        >>> pool = cl.current_context().pool
        >>> pool.trim()
        >>> cl.Buffer(1000).release()
        >>> pool.statistics().idle_bytes
        1000
    """

    def __init__(self, context: Handle[ContextState]) -> None:
        self._context = context

    def statistics(self) -> PoolStatistics:
        """How much is idle now, and the hits and misses so far."""
        context = state_of(self._context)
        pool, pinned = context.pool, context.pinned_pool.idle_bytes
        return PoolStatistics(
            pool.idle_bytes, pool.idle_blocks, pool.limit, pinned, pool.hits, pool.misses
        )

    def trim(self) -> None:
        """Give all idle memory back to the driver."""
        with lock_of(self._context):
            state_of(self._context).trim()

    def __repr__(self) -> str:
        return f"<MemoryPool of {self._context!r}>"
