"""Splitting a large copy among threads."""

import _thread
import collections
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from clcommons.conversion import Array
from clcommons.objects.workers import Worker

MIB = 1 << 20
MAX_THREADS = 14  # they use all of the memory's bandwidth, and more only hinder the driver
MAX_SHARE = 16 * MIB  # between looks for Ctrl-C

type Mover = Callable[[], bool]
"""Moves a share of the bytes that are left, without the GIL, and tells whether to go on."""

_helpers = [Worker() for _ in range(MAX_THREADS - 1)]


def threads_for(nbytes: int) -> int:
    """Threads start one after another and divide the work, so the best count grows as a root."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(math.isqrt(3 * nbytes // MIB) or 1, MAX_THREADS, cpus or 1)


def share_of(nbytes: int, parts: int) -> int:
    return min(-(-nbytes // (parts * 4096)) * 4096, MAX_SHARE)


def move(movers: Sequence[Mover]) -> None:
    """Give each mover a thread, and call it until it is done or the caller's own is.

    A helper may come late or, at exit, never. So only those at work are waited for.
    """
    unused = collections.deque(movers)  # emptied at the end, so that a late helper holds no array
    at_work = [_thread.allocate_lock() for _ in movers[1:]]
    has_ended = False

    def work() -> None:
        for mover in _taken_from(unused):
            while not has_ended and mover():
                pass

    def help_out(lock: _thread.LockType) -> None:
        with lock:
            work()

    try:
        for helper, lock in zip(_helpers, at_work, strict=False):
            helper.post(functools.partial(help_out, lock))
        work()
    finally:
        has_ended = True
        unused.clear()
        _join(at_work)


def copy(target: Array, source: Array) -> None:
    """Copy the bytes of one packed array to another, which does not overlap it."""
    target, source = np.frombuffer(target, np.uint8), np.frombuffer(source, np.uint8)
    count = threads_for(source.size)
    share = share_of(source.size, count)
    starts = collections.deque(range(0, source.size, share))

    def mover() -> bool:
        start = next(_taken_from(starts), source.size)
        np.copyto(target[start : start + share], source[start : start + share])
        return bool(starts)

    move([mover] * count)


def _taken_from[T](items: collections.deque[T]) -> Iterator[T]:
    while True:
        try:
            yield items.popleft()
        except IndexError:
            return


def _join(at_work: list[_thread.LockType]) -> None:
    """Wait out the helpers' last shares, even through Ctrl-C: they are in the caller's memory."""
    try:
        for lock in at_work:
            with lock:
                pass
    except BaseException:
        _join(at_work)
        raise
