"""`Context`: what a tool has on hand during one request."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from functools import partial
from types import EllipsisType
from typing import Any, ClassVar, Generic, NoReturn, Self, overload

import anyio
from anyio.from_thread import BlockingPortalProvider
from typing_extensions import TypeVar

from onhand._kernel.activity import current_call
from onhand._kernel.agent_info import AgentInfo
from onhand._kernel.capability import Key
from onhand._kernel.context_state import ContextState
from onhand._kernel.errors import (
    ContextCancelled,
    InvalidInput,
    OnhandError,
    UsageError,
    is_failure,
)
from onhand._kernel.events import BUFFER_SIZE, Listener, Listeners, Subscription, discard
from onhand._kernel.fields import Fields, fields_of
from onhand._kernel.host import Host
from onhand._kernel.identity import Auth
from onhand._kernel.opening import Opening, identify
from onhand._kernel.session import Session

T = TypeVar("T")
C = TypeVar("C", bound="Context[Any]")
DepsT_co = TypeVar("DepsT_co", covariant=True, default=Any)

# An event loop for the blocking methods of contexts that have no runtime.
spare_loop = BlockingPortalProvider()


class _WithIds(logging.LoggerAdapter[logging.Logger]):
    """Keeps a call's own `extra`, which the base class drops."""

    def process(
        self, msg: Any, kwargs: MutableMapping[str, Any]
    ) -> tuple[Any, MutableMapping[str, Any]]:
        kwargs["extra"] = {**(self.extra or {}), **(kwargs.get("extra") or {})}
        return msg, kwargs


