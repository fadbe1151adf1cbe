"""`Array`: a node of an expression, and the operators that record further ones."""

import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self, final

import numpy as np

from clcommons.array.device import ArrayDevice, chosen_device
from clcommons.array.evaluation import copy_of, known_value
from clcommons.array.methods import NumPyMethods, namespace
from clcommons.array.promotion import NUMBER_TYPES, constant, resolve
from clcommons.array.shapes import Shape, broadcast
from clcommons.codegen.expression import (
    Node,
    ReadOnlyNode,
    Typed,
    dense_strides,
    stored,
    typed,
)
from clcommons.codegen.operations import COPY, SMALL_EXPONENTS, SMALL_POWER
from clcommons.conversion import Array as HostArray
from clcommons.conversion import DType
from clcommons.errors import ReleasedError
from clcommons.memory.base import layout_of, view_of
from clcommons.memory.buffer import Buffer, allocate
from clcommons.memory.flags import READ_ONLY
from clcommons.memory.layout import derived, strided_layout
from clcommons.memory.mapping import Mapped
from clcommons.objects.handle import state_of
from clcommons.programs.launch.arguments import KernelArgument

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_CPU, _DLPACK_OPENCL = 1, 4
_INT32 = np.dtype(np.int32)
_INFO_KEYS = ("shape", "dtype", "ndim", "size", "nbytes", "device")


class _Released:
    """What a released array has in place of its node."""

    def __getattr__(self, name: str) -> Any:
        is_introspection = name.startswith("__")
        raise (AttributeError if is_introspection else ReleasedError)(
            "this Array has been released"
        )


_RELEASED: Any = _Released()
_ABSENT = object()


def _defers_to(other: object) -> bool:
    """Whether an operand's own class should get the chance to handle an operator."""
    is_data = isinstance(other, (list, tuple, range, int, float, complex)) or hasattr(
        other, "__array__"
    )
    return not is_data or getattr(other, "__array_ufunc__", True) is None


def _operator(name: str, is_reflected: bool = False) -> Callable[["Array", Any], "Array"]:
    def method(self: "Array", other: Any) -> Any:
        if type(other) is not Array and type(other) not in NUMBER_TYPES and _defers_to(other):
            return NotImplemented
        return apply(name, other, self) if is_reflected else apply(name, self, other)

    return method


def _operators(name: str) -> tuple[Callable[["Array", Any], "Array"], ...]:
    """An operator, its reflected form and its in-place form."""

    def in_place(self: "Array", other: Any) -> "Array":
        return update(self, apply(name, self, other))

    return _operator(name), _operator(name, True), in_place


