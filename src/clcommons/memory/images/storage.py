"""The state behind an image, and the driver's commands for its verbs."""

import functools
import operator
from typing import Any

import numpy as np

from clcommons.devices.image_format import FLOAT_TYPES, INTEGER_TYPES, ImageFormat
from clcommons.enums import ChannelOrder, ChannelType, MemObjectType
from clcommons.errors import Error, UnsupportedError
from clcommons.execution.commands import Step
from clcommons.execution.context_state import ContextState
from clcommons.memory.allocation import check_size, host_block
from clcommons.memory.flags import ACCESS, READ_WRITE
from clcommons.memory.layout import Layout
from clcommons.memory.steps import mapping
from clcommons.memory.storage import Storage
from clcommons.objects.query import SIZE
from clcommons.objects.resource import each
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, create

type Triple = tuple[int, ...]

# For each kind, the axes in NumPy's order: the field of cl_image_desc, and the device's limit.
_LAYERS = ("array_size", "image_max_array_size")
_ROW = ("width", "image2d_max_width")
_PLANE = (("height", "image2d_max_height"), _ROW)
AXES = {
    MemObjectType.IMAGE1D: (_ROW,),
    MemObjectType.IMAGE1D_BUFFER: (("width", "image_max_buffer_size"),),
    MemObjectType.IMAGE1D_ARRAY: (_LAYERS, _ROW),
    MemObjectType.IMAGE2D: _PLANE,
    MemObjectType.IMAGE2D_ARRAY: (_LAYERS, *_PLANE),
    MemObjectType.IMAGE3D: tuple((n, f"image3d_max_{n}") for n in ("depth", "height", "width")),
}
# A fill colour is exactly the stored pixel only for these.
_COLOUR_ORDERS = (ChannelOrder.R, ChannelOrder.RG, ChannelOrder.RGBA)
_COLOUR_TYPES = {*INTEGER_TYPES, *FLOAT_TYPES, ChannelType.UNORM_INT8, ChannelType.UNORM_INT16}


_ROW_IMAGE, _ZERO = object(), (0, 0, 0)


def _linear_copy(
    image: CData, origin: Triple, region: Triple, buffer: CData, offset: int, to_device: bool
) -> Step:
    if to_device:
        return lib.clEnqueueCopyBufferToImage, (buffer, image, offset, origin, region)
    return lib.clEnqueueCopyImageToBuffer, (image, buffer, origin, region, offset)


@functools.lru_cache(256)
def pixel_layout(shape: tuple[int, ...], format: ImageFormat) -> Layout:
    return Layout(shape if format.channels == 1 else (*shape, format.channels), format.dtype)


@functools.lru_cache(1024)  # working it out takes as long as a small transfer
def _box(shape: tuple[int, ...], whole: Layout, view: Layout) -> tuple[Triple, Triple]:
    lengths = {stride: n for n, stride in zip(view.shape, view.strides, strict=True) if n > 1}
    origin, region, rest = [], [], view.offset - whole.offset
    for full, stride in zip(shape, whole.strides, strict=False):
        index, rest = divmod(rest, stride)
        origin.append(index)
        region.append(lengths.get(stride, 1) if full > 1 else 1)
    return (*origin[::-1], 0, 0)[:3], (*region[::-1], 1, 1)[:3]