class Context(ContextState, Generic[DepsT_co]):
    """The services, identity, state and events of one request.

    Open one with `runtime.context()`. Made directly, it has only the `services` that it is given
    and no background work, which suits unit tests. Subclasses declare fields as annotations.
    """

    __injected__: ClassVar[str] = "context"

    def __init__(
        self,
        *,
        deps: DepsT_co | None = None,
        state: dict[str, Any] | None = None,
        services: Mapping[Any, object] | None = None,
        thread_id: str | None = None,
        auth: Auth | None = None,
        tenant: str | EllipsisType | None = ...,
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        self._host = Host.alone()
        self._deps, self._given = deps, dict(services or {})
        self._state = {} if state is None else state
        identify(self, thread_id, auth, tenant)
        for dependency in self._fields().fill(self, fields or {}, {}):
            service = auth if dependency.kind == "auth" else self._given.get(dependency.key)
            if service is None and self.has(dependency.key):  # settings, from the environment
                service = self._host.graph.configuration.load(dependency.key)
            setattr(self, dependency.name, service)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {'open' if self._holds else 'closed'}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Context holds live services, so it can't be copied or serialised")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        await self._leave(error)

    @property
    def deps(self) -> DepsT_co:
        """The application's own object."""
        deps: DepsT_co = self._deps
        return deps

    @property
    def state(self) -> dict[str, Any]:
        """A dict shared by this context's tools."""
        return self._state

    @property
    def session(self) -> Session:
        """The request, shared with child contexts."""
        if self._parent is not None:
            return self._parent.session
        return self._session or self._make("_session", Session())

    @property
    def project(self) -> str:
        """The project's name, from the settings."""
        return self._host.settings.project

    @property
    def thread_id(self) -> str | None:
        """The conversation that this request belongs to."""
        return self._thread_id

    @property
    def auth(self) -> Auth | None:
        """The caller, or `None` for an anonymous one."""
        return self._auth

    @property
    def tenant(self) -> str | None:
        """Whose data the stored services see. `None` is the shared space."""
        return self._tenant

    @property
    def current(self) -> AgentInfo | None:
        """The agent that this context was opened for."""
        return self._current

    @property
    def logger(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger whose records carry `session_id`, `thread_id`, `tenant` and `call_id`."""
        call = current_call.get()
        ids = {
            "session_id": self.session.id,
            "thread_id": self._thread_id,
            "tenant": self._tenant,
            "call_id": call and call.id,
        }
        return _WithIds(logging.getLogger("onhand.context"), ids)

    def has(self, key: Key[Any]) -> bool:
        """Whether the service is available. Nothing is started."""
        return key in self._ready or key in self._given or not self._services().why_absent(key)

    async def get(self, key: Key[T]) -> T | None:
        """The service, or `None` if it is absent. One that fails to start raises `ServiceError`."""
        self._check_usable()
        service: T | None = self._ready.get(key)
        return await self._find(key, optional=True) if service is None else service

    async def require(self, key: Key[T]) -> T:
        """The service. If it is absent, `Unavailable` gives the reason and the fix."""
        self._check_usable()
        service: T | None = self._ready.get(key)
        found: T = await self._find(key, optional=False) if service is None else service
        return found

    async def emit(self, type: str, data: Any = None) -> None:
        """Tells the listeners of this context, of its parents and of the runtime."""
        if self._host.loop is not None:
            self._host.loop.check()
        if self._is_heard():
            self._publish(type, {} if data is None else data)

    def on(self, pattern: str, listener: Listener) -> Callable[[], None]:
        """Calls `listener` with the events that match a glob. Gives a function that removes it."""
        if self._host.loop is None and inspect.iscoroutinefunction(listener):
            raise UsageError(
                "async listeners run in the background, which needs a runtime",
                fix="use a plain function, or open the context with runtime.context()",
            )
        return (self._listeners or self._make("_listeners", Listeners())).add(pattern, listener)

    def subscribe(self, pattern: str = "*", *, buffer: int = BUFFER_SIZE) -> Subscription:
        """`async with` it for an iterator of the matching events, which ends with the context."""
        return Subscription(self, pattern, buffer)

    def wait_until(self, work: Callable[[], object] | Awaitable[object]) -> None:
        """Runs `work` in the background. The context's services stay open until it ends."""
        if not (callable(work) or inspect.isawaitable(work)):
            raise InvalidInput(f"wait_until takes a function or an awaitable, not {type(work)}")

        def start() -> None:
            self._check_usable()
            self._start_job(partial(self._in_background, work))

        try:
            self._on_loop(start)
        except OnhandError:
            discard(work)
            raise

    def cancel(self, reason: str = "cancelled") -> None:
        """Cancels running calls and children, and refuses new calls. Any thread may call it."""
        if self._holds:
            self._on_loop(partial(self._cancel, reason))

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` was called, here or on a parent."""
        return self._cancel_reason is not None

    async def wait_cancelled(self) -> str:
        """Waits until the context is cancelled, and gives the reason."""
        while self._cancel_reason is None:
            await (self._cancel_event or self._make("_cancel_event", anyio.Event())).wait()
        return self._cancel_reason

    def run_async(self, function: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> T:
        """The result of an async function, for sync code: `ctx.run_async(kv.get, "ns", "key")`."""
        call = current_call.get()
        if call is not None and call._interrupted:
            raise ContextCancelled("the call that this thread works for has ended")
        work = partial(self._run, partial(function, *args, **kwargs))
        if self._loop is not None:
            self._loop.check_blocking()
            if not self._holds:
                raise UsageError("this context has closed", fix="use it inside its `with` block")
            return self._loop.run(work)
        with spare_loop as portal:
            return portal.call(work)

    @overload
    def child(self, cls: None = None, **changes: Any) -> Opening[Self]: ...
    @overload
    def child(self, cls: type[C], **changes: Any) -> Opening[C]: ...
    def child(self, cls: type["Context[Any]"] | None = None, **changes: Any) -> Opening[Any]:
        """A context for part of this request, with a `state` of its own, to open with `with`.

        It inherits all else, unless `changes`, which are the arguments of `runtime.context()`,
        say otherwise. One for another caller, tenant or thread gets its own services.
        """
        return Opening.of_child(self, cls or type(self), **changes)

    def _fields(self) -> Fields:
        return fields_of(type(self), Context)

    def _make(self, name: str, value: T) -> T:
        """Sets an attribute that is made on first use. Of two threads, the first one's stands."""
        made: T = vars(self).setdefault(name, value)
        return made

    async def _find(self, key: Any, *, optional: bool) -> Any:
        if key in self._given:
            return self._given[key]
        return await self._services().get(key, optional=optional)

    async def _in_background(self, work: Callable[[], object] | Awaitable[object]) -> None:
        try:
            async with self._host.observed("background", self):
                outcome: object = work
                if inspect.iscoroutinefunction(work):
                    outcome = work()
                elif callable(work) and not inspect.isawaitable(work):
                    outcome = await self._host.threads.run(work)
                if inspect.isawaitable(outcome):
                    await outcome
        except BaseException as error:
            if not is_failure(error):
                self._note_job_cancelled()
                raise
            self._report_background(error)
