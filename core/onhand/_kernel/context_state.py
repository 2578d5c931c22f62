"""The working parts behind `Context`: what it holds open, what runs in it, and how it ends."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

import anyio

from onhand._kernel.activity import Activity, current_call, home_loop, in_listener, job_owner
from onhand._kernel.agent_info import AgentInfo
from onhand._kernel.errors import ContextCancelled, ServiceError, UsageError
from onhand._kernel.events import Event, Listeners, Subscription
from onhand._kernel.host import Host
from onhand._kernel.identity import Auth
from onhand._kernel.lifetime import report_stop_errors
from onhand._kernel.services import NOTHING, ContextServices
from onhand._kernel.session import Session
from onhand.toolkit import Loop
from onhand.toolkit._threads import working_for

if TYPE_CHECKING:
    from onhand._kernel.context import Context

T = TypeVar("T")

logger = logging.getLogger("onhand")


class ContextState:
    """A context is *left* when its block ends, and *closed* when nothing holds it any longer.

    Background jobs and children hold it. Most requests use few of these attributes, so they are
    class-level defaults until needed.
    """

    _host: Host
    _parent: "Context[Any] | None" = None
    _job_owner: "Context[Any] | None" = None

    _deps: Any = None
    _state: dict[str, Any]
    _auth: Auth | None = None
    _tenant: str | None = None
    _thread_id: str | None = None
    _current: AgentInfo | None = None
    _session: Session | None = None

    _given_fields: Collection[str] = ()
    _given: Mapping[Any, Any] = NOTHING
    _ready: Mapping[Any, Any] = NOTHING
    _own_services: ContextServices | None = None
    _shares_services = False

    _visible_tools: set[object] | None = None

    _listeners: Listeners | None = None
    _subscriptions: tuple[Subscription, ...] = ()
    _backlogs: dict[int, deque[Awaitable[object]]] | None = None

    _activities: dict[Activity, None] | None = None
    _sequential_calls = 0
    _children: "set[Context[Any]] | None" = None
    _cancel_reason: str | None = None
    _cancel_event: anyio.Event | None = None
    _failure: BaseException | None = None
    _holds = 1
    _left = False

    @property
    def _context(self) -> "Context[Any]":
        return cast("Context[Any]", self)

    @property
    def _loop(self) -> Loop | None:
        return self._host.loop or home_loop.get()

    def _services(self) -> ContextServices:
        if self._shares_services and self._parent is not None:
            return self._parent._services()
        if self._own_services is None:
            self._own_services = ContextServices(self._context)
        return self._own_services

    def _check_usable(self) -> None:
        if self._host.loop is not None:
            self._host.loop.check()
        if not self._holds and not in_listener.get():
            raise UsageError("this context has closed", fix="use it inside its `with` block")

    def _on_loop(self, function: Callable[[], T]) -> T:
        """Lets sync tools and sync programs call what only the event loop may do."""
        return function() if self._loop is None else self._loop.call(function)

    # Events

    def _is_heard(self) -> bool:
        if self._host.listeners.entries or (self._listeners and self._listeners.entries):
            return True
        return self._parent is not None and self._parent._is_heard()

    def _publish(
        self, type: str, data: Any, call_id: str | None = None, first: Listeners | None = None
    ) -> None:
        context, session = self._context, self._context.session
        call = current_call.get()
        if call_id is None and call is not None and call.context.session is session:
            call_id = call.id
        session._sequence += 1
        event = Event(
            type, data, session.id, call_id, session._sequence, datetime.now(UTC), context
        )
        for listeners in (first, *(c._listeners for c in self._lineage()), self._host.listeners):
            if listeners is not None:
                listeners.notify(event)

    def _lineage(self) -> Iterator["ContextState"]:
        context: ContextState | None = self
        while context is not None:
            yield context
            context = context._parent

    # Running and cancelling

    def _why_refused(self) -> str | None:
        """Why no new work may begin here."""
        if self._left and (not self._holds or job_owner.get() is None):
            return self._cancel_reason or "the context has ended"
        return self._cancel_reason

    async def _run(self, function: Callable[[], Awaitable[T]]) -> T:
        """The result of `function`, unless this context is cancelled or left first."""
        if (reason := self._why_refused()) is not None:
            raise ContextCancelled(reason)
        activity = Activity()
        try:
            with activity._begin(self._context):
                return await function()
        finally:
            activity._end(self._context)
        raise ContextCancelled(self._cancel_reason or "the context has ended")

    def _cancel(self, reason: str) -> None:
        if self._cancel_reason is None:
            self._cancel_reason = reason
            if self._cancel_event is not None:
                self._cancel_event.set()
            for activity in self._activities or ():
                activity._scope.cancel()
            for child in self._children or ():
                child._cancel(reason)

    async def _wait_for_activities(self) -> None:
        for activity in list(self._activities or ()):
            await activity._wait(self._context)
        for child in list(self._children or ()):
            await child._wait_for_activities()

    # Background jobs

    def _start_job(self, work: Callable[[], Awaitable[None]], *, holding: bool = True) -> None:
        holding = holding and self._holds > 0

        async def as_job() -> None:
            job_owner.set(self._context)
            current_call.set(None)
            working_for.set(None)  # no thread waits for this job
            await work()

        async def release() -> None:
            if holding:
                await self._release_unattended()

        self._host.tasks.start_job(as_job, release)
        self._holds += holding

    def _note_job_cancelled(self) -> None:
        """Has the services that the job could use roll back, rather than commit half its work."""
        for context in self._lineage():
            if context._failure is None:
                context._failure = ContextCancelled("background work was cancelled at shutdown")
            if not context._shares_services:
                return

    def _report_background(self, error: BaseException) -> None:
        self._context.logger.error("Background work failed", exc_info=error)
        self._publish("background.error", {"error": type(error).__name__})

    # Ending

    async def _leave(self, error: BaseException | None) -> None:
        if self._left:
            return
        self._left = True
        lifetime = self._own_services and self._own_services.lifetime
        keeps_open = lifetime and (lifetime.kept or lifetime.starting)
        if keeps_open or self._activities or self._children or self._parent is not None:
            errors = await self._host.tasks.finish(partial(self._wind_down, error))
        else:
            self._announce_end(error)
            errors = await self._release()
        if errors:
            report_stop_errors(errors, error)

    async def _wind_down(self, error: BaseException | None) -> list[ServiceError]:
        # What background jobs have begun is theirs, and goes on.
        activities = [a for a in self._activities or () if a._job_owner is not self]
        children = [c for c in self._children or () if not c._left and c._job_owner is not self]
        for activity in activities:
            activity._scope.cancel()
            self._failure = ContextCancelled("the context ended while a call was running")
        for child in children:
            child._cancel("the parent context has ended")
        with anyio.move_on_after(self._host.settings.stop_timeout) as patience:
            for activity in activities:
                await activity._wait(self._context)
            for child in children:
                await child._wait_for_activities()
        if patience.cancelled_caught:
            logger.warning("A call is still running, though its context has ended")
        self._announce_end(error)
        return await self._release()

    def _announce_end(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            self._failure = error
        elif error is not None or self._cancel_reason is not None:
            # Another task's cancellation can't be raised in a provider's.
            self._failure = ContextCancelled(self._cancel_reason or "the context was cancelled")
        if self._parent is None and self._is_heard():
            self._publish("session.completed", {"ok": self._failure is None})
        for subscription in self._subscriptions:
            subscription.close()

    async def _release(self) -> list[ServiceError]:
        self._holds -= 1
        if self._holds:
            return []
        self._ready = NOTHING
        errors = await self._own_services.stop(self._failure) if self._own_services else []
        self._own_services = self._failure = None
        self._host.contexts.discard(self._context)
        if self._parent is not None and self._parent._children is not None:
            self._parent._children.discard(self._context)
            await self._parent._release_unattended()
        return errors

    async def _release_unattended(self) -> None:
        """Releases a hold when nobody is waiting to be told of errors."""
        for error in await self._release():
            self._report_background(error)
