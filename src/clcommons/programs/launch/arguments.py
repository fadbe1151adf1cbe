"""What each parameter of a kernel takes, and how that becomes the bytes that the driver gets."""

import enum
import struct
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from clcommons import dtypes
from clcommons.checks import kind_of, to_size
from clcommons.conversion import DType, is_native, item_bytes
from clcommons.enums import AccessQualifier, AddressQualifier, TypeQualifier
from clcommons.execution.context_state import ContextState
from clcommons.execution.wrappers import Queue
from clcommons.memory.base import Memory, check_usable, layout_of
from clcommons.memory.buffer import Buffer, type_name
from clcommons.memory.flags import READ_ONLY, WRITE_ONLY
from clcommons.memory.images.image import Image
from clcommons.memory.images.sampler import Sampler
from clcommons.memory.layout import dense_layout
from clcommons.memory.pipe import Pipe
from clcommons.memory.storage import handle_bytes
from clcommons.memory.svm import SVM
from clcommons.objects.handle import (
    Handle,
    state_in,
    state_of,
)
from clcommons.programs.build.elements import Element
from clcommons.programs.signature import Parameter, element_text
from clcommons.raw import core, ffi, lib
from clcommons.raw.calls import NULL, CData

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_FORM = struct.Struct("4i")
INTEGERS = {bool, int, *(np.dtype(code).type for code in "bBhHiIlLqQ")}
_REALS = {*INTEGERS, float, np.float16, np.float32, np.float64}
_MAX_CHECKED_VIEWS = 128
_NULL_HANDLE = handle_bytes(NULL)


class KernelArgument:
    """The base of objects that are no buffer but can stand for one in a launch, as arrays do.

    Attributes:
        _stand_in: The buffer that a plain launch in C may take without asking, or `None`. It must
            be an owner, since only an owner outlasts the launch if another thread drops it.
    """

    __slots__ = ("_stand_in",)
    _stand_in: Buffer | None

    def _for_kernel(
        self, is_pointer: bool, writes: bool
    ) -> tuple[Any, Callable[[Any], object] | None]:
        """What to pass instead, and anything that must be done on the queue afterwards."""
        raise NotImplementedError


class Local:
    """Local memory for a kernel's `local` parameter.

    Args:
        count: The elements in each work-group, or their shape.
        dtype: Without one they are plain bytes.

    Examples:
        >>> cl.Local(64, np.float32).nbytes
        256
    """

    __slots__ = ("count", "dtype", "item", "nbytes")

    def __init__(self, count: int | tuple[int, ...], dtype: "DTypeLike | None" = None) -> None:
        layout = dense_layout(count, dtype)
        self.count: Final = to_size(layout.size, "count", 1)
        self.dtype: Final = layout.dtype
        self.nbytes: Final = layout.nbytes
        self.item: Final = dense_layout((), dtype)

    def __repr__(self) -> str:
        return f"Local({self.count}, {type_name(self.dtype)})"


class Rule:
    """One parameter. Its slots are what raw/arguments.c knows of it.

    `check` needs no lock and may run users' code. An object has more checks under the lock.
    """

    __slots__ = ("__dict__", "dtypes", "form", "last", "numbers", "parameter_type", "writes")

    def __init__(self, what: str, element: Element, kind: str) -> None:
        self.what = what
        self.element = element
        lanes, width = (element.lanes, element.scalar.itemsize) if kind in "iuf" else (0, 0)
        self.form = _FORM.pack(ord(kind), width, lanes, element.size)
        self.numbers = _REALS if kind == "f" else INTEGERS
        # The dtypes that have passed: for a value, by its type, and for a pointer, as the keys.
        self.dtypes: dict[object, object] = {}
        self.parameter_type = ""  # parameters with the same accept the same objects
        self.writes = False
        self.last: object = None  # the value that the driver has

    def check(self, value: Any) -> Any:
        raise NotImplementedError

    def plainer(self, value: Any) -> object:
        """`value` in a form that the C launch can recognise, if it has one."""
        return value

    def refusal(self, value: object, wanted: str, advice: str = "") -> TypeError:
        return TypeError(f"{self.what} takes {wanted}, not {kind_of(value)}{advice}")

    def check_dtype(self, dtype: DType, holder: str) -> None:
        element, reason = self.element, self.element.mismatch(dtype)
        if reason is None:
            return
        if element.name == "float16" and dtype == np.float16:
            raise TypeError(
                f"{self.what} needs OpenCL's float16, a vector of 16 floats, and this {holder} "
                "holds NumPy's float16, which OpenCL calls half. Declare the parameter as half, "
                "or convert the data to float32"
            )
        if element.name:
            held = "NumPy's float16 (half)" if dtype == np.float16 else type_name(dtype)
            raise TypeError(
                f"{self.what} needs {element.name} elements, and this {holder} holds {held}. Make "
                f"it with the dtype cl.dtypes.{element.name}, or reinterpret its bytes with "
                "view(dtype)"
            )
        raise TypeError(
            f"{self.what} has items of {element.size} bytes, and this {holder} has another layout: "
            f"{reason}. Its dtype is {dtype}. cl.dtypes.struct gives OpenCL C's layout, and "
            'view("V1") passes the bytes as they are'
        )


