"""What contexts and calls need of their runtime."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import anyio

from onhand._kernel.configuration import Configuration
from onhand._kernel.events import Listeners
from onhand._kernel.graph import Graph
from onhand._kernel.services import RuntimeServices
from onhand._kernel.settings import CoreSettings
from onhand._kernel.tasks import Tasks
from onhand.toolkit import Loop, ThreadPool

if TYPE_CHECKING:
    from onhand._kernel.context import Context

Observed: TypeAlias = Literal["agent", "background"]
Observer: TypeAlias = Callable[[Observed, "Context[Any]"], AbstractAsyncContextManager[object]]


class Host:
    """The state behind a `Runtime`. A context that has no runtime has one of its own, `alone`."""

    def __init__(self, graph: Graph, tasks: Tasks, loop: Loop | None) -> None:
        self.graph = graph
        self.tasks = tasks
        self.loop = loop
        self.settings = graph.configuration.load(CoreSettings)
        self.services = RuntimeServices(self)
        # Without a runtime nothing closes the pool, so its threads end at once.
        self.threads = ThreadPool("onhand-tool", self.settings.max_threads, idle=30 if loop else 0)
        self.listeners = Listeners()
        self.middleware: Sequence[Any] = ()
        self.observers: list[Observer] = []
        self.contexts: set[Context[Any]] = set()
        self.closed = False
        # The backend's own class, which saves each call the search for the running backend.
        self.new_scope = type(anyio.CancelScope()) if loop else anyio.CancelScope

    @classmethod
    def alone(cls) -> "Host":
        return cls(Graph(Configuration()), Tasks(), None)

    @asynccontextmanager
    async def observed(self, what: Observed, context: "Context[Any]") -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for observer in self.observers:
                await stack.enter_async_context(observer(what, context))
            yield
