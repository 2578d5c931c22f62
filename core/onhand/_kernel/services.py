"""Finds, starts and wraps the services of one runtime, one context or one call."""

from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from onhand._kernel.availability import Availability, read
from onhand._kernel.capability import name_of
from onhand._kernel.errors import ServiceError, Unavailable, UsageError
from onhand._kernel.graph import Plan
from onhand._kernel.injection import Dependency
from onhand._kernel.lifetime import Lifetime, running
from onhand._kernel.providers import CALL, CONTEXT, RUNTIME, Provider

if TYPE_CHECKING:
    from onhand._kernel.context import Context
    from onhand._kernel.host import Host

NOTHING: Mapping[Any, Any] = {}


class Services:
    """The services seen from one scope. Longer-lived ones come from `parent`."""

    level: int
    parent: "Services"
    context: "Context[Any] | None" = None
    call: object = None
    stopped = False

    def __init__(self, host: "Host", availability: Availability, given: Mapping[Any, Any]) -> None:
        self.host = host
        self.availability = availability
        self.given = given
        self.ready: dict[Any, Any] = {}
        self.lifetime: Lifetime | None = None

    def why_absent(self, key: Any) -> Unavailable | None:
        if key in self.given:
            return None
        choice = self.availability.choose(key, self.level)
        return choice if isinstance(choice, Unavailable) else None

    async def get(self, key: Any, *, optional: bool) -> Any:
        if key in self.given:
            return self.given[key]
        if key in self.ready:
            return self.ready[key]
        choice = self.availability.choose(key, self.level)
        if isinstance(choice, Unavailable):
            if optional:
                return None
            raise Unavailable(choice.reason, choice.fix, subject=name_of(key))
        plan = self.host.graph.plan(key)
        return self._remember(plan, await self._assemble(plan, choice))

    async def inject(self, dependencies: Iterable[Dependency]) -> dict[str, Any]:
        """The value for each dependency, by parameter name."""
        return {
            d.name: await self.get(d.key, optional=d.optional)
            if d.kind == "service"
            else read(d, self.context, self.call)
            for d in dependencies
        }

    async def start(self, provider: Provider, inner: object = None) -> Any:
        """What `provider` makes in this scope; for a decorator, around `inner`."""
        if self.lifetime is not None and provider in self.lifetime.started:
            return self.lifetime.started[provider]
        values = await self.inject(provider._recipe.dependencies)
        if provider._recipe.inner:
            values[provider._recipe.inner] = inner
        return await self._run(provider, values)

    async def stop(self, failure: BaseException | None) -> list[ServiceError]:
        self.stopped = True
        errors = await self.lifetime.stop(failure) if self.lifetime else []
        self._forget()
        return errors

    async def _assemble(self, plan: Plan, provider: Provider) -> Any:
        own = provider._recipe.level == self.level
        tenant = self._tenant() if plan.per_tenant else None
        if own or (tenant is not None and self.level == CONTEXT):
            # A tenant's view is wrapped anew, so that nothing a decorator keeps crosses tenants.
            service = await (self if own else self.parent).start(provider)
            if tenant is not None:
                service = service.for_tenant(tenant)
            first_level = RUNTIME
        else:
            service = await self.parent.get(plan.key, optional=False)
            first_level = self.level
        for decorator in plan.decorators:
            applies = first_level <= decorator._recipe.level <= self.level
            if applies and self.availability.obstacle(decorator) is None:
                service = await self.start(decorator, service)
        return service

    async def _run(self, provider: Provider, values: dict[str, Any]) -> Any:
        if self.stopped and provider._recipe.style != "function":  # nobody would stop it
            raise UsageError(f"can't start the {provider}: its {provider.scope} has closed")
        if self.lifetime is None:
            self.lifetime = Lifetime(self.host.tasks, self.host.settings, self._forget)
        return await self.lifetime.start(provider, values)

    def _tenant(self) -> str | None:
        return None if self.context is None else self.context.tenant

    def _remember(self, plan: Plan, service: Any) -> Any:
        return self.ready.setdefault(plan.key, service)

    def _forget(self) -> None:
        self.ready.clear()


class RuntimeServices(Services):
    """Also lists the started services that a context can hand out just as they are."""

    level = RUNTIME

    def __init__(self, host: "Host") -> None:
        super().__init__(host, Availability(host.graph, None), {})
        self.for_any_context: dict[Any, Any] = {}
        self.for_shared_space: dict[Any, Any] = {}

    def _remember(self, plan: Plan, service: Any) -> Any:
        if all(p._recipe.level == RUNTIME for p in [*plan.candidates, *plan.decorators]):
            self.for_shared_space[plan.key] = service
            if not plan.per_tenant:
                self.for_any_context[plan.key] = service
        return super()._remember(plan, service)

    def _forget(self) -> None:
        super()._forget()
        self.for_any_context.clear()
        self.for_shared_space.clear()


class ContextServices(Services):
    """Shared by a context and those of its children that act for the same caller."""

    level = CONTEXT

    def __init__(self, context: "Context[Any]") -> None:
        host = context._host
        super().__init__(host, Availability(host.graph, context), context._given)
        self.parent = host.services
        self.stopped = not context._holds
        self.context = context


class CallServices(Services):
    """Services that start in the call's own task, and stop when `stack` closes."""

    level = CALL

    def __init__(self, context: "Context[Any]", call: object, stack: AsyncExitStack) -> None:
        self.parent = context._services()
        super().__init__(context._host, self.parent.availability, context._given)
        self.context = context
        self.call = call
        self._stack = stack

    async def _run(self, provider: Provider, values: dict[str, Any]) -> Any:
        return await self._stack.enter_async_context(running(provider, values, self.host.settings))
