"""The options of a `Queue`, and whether a device has them."""

from clcommons.devices.device import Device
from clcommons.enums import QueueProperties
from clcommons.errors import UnsupportedError
from clcommons.execution.context_state import ContextState
from clcommons.objects.query import version_of

OPTIONS = {
    "profiling": QueueProperties.PROFILING_ENABLE,
    "out_of_order": QueueProperties.OUT_OF_ORDER_EXEC_MODE_ENABLE,
    "on_device": QueueProperties.ON_DEVICE,
    "on_device_default": QueueProperties.ON_DEVICE_DEFAULT,
}


def check_support(
    context: ContextState, device: Device, wanted: QueueProperties, size: int | None
) -> None:
    """Refuse what the device lacks. PoCL exits the process if asked for an on-device queue."""
    if QueueProperties.ON_DEVICE not in wanted:
        if size is not None:
            raise ValueError("size is for on-device queues; pass on_device=True with it")
        if wanted & ~device.queue_properties:
            raise UnsupportedError(f"{device.name} has no out-of-order queues")
        return
    context.require((2, 0), "an on-device queue")
    if version_of(device) < (2, 0) or not device.max_on_device_queues:
        raise UnsupportedError(f"{device.name} has no on-device queues")
    if size is not None and size > device.queue_on_device_max_size:
        raise ValueError(
            f"size is {size}, and the limit is {device.queue_on_device_max_size} bytes"
        )
