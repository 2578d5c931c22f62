"""Finds plugins, and collects what each one offers. A broken one is left out whole."""

import inspect
import logging
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

import pluggy

from onhand._assembly import hooks
from onhand._assembly.yielding import FIRST_PLUGINS, FIRST_TOOLS, is_built_in
from onhand._errors import DefinitionError, Misconfigured, did_you_mean, summarize
from onhand._kernel.declarations.providers import Provider, spec_of
from onhand.tools import Tool, Toolset
from onhand.tools._definition import Policies
from onhand.tools._policy import Policy, policies
from onhand.tools._toolset import toolset_of_plugins

if TYPE_CHECKING:
    from importlib_metadata import IDistribution

logger = logging.getLogger("onhand")


@dataclass(eq=False)
class Plugin:
    """One plugin and its offers, or the `problem` that keeps it out."""

    name: str
    origin: "IDistribution | None" = None
    namespace: object = None
    disabled: bool = False
    is_built_in: bool = False
    problem: str | None = None
    providers: Sequence[Provider] = ()
    tools: Sequence[Tool] = ()
    policies: Policies = field(default_factory=Policies)
    hooks: pluggy.PluginManager | None = field(default=None, repr=False)
    load: Callable[[], object] | None = field(default=None, repr=False)

    @property
    def distribution(self) -> str | None:
        return None if self.origin is None else _name_and_version(cast(Hashable, self.origin))

    @property
    def active(self) -> bool:
        return not self.disabled and self.problem is None

    @property
    def title(self) -> str:
        return f"plugin {self.name!r}" + (f" of {self.distribution}" if self.distribution else "")

    def rank(self, hook: str) -> int:
        """A sort key: negative if its hook is `tryfirst`, and positive if it is `trylast`."""
        assert self.hooks is not None
        own = getattr(self.hooks.hook, hook).get_hookimpls()
        return sum(int(each.trylast) - int(each.tryfirst) for each in own)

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
) -> list[Plugin]:
    """The installed plugins and the `given` ones, each once, in order of name."""
    plugins = list(_installed(groups, is_wanted))
    for namespace, name in given:
        installed = next((plugin for plugin in plugins if plugin.namespace is namespace), None)
        if installed is None:
            name = name or _default_name(namespace, plugins)
            # It takes the place of an installed one of that name.
            plugins = [p for p in plugins if p.name != name or p.origin is None]
            is_own = inspect.ismodule(namespace) and is_built_in(namespace.__name__)
            plugins.append(Plugin(name, namespace=namespace, is_built_in=is_own))
    taken = {plugin.name for plugin in plugins if not plugin.is_built_in} - FIRST_PLUGINS
    plugins = [plugin for plugin in plugins if not (plugin.is_built_in and plugin.name in taken)]
    plugins.sort(key=lambda plugin: plugin.name)
    _refuse_shared_names(plugins)
    return plugins


def collect_offers(
    plugins: Sequence[Plugin], hookspecs: Collection[Any], settings: Callable[[Any], Any]
) -> None:
    """Calls the hooks in which plugins offer things. `settings(cls)` gives a section.

    A wrong setting is raised as it is, since the plugin that asked for it is not what is broken.
    """
    wrong: list[Misconfigured] = []

    def section(cls: Any) -> Any:
        try:
            return settings(cls)
        except Misconfigured as error:
            wrong.append(error)
            raise

    for plugin in plugins:
        if plugin.active:
            plugin.attempt(partial(_collect, plugin, hookspecs, section))
    if wrong:
        raise wrong[0]


def tools_of(plugins: Sequence[Plugin]) -> Toolset:
    """The plugins' tools. A new built-in one gives way to any other of its name."""
    built_in = [tool for plugin in plugins if plugin.is_built_in for tool in plugin.tools]
    return toolset_of_plugins(
        {plugin.name: plugin.tools for plugin in plugins},
        yielding=[tool for tool in built_in if tool.name not in FIRST_TOOLS],
    )