core.register(Rule=Rule, Local=Local, KernelArgument=KernelArgument, integers=INTEGERS)


class ValueRule(Rule):
    """A number, a vector or a struct."""

    def __init__(self, what: str, element: Element) -> None:
        kind = element.scalar.kind if element.name and element.scalar != np.float16 else "r"
        super().__init__(what, element, kind)
        self._scalar = element.scalar if element.name and element.lanes == 1 else None

    def check(self, value: Any) -> bytes:
        element = self.element
        if self._scalar is not None and type(value) in (int, float):
            return item_bytes(value, self._scalar, self.what)
        is_numpy = isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject
        if is_numpy and self._is_as_it_stands(value):
            if type(value) is np.ndarray or type(value).__module__ == "numpy":
                self.dtypes[type(value)] = value.dtype
            return bytes(value.tobytes())
        if element.name:
            return self._convert(value)
        if isinstance(value, bytes) and element.size in (0, len(value)) and value:
            return bytes(value)
        if not is_numpy and not element.size:
            advice = ": the driver gives no type for it, and none is guessed"
            raise self.refusal(value, "a typed value such as np.float32(1)", advice)
        if not is_numpy:
            raise self.refusal(value, "a NumPy record", "; make one with np.array(fields, dtype)")
        if not is_native(value.dtype):
            return self.check(value.astype(value.dtype.newbyteorder("=")))
        self.check_dtype(value.dtype, "value")
        raise TypeError(f"{self.what} takes {element.size} bytes, not {value.nbytes}")

    def plainer(self, value: Any) -> object:
        kind, lanes = type(value), self.element.lanes if self.element.name else 0
        if lanes == 1 and issubclass(kind, (enum.IntEnum, enum.IntFlag)):
            return int(value)
        if lanes == 2 and kind is complex:
            return value.real, value.imag
        if lanes > 1 and kind is np.ndarray and value.dtype != self.element.scalar:
            is_vector = value.shape == (lanes,) and value.dtype.kind in "iuf"
            return tuple(value.tolist()) if is_vector else value
        return tuple(value) if lanes > 1 and kind is list else value

    def _is_as_it_stands(self, value: Any) -> bool:
        element = self.element
        if not is_native(value.dtype) or np.any(getattr(value, "_mask", False)):
            return False
        if element.name and value.dtype.kind not in "Vc":
            return bool(value.dtype == element.scalar and value.nbytes == element.size)
        is_sized = value.nbytes and element.size in (0, value.nbytes)
        return bool(is_sized) and element.mismatch(value.dtype) is None

    def _convert(self, value: Any) -> bytes:
        name, lanes = self.element.name, self.element.lanes
        if isinstance(value, (complex, np.complexfloating)) and lanes == 2:
            value = (value.real, value.imag)
        if value is None or isinstance(value, (Handle, Local, str)):
            raise self.refusal(value, "a number" if lanes == 1 else f"{lanes} numbers")
        if lanes > 1 and isinstance(value, (int, float, np.number)):
            raise self.refusal(value, f"{lanes} numbers")
        return item_bytes(value, dtypes.built_in(name), self.what)