@final
class Array(NumPyMethods, KernelArgument):
    """An array of the Python array API standard, in a device's memory.

    It comes from a function such as `asarray` or `zeros`. It has NumPy's operators, indexing and
    usual methods, and any kernel takes it for a pointer.

    Examples:
        >>> import clcommons.array as xp
        >>> x = xp.arange(6, dtype=xp.float32).reshape(2, 3)
        >>> (x - x.mean(0)) * 2
        Array([[-3., -3., -3.],
               [ 3.,  3.,  3.]], dtype=float32)
    """

    # One that `_is_alone` has no view and no buffer on its memory, so it may move to other memory.
    __slots__ = ("__weakref__", "_device", "_is_alone", "_node")
    _device: ArrayDevice
    _is_alone: bool
    _node: Node
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    def __init__(self) -> None:
        self._node = _RELEASED
        raise TypeError("an Array comes from a function of clcommons.array, such as asarray")

    def __del__(self, released: Any = _RELEASED) -> None:
        if self._node is not released and self._node.args:
            self._device.evaluator.pending.pop(self._node, None)

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._node.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements, as NumPy's dtype."""
        return self._node.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._node.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._node.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self._node.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
        return self.size * self.itemsize

    @property
    def device(self) -> ArrayDevice:
        """Where it lives, to pass as `device=`."""
        return self._device

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def _update(self, result: "Array") -> "Array":
        return update(self, result)

    def _is_contiguous(self) -> bool:
        return is_contiguous(stored_node(self))

    def __matmul__(self, other: Any) -> "Array":
        product: Array = namespace().matmul(self, other)
        return product

    def __rmatmul__(self, other: Any) -> "Array":
        product: Array = namespace().matmul(other, self)
        return product

    def __imatmul__(self, other: Any) -> "Array":
        return update(self, self @ other)

    def __divmod__(self, other: Any) -> "tuple[Array, Array]":
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> "tuple[Array, Array]":
        return other // self, other % self

    def __neg__(self) -> "Array":
        return apply("negative", self)

    def __pos__(self) -> "Array":
        return apply("positive", self)

    def __abs__(self) -> "Array":
        return apply("abs", self)

    def __invert__(self) -> "Array":
        return apply("bitwise_invert", self)

    def __getitem__(self, key: Any, /) -> "Array":
        """A view for slices, and a copy for a full integer index, a mask or integer arrays."""
        selected: Array = namespace().indexing.get_item(self, key)
        return selected

    def __setitem__(self, key: Any, value: Any, /) -> None:
        namespace().indexing.set_item(self, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def view(self, dtype: Any = None) -> "Array":
        """The same memory, as another dtype. One of another size changes the last axis."""
        node = stored_node(self)
        dtype = node.dtype if dtype is None else self._device.checked(dtype)
        old, new = node.dtype.itemsize, dtype.itemsize
        steps = [stride * old for stride in node.strides]
        model = np.lib.stride_tricks.as_strided(np.empty(1, node.dtype), node.shape, steps)
        model = model.view(dtype)
        if any(nbytes % new for nbytes in (node.offset * old, *model.strides)):
            raise ValueError(f"this view's elements are not aligned for {dtype}; copy it first")
        return view(self, model.shape, tuple(step // new for step in model.strides), dtype=dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("device memory becomes a NumPy array by a copy, or through mmap()")
        node = self._node
        if (number := known_value(node)) is not None:
            return np.asarray(np.full(node.shape, number, node.dtype), dtype)
        # One element of an array needs no kernel either.
        if (args := node.args) and node.op.operation is COPY and args[0].buffer is not None:
            (source,) = args
            if source.dtype == node.dtype and source.shape == node.shape:
                values = new_array(self._device, source).__array__(dtype)
                if node.args is args:  # so the source has not been written meanwhile
                    return values
        evaluator = self._device.evaluator
        node = evaluator.compute(node if node.args or is_contiguous(node) else copy_of(node))
        return np.asarray(_buffer_of(node).read(), dtype)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"api_version must be one of {API_VERSIONS}, not {api_version!r}")
        return namespace()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        return namespace().numpy_dispatch.call_ufunc(ufunc, method, inputs, named)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        return namespace().numpy_dispatch.call_function(function, arguments, named)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """Other libraries cannot take OpenCL's memory, so they get a copy on the host."""
        if copy is False or (
            dl_device is not None and dl_device[0] not in (_DLPACK_CPU, _DLPACK_OPENCL)
        ):
            raise BufferError("an Array goes out through DLPack only as a copy on the host")
        return self.__array__().__dlpack__(max_version=max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_OPENCL, 0

    def to_device(self, device: Any, /, *, stream: Any = None) -> "Array":
        """This array if it is on `device`, and else a copy there."""
        if stream is not None:
            raise ValueError("stream must be None; work goes to the current queue")
        moved: Array = namespace().asarray(self, device=chosen_device(device))
        return moved

    @property
    def released(self) -> bool:
        """Whether `release` has been called."""
        return self._node is _RELEASED

    def release(self) -> None:
        """Let go of the memory. Views and expressions that still need it keep it."""
        node, self._node, self._stand_in = self._node, _RELEASED, None
        self._device.evaluator.pending.pop(node, None)

    def __enter__(self) -> Self:
        node_of(self)
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self.release()

    def info(self, key: str | None = None) -> Any:
        """The attribute `key`, or without one a dict of the shape, dtype, sizes and device."""
        if key is not None and key not in _INFO_KEYS:
            raise ValueError(f"Array has no info key {key!r}; it has {', '.join(_INFO_KEYS)}")
        return (
            {name: getattr(self, name) for name in _INFO_KEYS}
            if key is None
            else getattr(self, key)
        )

    def _buffer(self) -> Buffer:
        return _shared_buffer(stored_node(self))

    def wrap(self) -> Buffer:
        """A `Buffer` on the same memory, which the caller owns. `cl.wrap` calls this.

        Raises:
            ValueError: This view is transposed, reversed or broadcast, as no buffer can be.
        """
        self._is_alone = False
        return self._buffer().retain()

    def mmap(self, flags: str = "rw", /) -> Mapped:
        """Map the memory, as `Buffer.mmap` does. It refuses the views that `wrap` does."""
        self._is_alone = False
        return self._buffer().mmap(flags)

    def unmap(self, mapped: Mapped, /) -> None:
        """End a mapping that `mmap` made."""
        self._buffer().unmap(mapped)

    def _for_kernel(
        self, is_pointer: bool, writes: bool
    ) -> tuple[Any, Callable[[Any], object] | None]:
        if not is_pointer:
            return self.__array__()[()], None
        evaluator = self._device.evaluator
        node = evaluator.compute(self._node)
        if (
            is_contiguous(node)
            and not node.offset * node.dtype.itemsize % evaluator.context.alignment
        ):
            if writes:  # the launch would do it too, but then not in C
                state_of(node.buffer).hazards.announce_write()
            buffer = _shared_buffer(node)
            if self._stand_in is None:
                self._stand_in = buffer if buffer is node.buffer else buffer.retain()
                if self._node is not node:  # another thread has updated it in place
                    self._stand_in = None
            return buffer, None
        if writes:
            check_writable(node)
        copy = self.copy()
        write_back = functools.partial(evaluator.assign, node, copy._node) if writes else None
        return copy._buffer(), write_back


def new_array(device: ArrayDevice, node: Node, is_alone: bool = True) -> Array:
    array = object.__new__(Array)
    array._device, array._node, array._is_alone = device, node, is_alone
    array._stand_in = None
    return array


def node_of(x: Array) -> Node:
    if x._node is _RELEASED:
        raise ReleasedError("this Array has been released")
    return x._node


def new_stored(device: ArrayDevice, shape: Shape, dtype: DType) -> Array:
    return new_array(device, stored(allocate(device.evaluator.context, shape, dtype), dtype, shape))


def stored_node(x: Array) -> Node:
    return x._device.evaluator.compute(x._node)


def view(
    x: Array,
    shape: Shape,
    strides: Shape,
    offset: int = 0,
    dtype: DType | None = None,
    is_read_only: bool = False,
) -> Array:
    """Another array on the stored memory of `x`. `offset` is from its first element."""
    node, x._is_alone = x._node, False
    dtype = node.dtype if dtype is None else dtype
    offset += node.offset * node.dtype.itemsize // dtype.itemsize
    kind = ReadOnlyNode if is_read_only else type(node)
    return new_array(x._device, stored(node.buffer, dtype, shape, offset, strides, kind), False)


def is_contiguous(node: Node) -> bool:
    dense = dense_strides(node.shape)
    return (
        node.strides == dense
        or 0 in node.shape
        or all(n == 1 or a == b for n, a, b in zip(node.shape, node.strides, dense, strict=True))
    )


def _buffer_of(node: Node) -> Buffer:
    buffer: Buffer = node.buffer
    whole, size = layout_of(buffer), node.dtype.itemsize
    is_alike = whole.dtype is node.dtype and whole.shape == node.shape
    if is_alike and not node.offset and is_contiguous(node):
        return buffer
    strides = tuple([stride * size for stride in node.strides])
    return view_of(
        buffer, derived(strided_layout, node.shape, node.dtype, node.offset * size, strides)
    )


def _shared_buffer(node: Node) -> Buffer:
    """A view for use outside the arrays. Even a twin's command on it follows their work."""
    storage = state_of(node.buffer)
    with storage.lock:
        storage.hazards.inherit()
    return _buffer_of(node)


def check_writable(node: Node) -> None:
    if type(node) is ReadOnlyNode or state_of(node.buffer).flags & READ_ONLY:
        raise ValueError("assignment destination is read-only")


def assign(target: Array, value: Array) -> None:
    """Write `value`, which is cast as `astype` does, to all of `target`."""
    shape, source = target.shape, node_of(value)
    extra = len(source.shape) - len(shape)
    if extra > 0 and set(source.shape[:extra]) == {1}:
        source = node_of(value := value.reshape(source.shape[extra:]))
    if source.shape != shape and (
        len(source.shape) > len(shape)
        or any(n not in (1, m) for n, m in zip(source.shape[::-1], shape[::-1], strict=False))
    ):
        raise ValueError(
            f"could not broadcast input array from shape {source.shape} into shape {shape}"
        )
    if source.dtype.kind == "c" and target.dtype.kind not in "bc":
        raise TypeError(f"cannot assign {source.dtype} to {target.dtype}; take its real part first")
    check_writable(node := stored_node(target))
    target._device.evaluator.assign(node, source)


def update(target: Array, result: Array) -> Array:
    """Put the result of an in-place operator or of `out=` in `target`, by NumPy's rules."""
    node, old = result._node, target._node
    if node.dtype is not old.dtype and not np.can_cast(node.dtype, old.dtype, "same_kind"):
        raise TypeError(
            f"cannot cast the result from {node.dtype} to {old.dtype} with casting rule 'same_kind'"
        )
    if node.shape != old.shape and broadcast(node.shape, old.shape) != old.shape:
        raise ValueError(
            f"an output of shape {old.shape} cannot hold a result of shape {node.shape}"
        )
    if target._is_alone and result._is_alone and node.shape == old.shape:
        # Nothing else can see its memory, so it can simply become the result, which stays fusible.
        result = result.astype(old.dtype, copy=False) if node.dtype is not old.dtype else result
        target._node, result._node = result._node, old
        target._stand_in = result._stand_in = None
    else:
        assign(target, result)
    return target


def record(
    device: ArrayDevice,
    op: Typed,
    args: tuple[Node, ...],
    shape: Shape | None = None,
    depth: int = 1,
) -> Array:
    """The array for an operation. Without a `shape`, that of the operands broadcast together.

    `depth` is how many of the callers are known to be of this package. Looking at one is slow.
    """
    if shape is None:
        shape = ()
        for arg in args:
            if (own := arg.shape) and own != shape:
                shape = broadcast(shape, own) if shape else own
    # The site is the operation, its place in the user's code, and the way through this package.
    try:
        caller: Any = sys._getframe(depth + 1)
    except ValueError:  # a thread's or an exit's hook may be one of ours
        caller = None
    site = id(op)
    while caller is not None:
        site = 31 * site + id(caller.f_code) + caller.f_lasti
        caller = caller.f_back if caller.f_globals.get("__package__") == __package__ else None
    return new_array(device, device.evaluator.record(op, args, shape, site))


def device_of(*operands: Any) -> ArrayDevice:
    """The device that the arrays among `operands` share, or the current one."""
    device = None
    for operand in operands:
        if type(operand) is Array:
            if device is not None and operand._device is not device:
                raise ValueError(
                    f"the arrays are in two contexts, on {device} and {operand._device}; "
                    "move one with to_device"
                )
            device = operand._device
    return device or chosen_device()


def as_operand(x: Any, device: ArrayDevice) -> Any:
    """An array, or a number, which needs no memory."""
    if type(x) is Array or type(x) in NUMBER_TYPES:
        return x
    if isinstance(x, (int, float, complex)):
        return next(kind(x) for kind in (int, float, complex) if isinstance(x, kind))  # type: ignore[arg-type]
    return namespace().asarray(x, device=device)


def apply(name: str, x: Any, y: Any = _ABSENT) -> Array:
    """Record NumPy's ufunc `name` of one or two operands. Small arrays spend their time here."""
    if y is _ABSENT:
        x = x if type(x) is Array else namespace().asarray(x)
        device, node = x._device, x._node
        op = device.operations.get((name, node.dtype)) or resolve(device, name, node.dtype)
        return record(device, op, (node,), node.shape, 2)
    is_left, is_right = type(x) is Array, type(y) is Array
    device = (
        x._device if is_left and not (is_right and y._device is not x._device) else device_of(x, y)
    )
    left: Any = x._node.dtype if is_left else NUMBER_TYPES.get(type(x))
    right: Any = y._node.dtype if is_right else NUMBER_TYPES.get(type(y))
    if left is None or right is None:
        return apply(name, as_operand(x, device), as_operand(y, device))
    op = device.operations.get((name, left, right)) or resolve(device, name, left, right)
    if name == "pow" and (simpler := _power(op, x, y)) is not None:
        return simpler
    try:
        a = x._node if is_left else constant(x, op.inputs[0])
        b = y._node if is_right else constant(y, op.inputs[1])
    except OverflowError:
        if op.dtype.kind != "b":
            raise
        return _compare_with_distant(name, x, y)
    return record(device, op, (a, b), a.shape if a.shape == b.shape or not b.shape else None, 2)


def _power(op: Typed, base: Any, exponent: Any) -> Array | None:
    """Refuse what NumPy does, and avoid the slow `pow` for the exponents that are most used."""
    if type(exponent) is Array and not exponent.shape:  # as SciPy passes the order of a moment
        number = known_value(exponent._node)
        exponent = exponent if number is None else number
    if op.dtype.kind == "i" and bool(
        (exponent < 0).any() if type(exponent) is Array else exponent < 0
    ):
        raise ValueError("integers to negative integer powers are not allowed")
    if type(base) is not Array or type(exponent) not in (int, float):
        return None
    if shortcut := {2: "square", 1: "positive", -1: "reciprocal", 0.5: "sqrt"}.get(exponent):
        return apply(shortcut, base.astype(op.dtype, copy=False))
    if op.dtype.kind != "f" or exponent not in SMALL_EXPONENTS:
        return None
    by_products = typed(SMALL_POWER, op.dtype, op.dtype, _INT32)
    return record(base._device, by_products, (base._node, constant(int(exponent), _INT32)))


def _compare_with_distant(name: str, left: Any, right: Any) -> Array:
    """Compare integers with a Python integer beyond their range. They all give the same answer."""
    array = left if type(left) is Array else right
    answer = getattr(np, name)(*[array.dtype.type(0) if x is array else x for x in (left, right)])
    filled: Array = namespace().full(array.shape, bool(answer), device=array.device)
    return filled
