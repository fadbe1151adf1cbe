"""The library's background threads. Each starts when it is first needed."""

import _thread
import sys
import warnings
from collections.abc import Callable
from queue import SimpleQueue

starting: set[object] = set()
"""An item for each thread that has been started, and has not yet begun to run Python code."""


class LazyThread:
    """Runs `function` on one thread, from the first `start` on."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function
        self._is_started = False
        # Ctrl-C can come between a start and the note of it, so the threads settle which one runs.
        self._only_one = _thread.allocate_lock()

    def start(self) -> None:
        if self._is_started:
            return
        starting.add(token := object())
        try:
            # Finalisers start threads, and `threading` takes locks that interrupted code may hold.
            _thread.start_new_thread(self._run, (token,))
        except RuntimeError:  # the interpreter is shutting down, or the system has no thread left
            starting.remove(token)
        else:
            self._is_started = True

    def _run(self, token: object) -> None:
        starting.remove(token)
        if self._only_one.acquire(False):
            self._function()


def warn(error: Exception) -> None:
    warnings.warn(f"clcommons could not clean up: {error}", RuntimeWarning, stacklevel=2)


def run_or_warn(task: Callable[..., object], *arguments: object) -> None:
    """Run clean-up that has no caller to raise to."""
    try:
        task(*arguments)
    except Exception as error:
        warn(error)


def run_or_report(task: Callable[[], object]) -> None:
    """Run `task` on a thread that must outlive its failure."""
    try:
        task()
    except BaseException:
        sys.excepthook(*sys.exc_info())


class Worker:
    """Runs tasks in order on a thread of its own."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._thread = LazyThread(self._serve)
        self.unfinished: list[None] = []  # a counter that needs no lock

    def post(self, task: Callable[[], object]) -> None:
        try:  # if Ctrl-C came between these two, exit would wait for the task for ever
            self.unfinished.append(None)
        finally:
            self._tasks.put(task)
        self._thread.start()

    def drain(self) -> None:
        """Wait for the tasks that have been posted so far."""
        if self.unfinished:
            reached = _thread.allocate_lock()
            reached.acquire()
            self.post(reached.release)
            reached.acquire()

    def _serve(self) -> None:
        while True:
            run_or_report(self._tasks.get())
            self.unfinished.pop()


# Apart, because each can block for long and must not hold up the others.
callbacks = Worker()  # users' event callbacks
transfers = Worker()  # the host's part in asynchronous transfers
slow_releases = Worker()  # releases that must wait for a device
postponed_releases = Worker()  # releases that found their context's lock taken
