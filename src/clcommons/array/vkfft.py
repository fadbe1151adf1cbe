"""Fourier transforms by VkFFT, through the optional `pyvkfft`."""

import functools
import importlib
from collections import OrderedDict
from types import SimpleNamespace
from typing import Any

from clcommons.array.array_object import Array, node_of
from clcommons.array.shapes import Shape
from clcommons.conversion import DType
from clcommons.enums import CommandType
from clcommons.execution.context_state import ContextState
from clcommons.execution.modes import PLAIN
from clcommons.execution.queue_state import own_queue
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
    """A transform and its inverse, for one shape. Of a real one, that is the real side's."""

    def __init__(
        self, context: ContextState, shape: Shape, dtype: DType, axes: Shape, divides: bool
    ) -> None:
        handle, device = next(iter(context.devices.items()))
        platform = _as_theirs(state_of(device.platform).handle, name=device.platform.name)
        self._device = _as_theirs(
            handle, name=device.name, platform=platform, extensions=device.extensions
        )
        queue = _as_theirs(
            own_queue(context, "transforms").handle,
            device=self._device,
            context=_as_theirs(context.handle, devices=[self._device]),
        )
        self._app = library().VkFFTApp(
            shape,
            dtype.type,
            queue,
            inplace=False,
            norm=int(divides),
            r2c=dtype.kind == "f",
            axes=list(axes),
            useLUT=1,  # the GPU's quick sines would cost a digit
        )

    def run(self, source: Array, out: Array, is_inverse: bool) -> None:
        """Transform a contiguous array. The inverse of a real transform overwrites `source`.

        A plan has scratch memory, and its kernels need an in-order queue, so all transforms of a
        context go to one queue of their own.
        """
        evaluator = out.device.evaluator
        with source.wrap() as given, out.wrap() as made:
            operands = [
                SimpleNamespace(
                    data=_as_theirs(state_of(x).handle), shape=x.shape, dtype=x.dtype, size=x.size
                )
                for x in (given, made)
            ]
            step = self._enqueue, (is_inverse, operands)
            is_changed = is_inverse and out.dtype.kind == "f"
            writes, reads = ((made, given), ()) if is_changed else ((made,), (given,))
            aside = own_queue(evaluator.context, "transforms")
            submit(CommandType.NATIVE_KERNEL, [step], writes, reads, aside, (), PLAIN)
            submit(CommandType.MARKER, None, (made,), (), evaluator.queue, (), PLAIN)
        evaluator.wait_for_host_memory([node_of(source)], evaluator.queue)

    def _enqueue(
        self, queue: CData, is_inverse: bool, operands: Any, count: int, waits: CData, event: CData
    ) -> int:
        """A step of a command. VkFFT takes no wait list, and gives no event."""
        if count and (status := lib.clEnqueueBarrierWithWaitList(queue, count, waits, ffi.NULL)):
            return int(status)
        self._app.queue = theirs = _as_theirs(queue, device=self._device)
        (self._app.ifft if is_inverse else self._app.fft)(*operands, theirs)
        return int(lib.clEnqueueMarkerWithWaitList(queue, 0, ffi.NULL, event)) if event else 0


def plan_for(x: Array, axes: Shape, divides: bool) -> Plan:
    """The plan for the forward transform of `x`. A context keeps those that it used last."""
    evaluator, key = x.device.evaluator, (x.shape, x.dtype, axes, divides)
    with evaluator.lock:
        plans = evaluator.context.cache.setdefault(Plan, OrderedDict())
        plan: Plan = plans.pop(key, None) or Plan(evaluator.context, *key)
        plans[key] = plan
        if len(plans) > MAX_PLANS:
            plans.popitem(last=False)
        return plan
