"""Finds plugins, and collects what each one offers. A broken one is left out whole."""

import inspect
import logging
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

import pluggy

from onhand._kernel import hooks
from onhand._kernel.errors import DefinitionError, did_you_mean, summarize
from onhand._kernel.providers import Provider
from onhand.tools import Middleware, Tool, Toolset

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint, IDistribution

logger = logging.getLogger("onhand")


@dataclass(eq=False)
class Plugin:
    """One plugin and its offers, or the `problem` that keeps it out."""

    name: str
    origin: "IDistribution | None" = None
    namespace: object = None
    disabled: bool = False
    problem: str | None = None
    providers: Sequence[Provider] = ()
    tools: Sequence[Tool] = ()
    middleware: Sequence[Middleware] = ()
    hooks: pluggy.PluginManager | None = field(default=None, repr=False)

    @property
    def distribution(self) -> str | None:
        return None if self.origin is None else _name_and_version(cast(Hashable, self.origin))

    @property
    def active(self) -> bool:
        return not self.disabled and self.problem is None

    @property
    def title(self) -> str:
        return f"plugin {self.name!r}" + (f" of {self.distribution}" if self.distribution else "")

    def attempt(self, step: Callable[[], object]) -> None:
        """Runs some of the plugin's code, and notes the problem if it fails or exits."""
        try:
            step()
        except (Exception, SystemExit) as error:
            self.problem = summarize(error)


def find_plugins(
    groups: Iterable[str],
    given: Iterable[tuple[object, str | None]],
    is_wanted: Callable[[str], bool],
    hookspecs: Collection[Any],
) -> list[Plugin]:
    """The installed plugins and the `given` ones, each once, in order of name."""
    plugins = list(_installed(groups, is_wanted))
    for namespace, name in given:
        installed = next((plugin for plugin in plugins if plugin.namespace is namespace), None)
        if installed is None:
            name = name or _default_name(namespace, plugins)
            # It takes the place of an installed one of that name.
            plugins = [p for p in plugins if p.name != name or p.origin is None]
            plugins.append(Plugin(name, namespace=namespace))
    plugins.sort(key=lambda plugin: plugin.name)
    _refuse_shared_names(plugins)
    for plugin in plugins:
        if plugin.active:
            plugin.attempt(partial(_collect, plugin, hookspecs))
    return plugins


class _Manager(pluggy.PluginManager):
    """Passes over names like `__doc__`, on which pluggy would spend much of a build."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        return None if name.startswith("__") else super().parse_hookimpl_opts(plugin, name)

    def parse_hookspec_opts(self, module_or_class: Any, name: str) -> pluggy.HookspecOpts | None:
        return None if name.startswith("__") else super().parse_hookspec_opts(module_or_class, name)


def new_manager(hookspecs: Collection[Any]) -> pluggy.PluginManager:
    manager = _Manager("onhand")
    for namespace in (hooks, *hookspecs):
        manager.add_hookspecs(namespace)
    return manager


def _installed(groups: Iterable[str], is_wanted: Callable[[str], bool]) -> Iterator[Plugin]:
    if not groups:
        return
    seen: set[str] = set()
    for entry in (entry for group in groups for entry in _entry_points(group)):
        if entry.value in seen:
            continue
        seen.add(entry.value)
        plugin = Plugin(entry.name, entry.dist, disabled=not is_wanted(entry.name))
        if plugin.active:
            plugin.attempt(partial(_load, plugin, entry.load))
        yield plugin


def _entry_points(group: str) -> Iterator["EntryPoint"]:
    """As `entry_points(group=...)`, in half the time: it parses only files that name the group."""
    import importlib_metadata  # slow to import, and not needed with discover=False

    names = set()
    for distribution in importlib_metadata.distributions():
        if group in (distribution.read_text("entry_points.txt") or ""):
            # `name` parses all of the metadata, but is the only one that every finder must give.
            name = getattr(distribution, "_normalized_name", None) or distribution.name
            if name not in names:  # of two versions on the path, Python imports the first
                names.add(name)
                yield from distribution.entry_points.select(group=group)


@lru_cache(maxsize=1)  # reading it parses the whole README, and the built-in plugins share one
def _name_and_version(distribution: "IDistribution") -> str:
    return f"{distribution.name} {distribution.version}"


def _load(plugin: Plugin, load: Callable[[], object]) -> None:
    plugin.namespace = load()


def _default_name(namespace: object, others: list[Plugin]) -> str:
    name = str(getattr(namespace, "__name__", type(namespace).__name__))
    taken = {plugin.name for plugin in others if plugin.origin is None}
    return name if name not in taken else f"{name}-{len(others) + 1}"


def _refuse_shared_names(plugins: list[Plugin]) -> None:
    """Neither of two plugins with one name loads, since its settings could be meant for either."""
    active = [plugin for plugin in plugins if plugin.active]
    for first, second in pairwise(active):
        if first.name == second.name:
            first.problem = f"the {second.title} has the same name"
            second.problem = f"the {first.title} has the same name"


def _collect(plugin: Plugin, hookspecs: Collection[Any]) -> None:
    # A manager of its own, so that whatever goes wrong is known to be this plugin's doing.
    manager = plugin.hooks = new_manager(hookspecs)
    known = [name for name in vars(manager.hook) if not name.startswith("_")]
    if inspect.isclass(plugin.namespace):
        plugin.namespace = plugin.namespace()
    manager.register(plugin.namespace, plugin.name)
    _check_hooks(plugin.namespace, manager, known)
    if not manager.get_hookcallers(plugin.namespace):
        logger.warning("The %s has no @onhand.hookimpl hook, so it offers nothing", plugin.title)
    providers = _offered(manager.hook.onhand_providers, Provider, "made with @provides")
    tools = _offered(manager.hook.onhand_tools, Callable, "a tool")
    plugin.middleware = _offered(manager.hook.onhand_middleware, Callable, "middleware")
    for provider in providers:
        _ = provider._recipe  # raises for a wrong signature
    plugin.providers, plugin.tools = providers, list(Toolset(tools))


def _check_hooks(namespace: object, manager: pluggy.PluginManager, known: list[str]) -> None:
    for name in dir(namespace):
        if not name.startswith("onhand_") or not inspect.isroutine(getattr(namespace, name)):
            continue
        options = manager.parse_hookimpl_opts(namespace, name)
        if options is None:
            if name in known:
                raise DefinitionError(f"the hook {name} is not marked", fix="add @onhand.hookimpl")
        elif (options.get("specname") or name) not in known and not options.get("optionalhook"):
            raise DefinitionError(f"there is no hook {name}{did_you_mean(name, known)}")
        elif inspect.iscoroutinefunction(getattr(namespace, name)):
            raise DefinitionError(f"the hook {name} is async", fix="make it a plain function")


def _offered(hook: pluggy.HookCaller, kind: Any, description: str) -> list[Any]:
    items: list[Any] = []
    for answer in hook():
        if not isinstance(answer, Iterable):
            raise DefinitionError(f"{hook.name} returned {answer!r}", fix="return a list")
        items += answer
    for item in items:
        if not isinstance(item, kind):
            raise DefinitionError(f"{hook.name} returned {item!r}, which is not {description}")
    return items
