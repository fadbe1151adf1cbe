"""Large transfers between ordinary arrays and a discrete GPU.

The driver would copy through its own pinned memory on one thread, at a fraction of the link's rate.
Here several threads each feed the link through a small pinned block of their own.
"""

import _thread
import functools

from clcommons.conversion import Array
from clcommons.errors import OUT_OF_MEMORY, check
from clcommons.memory import shares
from clcommons.memory.pinning import PinnedBlock, pinned_block
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData
from clcommons.runtime.lane import Lane
from clcommons.runtime.resource import each

HALF = 3 * shares.MIB  # of a block: more and less are both slower
_QUEUES = 2  # enough to keep the link busy
# Pinning is slow, so a context gets a further block and thread for each such amount that it moves.
EARNS_A_BLOCK = 16 * HALF

_one_at_a_time = _thread.allocate_lock()  # which bounds the pinned memory


def stage(lane: Lane, memory: CData, offset: int, host: Array, upward: bool) -> None:
    """Move `host` to or from `memory`, on which no command is pending, and wait for it."""
    with _one_at_a_time:
        status = _attempt(lane, memory, offset, host, upward)
        if status in OUT_OF_MEMORY:
            with lane.lock:
                lane.site.make_room()
            status = _attempt(lane, memory, offset, host, upward)
    check(status, "clEnqueueWriteBuffer" if upward else "clEnqueueReadBuffer")


def _attempt(lane: Lane, memory: CData, offset: int, host: Array, upward: bool) -> int:
    site, nbytes, pointer = lane.site, host.nbytes, ffi.from_buffer(host)
    site.staged_bytes += nbytes
    threads = min(shares.threads_for(nbytes), 1 + site.staged_bytes // EARNS_A_BLOCK)
    half = min(HALF, max(shares.share_of(nbytes, threads) // 2, 1 << 18))
    move = lib.clc_staged_write if upward else lib.clc_staged_read

    def mover(queue: CData, block: PinnedBlock, start: int, size: int) -> int:
        return int(move(queue, memory, offset + start, size, pointer + start, block.pointer, half))

    blocks: list[PinnedBlock] = []
    movers: list[shares.Mover] = []
    try:
        with site.lock:
            for number in range(threads):
                queue = site.own_lane(("staging", number % _QUEUES), lane.device).handle
                blocks.append(pinned_block(site, 2 * HALF))
                blocks[-1].hold()
                movers.append(functools.partial(mover, queue, blocks[-1]))
        return shares.move(nbytes, movers)
    finally:
        with site.lock:
            each(PinnedBlock.drop, blocks)
