"""Images: memory that kernels read through samplers."""

from typing import Any, Self

import numpy as np

from clcommons.checks import expect, to_sizes
from clcommons.conversion import Array, as_array, convert
from clcommons.devices.image_format import FLOAT_TYPES, INTEGER_TYPES, NORMALIZED_TYPES, ImageFormat
from clcommons.enums import ChannelOrder, MemFlags, MemObjectType, Named
from clcommons.execution.context_state import ContextState
from clcommons.execution.wrappers import Context, chosen_context
from clcommons.memory.allocation import wait_for_released_memory
from clcommons.memory.array import DeviceArray
from clcommons.memory.base import layout_of, view_of
from clcommons.memory.buffer import Buffer
from clcommons.memory.flags import CHOOSABLE, flag_bits
from clcommons.memory.images.storage import (
    AXES,
    ImageStorage,
    check_pixel_size,
    new_image,
    pixel_layout,
)
from clcommons.memory.storage import Storage
from clcommons.objects.handle import (
    CachedQuery,
    from_handle,
    lock_of,
    state_of,
)
from clcommons.objects.query import SIZE, UINT, Decoder, Query
from clcommons.raw import lib
from clcommons.raw.calls import CData

_KINDS = {
    (1, False): MemObjectType.IMAGE1D,
    (2, False): MemObjectType.IMAGE2D,
    (3, False): MemObjectType.IMAGE3D,
    (2, True): MemObjectType.IMAGE1D_ARRAY,
    (3, True): MemObjectType.IMAGE2D_ARRAY,
}
_ORDERS = {1: ChannelOrder.R, 2: ChannelOrder.RG, 3: ChannelOrder.RGB, 4: ChannelOrder.RGBA}
_BUFFER: Decoder[CData] = Decoder("cl_mem", lambda handle: handle)
_FORMAT = Decoder(
    "cl_image_format", lambda f: ImageFormat(f.image_channel_order, f.image_channel_data_type)
)


def _kind_of(shape: tuple[int, ...], array: bool) -> MemObjectType:
    if (len(shape), bool(array)) not in _KINDS:
        axes = "2 or 3 axes for an image array" if array else "1 to 3 axes"
        raise ValueError(f"shape must have {axes}, not counting channels; not {shape}")
    return _KINDS[len(shape), bool(array)]


def _format_for(pixels: Array, normalized: bool) -> ImageFormat:
    types = FLOAT_TYPES | (NORMALIZED_TYPES if normalized else INTEGER_TYPES)
    kind = {code: kind for kind, code in types.items()}.get(pixels.dtype.str[1:])
    if kind is None:
        names = ", ".join(np.dtype(code).name for code in types.values())
        raise TypeError(f"such an image holds {names}; not {pixels.dtype}")
    channels = pixels.shape[-1] if pixels.ndim > 2 and pixels.shape[-1] in _ORDERS else 1
    if channels == 3:
        raise ValueError(
            "devices have no images of 3 channels: add a fourth, or for a 3D image pass format="
        )
    return ImageFormat(_ORDERS[channels], kind)


def _extent(axis: str) -> Query[int]:
    """A length of the whole image, or 0 if it has no such axis. Drivers disagree on that."""

    def answer(image: "Image") -> int:
        storage: Any = state_of(image)
        names = [name for name, _ in AXES[storage.kind]]
        return storage.shape[names.index(axis)] if axis in names else 0

    return Query(answer)