class _Manager(pluggy.PluginManager):
    """Skips what can't be a hook, since pluggy is slow to examine each of a module's names."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        return super().parse_hookimpl_opts(plugin, name) if _may_be_hook(plugin, name) else None

    def parse_hookspec_opts(self, module_or_class: Any, name: str) -> pluggy.HookspecOpts | None:
        if not _may_be_hook(module_or_class, name):
            return None
        return super().parse_hookspec_opts(module_or_class, name)


def _may_be_hook(namespace: object, name: str) -> bool:
    if name.startswith("__"):
        return False
    if inspect.ismodule(namespace) and name in vars(namespace):
        return inspect.isroutine(vars(namespace)[name])
    return True


def new_manager(hookspecs: Collection[Any]) -> pluggy.PluginManager:
    manager = _Manager("onhand")
    for namespace in (hooks, *hookspecs):
        manager.add_hookspecs(namespace)
    return manager


def _installed(
    groups: Iterable[str], is_wanted: Callable[[str], bool], *, keep_own: bool = False
) -> Iterator[Plugin]:
    if not groups:
        return
    from importlib_metadata import entry_points  # It is slow, and not needed with discover=False.

    seen: set[str] = set()
    for entry in (entry for group in groups for entry in entry_points(group=group)):
        if entry.value in seen:
            continue
        seen.add(entry.value)
        plugin = Plugin(
            entry.name, entry.dist, is_built_in=is_built_in(entry.module), load=entry.load
        )
        plugin.disabled = not ((keep_own and plugin.is_built_in) or is_wanted(entry.name))
        if plugin.active:
            plugin.attempt(partial(_load, plugin, entry.load))
        yield plugin


# Reading the metadata parses the whole README, and all built-in plugins share one distribution.
@lru_cache(maxsize=1)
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


def policies_of(plugins: Sequence[Plugin]) -> Policies:
    """The plugins' arounds and middleware: by name, unless a hook is `tryfirst` or `trylast`."""

    def ordered(hook: str, layers: Callable[[Policies], Sequence[Policy]]) -> tuple[Policy, ...]:
        ranked = sorted(plugins, key=lambda plugin: plugin.rank(hook))
        return tuple(policy for plugin in ranked for policy in layers(plugin.policies))

    return Policies(
        ordered("onhand_around", lambda own: own.arounds),
        ordered("onhand_middleware", lambda own: own.middleware),
    )


def find_commands(
    groups: Iterable[str], is_wanted: Callable[[str], bool]
) -> Iterator[tuple[Plugin, list[object]]]:
    """Each installed plugin that is wanted, with its commands. Nothing else of it is collected."""
    for plugin in sorted(_installed(groups, is_wanted, keep_own=True), key=lambda p: p.name):
        commands: list[object] = []
        if plugin.active:
            plugin.attempt(partial(_collect_commands, plugin, commands))
        if not plugin.disabled:
            yield plugin, commands


def _collect_commands(plugin: Plugin, commands: list[object]) -> None:
    commands += _offered(_register(plugin, ()).hook.onhand_commands, object, "a Typer app")


def find_console_pages(plugins: Sequence[Plugin]) -> Iterator[tuple[Plugin, list[object]]]:
    """A copy of each plugin with its pages, so that a broken page takes out nothing else."""
    for plugin in sorted(plugins, key=lambda plugin: plugin.is_built_in):
        if plugin.active or (plugin.disabled and plugin.is_built_in):
            copy = replace(plugin)
            pages: list[object] = []
            copy.attempt(partial(_collect_console_pages, copy, pages))
            yield copy, pages


def _collect_console_pages(plugin: Plugin, pages: list[object]) -> None:
    if plugin.namespace is None and plugin.load is not None:
        plugin.namespace = plugin.load()
    manager = plugin.hooks or _register(plugin, ())
    pages += _offered(manager.hook.onhand_console_pages, object, "a page")


def _register(plugin: Plugin, hookspecs: Collection[Any]) -> pluggy.PluginManager:
    # Each plugin has a manager of its own, so that any error can be traced to it.
    manager = plugin.hooks = new_manager(hookspecs)
    if inspect.isclass(plugin.namespace):
        plugin.namespace = plugin.namespace()
    manager.register(plugin.namespace, plugin.name)
    return manager


def _collect(plugin: Plugin, hookspecs: Collection[Any], settings: Callable[[Any], Any]) -> None:
    manager = _register(plugin, hookspecs)
    known = [name for name, hook in vars(manager.hook).items() if hook.has_spec()]
    _check_hooks(plugin.namespace, manager, known)
    if not manager.get_hookcallers(plugin.namespace):
        logger.warning("The %s has no @onhand.hookimpl hook, so it offers nothing", plugin.title)
    providers = _offered(manager.hook.onhand_providers, Provider, "made with @provides")
    tools = _offered(manager.hook.onhand_tools, Callable, "a tool")
    arounds = _offered(manager.hook.onhand_around, Callable, "an around", settings=settings)
    layers = _offered(manager.hook.onhand_middleware, Callable, "middleware")
    plugin.policies = Policies(policies(arounds, "around"), policies(layers, "middleware"))
    plugin.policies.dependencies()  # Like the next step, this raises for a wrong signature.
    for provider in providers:
        spec_of(provider)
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


def _offered(hook: pluggy.HookCaller, kind: Any, description: str, **given: Any) -> list[Any]:
    items: list[Any] = []
    for answer in hook(**given):
        if not isinstance(answer, Iterable):
            raise DefinitionError(f"{hook.name} returned {answer!r}", fix="return a list")
        items += answer
    for item in items:
        if not isinstance(item, kind):
            raise DefinitionError(f"{hook.name} returned {item!r}, which is not {description}")
    return items
