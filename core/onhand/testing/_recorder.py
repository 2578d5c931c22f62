"""Records events for a test to look at."""

from fnmatch import fnmatchcase
from typing import Any

from onhand import Context, Event, Runtime


class EventRecorder:
    """Keeps the events of a context or a runtime, from now until `stop()`."""

    def __init__(self, source: Context[Any] | Runtime, pattern: str = "*") -> None:
        self.events: list[Event] = []
        self.stop = source.on(pattern, self.events.append)

    @property
    def types(self) -> list[str]:
        """The type of each event, in order."""
        return [event.type for event in self.events]

    def matching(self, pattern: str) -> list[Event]:
        """The events whose type matches a glob."""
        return [event for event in self.events if fnmatchcase(event.type, pattern)]

    def data(self, pattern: str) -> list[Any]:
        """The data of the events whose type matches a glob."""
        return [event.data for event in self.matching(pattern)]
