"""The state behind an image, and the driver's commands for its verbs."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from clcommons.enums import ChannelOrder, ChannelType, MemObjectType
from clcommons.errors import Error, UnsupportedError
from clcommons.memory import commands
from clcommons.memory.allocation import check_size, host_block
from clcommons.memory.flags import ACCESS, READ_WRITE
from clcommons.memory.layout import Layout
from clcommons.memory.storage import Storage
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, create
from clcommons.runtime.context import supported_formats
from clcommons.runtime.image_format import FLOAT_TYPES, INTEGER_TYPES, ImageFormat
from clcommons.runtime.lane import BARRIER, Lane, Step
from clcommons.runtime.platform import POCL
from clcommons.runtime.query import SIZE
from clcommons.runtime.resource import each
from clcommons.runtime.site import Site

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
    image: CData, origin: Triple, region: Triple, buffer: CData, offset: int, upward: bool
) -> Step:
    if upward:
        return lib.clEnqueueCopyBufferToImage, (buffer, image, offset, origin, region)
    return lib.clEnqueueCopyImageToBuffer, (image, buffer, origin, region, offset)


def pixel_layout(shape: tuple[int, ...], format: ImageFormat) -> Layout:
    return Layout(shape if format.channels == 1 else (*shape, format.channels), format.dtype)


class ImageStorage(Storage):
    """An image. Its layout is that of the array that a read gives, with an axis for channels."""

    is_image = True

    def __init__(
        self,
        handle: CData,
        site: Site,
        kind: MemObjectType,
        shape: tuple[int, ...],
        format: ImageFormat,
        flags: int,
        over: tuple[Storage, Layout] | None = None,
    ) -> None:
        super().__init__(handle, site, pixel_layout(shape, format), flags, over and over[0])
        self.kind, self.shape, self.format = kind, shape, format
        self._over = over
        self._shift = over[1].offset if over else 0
        self._rows: dict[CData, ImageStorage] = {}  # by queue
        if over is not None:  # it is that buffer's memory, so they share one account of its uses
            self.usage, self.maps, self.frozen = over[0].usage, over[0].maps, over[0].frozen
            self.mirror, self.guests = over[0].mirror, over[0].guests

    def claim(self, lane: Lane, start: int, stop: int, writes: bool, plain: bool) -> Sequence[Lane]:
        return super().claim(lane, start + self._shift, stop + self._shift, writes, plain)

    def mirrored(self, steps: Any, start: int, stop: int, writes: bool) -> Any:
        return super().mirrored(steps, start + self._shift, stop + self._shift, writes)

    def as_operand(self, layout: Layout) -> tuple[Storage, Layout]:
        if self._over is None:
            return self, layout
        # PoCL crashes in the image commands for these, and the buffer's do the same work.
        return self._over[0], Layout(layout.shape, layout.dtype, layout.offset + self._shift)

    def box(self, layout: Layout) -> tuple[Triple, Triple]:
        """The origin and the region of a view, in OpenCL's order."""
        lengths = {
            stride: n for n, stride in zip(layout.shape, layout.strides, strict=True) if n > 1
        }
        origin, region, rest = [], [], layout.offset
        for full, stride in zip(self.shape, self.layout.strides, strict=False):
            index, rest = divmod(rest, stride)
            origin.append(index)
            region.append(lengths.get(stride, 1) if full > 1 else 1)
        return (*origin[::-1], 0, 0)[:3], (*region[::-1], 1, 1)[:3]

    def linear_copy_steps(
        self, layout: Layout, buffer: Storage, offset: int, upward: bool
    ) -> list[Step]:
        """A copy between a view and packed memory in a buffer."""
        origin, region = self.box(layout)
        if self.kind is not MemObjectType.IMAGE1D_ARRAY or not self.site.discrete:
            return [_linear_copy(self.handle, origin, region, buffer.handle, offset, upward)]
        # NVIDIA's driver reaches only the first layer of these, so each goes through a 1D image.
        (x, y, _), (width, layers, _) = origin, region
        steps, run = list(BARRIER), (width, 1, 1)
        for layer in range(layers):
            place, at = (x, y + layer, 0), offset + layer * layout.nbytes // layers
            places = (
                (_ROW_IMAGE, self.handle, _ZERO, place)
                if upward
                else (self.handle, _ROW_IMAGE, place, _ZERO)
            )
            pair = [
                (lib.clEnqueueCopyImage, (*places, run)),
                _linear_copy(_ROW_IMAGE, _ZERO, run, buffer.handle, at, upward),
            ]
            steps += [(self._through_row, step) for step in (pair[::-1] if upward else pair)]
        return steps

    def _through_row(self, queue: CData, function: Any, arguments: Any, *events: Any) -> int:
        if queue not in self._rows:
            kind = MemObjectType.IMAGE1D
            self._rows[queue] = new_image(self.site, kind, self.shape[1:], self.format, READ_WRITE)
        row = self._rows[queue].handle
        return int(function(queue, *(row if a is _ROW_IMAGE else a for a in arguments), *events))

    def transfer_steps(
        self, layout: Layout, host: CData, upward: bool, blocking: bool = False
    ) -> list[Step]:
        function = lib.clEnqueueWriteImage if upward else lib.clEnqueueReadImage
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
        return commands.mapping(lib.clEnqueueMapImage, arguments, address)

    def window(self, layout: Layout, what: str) -> tuple[CData, bytes]:
        if layout.shape != self.layout.shape:
            raise ValueError(f"{what} must be a whole image, not a region of one")
        return self.handle, self.argument

    def destroy(self) -> None:
        if self._over is not None:
            self.mirror, self.guests = None, []  # the buffer's to end
        each(operator.methodcaller("destroy"), [super(), *self._rows.values()])


