"""What each parameter of a kernel takes, and how that becomes the bytes that the driver gets."""

import struct
import sys
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from clcommons import dtypes
from clcommons.checks import kind_of, to_size
from clcommons.conversion import DType, is_native, item_bytes
from clcommons.enums import AccessQualifier, AddressQualifier, TypeQualifier
from clcommons.memory.base import Memory
from clcommons.memory.buffer import Buffer, type_name
from clcommons.memory.flags import READ_ONLY, WRITE_ONLY
from clcommons.memory.image import Image
from clcommons.memory.layout import dense_layout
from clcommons.memory.pipe import Pipe
from clcommons.memory.sampler import Sampler
from clcommons.memory.storage import handle_bytes
from clcommons.memory.svm import SVM
from clcommons.programs.build.elements import Element
from clcommons.programs.signature import Parameter
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, address_of
from clcommons.runtime.handle import Handle
from clcommons.runtime.lane import Access, Lane
from clcommons.runtime.queue import Queue
from clcommons.runtime.tickets import Ticket, admits, issue

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_FORM = struct.Struct("4i")
INTEGERS = {bool, int, *(np.dtype(code).type for code in "bBhHiIlLqQ")}
_REALS = {*INTEGERS, float, np.float16, np.float32, np.float64}
_NULL_HANDLE = handle_bytes(NULL)


class Local:
    """Local memory for a kernel's `local` parameter: `count` elements in each work-group."""

    __slots__ = ("_layout", "count", "dtype", "nbytes")

    def __init__(self, count: int | tuple[int, ...], dtype: "DTypeLike | None" = None) -> None:
        layout = dense_layout(count, dtype)
        self.count: Final = to_size(layout.size, "count", 1)
        self.dtype: Final = layout.dtype
        self.nbytes: Final = layout.nbytes
        self._layout = dense_layout((), dtype)

    def __repr__(self) -> str:
        return f"Local({self.count}, {type_name(self.dtype)})"


class Rule:
    """One parameter. Its slots are what raw/arguments.c knows of it.

    `check` needs no lock and may run users' code. `attach` runs under the lock, for an object.
    """

    __slots__ = ("__dict__", "dtypes", "form", "last", "numbers", "terms")

    def __init__(self, what: str, element: Element, kind: str) -> None:
        self.what = what
        self.element = element
        lanes, width = (element.lanes, element.scalar.itemsize) if kind in "iuf" else (0, 0)
        self.form = _FORM.pack(ord(kind), width, lanes, element.size)
        self.numbers = _REALS if kind == "f" else INTEGERS
        self.dtypes: dict[type, object] = {}  # what each type of value was last accepted with
        self.terms: str | None = None  # parameters with the same honour each other's tickets
        self.last: object = None  # the value that the driver has

    def check(self, value: Any) -> Any:
        raise NotImplementedError

    def renew(self, value: Any, lane: Lane) -> object:
        """`value` as the C launch is likeliest to recognise it. This runs no user's code."""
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


class ValueRule(Rule):
    """A number, a vector or a struct."""

    def __init__(self, what: str, element: Element) -> None:
        kind = element.scalar.kind if element.name and element.scalar != np.float16 else "r"
        super().__init__(what, element, kind)
        self._scalar = element.scalar if element.name and element.lanes == 1 else None
        self._vector_shape = (element.lanes,) if element.name and element.lanes > 1 else None

    def check(self, value: Any) -> bytes:
        element = self.element
        if self._scalar is not None and type(value) in (int, float):
            return item_bytes(value, self._scalar, self.what)
        is_numpy = isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject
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

    def renew(self, value: Any, lane: Lane) -> object:
        kind = type(value)
        if kind is np.ndarray and value.shape == self._vector_shape:
            return tuple(value.tolist()) if value.dtype.kind in "iuf" else value
        if kind is list:
            return tuple(value)
        if kind is complex:
            return value.real, value.imag
        return int.__int__(value) if issubclass(kind, int) else value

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
        if isinstance(value, complex | np.complexfloating) and lanes == 2:
            value = (value.real, value.imag)
        if value is None or isinstance(value, Handle | Local | str):
            raise self.refusal(value, "a number" if lanes == 1 else f"{lanes} numbers")
        if lanes > 1 and isinstance(value, int | float | np.number):
            raise self.refusal(value, f"{lanes} numbers")
        return item_bytes(value, dtypes.built_in(name), self.what)


class LocalRule(Rule):
    def __init__(self, what: str, element: Element) -> None:
        super().__init__(what, element, "l")

    def check(self, value: Any) -> int:
        if not isinstance(value, Local):
            raise self.refusal(value, "a Local(count, dtype)")
        if not value._layout.is_untyped:
            self.check_dtype(value.dtype, "Local")
        self.dtypes[Local] = value._layout
        return to_size(value.nbytes, "a Local's size", 1)


