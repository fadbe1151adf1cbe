"""Splitting a large copy among threads."""

import _thread
import collections
import functools
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from clcommons.conversion import Array
from clcommons.objects.workers import Worker

MIB = 1 << 20
MAX_THREADS = 16
MIN_SHARE = MIB  # what is worth waking a thread for, up to half of them
MAX_SHARE = 16 * MIB  # between looks for Ctrl-C

type Mover = Callable[[int, int], int | None]
"""Moves the bytes at an offset and of a size, without the GIL. It may return an error's code."""

_helpers = [Worker() for _ in range(MAX_THREADS - 1)]


def threads_for(nbytes: int) -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = max(min(nbytes // MIN_SHARE, MAX_THREADS // 2), nbytes // (8 * MIN_SHARE), 1)
    return min(wanted, MAX_THREADS, cpus or 1)


def share_of(nbytes: int, threads: int) -> int:
    return min(-(-nbytes // (threads * 4096)) * 4096, MAX_SHARE)


def move(nbytes: int, movers: Sequence[Mover]) -> int:
    """Give each mover a thread, and shares until none is left or one fails. Return its code.

    A helper may come late or, at exit, never. So only those at work are waited for.
    """
    share = share_of(nbytes, len(movers))
    starts = collections.deque(range(0, nbytes, share))
    unused = collections.deque(movers)  # emptied at the end, so that a late helper holds no array
    at_work = [_thread.allocate_lock() for _ in movers[1:]]
    failures: list[int] = []

    def work() -> None:
        for mover in _taken_from(unused):
            for start in _taken_from(starts):
                if status := mover(start, min(share, nbytes - start)):
                    failures.append(status)
                    starts.clear()

    def help_out(lock: _thread.LockType) -> None:
        with lock:
            work()

    try:
        for helper, lock in zip(_helpers, at_work, strict=False):
            helper.post(functools.partial(help_out, lock))
        work()
    finally:
        starts.clear()
        unused.clear()
        _join(at_work)
    return failures[0] if failures else 0


def copy(target: Array, source: Array) -> None:
    """Copy the bytes of one packed array to another, which does not overlap it."""
    target, source = np.frombuffer(target, np.uint8), np.frombuffer(source, np.uint8)

    def mover(start: int, size: int) -> None:
        np.copyto(target[start : start + size], source[start : start + size])

    move(source.size, [mover] * threads_for(source.size))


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