class ImageStorage(Storage):
    """An image. Its layout is that of the array that a read gives, with an axis for channels."""

    is_image = True

    def __init__(
        self,
        handle: CData,
        context: ContextState,
        kind: MemObjectType,
        shape: tuple[int, ...],
        format: ImageFormat,
        flags: int,
        over: tuple[Storage, Layout] | None = None,
    ) -> None:
        # An image in a buffer counts bytes as that does, since they share one record of uses.
        pixels = pixel_layout(shape, format)
        layout = Layout(pixels.shape, pixels.dtype, over[1].offset) if over else pixels
        super().__init__(handle, context, layout, flags, over[0] if over else None)
        self.kind, self.shape, self.format = kind, shape, format
        self._rows: dict[CData, ImageStorage] = {}  # by queue

    def export(self) -> None:
        super().export()
        if isinstance(self.parent, Storage):
            self.parent.export()

    @property
    def operand(self) -> Storage:
        # PoCL crashes in the commands for an image in a buffer, and the buffer's do the same work.
        return self.parent if isinstance(self.parent, Storage) else self

    def box(self, layout: Layout) -> tuple[Triple, Triple]:
        """The origin and the region of a view, in OpenCL's order."""
        return _box(self.shape, self.layout, layout)

    def linear_copy_steps(
        self, layout: Layout, buffer: Storage, offset: int, to_device: bool
    ) -> list[Step]:
        """A copy between a view and packed memory in a buffer."""
        origin, region = self.box(layout)
        if (
            self.kind is not MemObjectType.IMAGE1D_ARRAY
            or not self.context.quirks.copies_first_layer_only
        ):
            return [_linear_copy(self.handle, origin, region, buffer.handle, offset, to_device)]
        # NVIDIA's driver reaches only the first layer of these, so each goes through a 1D image.
        (x, y, _), (width, layers, _) = origin, region
        steps: list[Step]
        steps, run = [(lib.clEnqueueBarrierWithWaitList, ())], (width, 1, 1)
        for layer in range(layers):
            place, at = (x, y + layer, 0), offset + layer * layout.nbytes // layers
            places = (
                (_ROW_IMAGE, self.handle, _ZERO, place)
                if to_device
                else (self.handle, _ROW_IMAGE, place, _ZERO)
            )
            pair = [
                (lib.clEnqueueCopyImage, (*places, run)),
                _linear_copy(_ROW_IMAGE, _ZERO, run, buffer.handle, at, to_device),
            ]
            steps += [(self._through_row, step) for step in (pair[::-1] if to_device else pair)]
        return steps

    def _through_row(self, queue: CData, function: Any, arguments: Any, *events: Any) -> int:
        if queue not in self._rows:
            kind = MemObjectType.IMAGE1D
            self._rows[queue] = new_image(
                self.context, kind, self.shape[1:], self.format, READ_WRITE
            )
        row = self._rows[queue].handle
        return int(function(queue, *(row if a is _ROW_IMAGE else a for a in arguments), *events))

    def transfer_steps(
        self, layout: Layout, host: CData, to_device: bool, blocking: bool = False
    ) -> list[Step]:
        function = lib.clEnqueueWriteImage if to_device else lib.clEnqueueReadImage
        return [(function, (self.handle, blocking, *self.box(layout), 0, 0, host))]

    def fill_steps(self, layout: Layout, item: bytes) -> list[Step] | None:
        order, kind = self.format
        if order not in _COLOUR_ORDERS or kind not in _COLOUR_TYPES:
            return None
        pixel = np.frombuffer(item, layout.dtype)
        colour = np.zeros(4, f"{pixel.dtype.kind}4" if kind in INTEGER_TYPES else "f4")
        is_scaled = kind not in INTEGER_TYPES and kind not in FLOAT_TYPES
        colour[: len(pixel)] = pixel / np.iinfo(pixel.dtype).max if is_scaled else pixel
        return [(lib.clEnqueueFillImage, (self.handle, colour.tobytes(), *self.box(layout)))]

    def copy_steps(self, layout: Layout, source: Any, origin: Layout) -> list[Step] | None:
        corner, region = self.box(layout)
        if not source.is_image:
            if not origin.contiguous:
                return None
            return self.linear_copy_steps(layout, source, origin.offset, True)
        start, extent = source.box(origin)
        if source is self or (source.kind, extent) != (self.kind, region):
            return None
        return [(lib.clEnqueueCopyImage, (source.handle, self.handle, start, corner, region))]

    def map_step(self, layout: Layout, flags: int, address: int) -> Step:
        # The pitches are those that the image was made with, which the layout has too.
        pitches = ffi.new("size_t *"), ffi.new("size_t *")
        arguments = (self.handle, False, flags, *self.box(layout), *pitches)
        return mapping(lib.clEnqueueMapImage, arguments, address)

    def sub_buffer(self, layout: Layout, what: str) -> tuple[CData, bytes]:
        if layout.shape != self.layout.shape:
            raise ValueError(f"{what} must be a whole image, not a region of one")
        return self.handle, self.argument

    def destroy(self) -> None:
        each(operator.methodcaller("destroy"), [super(), *self._rows.values()])


def _check_support(
    context: ContextState,
    kind: MemObjectType,
    shape: tuple[int, ...],
    format: ImageFormat,
    flags: int,
) -> None:
    for device in context.devices.values():
        if not device.image_support:
            raise UnsupportedError(f"{device.name} has no images")
        for length, (axis, limit) in zip(shape, AXES[kind], strict=True):
            if length > device.info(limit):
                raise ValueError(
                    f"shape: the {axis} is {length}, and {limit} is {device.info(limit)}"
                )
    if format not in context.image_formats(flags & ACCESS, kind):
        raise UnsupportedError(
            f"the device has no {kind.name.lower()} of {format}; context.image_formats() lists "
            "what it has",
            lib.CL_IMAGE_FORMAT_NOT_SUPPORTED,
        )


def check_pixel_size(image: CData, format: ImageFormat) -> None:
    """Drivers disagree about padding channels, and a transfer would then overrun its array."""
    size = SIZE.ask(lib.clGetImageInfo, image, lib.CL_IMAGE_ELEMENT_SIZE)
    if size != pixel_layout((), format).nbytes:
        raise UnsupportedError(f"the driver stores {format} in {size} bytes, unlike OpenCL")


def new_image(
    context: ContextState,
    kind: MemObjectType,
    shape: tuple[int, ...],
    format: ImageFormat,
    flags: int,
    over: tuple[Storage, Layout] | None = None,
) -> ImageStorage:
    """A new image: in the memory of a buffer if `over` is given."""
    _check_support(context, kind, shape, format, flags)
    nbytes = pixel_layout(shape, format).nbytes
    check_size(context, nbytes)
    # OpenCL has no empty images, so an empty one has a pixel that nothing reaches.
    lengths = [length or 1 for length in shape]
    fields = {f"image_{axis}": n for (axis, _), n in zip(AXES[kind], lengths, strict=True)}
    description = ffi.new("cl_image_desc *", {"image_type": kind, **fields})
    if over is not None:
        description.buffer = over[0].sub_buffer(over[1], "buffer")[0]
        if description.buffer != over[0].root[0] and context.quirks.refuses_images_of_slices:
            raise UnsupportedError("PoCL makes images of whole buffers only, not of slices")
    is_ours = nbytes and over is None and not context.quirks.may_cache_host_memory
    host = host_block(context, nbytes) if is_ours else None
    handle = create(
        lib.clCreateImage,
        context.handle,
        flags & ACCESS | (0 if host is None else lib.CL_MEM_USE_HOST_PTR),
        ffi.new("cl_image_format *", tuple(format)),
        description,
        NULL if host is None else ffi.from_buffer(host),
    )
    storage = ImageStorage(handle, context, kind, shape, format, flags, over)
    if host is not None:
        storage.back_with(host)
    try:
        check_pixel_size(handle, format)
    except Error:
        storage.destroy()
        raise
    return storage
