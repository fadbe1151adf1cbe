"""Large transfers between ordinary arrays and a discrete GPU.

The driver would copy through its own pinned memory on one thread, at a fraction of the link's rate.
Here several threads each feed the link through a small pinned block and a queue of their own.
"""

import _thread
import collections
import functools
import os
from collections.abc import Iterator

from clcommons.conversion import Array
from clcommons.errors import OUT_OF_MEMORY, check
from clcommons.memory.pinning import PinnedBlock, pinned_block
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData
from clcommons.runtime.lane import Lane
from clcommons.runtime.resource import each
from clcommons.runtime.workers import Worker

MIB = 1 << 20
MAX_THREADS = 8
HALF = 2 * MIB  # of a block: it stays in the core's cache between the copy and the link
MIN_SHARE = MIB  # what is worth waking a thread for
MAX_SHARE = 16 * MIB  # between looks for Ctrl-C

_helpers = [Worker() for _ in range(MAX_THREADS - 1)]
_one_at_a_time = _thread.allocate_lock()  # which bounds the pinned memory


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
    threads = max(min(MAX_THREADS, _usable_cpus(), nbytes // MIN_SHARE), 1)
    share = min(-(-nbytes // (threads * 4096)) * 4096, MAX_SHARE)
    half = min(HALF, max(share // 2, 1 << 18))
    starts = collections.deque(range(0, nbytes, share))
    move = lib.clc_staged_write if upward else lib.clc_staged_read
    failures: list[int] = []

    def work(queue: CData, block: PinnedBlock) -> None:
        for start in _taken_from(starts):
            size = min(share, nbytes - start)
            if status := move(
                queue, memory, offset + start, size, pointer + start, block.pointer, half
            ):
                failures.append(status)
                starts.clear()

    blocks: list[PinnedBlock] = []
    under_way: list[_thread.LockType] = []
    try:
        with site.lock:
            queues = [site.own_lane(("staging", n), lane.device).handle for n in range(threads)]
            for _ in queues:
                blocks.append(pinned_block(site, 2 * HALF))
                blocks[-1].hold()
        for helper, queue, block in zip(_helpers, queues[1:], blocks[1:], strict=False):
            under_way.append(helper.start(functools.partial(work, queue, block)))
        work(queues[0], blocks[0])
    finally:
        starts.clear()
        _join(under_way)
        with site.lock:
            each(PinnedBlock.drop, blocks)
    return failures[0] if failures else 0


def _taken_from(starts: collections.deque[int]) -> Iterator[int]:
    while True:
        try:
            yield starts.popleft()
        except IndexError:
            return


def _join(under_way: list[_thread.LockType]) -> None:
    """Wait out the helpers' last shares, even through Ctrl-C: they are in the caller's memory."""
    try:
        for done in under_way:
            with done:
                pass
    except BaseException:
        _join(under_way)
        raise
