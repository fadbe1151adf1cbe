from typing import Any

ffi: Any
lib: Any

def launch(
    plan: object,
    lane: object,
    global_size: object,
    arguments: tuple[object, ...],
    local_size: object,
    offset: object,
    waits: bytes | None,
    want_event: bool,
    /,
) -> int | None: ...
def launch_prepared(
    plan: object,
    queue: int,
    global_size: tuple[int, ...],
    values: tuple[object, ...],
    local_size: tuple[int, ...] | None,
    offset: tuple[int, ...] | None,
    waits: bytes | None,
    want_event: bool,
    /,
) -> tuple[int, int, int]: ...