class LocalRule(Rule):
    def __init__(self, what: str, element: Element) -> None:
        super().__init__(what, element, "l")

    def check(self, value: Any) -> int:
        if not isinstance(value, Local):
            raise self.refusal(value, "a Local(count, dtype)")
        if not value.item.is_untyped:
            self.check_dtype(value.dtype, "Local")
        self.dtypes[Local] = value.item
        return to_size(value.nbytes, "a Local's size", 1)


class ObjectRule(Rule):
    """A sampler; and the base of the other parameters that take a wrapper."""

    kinds: Any = Sampler
    wanted = "a Sampler"

    def __init__(self, what: str, element: Element, details: object = None) -> None:
        super().__init__(what, element, "m")
        self.parameter_type = sys.intern(repr((self.wanted, element, details)))

    def check(self, value: Any) -> Any:
        if not isinstance(value, self.kinds):
            raise self.refusal(value, self.wanted)
        state_of(value)
        return value

    def check_use(self, value: Any, context: ContextState) -> None:
        """The checks that need the lock. They come before any argument's handle is taken."""
        state_in(context, value, self.what)

    def argument(self, value: Any) -> object:
        return state_of(value).argument

    def remember(self, value: Any, argument: object) -> None:
        """Let the C launch take `value` for any parameter of this type from now on."""
        checked = state_of(value).checked
        if len(checked) > _MAX_CHECKED_VIEWS:
            checked.clear()
        layout = layout_of(value) if isinstance(value, Memory) else None
        checked.setdefault(layout, {})[self.parameter_type] = argument


class QueueRule(ObjectRule):
    kinds = Queue
    wanted = "an on-device Queue"

    def check(self, value: Any) -> Any:
        if not state_of(super().check(value)).is_on_device:
            raise ValueError(f"{self.what} takes a Queue made with on_device=True")
        return value

    def argument(self, value: Any) -> object:
        return handle_bytes(state_of(value).handle)

    def remember(self, value: Any, argument: object) -> None:
        pass


class MemoryRule(ObjectRule):
    """An image or a pipe of which the driver says no more; and the base for the rest of memory."""

    kinds: Any = Image | Pipe
    wanted = "an Image or a Pipe"

    def __init__(
        self, what: str, element: Element, writes: bool = True, details: object = None
    ) -> None:
        super().__init__(what, element, (writes, details))
        self.writes = writes

    def check_use(self, value: Any, context: ContextState) -> None:
        storage = state_in(context, value, self.what)
        storage.prune_sub_buffers()
        try:
            check_usable(storage, self.writes)
        except Exception as error:
            error.args = (f"{self.what}: {error}",)
            raise

    def argument(self, value: Any) -> object:
        return state_of(value).sub_buffer(layout_of(value), self.what)[1]


class PointerRule(MemoryRule):
    kinds = Buffer
    wanted = "a Buffer"

    def __init__(self, what: str, element: Element, writes: bool, is_constant: bool) -> None:
        super().__init__(what, element, writes, is_constant)
        self.is_constant = is_constant
        self._holds: set[DType] = set()

    def check(self, value: Any) -> Any:
        if not isinstance(value, Buffer):
            if isinstance(value, ffi.CData) and value == NULL:
                return value
            if value is None:
                raise self.refusal(value, self.wanted, "; cl.raw.ffi.NULL is a null pointer")
            is_host = isinstance(value, (np.ndarray, list))
            raise self.refusal(value, self.wanted, "; cl.wrap(data) makes one" if is_host else "")
        storage, layout = state_of(value), layout_of(value)
        if not layout.is_untyped and layout.dtype not in self._holds:
            self.check_dtype(layout.dtype, "Buffer")
            self._holds.add(layout.dtype)
        name = self.element.name
        is_triples = (
            name.endswith("3") and layout.dtype == self.element.scalar and not layout.is_untyped
        )
        if is_triples and (layout.shape[-1:] == (3,) or layout.size % 4):
            raise TypeError(
                f"{self.what}: a {name} takes the room of 4 numbers, and this Buffer has shape "
                f"{layout.shape}. Use wrap(data, cl.dtypes.{name}), which pads them"
            )
        if not self.writes and storage.flags & WRITE_ONLY:
            raise ValueError(f"{self.what} is only read, and this Buffer is write_only")
        return value

    def check_use(self, value: Any, context: ContextState) -> None:
        super().check_use(value, context)
        if self.is_constant:
            limit = min(device.max_constant_buffer_size for device in context.devices.values())
            if value.nbytes > limit:
                raise ValueError(
                    f"{self.what} has {value.nbytes:,} bytes, and max_constant_buffer_size is "
                    f"{limit:,}"
                )

    def remember(self, value: Any, argument: object) -> None:
        super().remember(value, argument)
        if not (self.is_constant or self.element.name.endswith("3")):  # those check the shape too
            self.dtypes[layout_of(value).element] = True

    def argument(self, value: Any) -> object:
        if not isinstance(value, Buffer):
            return _NULL_HANDLE
        storage = state_of(value)
        if isinstance(value, SVM):
            if not value.contiguous:
                raise ValueError(f"{self.what} must be contiguous, and this slice is not")
            self._check_alignment(value.address)
            return (value.address,)
        if storage.host is not None and not storage.key and storage.hazards.shadow is None:
            self._check_alignment(storage.host_address)
        return super().argument(value)

    def _check_alignment(self, address: int) -> None:
        size = self.element.size
        alignment = size if self.element.name else min(size & -size, 16)
        if alignment and address % alignment:
            raise ValueError(f"{self.what} needs memory with an alignment of {alignment} bytes")


