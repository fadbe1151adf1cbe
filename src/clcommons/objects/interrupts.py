"""Keeping Ctrl-C from leaving a lock taken, a queue stuck, or a command to be run twice."""

import _signal  # type: ignore[import-not-found]
import _thread
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from clcommons.raw import core, lib


class _GuardedLock(core.Lock):
    """Python 3.14 can raise between a C lock's `__enter__` and its block, and skip `__exit__`.

    It does not after a Python function, and within one the lock can be given back.
    """

    def __enter__(self) -> bool:
        depth = self.depth()
        try:
            return self.acquire(True)
        except BaseException:
            if self.depth() > depth:
                self.release()
            raise


Lock = _GuardedLock if sys.version_info[:2] == (3, 14) else core.Lock
"""A reentrant lock that the C core takes too. Releasing one that is not held does nothing."""


def _set_handler(handler: Any) -> None:
    """Change Python's handler of SIGINT, and leave in place one that was installed from C."""
    lib.clc_save_sigint()
    try:
        _signal.signal(_signal.SIGINT, handler)
    finally:
        lib.clc_restore_sigint()


class _SavedSignals(list[tuple[Any, ...]]):
    def __call__(self, *received: Any) -> None:
        self.append(received)


def uninterrupted[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """`function`, after which any Ctrl-C that came is handled. It must not wait."""

    @functools.wraps(function)
    def run(*arguments: P.args, **named: P.kwargs) -> T:
        handler = _signal.getsignal(_signal.SIGINT)
        is_exposed = callable(handler) and not isinstance(handler, _SavedSignals)
        if not is_exposed or threading.main_thread().ident != _thread.get_ident():
            return function(*arguments, **named)
        signals = _SavedSignals()
        try:
            _set_handler(signals)
            return function(*arguments, **named)
        finally:
            _set_handler(handler)
            if signals:
                handler(*signals[0])

    return run
