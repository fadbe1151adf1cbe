"""The library's background threads. Each starts when it is first needed."""

import _thread
import sys
import warnings
from collections.abc import Callable
from queue import SimpleQueue

starting: set[object] = set()
"""An item for each thread that has been started, and has not yet begun to run Python code."""


def start_thread(function: Callable[[], object]) -> None:
    def run() -> None:
        starting.remove(run)
        function()

    starting.add(run)
    try:
        # Finalisers start threads, and `threading` takes locks that the interrupted code may hold.
        _thread.start_new_thread(run, ())
    except RuntimeError:  # the interpreter is shutting down
        starting.remove(run)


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
        self._unstarted = _thread.allocate_lock()
        self.unfinished: list[None] = []  # a counter that needs no lock

    def post(self, task: Callable[[], object]) -> None:
        self.unfinished.append(None)
        self._tasks.put(task)
        if self._unstarted.acquire(False):
            start_thread(self._serve)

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
slow_releases = Worker()  # releases in which the driver would wait for the device
postponed_releases = Worker()  # releases that found their context's lock taken
