from collections.abc import Callable
from typing import Any

ffi: Any
lib: Any

def accelerate(
    kernel_class: type,
    docs: tuple[bytes, ...],
    classes: dict[str, type],
    integers: set[Any],
    scope_stack: Callable[[], object],
    outermost_scope: object,
    choose_lane: Callable[[Any, Any], object],
    make_event: Callable[[Any, int], object],
    /,
) -> type: ...
def launch_after(
    kernel: object,
    lane: object,
    queue: int,
    waits: bytes,
    wants_event: bool,
    global_size: object,
    local_size: object,
    offset: object,
    /,
    *arguments: object,
) -> Any: ...
def launch_prepared(
    plan: object,
    queue: int,
    values: tuple[object, ...],
    global_size: tuple[int, ...],
    local_size: tuple[int, ...] | None,
    offset: tuple[int, ...] | None,
    waits: bytes | None,
    wants_event: bool,
    /,
) -> tuple[int, int, int]: ...
