"""Samplers: how kernels read images."""

from clcommons.enums import AddressingMode, FilterMode, Named, member
from clcommons.errors import UnsupportedError
from clcommons.execution.context_state import ContextResource, ContextState
from clcommons.execution.wrappers import Context, ContextObject, chosen_context, context_query
from clcommons.memory.storage import handle_bytes
from clcommons.objects.handle import lock_of, state_of
from clcommons.objects.query import BOOL, PROPERTIES, UINT, Query, enum_of
from clcommons.raw import lib
from clcommons.raw.calls import CData, create


class SamplerState(ContextResource):
    retain_call = lib.clRetainSampler
    release_call = lib.clReleaseSampler

    def __init__(self, handle: CData, context: ContextState) -> None:
        super().__init__(handle, context)
        self.argument = handle_bytes(handle)
        self.checked = {}


class Sampler(ContextObject[SamplerState]):
    """A `sampler_t` argument.

    Args:
        normalized_coords: Coordinates run from 0 to 1, not in pixels.
        addressing_mode: What lies outside the image. Repeating needs normalized coordinates.
        filter_mode: `"nearest"` or `"linear"`.
        context: The default is the current one.

    Examples:
        >>> with cl.Sampler(filter_mode="linear") as sampler:
        ...     sampler
        <Sampler in pixels, clamp_to_edge, linear>
    """

    _c_type = "cl_sampler"
    _state_type = SamplerState
    _prefix = "CL_SAMPLER_"
    _getter = lib.clGetSamplerInfo

    context = context_query()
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
        with lock_of(context):
            state = state_of(context)
            if not any(device.image_support for device in state.devices.values()):
                raise UnsupportedError("the device has no images, and so no samplers")
            handle = create(
                lib.clCreateSampler, state.handle, normalized_coords, addressing, filtering
            )
            self._adopt(SamplerState(handle, state))

    @classmethod
    def _foreign_state(cls, handle: CData, context: ContextState) -> SamplerState:
        return SamplerState(handle, context)

    def _describe(self) -> str:
        coordinates = "normalized" if self.normalized_coords else "in pixels"
        return (
            f"{coordinates}, {self.addressing_mode.name.lower()}, {self.filter_mode.name.lower()}"
        )
