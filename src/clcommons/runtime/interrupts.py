"""Keeping Ctrl-C from leaving a lock taken, a queue stuck, or a command to be run twice."""

import _thread
import functools
import signal
import sys
from collections.abc import Callable
from typing import Any


class _GuardedLock(_thread.RLock):  # type: ignore[misc]
    """Python 3.14 can raise between a C lock's `__enter__` and its block, and skip `__exit__`.

    It does not after a Python function, and within one the lock can be given back.
    """

    def __enter__(self) -> bool:  # type: ignore[override]
        depth = self._recursion_count()  # type: ignore[attr-defined]
        try:
            return self.acquire()
        except BaseException:
            if self._recursion_count() > depth:  # type: ignore[attr-defined]
                self.release()
            raise


RLock = _GuardedLock if sys.version_info[:2] == (3, 14) else _thread.RLock


def uninterrupted[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """`function`, after which any Ctrl-C that came is handled. It must not wait."""

    @functools.wraps(function)
    def run(*arguments: P.args, **named: P.kwargs) -> T:
        handler = signal.getsignal(signal.SIGINT)
        strikes: list[tuple[Any, ...]] = []
        is_put_off = callable(handler)
        try:
            try:
                if is_put_off:
                    signal.signal(signal.SIGINT, lambda *strike: strikes.append(strike))
            except ValueError:
                is_put_off = False  # only the main thread has handlers
            return function(*arguments, **named)
        finally:
            if is_put_off:
                signal.signal(signal.SIGINT, handler)
            if strikes and callable(handler):
                handler(*strikes[0])

    return run
