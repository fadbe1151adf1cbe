"""What could crash or hang, such as fork, exit and Ctrl-C, each in a process of its own."""

import numpy as np
import pytest
from support import (
    ROOT,
    is_simulator,
    on_posix,
    output_of,
    require_concurrency,
    require_live_status,
    run_python,
    run_script,
)

WINDOWS_CTRL_C = 0xC000013A
SET_UP = """
        queue = cl.set_default()
        program, x = cl.Program(KERNELS), ints([1] * 4)
        program["slow_set"](1, x, 4, 1, 1)
        queue.finish()
"""


@on_posix
def test_a_forked_child_is_told_to_spawn_and_releases_nothing():
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        cl.Buffer(4, "i4").release()
        event = x.enqueue_fill(2)
        with cl.with_queue(queue, wait=True):
            if not (child := os.fork()):
                for use in (
                    x.read, queue.finish, event.wait, cl.platforms, cl.Queue, x.mimic, x.mmap,
                    lambda: program["slow_set"](1, x, 4, 1, 1), lambda: cl.Program(KERNELS),
                ):
                    try:
                        use()
                    except cl.Error as error:
                        print("spawn" in str(error) or error, end=" ", flush=True)
                cl.release([x, program, event])
                sys.exit()
        print(os.waitpid(child, 0)[1], x.read()[0])
    """
    assert output_of(SET_UP + script) == "True " * 9 + "0 2"


@on_posix
def test_a_child_forked_during_a_kernel_exits_with_its_own_status():
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        program["slow_set"](1, x, 4, 2, rounds(0.3))
        queue.flush()
        time.sleep(0.05)
        if not (child := os.fork()):
            signal.alarm(20)
            print("child")
            sys.exit(3)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), x.read()[0])
    """
    assert output_of(SET_UP + script).split() == ["child", "3", "2"]


@on_posix
def test_a_child_forked_before_the_first_use_works():
    script = """
        if not (child := os.fork()):
            with cl.with_default(), ints([7]) as x:
                print(x.read()[0])
            sys.exit()
        print(os.waitpid(child, 0)[1])
    """
    assert output_of(script).split() == ["7", "0"]


PENDING = {
    "gate": """
        gate = cl.UserEvent()
        x.enqueue_read(wait_for=gate).add_done_callback(print)""",
    "callbacks": """
        gate = cl.UserEvent()
        for _ in range(99):
            x.enqueue_fill(1, wait_for=gate).add_done_callback(lambda event: time.sleep(60))
        gate.complete()""",
    "shared array": """
        shared = cl.wrap(np.zeros(1 << 20, "i4"), copy=False)
        program["slow_set"](1, shared, 1 << 10, 1, rounds(0.2))
        del shared""",
    "compiling": """
        cl.Program(KERNELS + f"constant long c = {time.time_ns()};")["add"](3, x, 1)""",
    "mapped": """
        kept = x.mmap().array, cl.pinned(9)
        cycle = [ints([1])]
        cycle.append(cycle)""",
}


@pytest.mark.parametrize("case", PENDING)
def test_exit_is_clean_and_prompt(case):
    assert output_of(f"{SET_UP}{PENDING[case]}\n        print('bye')", timeout=30) == "bye"


def test_exit_waits_for_threads_that_are_starting():
    script = """if True:
        import _thread, atexit, time
        start, late = _thread.start_new_thread, []

        def start_late(function, arguments):
            start(lambda: (time.sleep(0.2), late.pop(), function(*arguments)), ())
            late.append(function)

        _thread.start_new_thread = start_late
        atexit.register(lambda: print(len(late)))  # this runs after the library's own handler
        from clcommons.objects import workers
        workers.transfers.post(int)
    """
    assert run_python("-c", script).stdout.strip() == "0"


