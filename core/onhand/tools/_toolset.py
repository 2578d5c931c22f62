"""`Toolset`: the tools that a model is offered, and the way to call them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from onhand._kernel.errors import DefinitionError, InvalidInput, NotFound, did_you_mean
from onhand.tools._call import Middleware, ToolCall
from onhand.tools._dispatch import SentArguments, dispatch, dispatch_sync, needs_approval, refusal
from onhand.tools._result import ToolResult
from onhand.tools._schemas import FORMATS, Format, Schema
from onhand.tools._tool import Tool
from onhand.tools._visibility import why_hidden

if TYPE_CHECKING:
    from onhand._kernel.context import Context


class _Entry(NamedTuple):
    """A tool keeps its toolset's middleware when toolsets are combined."""

    tool: Tool
    middleware: tuple[Middleware, ...] = ()
    passthrough: tuple[type[BaseException], ...] = ()
    plugin: str | None = None


class Toolset:
    """Tools by name. Combine toolsets with `+`; each tool keeps the middleware that it had.

    Args:
        tools: Tools, plain functions, or another toolset.
        middleware: Runs around each of these tools, the first outermost.
        passthrough: Exception types that `call` raises instead of turning them into results.
    """

    def __init__(
        self,
        tools: Iterable[Callable[..., Any]] = (),
        *,
        middleware: Iterable[Middleware] = (),
        passthrough: Iterable[type[BaseException]] = (),
    ) -> None:
        self._entries: dict[str, _Entry] = {}
        self._plugins: set[str] = set(tools._plugins) if isinstance(tools, Toolset) else set()
        outer, raised = tuple(middleware), tuple(passthrough)
        for entry in _entries_of(tools):
            self._add(
                entry._replace(
                    middleware=outer + entry.middleware, passthrough=raised + entry.passthrough
                )
            )

    @classmethod
    def _from_plugins(cls, tools: Mapping[str, Sequence[Tool]]) -> "Toolset":
        entries = (_Entry(tool, plugin=plugin) for plugin in tools for tool in tools[plugin])
        return cls._of(entries, tools)

    @classmethod
    def _of(cls, entries: Iterable[_Entry], plugins: Iterable[str]) -> "Toolset":
        toolset = cls()
        toolset._plugins.update(plugins)
        for entry in entries:
            toolset._add(entry)
        return toolset

    def _add(self, entry: _Entry) -> None:
        _ = entry.tool._signature  # raises for a wrong definition
        if other := self._entries.get(entry.tool.name):
            plugins = " and ".join(repr(e.plugin) for e in (other, entry) if e.plugin)
            raise DefinitionError(
                f"two tools are named {entry.tool.name!r}"
                + (f" (from {plugins})" if plugins else ""),
                fix="disable one plugin" if other.plugin and entry.plugin else "pass one a name=",
            )
        self._entries[entry.tool.name] = entry

    def __add__(self, other: Iterable[Callable[..., Any]]) -> "Toolset":
        added = Toolset(other)
        entries = [*self._entries.values(), *added._entries.values()]
        return Toolset._of(entries, self._plugins | added._plugins)

    def __iter__(self) -> Iterator[Tool]:
        return (entry.tool for entry in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Tool:
        if name not in self._entries:
            raise NotFound(f"there is no tool {name!r}{did_you_mean(name, self._entries)}")
        return self._entries[name].tool

    def __repr__(self) -> str:
        return f"Toolset({list(self._entries)})"

    def select(self, *names: str, plugin: str | None = None) -> "Toolset":
        """The tools with these names, and all those that `plugin` contributed."""
        if plugin is not None and plugin not in self._plugins:
            raise NotFound(f"no plugin {plugin!r} is loaded{did_you_mean(plugin, self._plugins)}")
        chosen = {self[name].name for name in names}
        entries = (
            entry
            for name, entry in self._entries.items()
            if name in chosen or (plugin is not None and entry.plugin == plugin)
        )
        return Toolset._of(entries, self._plugins)

    def available(self, context: "Context[Any]") -> list[Tool]:
        """The tools that this context can run."""
        return [tool for tool in self if why_hidden(tool, context) is None]

    def explain(self, context: "Context[Any]") -> dict[str, str]:
        """Why each of the other tools is hidden, with the fix, by name."""
        return {tool.name: str(why) for tool in self if (why := why_hidden(tool, context))}

    def schemas(self, context: "Context[Any]", format: Format = "openai") -> list[Schema]:
        """The available tools, as the `tools` of a model API's request."""
        if format not in FORMATS:
            raise InvalidInput(f"the format {format!r} is not one of {', '.join(FORMATS)}")
        return [FORMATS[format](tool) for tool in self.available(context)]

    async def needs_approval(
        self, context: "Context[Any]", name: str, arguments: SentArguments = None
    ) -> bool:
        """Whether `call` would stop for approval. It is for hosts that ask before they call."""
        entry = self._entries.get(name)
        if entry is None or not entry.tool.approval:
            return False
        call = ToolCall(entry.tool, context, None)
        return refusal(call, arguments) is None and await needs_approval(call)

    async def call(
        self,
        context: "Context[Any]",
        name: str,
        arguments: SentArguments = None,
        *,
        call_id: str | None = None,
        approved: bool = False,
    ) -> ToolResult:
        """Runs a tool with JSON text or a mapping. Failures come back as results."""
        entry = self._entries.get(name)
        if entry is None:
            return self._unknown(context, name, call_id)
        call = ToolCall(entry.tool, context, call_id)
        call._passthrough = entry.passthrough
        return await dispatch(call, arguments, approved, entry.middleware)

    def call_sync(
        self,
        context: "Context[Any]",
        name: str,
        arguments: SentArguments = None,
        *,
        call_id: str | None = None,
        approved: bool = False,
    ) -> ToolResult:
        """`call` for sync programs. A sync tool runs on the caller's thread."""
        entry = self._entries.get(name)
        if entry is None:
            return context._on_loop(lambda: self._unknown(context, name, call_id))
        call = ToolCall(entry.tool, context, call_id)
        call._passthrough = entry.passthrough
        return dispatch_sync(call, arguments, approved, entry.middleware)

    def _unknown(self, context: "Context[Any]", name: str, call_id: str | None) -> ToolResult:
        name = str(name)[:100]
        offered = [tool.name for tool in self.available(context)]
        message = f"There is no tool {name!r}{did_you_mean(name, offered)}."
        if context._is_heard():
            data = {"tool": name, "kind": "unknown_tool", "message": message}
            context._publish("tool.error", data, call_id)
        return ToolResult.failure("unknown_tool", message)


def _entries_of(tools: Iterable[Callable[..., Any]]) -> Iterable[_Entry]:
    if isinstance(tools, Toolset):
        return tools._entries.values()
    return (_Entry(tool if isinstance(tool, Tool) else Tool(tool)) for tool in tools)