class ObjectRule(Rule):
    """A sampler; and the base of the other parameters that take a wrapper."""

    kinds: Any = Sampler
    wanted = "a Sampler"
    writes = False

    def __init__(self, what: str, element: Element, terms: object = None) -> None:
        super().__init__(what, element, "m")
        self.terms = sys.intern(repr((self.wanted, element, terms)))

    def check(self, value: Any) -> Any:
        if not isinstance(value, self.kinds):
            raise self.refusal(value, self.wanted)
        value._live()
        return value

    def attach(self, value: Any, lane: Lane) -> Access | None:
        return value._within(lane.site, self.what), 0, 0, False

    def argument(self, value: Any) -> object:
        return value._resource.argument

    def stamp(self, value: Any, lane: Lane) -> list[bool]:
        return [True]

    def issue_ticket(self, value: Any, lane: Lane, argument: object) -> None:
        """Let the C launch take `value` on `lane` from now on, until its stamp is revoked."""
        if stamp := self.stamp(value, lane):
            issue(value._tickets, Ticket(lane, self.terms, stamp, argument))


class QueueRule(ObjectRule):
    kinds = Queue
    wanted = "an on-device Queue"

    def check(self, value: Any) -> Any:
        if not super().check(value)._resource.is_on_device:
            raise ValueError(f"{self.what} takes a Queue made with on_device=True")
        return value

    def argument(self, value: Any) -> object:
        return handle_bytes(value._resource.handle)

    def stamp(self, value: Any, lane: Lane) -> list[bool]:
        return []


class MemoryRule(ObjectRule):
    """An image or a pipe of which the driver says no more; and the base for the rest of memory."""

    kinds: Any = Image | Pipe
    wanted = "an Image or a Pipe"

    def __init__(
        self, what: str, element: Element, writes: bool = True, terms: object = None
    ) -> None:
        super().__init__(what, element, (writes, terms))
        self.writes = writes

    def attach(self, value: Any, lane: Lane) -> Access | None:
        value._within(lane.site, self.what).prune_windows()  # before any handle is taken
        try:
            access: Access = value._access(self.writes)
        except Exception as error:
            error.args = (f"{self.what}: {error}",)
            raise
        return access

    def argument(self, value: Any) -> object:
        return value._resource.window(value._layout, self.what)[1]

    def renew(self, value: Any, lane: Lane) -> object:
        """Give `value` a ticket if it has none, and if no other lane has to be followed."""
        if (
            isinstance(value, Memory)
            and not admits(value._tickets, lane, self.terms)
            and value._resource.usage.is_quiet(lane)
        ):
            storage, start, stop, _ = self.attach(self.check(value), lane)  # type: ignore[misc]
            storage.claim(lane, start, stop, self.writes, False)
            self.issue_ticket(value, lane, self.argument(value))
        return value

    def stamp(self, value: Any, lane: Lane) -> list[bool]:
        if not isinstance(value, Memory):
            return []
        storage = value._resource
        if storage.mirror is not None or storage.guests not in ([], [lane]):
            return []  # each command on it needs more than the launch
        return storage.usage.stamp(lane, self.writes)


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
            is_host = isinstance(value, np.ndarray | list)
            raise self.refusal(value, self.wanted, "; cl.wrap(data) makes one" if is_host else "")
        storage, layout = value._live(), value._layout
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

    def attach(self, value: Any, lane: Lane) -> Access | None:
        if not isinstance(value, Buffer):
            return None
        access = super().attach(value, lane)
        limit = lane.site.devices[lane.device].max_constant_buffer_size if self.is_constant else 0
        if limit and value.nbytes > limit:
            raise ValueError(
                f"{self.what} has {value.nbytes:,} bytes, and max_constant_buffer_size is {limit:,}"
            )
        return access

    def argument(self, value: Any) -> object:
        if not isinstance(value, Buffer):
            return _NULL_HANDLE
        storage = value._resource
        if isinstance(value, SVM):
            if not value.contiguous:
                raise ValueError(f"{self.what} must be contiguous, and this slice is not")
            self._check_alignment(value.address)
            return (value.address,)
        if storage.host is not None and not storage.key and storage.mirror is None:
            self._check_alignment(address_of(ffi.from_buffer(storage.host)))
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
        self._type = parameter._element.removesuffix("_t").replace("_depth", "")
        self._access = parameter.access_qualifier
        writes = self._access is not AccessQualifier.READ_ONLY
        super().__init__(what, Element(), writes, (self._type, self._access))

    def check(self, value: Any) -> Any:
        storage = super().check(value)._resource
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
        if not super().check(value)._layout.is_untyped:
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
    if parameter._element == "sampler_t":
        return ObjectRule(what, element)
    if parameter._element == "queue_t":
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
