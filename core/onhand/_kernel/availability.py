"""The part of availability that depends on the context: its caller, its class and its deps."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, get_origin

from typing_extensions import is_protocol, is_typeddict

from onhand._kernel.annotations import union_members, unwrap
from onhand._kernel.capability import name_of
from onhand._kernel.errors import Unavailable
from onhand._kernel.graph import Graph, needs
from onhand._kernel.injection import Dependency
from onhand._kernel.providers import CALL, Provider

if TYPE_CHECKING:
    from onhand._kernel.context import Context

_WHERE = (None, "open one with runtime.context()", "ask for it as a tool's parameter")


class Availability:
    """Chooses among a plan's candidates for one context, or with `None` for the runtime."""

    def __init__(self, graph: Graph, context: "Context[Any] | None") -> None:
        self._graph = graph
        self._context = context
        self._obstacles: dict[Provider, Unavailable | None] = {}

    def choose(self, key: Any, level: int) -> Provider | Unavailable:
        """The provider of `key` for a user at `level`, or why there is none."""
        plan = self._graph.plan(key)
        absent = plan.absent
        usable: list[Provider] = []
        for candidate in plan.candidates:
            if usable and candidate.priority != usable[0].priority:
                break
            if candidate._recipe.level > level:
                reason = f"it exists only within a {candidate.scope}"
                absent = absent or Unavailable(reason, _WHERE[candidate._recipe.level])
            elif obstacle := self.obstacle(candidate):
                absent = absent or obstacle
            else:
                usable.append(candidate)
        if len(usable) > 1:
            raise self._graph.tie(usable[0], usable[1])
        if usable:
            return usable[0]
        assert absent is not None
        return absent

    def obstacle(self, provider: Provider) -> Unavailable | None:
        """Why a provider that passed at build can't serve this context."""
        context = self._context
        if context is None or provider not in self._graph.per_context:
            return None
        if provider not in self._obstacles:
            recipe = provider._recipe
            obstacle = first_missing(recipe.conditions, context)
            if obstacle is None and recipe.when_takes_context:
                obstacle = self._graph.ask_when(provider, lambda d: read(d, context, None))
            self._obstacles[provider] = obstacle or first_missing(recipe.dependencies, context)
        return self._obstacles[provider]


def first_missing(
    dependencies: Iterable[Dependency], context: "Context[Any]", level: int = CALL
) -> Unavailable | None:
    """Why `context` can't supply one of the required dependencies, if it can't."""
    for dependency in dependencies:
        if dependency.optional:
            continue
        kind = dependency.kind
        if kind == "service":
            if dependency.key not in context._ready and dependency.key not in context._given:
                choice = context._services().availability.choose(dependency.key, level)
                if isinstance(choice, Unavailable):
                    return needs(dependency, choice)
        elif kind == "context":
            if misfit := _misfit(dependency, context):
                return misfit
        elif kind == "auth" and context.auth is None:
            return Unavailable("needs an authenticated caller", "open the context with auth=")
    return None


def read(dependency: Dependency, context: Any, call: object) -> Any:
    """The value of a dependency that is not a service."""
    kind = dependency.kind
    if kind == "context":
        return None if dependency.optional and _misfit(dependency, context) else context
    if kind == "state":
        return context.state
    if kind == "auth":
        return context.auth
    if call is None and not dependency.optional:
        raise Unavailable(f"the parameter {dependency.name!r} exists only within a tool call")
    return call


def _misfit(dependency: Dependency, context: "Context[Any]") -> Unavailable | None:
    if not isinstance(context, dependency.key):
        name = dependency.key.__name__
        return Unavailable(f"needs a {name}", f"open the context with runtime.context({name})")
    if dependency.deps is Any or type(context.deps) is dependency.deps:
        return None
    if _is_instance(context.deps, dependency.deps):
        return None
    return Unavailable(
        f"needs deps of type {name_of(dependency.deps)}, not {type(context.deps).__name__}",
        "open the context with such deps=",
    )


def _is_instance(value: object, annotation: Any) -> bool:
    bare, _, optional = unwrap(annotation)
    if value is None and optional:
        return True
    if len(members := union_members(bare)) > 1:
        return any(_is_instance(value, member) for member in members)
    cls = get_origin(bare) or bare
    if is_typeddict(cls):
        return isinstance(value, dict)
    if cls is Any or not isinstance(cls, type):
        return True
    return value is not None if is_protocol(cls) else isinstance(value, cls)
