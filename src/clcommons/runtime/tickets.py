"""What a checked launch leaves in its kernel and its arguments, so that the next needs no check."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clcommons.runtime.lane import Lane


class Ticket:
    """Admits an object on one lane, to parameters with these `terms`, until `stamp` is emptied.

    `value` is what the C launch needs of it: a kernel's plan, or an argument for the driver.
    """

    __slots__ = ("lane", "stamp", "terms", "value")

    def __init__(self, lane: "Lane", terms: str | None, stamp: list[bool], value: object) -> None:
        self.lane = lane
        self.terms = terms
        self.stamp = stamp
        self.value = value


NO_TICKETS: list[Ticket] = []
"""The tickets of what has been released. Nothing is ever added."""


def admits(tickets: list[Ticket], lane: "Lane", terms: str | None) -> Any:
    for ticket in tickets:
        if ticket.lane is lane and ticket.terms is terms:
            return ticket.stamp
    return False


def issue(tickets: list[Ticket], new: Ticket) -> None:
    """Add a ticket, under the lock. The list may outlive any number of queues."""
    if new.stamp and tickets is not NO_TICKETS:
        for old in tickets.copy():
            if old.lane.closed or (old.lane is new.lane and old.terms is new.terms):
                tickets.remove(old)
        tickets.append(new)
