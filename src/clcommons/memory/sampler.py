"""Samplers: how kernels read images."""

from typing import Self

from clcommons.enums import AddressingMode, FilterMode, Named, member
from clcommons.errors import UnsupportedError
from clcommons.memory.storage import handle_bytes
from clcommons.raw import lib
from clcommons.raw.calls import CData, create
from clcommons.runtime.context import Context, chosen_context
from clcommons.runtime.inhabitant import Inhabitant
from clcommons.runtime.query import BOOL, PROPERTIES, UINT, Query, enum_of
from clcommons.runtime.site import Resident, Site


class SamplerState(Resident):
    retain_call = lib.clRetainSampler
    release_call = lib.clReleaseSampler

    def __init__(self, handle: CData, site: Site) -> None:
        super().__init__(handle, site)
        self.argument = handle_bytes(handle)


class Sampler(Inhabitant[SamplerState]):
    """A `sampler_t` argument.

    Args:
        normalized_coords: Coordinates run from 0 to 1, not in pixels.
        addressing_mode: What lies outside the image. Repeating needs normalized coordinates.
        filter_mode: `"nearest"` or `"linear"`.
    """

    _c_type = "cl_sampler"
    _state_type = SamplerState
    _prefix = "CL_SAMPLER_"
    _getter = lib.clGetSamplerInfo

    context = Inhabitant._context_query()
    normalized_coords = Query(BOOL)
    addressing_mode = Query(enum_of(AddressingMode))
    filter_mode = Query(enum_of(FilterMode))
    reference_count = Query(UINT)
    properties = Query(PROPERTIES, (3, 0))

    def __init__(
        self,
        normalized_coords: bool = False,
        addressing_mode: Named[AddressingMode] = "clamp_to_edge",
        filter_mode: Named[FilterMode] = "nearest",
        *,
        context: Context | None = None,
    ) -> None:
        self._begin()
        if normalized_coords not in (True, False):
            raise TypeError(f"normalized_coords must be True or False, not {normalized_coords!r}")
        addressing = member(AddressingMode, addressing_mode, "addressing_mode")
        filtering = member(FilterMode, filter_mode, "filter_mode")
        if "REPEAT" in addressing.name and not normalized_coords:
            raise ValueError(
                f"addressing_mode {addressing.name.lower()} needs normalized_coords=True"
            )
        context = chosen_context(context)
        with context._resource.lock:
            site = context._live()
            if not any(device.image_support for device in site.devices.values()):
                raise UnsupportedError("the device has no images, and so no samplers")
            handle = create(
                lib.clCreateSampler, site.handle, normalized_coords, addressing, filtering
            )
            self._adopt(SamplerState(handle, site))

    def _adopt(self, resource: SamplerState) -> Self:
        self._tickets = []
        return super()._adopt(resource)

    @classmethod
    def _foreign_state(cls, handle: CData, site: Site) -> SamplerState:
        return SamplerState(handle, site)

    def _describe(self) -> str:
        coordinates = "normalized" if self.normalized_coords else "in pixels"
        return (
            f"{coordinates}, {self.addressing_mode.name.lower()}, {self.filter_mode.name.lower()}"
        )
