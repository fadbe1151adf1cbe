"""The times of one command."""

from clcommons.execution.event_state import EventState, as_event
from clcommons.objects.query import ULONG, Query, Snapshot, corrected
from clcommons.raw import lib


class EventProfile(Snapshot):
    """When a command passed each stage, in nanoseconds of the device's clock."""

    _prefix = "CL_PROFILING_COMMAND_"
    _getter = lib.clGetEventProfilingInfo

    queued = Query(ULONG)
    submit = Query(ULONG)
    start = Query(ULONG)
    end = Query(ULONG)
    complete = Query(ULONG, (2, 0))

    @property
    def duration(self) -> int:
        """Nanoseconds from `start` to `end`."""
        return self.end - self.start


def profile_of(event: EventState) -> EventProfile:
    """The times of a verb that has ended, from its first step to its last."""
    profile = EventProfile(event.context.version, event.handle)
    if not event.first:
        return profile
    early = EventProfile(event.context.version, as_event(event.first)).info()
    return corrected(
        profile, {key: early[key] for key in early.keys() & {"queued", "submit", "start"}}
    )
