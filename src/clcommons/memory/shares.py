"""Splitting a large copy among threads."""

import _thread
import collections
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from clcommons.conversion import Array
from clcommons.runtime.workers import Worker

MIB = 1 << 20
MAX_THREADS = 8
MIN_SHARE = MIB  # what is worth waking a thread for
MAX_SHARE = 16 * MIB  # between looks for Ctrl-C

Mover: TypeAlias = Callable[[int, int], int | None]
"""Moves the bytes at an offset and of a size, without the GIL. It may return an error's code."""

_helpers = [Worker() for _ in range(MAX_THREADS - 1)]


def threads_for(nbytes: int) -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(min(MAX_THREADS, cpus or 1, nbytes // MIN_SHARE), 1)


def share_of(nbytes: int, threads: int) -> int:
    return min(-(-nbytes // (threads * 4096)) * 4096, MAX_SHARE)


def move(nbytes: int, movers: Sequence[Mover]) -> int:
    """Give each mover a thread, and shares until none is left or one fails. Return its code."""
    share = share_of(nbytes, len(movers))
    starts = collections.deque(range(0, nbytes, share))
    failures: list[int] = []

    def work(mover: Mover) -> None:
        for start in _taken_from(starts):
            if status := mover(start, min(share, nbytes - start)):
                failures.append(status)
                starts.clear()

    under_way: list[_thread.LockType] = []
    try:
        for helper, mover in zip(_helpers, movers[1:], strict=False):
            under_way.append(helper.start(functools.partial(work, mover)))
        work(movers[0])
    finally:
        starts.clear()
        _join(under_way)
    return failures[0] if failures else 0


def copy(target: Array, source: Array) -> None:
    """Copy the bytes of one packed array to another, which does not overlap it."""
    target, source = np.frombuffer(target, np.uint8), np.frombuffer(source, np.uint8)

    def mover(start: int, size: int) -> None:
        np.copyto(target[start : start + size], source[start : start + size])

    move(source.size, [mover] * threads_for(source.size))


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
