"""The formats of pixels, and how each lies in a NumPy array."""

import contextlib
from typing import NamedTuple, Self

import numpy as np

from clcommons.conversion import DType
from clcommons.enums import ChannelOrder, ChannelType, MemObjectType, Named, member
from clcommons.raw import lib
from clcommons.raw.calls import CData, listing

_SINGLE = (ChannelOrder.INTENSITY, ChannelOrder.LUMINANCE, ChannelOrder.DEPTH)
_PACKED = {
    ChannelType.UNORM_SHORT_565: "u2",
    ChannelType.UNORM_SHORT_555: "u2",
    ChannelType.UNORM_INT_101010: "u4",
    ChannelType.UNORM_INT_101010_2: "u4",
}
INTEGER_TYPES = {
    ChannelType.SIGNED_INT8: "i1",
    ChannelType.SIGNED_INT16: "i2",
    ChannelType.SIGNED_INT32: "i4",
    ChannelType.UNSIGNED_INT8: "u1",
    ChannelType.UNSIGNED_INT16: "u2",
    ChannelType.UNSIGNED_INT32: "u4",
}
NORMALIZED_TYPES = {
    ChannelType.SNORM_INT8: "i1",
    ChannelType.SNORM_INT16: "i2",
    ChannelType.UNORM_INT8: "u1",
    ChannelType.UNORM_INT16: "u2",
}
FLOAT_TYPES = {ChannelType.HALF_FLOAT: "f2", ChannelType.FLOAT: "f4"}
_DTYPES = _PACKED | INTEGER_TYPES | NORMALIZED_TYPES | FLOAT_TYPES


class _Fields(NamedTuple):
    channel_order: ChannelOrder
    channel_type: ChannelType


class ImageFormat(_Fields):
    """The channels of a pixel, and how each is stored.

    Examples:
        >>> pixel = cl.ImageFormat("rgba", "unorm_int8")
        >>> pixel.channels, pixel.dtype
        (4, dtype('uint8'))
    """

    __slots__ = ()

    def __new__(cls, channel_order: Named[ChannelOrder], channel_type: Named[ChannelType]) -> Self:
        return super().__new__(
            cls,
            member(ChannelOrder, channel_order, "channel_order"),
            member(ChannelType, channel_type, "channel_type"),
        )

    @property
    def dtype(self) -> DType:
        """The type of one stored number."""
        return np.dtype(_DTYPES[self.channel_type])

    @property
    def channels(self) -> int:
        """How many numbers a pixel is stored as, padding included. A packed pixel is one."""
        if self.channel_type in _PACKED or self.channel_order in _SINGLE:
            return 1
        return len(self.channel_order.name.removeprefix("S"))

    def __repr__(self) -> str:
        order, kind = self.channel_order.name.lower(), self.channel_type.name.lower()
        return f"ImageFormat({order!r}, {kind!r})"


def supported_formats(context: CData, flags: int, kind: MemObjectType) -> list[ImageFormat]:
    """The core formats of a context whose devices all have images."""
    formats = []
    for found in listing(lib.clGetSupportedImageFormats, "cl_image_format", context, flags, kind):
        with contextlib.suppress(ValueError):  # an extension's
            formats.append(ImageFormat(found.image_channel_order, found.image_channel_data_type))
    return formats
