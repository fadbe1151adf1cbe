"""Where an array lives, and which dtypes it can have there."""

import threading
from typing import Any

import numpy as np

from clcommons.array.evaluation import Evaluator
from clcommons.checks import kind_of
from clcommons.conversion import DType
from clcommons.devices.device import Device
from clcommons.errors import ReleasedError, UnsupportedError
from clcommons.execution.context_state import ContextState
from clcommons.execution.defaults import set_default
from clcommons.execution.wrappers import Context
from clcommons.objects import scopes
from clcommons.objects.handle import new_view, state_of

NAMES = (
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16",
    "float32", "float64", "complex64", "complex128",
)  # fmt: skip
_DTYPES = {np.dtype(name): np.dtype(name) for name in NAMES}
_NARROWER = {np.dtype("f8"): np.dtype("f4"), np.dtype("c16"): np.dtype("c8")}

_lock = threading.RLock()
_contexts: dict[Device, Context] = {}  # for devices that are named outside any scope of theirs


class ArrayDevice:
    """What `array.device` is: a context, with the expressions that are pending in it."""

    def __init__(self, context: ContextState) -> None:
        self.evaluator = Evaluator(context)
        self.has_double = self.evaluator.cache.has_double
        self.float = self.narrowed(np.dtype(np.float64))
        self.operations: dict[tuple[object, ...], Any] = {}  # by name and the operands' types

    @staticmethod
    def of(context: ContextState) -> "ArrayDevice":
        if context.array_device is None:
            with _lock:
                context.array_device = context.array_device or ArrayDevice(context)
        device: ArrayDevice = context.array_device
        return device

    @property
    def context(self) -> Context:
        """The context, lent for as long as it lasts."""
        state = self.evaluator.context
        return new_view(Context, state, state.lender)

    def narrowed(self, dtype: DType) -> DType:
        """The dtype that stands in for one which NumPy would choose by itself."""
        return dtype if self.has_double else _NARROWER.get(dtype, dtype)

    def checked(self, dtype: Any) -> DType:
        """A dtype that was asked for. Python's `float` and `complex` mean the default ones."""
        given = np.dtype(dtype)
        if dtype is float or dtype is complex:
            return self.narrowed(given)
        known = _DTYPES.get(given if given.isnative else given.newbyteorder("="))
        if known is None:
            raise TypeError(
                f"an Array holds booleans or numbers, not {given}; a Buffer holds records"
            )
        if known != self.narrowed(known):
            raise UnsupportedError(
                f"{self} has no {known}; ask for {self.narrowed(known)}, as in "
                f"asarray(data, dtype={self.narrowed(known)})"
            )
        return known

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Device):
            return other == next(iter(self.evaluator.context.devices.values()))
        return self is other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        names = (device.name.strip() for device in self.evaluator.context.devices.values())
        return f"<ArrayDevice {', '.join(map(repr, names))}>"


def chosen_device(device: object = None) -> ArrayDevice:
    """What `device=` means. `None` is the current context, or else a new process default."""
    if isinstance(device, ArrayDevice):
        if device.evaluator.context.closed:
            raise ReleasedError("the context of this device has been released")
        return device
    context = scopes.current().context if device is None else device
    if context is None:
        with _lock:
            if scopes.current().context is None:
                set_default()
        context = scopes.current().context
    elif isinstance(device, Device):
        context = scopes.current().context
        if context is None or state_of(device).handle not in state_of(context).devices:
            with _lock:
                context = _contexts.get(device) or _contexts.setdefault(device, Context(device))
    if not isinstance(context, Context):
        raise TypeError(
            f"device must be an array's device, a Context or a Device, not {kind_of(device)}"
        )
    return ArrayDevice.of(state_of(context))
