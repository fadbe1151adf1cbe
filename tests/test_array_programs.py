"""Seeded random programs on arrays, against NumPy: views, updates, kernels and releases.

Integers make every result exact, so any effect of fusion on the order of reads and writes shows.
"""

import operator
import os
import random

import numpy as np
import pytest
from support import is_simulator

import clcommons as cl
import clcommons.array as xp

SIDE = 4
OPERATORS = [operator.add, operator.mul]
IN_PLACE = [operator.iadd, operator.imul]
# Each new mix of operations and strides is a new kernel, so these are few.
VIEWS = [
    lambda x: x.T,
    lambda x: x[::-1],
    lambda x: x[...],
]


class Program:
    """Pairs of an array and NumPy's model of it, all of one shape."""

    def __init__(self, seed, kernels):
        self.random, self.kernels, self.pairs, self.log = random.Random(seed), kernels, [], []
        self.create()

    def pick(self):
        return self.random.choice(self.pairs)

    def create(self):
        model = np.array([self.random.randint(-9, 9) for _ in range(SIDE**2)], "i4").reshape(
            SIDE, SIDE
        )
        self.pairs.append((xp.asarray(model), model))

    def combine(self):
        combine = self.random.choice(OPERATORS)
        self.pairs.append(tuple(map(combine, self.pick(), self.pick())))

    def view(self):
        self.pairs.append(tuple(map(self.random.choice(VIEWS), self.pick())))

    def update(self):
        update = self.random.choice(IN_PLACE)
        for target, value in zip(self.pick(), self.pick(), strict=True):
            update(target, value)

    def assign(self):
        for target, value in zip(self.pick(), self.pick(), strict=True):
            target[...] = value

    def shift(self):
        for target, value in zip(self.pick(), self.pick(), strict=True):
            target[1:] = value[:-1]

    def scatter(self):
        rows = np.array([self.random.randrange(-SIDE, SIDE) for _ in range(SIDE)])
        for target, value in zip(self.pick(), self.pick(), strict=True):
            target[rows] = value.copy()

    def gather(self):
        rows = np.array([self.random.randrange(-SIDE, SIDE) for _ in range(SIDE)])
        self.pairs.append(tuple(x[rows] for x in self.pick()))

    def reduce(self):
        self.pairs.append(tuple(x + x.max(1, keepdims=True) for x in self.pick()))

    def launch(self):
        (x, model), number = self.pick(), self.random.randint(1, 9)
        launch = self.random.choice([self.kernels["add"], self.kernels["add"].enqueue])
        cl.release(launch(x.size, x, number))
        model += number

    def through_a_buffer(self):
        x, model = self.pick()
        if model.strides != (4 * SIDE, 4):
            return
        try:
            buffer = cl.wrap(x)
        except ValueError:  # NumPy's results keep their operands' order of axes, and ours are C's
            return
        with buffer:
            if self.random.random() < 0.5:
                buffer[0].fill(7)
            else:
                with buffer.mmap() as array:
                    array[0] = 7
        model[0] = 7

    def release(self):
        if len(self.pairs) > 1:
            x, _ = self.pairs.pop(self.random.randrange(len(self.pairs)))
            if self.random.random() < 0.5:
                x.release()

    def check(self):
        x, model = self.pick()
        assert np.array_equal(np.asarray(x), model), self.log

    def run(self, steps):
        actions = [self.combine, self.update, self.assign] * 2 + [
            self.create, self.view, self.shift, self.scatter, self.gather, self.reduce,
            self.launch, self.through_a_buffer, self.release, self.check,
        ]  # fmt: skip
        for _ in range(steps):
            action = self.random.choice(actions)
            self.log.append(action.__name__)
            action()
        for x, model in self.pairs:
            assert np.array_equal(np.asarray(x), model), self.log


@pytest.mark.parametrize("seed", range(int(os.environ.get("ARRAY_PROGRAMS", "12"))))
def test_a_random_program(queue, program, seed):
    Program(seed, program).run(10 if is_simulator() else 16)
