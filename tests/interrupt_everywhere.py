"""Strikes a job with Ctrl-C at each place where Python would deliver it. Run by test_process.py.

A strike may leak what the job was making, and so this has a process of its own. It must not spoil
what other objects hold, run a command twice, or keep the job from working afterwards.
"""

import contextlib
import itertools
import os
import signal
import sys
import tempfile
from pathlib import Path

import layer as test_layer
import numpy as np
from support import KERNELS, ints, pretend_discrete

import clcommons as cl

PACKAGE = os.path.dirname(cl.__file__)


def job(add, other, tally):
    with cl.with_release() as own:
        x, y, gate = own(cl.Buffer(64, "i4")), own(ints([1] * 64)), own(cl.UserEvent())
        x.fill(1)
        for _ in range(2):
            add(64, x, 1)
        x[:32].copy_from(y[:32], wait_for=own(add.enqueue(64, y, 1, queue=other)))
        with x.mmap() as array:
            array[-1] = 7
        own(add.enqueue(1, tally, 1, wait_for=gate))
        gate.complete()
        out = own(x.enqueue_read(np.zeros(128, "i4")[::2])).result()
        assert out.tolist() == [2] * 32 + [3] * 31 + [7]


@contextlib.contextmanager
def striking(place):
    """Python runs signal handlers when a function starts, and when a C function returns.

    Only 3.14 runs them between the `__enter__` of a `with` statement and its block.
    """
    places, struck = itertools.count(), []

    def observe(frame, event, argument):
        is_place = event in ("call", "c_return") and frame.f_code.co_filename.startswith(PACKAGE)
        if event == "c_return" and argument.__name__ == "__enter__":
            is_place &= sys.version_info[:2] == (3, 14)
        if is_place and next(places) == place:
            struck.append(frame.f_code.co_name)
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    sys.setprofile(observe)
    try:
        yield struck
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)


def main(folder):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.unraisablehook = lambda strike_in_a_finaliser: None
    layer = test_layer.install(folder)
    cl.set_default()
    things = cl.Program(KERNELS)["add"], cl.Queue(), ints([0])
    for place in itertools.count():
        things[-1].fill(0)
        with striking(place) as struck:
            job(*things)
        if not struck:
            print(place)
            break
        job(*things)
        assert things[-1].read()[0] in (1, 2), struck
        assert not layer.over_releases(), struck
        assert not cl.current_queue()._resource.lock.depth(), struck


if __name__ == "__main__":
    if os.environ.get("CLCOMMONS_TEST_AS_DISCRETE"):
        pretend_discrete()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