def test_exit_finishes_issued_work(tmp_path):
    script = f"""
        out = cl.wrap(np.memmap({str(tmp_path / "out")!r}, "i4", "w+", shape=1024), copy=False)
        program["slow_set"](1, out, 4, 7, rounds(3.5))
        gate = cl.UserEvent()
        out.fill(9, wait_for=gate)
    """
    output_of(SET_UP + script)
    assert np.fromfile(tmp_path / "out", "i4")[:5].tolist() == [7, 7, 7, 7, 0]


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("raise KeyError", 1, "KeyError"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
        ("timer.daemon = True; timer.start()", 130, "interrupted before the device had finished"),
    ],
)
def test_an_error_or_ctrl_c_ends_the_wait_at_exit(ending, status, words):
    require_concurrency()
    script = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        program["slow_set"](1, x, 4, 1, rounds(90))
        cl.Buffer(1 << 24).enqueue_read()
        timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
        {ending}
    """
    done = run_script(SET_UP + script, timeout=40)
    assert done.returncode in ({1: [1], 130: [130, -2, WINDOWS_CTRL_C]})[status], done.stderr
    assert words in done.stderr


@on_posix
def test_a_sigint_handler_from_c_survives():
    script = """
        import faulthandler, tempfile
        signal.signal(signal.SIGINT, signal.default_int_handler)
        faulthandler.register(signal.SIGINT, file=(log := tempfile.TemporaryFile()))
        x.fill(2, wait_for=(gate := cl.UserEvent()))
        gate.complete()
        signal.raise_signal(signal.SIGINT)
        print(x.read()[0], log.tell() > 0)
    """
    assert output_of(SET_UP + script) == "2 True"


@pytest.mark.parametrize("declaration", ["float t[512]", "big s; float *t = s.a", "float t[F(1)]"])
def test_a_large_private_array_runs_at_the_default_local_size(declaration):
    script = f"""
        source = '''#define F(n) 512 * n
            typedef struct {{ float a[512]; }} big;
            kernel void k(global float *out, int n) {{
                {declaration};
                for (int i = 0; i < n; i++) t[i] = i;
                out[get_global_id(0)] = t[get_global_id(0) % n];
            }}'''
        kernel, out = cl.Program(source)["k"], cl.Buffer({512 if is_simulator() else 1 << 16}, "f4")
        for size in (8, out.size, out.size):
            kernel(size, out, 512)
        print((out.read() == np.arange(out.size) % 512).all())
    """
    assert output_of(SET_UP + script) == "True"


def test_a_kernel_with_a_long_name_runs_or_is_refused():
    script = """
        for name in ("k" * 240, "k" * 300):
            try:
                cl.Program("kernel void %s(global int *x) { *x += 1; }" % name)[name](1, x)
                print(x.read()[0])
            except cl.UnsupportedError as error:
                print(str(error).endswith("shorten it"))
    """
    assert output_of(SET_UP + script).split() in (["2", "3"], ["2", "True"])


def test_a_finaliser_can_save_a_large_buffer_at_exit():
    script = """
        class Saver:
            def __del__(self):
                print(self.big.read(queue=self.queue).min())
        saver = Saver()
        saver.big, saver.queue = cl.wrap(np.full(1 << 25, 3, "u1")), queue
    """
    assert output_of(SET_UP + script, timeout=30) == "3"


WAITS = ["queue.finish()", "event.wait()", "x.read()", "big.read()", "big.write(data)", "x.mmap()"]


@pytest.mark.parametrize("cause", ["kernel", "user event"])
def test_ctrl_c_ends_every_wait_and_leaves_things_usable(cause):
    if cause == "kernel":
        require_live_status()
    script = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
        big, data = cl.Buffer(1 << 23), np.ones(1 << 23, "u1")
        gate = cl.UserEvent()
        if {cause == "kernel"}:
            event = program["slow_set"].enqueue(1, x, 4, 5, rounds(4))
        else:
            event = x.enqueue_fill(5, wait_for=gate)
        for wait in [{", ".join(f"lambda: {wait}" for wait in WAITS)}]:
            try:
                threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
                wait()
            except KeyboardInterrupt:
                print(event.status > 0, end=" ")
        del data
        gate.complete()
        print(x.read()[0], x.map_count)
    """
    assert output_of(SET_UP + script) == "True " * len(WAITS) + "5 0"


@pytest.mark.parametrize("maker", ["Queue", "with_default"])
def test_a_queue_may_go_while_the_driver_is_still_ending_its_last_command(maker):
    script = f"""
        from clcommons.raw import ffi, lib
        dawdle = ffi.callback("void(cl_event, cl_int, void *)", lambda *_: time.sleep(0.1))
        with cl.{maker}(out_of_order=True) as unordered, cl.Buffer(1 << 26) as big:
            with big.enqueue_fill(1, queue=unordered) as filled:
                lib.clSetEventCallback(filled.extract(), lib.CL_COMPLETE, dawdle, ffi.NULL)
            unordered.finish()
        time.sleep(0.3)
        print(x.enqueue_read().result(timeout=10)[0])
    """
    assert output_of(SET_UP + script) == "1"


def test_waits_for_a_discrete_gpu_do_not_depend_on_its_callbacks():
    script = """
        import asyncio
        from clcommons.raw import ffi, lib
        from clcommons.execution import dispatcher, event_state
        never = ffi.callback("cl_int(cl_event, cl_int, void *, void *)", lambda *_: 0)
        lib.clc_table.clSetEventCallback = never
        event_state._SLICE_SECONDS = dispatcher._SWEEP_SECONDS = 1000
        async def awaited(event):
            await event
        for wait in (cl.wait, lambda event: asyncio.run(awaited(event))):
            wait(program["slow_set"].enqueue(1, x, 4, 2, rounds(0.1)))
        print(x.read()[0])
    """
    assert output_of("        pretend_discrete()" + SET_UP + script, timeout=30) == "2"


def test_ctrl_c_anywhere_leaves_things_right_and_usable():
    done = run_python(ROOT / "tests/interrupt_everywhere.py")
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 500  # places
