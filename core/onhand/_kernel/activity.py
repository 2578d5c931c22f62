"""Work that runs in a context and is cancelled with it: tool calls, agents, `run_async`."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import anyio

from onhand.toolkit import Loop

if TYPE_CHECKING:
    from onhand._kernel.context import Context

# The tool call that this code runs in. It gives events their `call_id`.
current_call: ContextVar[Any] = ContextVar("onhand_call", default=None)
# The context whose background job this code runs in. Such work outlasts leaving that context.
job_owner: ContextVar["Context[Any] | None"] = ContextVar("onhand_job_owner", default=None)
# Whether this is an async listener, which may use its event's context after that has closed.
in_listener: ContextVar[bool] = ContextVar("onhand_in_listener", default=False)
# The loop that this thread's sync tool came from, which a context without a runtime can't know.
home_loop: ContextVar[Loop | None] = ContextVar("onhand_home_loop", default=None)


class Activity:
    """A cancel scope that its context knows of, from `_begin` to `_end`."""

    _scope: anyio.CancelScope
    _job_owner: "Context[Any] | None"
    _ended: anyio.Event | None = None

    def _begin(self, context: "Context[Any]") -> anyio.CancelScope:
        self._scope = context._host.new_scope()
        self._job_owner = job_owner.get()
        if context._activities is None:
            context._activities = {}
        context._activities[self] = None
        return self._scope

    def _end(self, context: "Context[Any]") -> None:
        assert context._activities is not None
        del context._activities[self]
        if self._ended is not None:
            self._ended.set()

    async def _wait(self, context: "Context[Any]") -> None:
        if context._activities and self in context._activities:
            if self._ended is None:
                self._ended = anyio.Event()
            await self._ended.wait()
