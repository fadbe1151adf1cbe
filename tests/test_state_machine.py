"""Random programs over buffers, against a NumPy model and the counting layer."""

import gc
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    consumes,
    initialize,
    rule,
    run_state_machine_as_test,
)
from support import KERNELS, settle

import clcommons as cl
from clcommons.memory import mapping
from clcommons.memory.transfer import background
from clcommons.memory.transfer import routes as transfer

VALUES = st.integers(-99, 99)
QUEUES = st.integers(0, 2)
MAKINGS = st.sampled_from(["wrap", "fill", "share"])


@dataclass(eq=False)
class Thing:
    """A wrapper and what it should hold. `owner` is the thing whose release ends it."""

    buffer: cl.Buffer
    model: np.ndarray
    owner: "Thing | None" = None
    is_released: bool = False

    @property
    def is_dead(self):
        return self.is_released or (self.owner is not None and self.owner.is_released)


class Machine(RuleBasedStateMachine):
    things = Bundle("things")

    def __init__(self, program, step):
        super().__init__()
        self.program, self.step = program, step
        self.queues = [cl.Queue(), cl.Queue(), cl.Queue(out_of_order=True)]
        self.kept_arrays, self.made, self.reads = [], [], []

    def add(self, thing):
        self.made.append(thing)
        return thing

    def use(self, action, *things):
        """Whether `action` ran. It must refuse exactly when it meets a released object."""
        if any(thing.is_dead for thing in things):
            with pytest.raises(cl.ReleasedError):
                action()
            return False
        action()
        return True

    @initialize(target=things)
    def first(self):
        return self.create(2, 0, "wrap")

    @rule(target=things, rows=st.integers(1, 3), value=VALUES, how=MAKINGS)
    def create(self, rows, value, how):
        model = np.full(rows * self.step, value, "i4")
        if how == "fill":
            buffer = cl.Buffer(model.shape, "i4")
            buffer.fill(value, queue=self.queues[value % 3])
        else:
            buffer = cl.wrap(model.copy(), copy=how == "wrap")
        return self.add(Thing(buffer, model))

    @rule(target=things, thing=things)
    def retain(self, thing):
        return thing if thing.is_dead else self.add(Thing(thing.buffer.retain(), thing.model))

    @rule(
        target=things, thing=things, start=st.integers(0, 2), length=st.integers(0, 2) | st.none()
    )
    def view(self, thing, start, length):
        if thing.is_dead:
            return thing
        key = (
            slice(None)
            if length is None
            else slice(start * self.step, (start + length) * self.step)
        )
        return self.add(Thing(thing.buffer[key], thing.model[key], thing.owner or thing))

    @rule(thing=things, value=VALUES, queue=QUEUES, times=st.integers(1, 2))
    def launch(self, thing, value, queue, times):
        x, add = thing.buffer, self.program["add"]
        for _ in range(times):
            if self.use(lambda: add(x.size, x, value, queue=self.queues[queue]), thing):
                thing.model += value

    @rule(thing=things, value=VALUES, queue=QUEUES)
    def write(self, thing, value, queue):
        data = np.arange(thing.model.size) + value
        if self.use(lambda: thing.buffer.write(data, queue=self.queues[queue]), thing):
            thing.model[:] = data

    @rule(thing=things, value=VALUES, queue=QUEUES, step=st.integers(1, 2))
    def fill(self, thing, value, queue, step):
        if self.use(lambda: thing.buffer[::step].fill(value, queue=self.queues[queue]), thing):
            thing.model[::step] = value

    @rule(target_=things, source=things, queue=QUEUES)
    def launch_a_copy(self, target_, source, queue):
        x, y, on = source.buffer, target_.buffer, self.queues[queue]
        n = min(x.size, y.size) * (not np.shares_memory(source.model, target_.model))
        if self.use(lambda: self.program["copy"](n, x, y, queue=on), target_, source):
            target_.model[:n] = source.model[:n]

    @rule(thing=things, value=VALUES, queue=QUEUES, other=QUEUES)
    def twins(self, thing, value, queue, other):
        """They follow only their wait lists, and later plain verbs follow them."""
        x, first, second = thing.buffer, self.queues[queue], self.queues[other]
        data, out = (
            np.arange(x.size) + value,
            np.zeros(2 * x.size, "i4")[:: 1 + value % 2][: x.size],
        )

        def write_and_read():
            with cl.with_release([each.marker() for each in self.queues]) as so_far:
                written = x.enqueue_write(data, queue=first, wait_for=so_far)
            read = x.enqueue_read(out, queue=second, wait_for=written)
            self.reads.append((read, data))

        if self.use(write_and_read, thing):
            thing.model[:] = data

    @rule(target_=things, source=things, queue=QUEUES)
    def copy(self, target_, source, queue):
        n, on = min(target_.model.size, source.model.size), self.queues[queue]
        if self.use(
            lambda: target_.buffer[:n].copy_from(source.buffer[:n], queue=on), target_, source
        ):
            target_.model[:n] = source.model[:n].copy()

    @rule(thing=things, value=VALUES, queue=QUEUES)
    def map(self, thing, value, queue):
        def change():
            with thing.buffer.mmap(queue=self.queues[queue]) as array:
                assert np.array_equal(array, thing.model)
                array[::2] = thing.model[::2] = value
            self.kept_arrays += [array] if value % 2 else []

        self.use(change, thing)

    @rule(thing=things, queue=QUEUES)
    def read(self, thing, queue):
        on = self.queues[queue]
        self.use(
            lambda: np.testing.assert_array_equal(thing.buffer.read(queue=on), thing.model), thing
        )

    @rule(thing=things)
    def release(self, thing):
        thing.buffer.release()
        thing.is_released = True

    @rule(thing=consumes(things))
    def collect(self, thing):
        self.made = [other for other in self.made if other is not thing]
        gc.collect(0)

    @rule()
    def trim(self):
        cl.current_context().pool.trim()

    def teardown(self):
        for thing in self.made:
            self.read(thing, 0)
        for read, expected in self.reads:
            np.testing.assert_array_equal(read.result(), expected)
        cl.wait(self.queues)
        cl.release([self.queues, self.reads, [thing.buffer for thing in self.made]])


@pytest.mark.parametrize("routes", ["for small arrays", "for large arrays"])
def test_random_programs(layer, device, monkeypatch, routes):
    if routes == "for large arrays":
        row = device.mem_base_addr_align // 8
        monkeypatch.setattr(transfer, "ONE_THREAD_LIMIT", row)
        monkeypatch.setattr(mapping, "_PIN_ABOVE", row)
        monkeypatch.setattr(transfer, "SMALL_TRANSFER", row)
        monkeypatch.setattr(transfer, "BOUNCE_LIMIT", row)
        monkeypatch.setattr(transfer, "STAGING_FROM", 3 * row)
        monkeypatch.setattr(background, "STAGING_FROM", row + 1)
    settle()
    before = layer.balance()
    with cl.with_default(), cl.Program(KERNELS) as program:
        run_state_machine_as_test(
            lambda: Machine(program, device.mem_base_addr_align // 32),
            settings=settings(stateful_step_count=40, max_examples=4 * settings().max_examples),
        )
    gc.collect()
    settle()
    assert not layer.balance() - before