class Image(DeviceArray):
    """A 1D, 2D or 3D image, or an array of 1D or 2D ones, with the verbs of a buffer.

    `shape` counts pixels, in NumPy's order: `(height, width)`. Host arrays have a further axis
    for channels, unless there is only one. Slices are regions.

    Args:
        shape: One to three lengths.
        format: An `ImageFormat`.
        flags: What kernels may do: `"read_write"`, `"read_only"` or `"write_only"`.
        array: Take the first axis as layers.
        context: The default is the current one.

    Raises:
        UnsupportedError: The device has no images, or not of this format.

    Examples:
        >>> with cl.Image((2, 3), cl.ImageFormat("rgba", "unorm_int8")) as image:
        ...     image.fill((255, 0, 0, 255))
        ...     image[0, 1:].read()
        array([[255,   0,   0, 255],
               [255,   0,   0, 255]], dtype=uint8)
    """

    __slots__ = ()
    _wraps = tuple(AXES)
    _prefix = "CL_IMAGE_"
    _getter = lib.clGetImageInfo
    _resource: ImageStorage

    format: Query[ImageFormat] = CachedQuery("_resource.format")
    width = _extent("width")
    height = _extent("height")
    depth = _extent("depth")
    array_size = _extent("array_size")
    element_size = Query(SIZE)
    row_pitch = Query(SIZE)
    slice_pitch = Query(SIZE)
    num_mip_levels = Query(UINT)
    num_samples = Query(UINT)
    buffer: Query[Buffer | None] = Query(
        lambda self: (
            self.associated_memobject if self._resource.operand is not self._resource else None
        )
    )

    def __init__(
        self,
        shape: int | tuple[int, ...],
        format: ImageFormat,
        flags: Named[MemFlags] = "read_write",
        *,
        array: bool = False,
        context: Context | None = None,
    ) -> None:
        self._begin()
        lengths, bits, context = to_sizes(shape, "shape"), flag_bits(flags), chosen_context(context)
        kind, format = _kind_of(lengths, array), expect(format, ImageFormat, "format")
        wait_for_released_memory(state_of(context), pixel_layout(lengths, format).nbytes)
        with lock_of(context):
            state = state_of(context)
            self._own(state.with_room(new_image, state, kind, lengths, format, bits))

    @classmethod
    def from_array(
        cls,
        data: object,
        format: ImageFormat | None = None,
        flags: Named[MemFlags] = "read_write",
        *,
        normalized: bool = False,
        array: bool = False,
        context: Context | None = None,
    ) -> Self:
        """An image of host data.

        Args:
            data: The pixels.
            format: Without one, the last of three or more axes is channels if it has 1, 2 or 4.
            flags: As for the constructor.
            normalized: Without a `format`, kernels read integers as floats up to 1.
            array: Take the first axis as layers.
            context: The default is the current one.

        Raises:
            TypeError: No image holds this dtype.
        """
        if format is None:
            data = as_array(data, "data")
            format = _format_for(data, normalized)
            data = data[..., 0] if data.ndim > 2 and data.shape[-1] == 1 else data
        pixels = convert(data, expect(format, ImageFormat, "format").dtype, "data")
        shape = pixels.shape if format.channels == 1 else pixels.shape[:-1]
        if pixel_layout(shape, format).shape != pixels.shape:
            raise ValueError(f"data has shape {pixels.shape}, not {format.channels} channels last")
        return cls(shape, format, flags, array=array, context=context)._upload(pixels)

    @classmethod
    def from_buffer(cls, buffer: Buffer, format: ImageFormat) -> Self:
        """An `image1d_buffer_t` in the memory of `buffer`, which it keeps alive.

        Args:
            buffer: Contiguous, and a whole number of pixels.
            format: How its bytes are pixels.
        """
        pixel = pixel_layout((), expect(format, ImageFormat, "format")).nbytes
        width, spare = divmod(expect(buffer, Buffer, "buffer").nbytes, pixel)
        if spare:
            raise ValueError(f"buffer has {buffer.nbytes} bytes, and a pixel has {pixel}")
        with lock_of(buffer):
            whole, kind = state_of(buffer), MemObjectType.IMAGE1D_BUFFER
            over = (whole, layout_of(buffer))
            return cls._blank()._own(
                new_image(whole.context, kind, (width,), format, whole.flags, over)
            )

    @classmethod
    def _foreign_storage(
        cls, handle: CData, context: ContextState, kind: MemObjectType, flags: int
    ) -> Storage:
        shape = tuple(SIZE.ask(cls._getter, handle, cls._queries[a].number) for a, _ in AXES[kind])
        format = _FORMAT.ask(cls._getter, handle, lib.CL_IMAGE_FORMAT)
        check_pixel_size(handle, format)
        if kind is not MemObjectType.IMAGE1D_BUFFER:
            return ImageStorage(handle, context, kind, shape, format, flags)
        # The lock is ours, so this wrapper's release waits until the image holds the buffer.
        with from_handle(Buffer, _BUFFER.ask(cls._getter, handle, lib.CL_IMAGE_BUFFER)) as buffer:
            over = state_of(buffer), state_of(buffer).layout
            return ImageStorage(handle, context, kind, shape, format, flags, over)

    @property
    def shape(self) -> tuple[int, ...]:
        """The pixels along each axis, in NumPy's order."""
        lengths = self._layout.shape
        return lengths if self._resource.format.channels == 1 else lengths[:-1]

    @property
    def size(self) -> int:
        """The number of pixels."""
        return self._layout.size // self._resource.format.channels

    def __getitem__(self, key: Any) -> Self:
        """A region, by integers and slices without a step."""
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, slice) and part.step not in (None, 1) for part in parts):
            raise ValueError("a region of an image cannot have a step")
        return super().__getitem__(key)

    def view(self) -> Self:
        """The same pixels. It lasts until this image's release."""
        return view_of(self, self._layout)

    def mimic(
        self,
        shape: int | tuple[int, ...] | None = None,
        format: ImageFormat | None = None,
        flags: Named[MemFlags] | None = None,
    ) -> Self:
        """A new image in the same context, like this one but for what is given.

        Args:
            shape: As for the constructor.
            format: As for the constructor.
            flags: As for the constructor.
        """
        storage = self._resource
        lengths = self.shape if shape is None else to_sizes(shape, "shape")
        is_layered = AXES[storage.kind][0][0] == "array_size" and len(lengths) == len(storage.shape)
        with self.context as context:
            return type(self)(
                lengths,
                format or storage.format,
                storage.flags & CHOOSABLE if flags is None else flags,
                array=is_layered,
                context=context,
            )

    def _check_source(self, source: DeviceArray) -> None:
        if isinstance(source, Image) and source.format != self.format:
            raise TypeError(f"source has {source.format}, and it must have {self.format}")
        super()._check_source(source)

    def _item(self, value: object) -> bytes:
        """Integers are stored as they are. Floats fill a normalized format as fractions."""
        format, numbers = self._resource.format, as_array(value, "value").ravel()
        if len(numbers) not in (1, format.channels):
            raise ValueError(f"value must be 1 or {format.channels} numbers, not {len(numbers)}")
        if numbers.dtype.kind == "f" and format.channel_type in NORMALIZED_TYPES:
            numbers = np.rint(np.nan_to_num(numbers).clip(-2, 2) * np.iinfo(format.dtype).max)
            numbers = numbers.astype(int)
        return convert(numbers, format.dtype, "value").tobytes() * (format.channels // len(numbers))

    def _describe(self) -> str:
        return f"{self.shape} {self._resource.kind.name.lower()} {self._resource.format}"
