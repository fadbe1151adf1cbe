"""Fourier transforms by VkFFT, through the optional `pyvkfft`."""

import contextlib
import functools
import importlib
import math
from collections import OrderedDict
from types import SimpleNamespace
from typing import Any

from clcommons.array.evaluation import Evaluator
from clcommons.array.shapes import Shape
from clcommons.codegen.expression import Node
from clcommons.conversion import DType
from clcommons.enums import CommandType
from clcommons.execution.modes import PLAIN
from clcommons.execution.queue_state import QueueState, own_queue
from clcommons.execution.submit import submit
from clcommons.objects.handle import state_of
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData, address_of

MAX_PLANS = 32


@functools.cache
def library() -> Any:
    """`pyvkfft.opencl`, or `None` without the extra."""
    try:
        return importlib.import_module("pyvkfft.opencl")
    except ModuleNotFoundError:
        return None


def _as_theirs(handle: CData, **attributes: Any) -> Any:
    """All that pyvkfft uses of an object of PyOpenCL's. A real one would end pooling and fusion."""
    return SimpleNamespace(int_ptr=address_of(handle), **attributes)


class Plan:
    """A transform and its inverse, for one shape. Of a real one, that is the real side's.

    It has scratch memory, and its kernels need an in-order queue, so it always runs on the same.
    """

    def __init__(
        self, queue: QueueState, shape: Shape, dtype: DType, axes: Shape, divides: bool
    ) -> None:
        self._queue, context = queue, queue.context
        handle, device = next(iter(context.devices.items()))
        platform = _as_theirs(state_of(device.platform).handle, name=device.platform.name)
        self._device = _as_theirs(
            handle, name=device.name, platform=platform, extensions=device.extensions
        )
        their_queue = _as_theirs(
            queue.handle,
            device=self._device,
            context=_as_theirs(context.handle, devices=[self._device]),
        )
        self._app = library().VkFFTApp(
            shape,
            dtype.type,
            their_queue,
            inplace=False,
            norm=int(divides),
            r2c=dtype.kind == "f",
            axes=list(axes),
            useLUT=1,  # the GPU's quick sines would cost a digit
        )

    def run(self, source: Node, out: Node, is_inverse: bool, queue: QueueState) -> None:
        """Transform contiguous memory, as a command of `queue`. Both start where their blocks do.

        The inverse of a real transform overwrites `source`.
        """
        operands = [
            SimpleNamespace(
                data=_as_theirs(state_of(x.buffer).handle),
                shape=x.shape,
                dtype=x.dtype,
                size=math.prod(x.shape),
            )
            for x in (source, out)
        ]
        step, given, made = (self._enqueue, (is_inverse, operands)), source.buffer, out.buffer
        is_changed = is_inverse and out.dtype.kind == "f"
        writes, reads = ((made, given), ()) if is_changed else ((made,), (given,))
        submit(CommandType.NATIVE_KERNEL, [step], writes, reads, self._queue, (), PLAIN)
        if queue is not self._queue:
            submit(CommandType.MARKER, None, (made,), (), queue, (), PLAIN)

    def _enqueue(
        self, queue: CData, is_inverse: bool, operands: Any, count: int, waits: CData, event: CData
    ) -> int:
        """A step of a command. VkFFT takes no wait list, and gives no event."""
        if count and (status := lib.clEnqueueBarrierWithWaitList(queue, count, waits, ffi.NULL)):
            return int(status)
        self._app.queue = theirs = _as_theirs(queue, device=self._device)
        (self._app.ifft if is_inverse else self._app.fft)(*operands, theirs)
        return int(lib.clEnqueueMarkerWithWaitList(queue, 0, ffi.NULL, event)) if event else 0


def plan_for(evaluator: Evaluator, queue: QueueState, x: Node, axes: Shape, divides: bool) -> Plan:
    """The plan for the forward transform of `x`. A context keeps those that it used last."""
    context = evaluator.context
    # Going to another queue and back costs as much as a transform. The default one lasts as long as
    # the context, and all others share a plan, so that a new queue needs no new plans.
    if queue is not context.default_queue or not queue.in_order:
        queue = own_queue(context, "transforms")
    key = queue, x.shape, x.dtype, axes, divides

    def add_plan() -> None:
        plans[key] = Plan(*key)
        if len(plans) > MAX_PLANS:
            plans.popitem(last=False)

    with evaluator.lock:
        plans = context.cache.setdefault(Plan, OrderedDict())
        if key not in plans:
            # VkFFT builds and releases programs from Python code, so `build` wants the lock held.
            # Not in a shared context, though: there VkFFT may wait for a command of PyOpenCL's
            # that is behind a user event, and setting that event takes the lock.
            needs_lock = context.quirks.is_discrete and not context.is_shared
            with context.lock if needs_lock else contextlib.nullcontext():
                context.pageable_transfers.build(add_plan)
        plans.move_to_end(key)
        plan: Plan = plans[key]
        return plan
