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

HALF = 3 * threads.MIB  # of a block: more and less are both slower
_QUEUES = 2  # enough to keep the link busy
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
    half = min(HALF, max(threads.share_of(nbytes, count) // 2, 1 << 18))
    move = lib.clc_staged_write if to_device else lib.clc_staged_read

    def mover(side: CData, block: PinnedBlock, start: int, size: int) -> int:
        return int(move(side, memory, offset + start, size, pointer + start, block.pointer, half))

    blocks: list[PinnedBlock] = []
    movers: list[threads.Mover] = []
    try:
        with context.lock:
            for number in range(count):
                side = own_queue(context, ("staging", number % _QUEUES), queue.device).handle
                blocks.append(pinned_block(context, 2 * HALF))
                blocks[-1].hold()
                movers.append(functools.partial(mover, side, blocks[-1]))
        return threads.move(nbytes, movers)
    finally:
        with context.lock:
            each(PinnedBlock.drop, blocks)
