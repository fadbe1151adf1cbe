"""Large transfers between ordinary arrays and a discrete GPU.

The driver would copy through its own pinned memory on one thread, at a fraction of the link's rate.
Here several threads each feed the link through a small pinned block of their own.
"""

import _thread
import functools

from clcommons.conversion import Array
from clcommons.errors import OUT_OF_MEMORY, check
from clcommons.execution.queue_state import QueueState, own_queue
from clcommons.memory.pinning import PinnedBlock, pinned_block
from clcommons.memory.transfer import threads
from clcommons.objects.resource import each
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData

HALF = 2 * threads.MIB  # of a block: smaller pieces spend too long in the driver's calls
_PIECES_PER_CALL = 16  # between looks for Ctrl-C
# Pinning is slow, so a context gets a further block and thread for each such amount that it moves.
BYTES_PER_BLOCK = 16 * HALF

_one_at_a_time = _thread.allocate_lock()  # which bounds the pinned memory


def stage(queue: QueueState, memory: CData, offset: int, host: Array, to_device: bool) -> None:
    """Move `host` to or from `memory`, on which no command is pending, and wait for it."""
    with _one_at_a_time:
        status = _attempt(queue, memory, offset, host, to_device)
        if status in OUT_OF_MEMORY:
            with queue.lock:
                queue.context.make_room()
            status = _attempt(queue, memory, offset, host, to_device)
    check(status, "clEnqueueWriteBuffer" if to_device else "clEnqueueReadBuffer")


def _attempt(queue: QueueState, memory: CData, offset: int, host: Array, to_device: bool) -> int:
    context, nbytes, pointer = queue.context, host.nbytes, ffi.from_buffer(host)
    context.staged_bytes += nbytes
    count = min(threads.threads_for(nbytes), 1 + context.staged_bytes // BYTES_PER_BLOCK)
    half = min(HALF, threads.share_of(nbytes, 2 * count))
    next_piece = ffi.new("size_t *")
    failures: list[int] = []
    what = memory, offset, nbytes, pointer, to_device, next_piece

    def mover(block: PinnedBlock) -> bool:
        if status := lib.clc_stage(side, *what, block.pointer, half, _PIECES_PER_CALL):
            failures.append(status)
        return not failures and next_piece[0] < nbytes

    blocks: list[PinnedBlock] = []
    try:
        with context.lock:
            side = own_queue(context, "staging", queue.device).handle
            for _ in range(count):
                blocks.append(pinned_block(context, 2 * HALF))
                blocks[-1].hold()
        threads.move([functools.partial(mover, block) for block in blocks])
        return failures[0] if failures else 0
    finally:
        with context.lock:
            each(PinnedBlock.drop, blocks)