def _check_support(
    site: Site, kind: MemObjectType, shape: tuple[int, ...], format: ImageFormat, flags: int
) -> None:
    for device in site.devices.values():
        if not device.image_support:
            raise UnsupportedError(f"{device.name} has no images")
        for length, (axis, limit) in zip(shape, AXES[kind], strict=True):
            if length > device.info(limit):
                raise ValueError(
                    f"shape: the {axis} is {length}, and {limit} is {device.info(limit)}"
                )
    if format not in supported_formats(site, flags & ACCESS, kind):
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
    site: Site,
    kind: MemObjectType,
    shape: tuple[int, ...],
    format: ImageFormat,
    flags: int,
    over: tuple[Storage, Layout] | None = None,
) -> ImageStorage:
    """A new image: in the memory of a buffer if `over` is given."""
    _check_support(site, kind, shape, format, flags)
    nbytes = pixel_layout(shape, format).nbytes
    check_size(site, nbytes)
    # OpenCL has no empty images, so an empty one has a pixel that nothing reaches.
    lengths = [length or 1 for length in shape]
    fields = {f"image_{axis}": n for (axis, _), n in zip(AXES[kind], lengths, strict=True)}
    description = ffi.new("cl_image_desc *", {"image_type": kind, **fields})
    if over is not None:
        description.buffer = over[0].window(over[1], "buffer")[0]
        if description.buffer != over[0].root[0] and site.platform.name == POCL:
            raise UnsupportedError("PoCL makes images of whole buffers only, not of slices")
    host = host_block(site, nbytes) if site.coherent and nbytes and over is None else None
    handle = create(
        lib.clCreateImage,
        site.handle,
        flags & ACCESS | (0 if host is None else lib.CL_MEM_USE_HOST_PTR),
        ffi.new("cl_image_format *", tuple(format)),
        description,
        NULL if host is None else ffi.from_buffer(host),
    )
    storage = ImageStorage(handle, site, kind, shape, format, flags, over)
    if host is not None:
        storage.back_with(host)
    try:
        check_pixel_size(handle, format)
    except Error:
        storage.destroy()
        raise
    return storage