class ImageRule(MemoryRule):
    kinds = Image
    wanted = "an Image"

    def __init__(self, what: str, parameter: Parameter) -> None:
        self._type = element_text(parameter).removesuffix("_t").replace("_depth", "")
        self._access = parameter.access_qualifier
        writes = self._access is not AccessQualifier.READ_ONLY
        super().__init__(what, Element(), writes, (self._type, self._access))

    def check(self, value: Any) -> Any:
        storage = state_of(super().check(value))
        kind = storage.kind.name.lower()
        if self._type.startswith("image") and kind != self._type:
            raise TypeError(f"{self.what} cannot take an {kind}_t")
        reads = self._access is not AccessQualifier.WRITE_ONLY
        if storage.flags & (READ_ONLY * self.writes | WRITE_ONLY * reads):
            raise ValueError(f"{self.what} cannot take an Image that is {value.flags.name.lower()}")
        return value


class PipeRule(MemoryRule):
    kinds = Pipe
    wanted = "a Pipe"

    def check(self, value: Any) -> Any:
        if not layout_of(super().check(value)).is_untyped:
            self.check_dtype(value.dtype, "Pipe")
        if self.element.size not in (0, value.packet_size):
            raise TypeError(
                f"{self.what} has packets of {self.element.size} bytes, not {value.packet_size}"
            )
        return value


def rule_for(what: str, parameter: Parameter, element: Element) -> Rule:
    space = parameter.address_qualifier
    if TypeQualifier.PIPE in parameter.type_qualifier:
        return PipeRule(what, element)
    if element_text(parameter) == "sampler_t":
        return ObjectRule(what, element)
    if element_text(parameter) == "queue_t":
        return QueueRule(what, element)
    if parameter.access_qualifier is not AccessQualifier.NONE:
        return ImageRule(what, parameter)
    if space is AddressQualifier.PRIVATE:
        return ValueRule(what, element)
    if space is AddressQualifier.LOCAL:
        return LocalRule(what, element)
    is_constant = space is AddressQualifier.CONSTANT
    writes = not is_constant and TypeQualifier.CONST not in parameter.type_qualifier
    return PointerRule(what, element, writes, is_constant)


def rule_by_trial(what: str, kernel: CData, index: int) -> Rule:
    """Learn what kind a parameter without a signature is from how the driver takes a null.

    A number in a handle's place would crash it.
    """
    as_zero = lib.clSetKernelArg(kernel, index, len(_NULL_HANDLE), _NULL_HANDLE)
    if as_zero == lib.CL_INVALID_MEM_OBJECT:
        return MemoryRule(what, Element())
    if as_zero == lib.CL_INVALID_SAMPLER:
        return ObjectRule(what, Element())
    if as_zero == lib.CL_INVALID_DEVICE_QUEUE:
        return QueueRule(what, Element())
    if lib.clSetKernelArg(kernel, index, len(_NULL_HANDLE), NULL):
        return ValueRule(what, Element())
    return LocalRule(what, Element()) if as_zero else PointerRule(what, Element(), True, False)
