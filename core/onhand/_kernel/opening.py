"""Opens a context, with `async with` or, from another thread, a plain `with`."""

from collections.abc import Mapping
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from onhand._kernel.activity import job_owner
from onhand._kernel.errors import InvalidInput, UsageError
from onhand._kernel.host import Host
from onhand._kernel.identity import Auth
from onhand._kernel.services import NOTHING
from onhand.toolkit import check_name, tenant_column

if TYPE_CHECKING:
    from onhand._kernel.context import Context

C_co = TypeVar("C_co", bound="Context[Any]", covariant=True)


class Opening(Generic[C_co]):
    """A context that is yet to be opened. `fields` is `None` where the class declares none."""

    __slots__ = ("_context", "_fields", "_used")

    def __init__(self, context: C_co, fields: Mapping[str, Any] | None) -> None:
        if fields is not None:
            context._fields()  # raises for a wrong declaration
        self._context = context
        self._fields = fields
        self._used = False

    @staticmethod
    def of_child(
        parent: "Context[Any]",
        cls: type["Context[Any]"],
        *,
        thread_id: str | EllipsisType | None = ...,
        deps: Any = ...,
        state: dict[str, Any] | None = None,
        auth: Auth | EllipsisType | None = ...,
        tenant: str | EllipsisType | None = ...,
        services: Mapping[Any, object] | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> "Opening[Any]":
        given = {**parent._given, **(services or {})}
        child = prepare(cls, parent._host, parent._deps if deps is ... else deps, state, given)
        identify(
            child,
            parent._thread_id if thread_id is ... else thread_id,
            parent._auth if auth is ... else auth,
            parent._tenant if tenant is ... and auth is ... else tenant,
        )
        child._parent = parent
        child._shares_services = (
            child._auth is parent._auth
            and child._tenant == parent._tenant
            and child._thread_id == parent._thread_id
        )
        return Opening(child, fields or {})

    async def __aenter__(self) -> C_co:
        context = self._context
        host, parent = context._host, context._parent
        if host.loop is not None:
            host.loop.check()
        if host.closed or self._used:
            raise UsageError("the runtime has shut down" if host.closed else "a context opens once")
        self._used = True
        context._job_owner = job_owner.get()
        if not context._given:
            ready = host.services
            context._ready = ready.for_any_context if context._tenant else ready.for_shared_space
        if parent is not None:
            _adopt(parent, context)
        host.contexts.add(context)
        if parent is None and host.listeners.entries:
            context._publish("session.started", {})
        if self._fields is not None:
            try:
                await self._fill(self._fields)
            except BaseException as error:
                await context._leave(error)
                raise
        return context

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        await self._context._leave(error)

    def __enter__(self) -> C_co:
        if self._context._loop is None:
            raise UsageError("without a runtime, a child context opens only with `async with`")
        if self._context._host.closed:
            raise UsageError("the runtime has shut down")
        if self._context._loop.is_current():
            raise UsageError("a plain `with` would block the event loop", fix="write `async with`")
        return self._context._loop.run(self.__aenter__)

    def __exit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        context = self._context
        if context._loop is not None and not context._left:
            context._loop.run(partial(context._leave, error))

    if not TYPE_CHECKING:  # or checkers would allow every attribute

        def __getattr__(self, name):
            raise AttributeError("this context is not open yet. Fix: write `async with ... as ctx`")

    async def _fill(self, given: Mapping[str, Any]) -> None:
        context, parent = self._context, self._context._parent
        inherited = {} if parent is None else parent._fields().values(parent)
        for dependency in context._fields().fill(context, given, inherited):
            if dependency.kind == "auth":
                setattr(context, dependency.name, context.auth)
            else:
                service = await context._find(dependency.key, optional=dependency.optional)
                setattr(context, dependency.name, service)


def prepare(
    cls: type[C_co],
    host: Host,
    deps: Any,
    state: dict[str, Any] | None,
    services: Mapping[Any, object] | None,
) -> C_co:
    """A context of `host`. `__init__` is skipped, since that makes one which stands alone."""
    context = object.__new__(cls)
    context._host = host
    context._deps = deps
    context._state = {} if state is None else state
    context._given = dict(services) if services else NOTHING
    return context


def identify(
    context: "Context[Any]",
    thread_id: str | None,
    auth: Auth | None,
    tenant: str | EllipsisType | None,
) -> None:
    """Sets whom the context acts for."""
    if thread_id is not None:
        context._thread_id = check_name(thread_id, "a thread id")
    if auth is not None:
        if not isinstance(auth, Auth):
            raise InvalidInput(f"auth must be an Auth, not {type(auth).__name__}")
        context._auth = auth
        context._tenant = auth.tenant
    if tenant is not ...:
        context._tenant = tenant_column(tenant) or None


def _adopt(parent: "Context[Any]", child: "Context[Any]") -> None:
    if not parent._holds:
        raise UsageError("this context has closed", fix="open another with runtime.context()")
    if parent._children is None:
        parent._children = set()
    parent._children.add(child)
    parent._holds += 1
    child._cancel_reason = parent._why_refused()
