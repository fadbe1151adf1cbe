"""Keeping Ctrl-C from leaving a lock taken, a queue stuck, or a command to be run twice."""

import _signal  # type: ignore[import-not-found]
import _thread
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from clcommons.raw import lib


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


def _set_handler(handler: Any) -> None:
    """Change Python's handler of SIGINT, and leave in place one that was installed from C."""
    lib.clc_save_sigint()
    try:
        _signal.signal(_signal.SIGINT, handler)
    finally:
        lib.clc_restore_sigint()


def uninterrupted[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """`function`, after which any Ctrl-C that came is handled. It must not wait."""

    @functools.wraps(function)
    def run(*arguments: P.args, **named: P.kwargs) -> T:
        handler = _signal.getsignal(_signal.SIGINT)
        if not callable(handler) or threading.main_thread().ident != _thread.get_ident():
            return function(*arguments, **named)
        signals: list[tuple[Any, ...]] = []
        try:
            _set_handler(lambda *received: signals.append(received))
            return function(*arguments, **named)
        finally:
            _set_handler(handler)
            if signals:
                handler(*signals[0])

    return run
