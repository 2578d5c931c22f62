"""`ToolCall`: one running call, as its tool and middleware see it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from anyio.lowlevel import checkpoint

from onhand._kernel.activity import Activity
from onhand.toolkit import new_id
from onhand.tools._result import ToolResult

if TYPE_CHECKING:
    from onhand._kernel.context import Context
    from onhand.toolkit._threads import Job
    from onhand.tools._tool import Tool


class ToolCall(Activity):
    """This call. `arguments` are validated, and hold nothing that is injected.

    `given_id` is the id that the model or host gave it, if any.
    """

    __injected__: ClassVar[str] = "call"

    arguments: dict[str, Any]
    _interrupted = False
    _made_id: str | None = None
    _caller: "ToolCall | None" = None
    _passthrough: tuple[type[BaseException], ...] = ()
    _lend_thread: "Callable[[Job[Any]], None] | None" = None

    def __init__(self, tool: "Tool", context: "Context[Any]", given_id: str | None) -> None:
        self.tool = tool
        self.context = context
        self.given_id = given_id

    def __repr__(self) -> str:
        return f"<ToolCall of {self.tool.name!r}>"

    @property
    def id(self) -> str:
        """The given id, or one made for this call."""
        if self._made_id is None:
            self._made_id = self.given_id or new_id("call")
        return self._made_id

    async def progress(
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Emits `tool.progress`."""
        self._emit("tool.progress", done=done, total=total, message=message)
        await checkpoint()  # subscribers get their turn, and a busy loop can be cancelled

    async def chunk(self, text: str) -> None:
        """Emits `tool.chunk`: a piece of output, for whoever is watching."""
        self._emit("tool.chunk", text=text)
        await checkpoint()

    def _emit(self, type: str, **data: object) -> None:
        if self.context._is_heard():
            self.context._publish(type, {"tool": self.tool.name, **data}, self.id)


Middleware: TypeAlias = Callable[
    [ToolCall, Callable[[ToolCall], Awaitable[ToolResult]]], Awaitable[ToolResult]
]
"""`async def middleware(call, next) -> ToolResult`, which goes on with `await next(call)`."""
