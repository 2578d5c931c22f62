"""`HealthCheck`: how a service that owns a store takes part in `onhand status --check`."""

from abc import ABC, abstractmethod

__all__ = ["HealthCheck"]


class HealthCheck(ABC):
    """A second base class for a service that can say how its store is."""

    @property
    @abstractmethod
    def is_shared(self) -> bool:
        """Whether other machines can see the same data."""

    @abstractmethod
    async def check_health(self) -> None:
        """Makes one cheap round trip to the store, and raises if that fails."""
