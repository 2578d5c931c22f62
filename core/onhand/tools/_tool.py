"""`@tool`, and the `Tool` that it makes."""

import copy
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property, update_wrapper
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Self,
    TypeAlias,
    TypedDict,
    Unpack,
    overload,
)

from pydantic import PydanticUserError, TypeAdapter
from typing_extensions import ParamSpec, TypeVar

from onhand._kernel.annotations import layers, underlying, walk
from onhand._kernel.capability import Capability, is_subclass
from onhand._kernel.errors import DefinitionError, InvalidInput, did_you_mean
from onhand._kernel.identity import split_permission
from onhand._kernel.injection import Dependency, Signature
from onhand.toolkit import Duration, seconds
from onhand.tools._arguments import Arguments
from onhand.tools._call import Middleware, ToolCall
from onhand.tools._dispatch import SentArguments, dispatch, dispatch_sync
from onhand.tools._docstrings import read_docstring
from onhand.tools._result import Image, ToolResult
from onhand.tools._schemas import Schema, json_schema

if TYPE_CHECKING:
    from onhand._kernel.context import Context

P = ParamSpec("P", default=...)
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True, default=Any)

Approval: TypeAlias = bool | Callable[[Mapping[str, Any]], bool | Awaitable[bool]]


class ToolOptions(TypedDict, total=False):
    """What `@tool(...)` takes."""

    name: str | None
    description: str | None
    timeout: Duration | None
    approval: Approval
    permission: str | None
    read_only: bool
    sequential: bool
    middleware: Sequence[Middleware]


_VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what every model API accepts


class Tool(Generic[P, R_co]):
    """A function that a model may call. It can still be called as the plain function."""

    def __init__(self, function: Callable[P, R_co], **options: Unpack[ToolOptions]) -> None:
        if not callable(function):
            raise DefinitionError(f"{function!r} is not a function", fix="write @tool(name=...)")
        known = ToolOptions.__optional_keys__
        for option in options.keys() - known:
            raise DefinitionError(f"@tool has no option {option!r}{did_you_mean(option, known)}")
        # A renamed, wrapped or partly applied tool must not lose its approval or permission.
        inner = next((layer for layer in layers(function) if isinstance(layer, Tool)), None)
        self._options: ToolOptions = inner._options.copy() if inner else {}
        self._options.update(options)
        # What an agent needs, which its tool's signature doesn't show.
        self._also_needs: list[Dependency] = inner._also_needs if inner else []
        if isinstance(function, Tool):
            function = function.function
        update_wrapper(self, function, updated=())
        self.function: Callable[P, R_co] = function
        self.name: str = self._options.get("name") or underlying(function).__name__
        self.approval = self._options.get("approval", False)
        self.permission = permission = self._options.get("permission")
        self.read_only = self._options.get("read_only", False)
        self.sequential = self._options.get("sequential", False)
        self.middleware = tuple(self._options.get("middleware", ()))
        timeout = self._options.get("timeout")
        if not _VALID_NAME.fullmatch(self.name):
            raise DefinitionError(
                f"{self}: a name must be 1 to 64 ASCII letters, digits, '_' or '-'",
                fix="pass name=",
            )
        try:
            self.timeout = None if timeout is None else seconds(timeout, "timeout")
            self._permission = None if permission is None else split_permission(permission)
        except InvalidInput as error:
            raise DefinitionError(f"{self}: {error}") from None
        self._is_async = is_async(function)

    def __repr__(self) -> str:
        return f"tool {self.name!r}"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
    ) -> "Tool[Q, R]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """A method's tool, bound to `instance`. Any other tool kept on a class stays as it is."""
        if instance is None or not self._is_unbound_method:
            return self
        bound = copy.copy(self)
        bound.function = self.function.__get__(instance, owner)
        update_wrapper(bound, bound.function, updated=())
        bound._is_unbound_method = False
        return bound

    @cached_property
    def description(self) -> str:
        """What the model is told that the tool does."""
        given = self._options.get("description")
        return read_docstring(self.function)[0] if given is None else given

    @cached_property
    def parameters(self) -> Schema:
        """The JSON schema of the arguments that the model sends."""
        try:
            schema = json_schema(self._arguments.adapter)
        except PydanticUserError as error:
            raise DefinitionError(f"{self}: {error.message}") from error
        for name, text in read_docstring(self.function)[1].items():
            if name in schema["properties"] and not self._arguments.is_described(name):
                schema["properties"][name]["description"] = text
        return schema

    @cached_property
    def output_schema(self) -> Schema | None:
        """The JSON schema of the result, if the return annotation tells one and has no images."""
        try:
            returns = self._signature.returns
            if returns is Any or any(part in (Image, ToolResult) for part in walk(returns)):
                return None
            return json_schema(TypeAdapter(returns), "serialization") or None
        except (DefinitionError, PydanticUserError):
            return None

    async def execute(
        self,
        arguments: SentArguments = None,
        *,
        context: "Context[Any]",
        call_id: str | None = None,
        approved: bool = False,
    ) -> ToolResult:
        """Runs the tool as `Toolset.call` would."""
        _ = self._signature
        return await dispatch(ToolCall(self, context, call_id), arguments, approved)

    def execute_sync(
        self,
        arguments: SentArguments = None,
        *,
        context: "Context[Any]",
        call_id: str | None = None,
        approved: bool = False,
    ) -> ToolResult:
        """`execute` for sync programs. A sync tool runs on the caller's thread."""
        _ = self._signature
        return dispatch_sync(ToolCall(self, context, call_id), arguments, approved)

    @cached_property
    def _is_unbound_method(self) -> bool:
        if not inspect.isfunction(self.function):
            return False
        return next(iter(inspect.signature(self.function).parameters), None) == "self"

    @cached_property
    def _signature(self) -> Signature:
        """Read late, so that annotations may name what the module defines further down."""
        source = underlying(self.function)
        if self._is_unbound_method:
            raise DefinitionError(f"{self} is a method without its object", fix="use an instance's")
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise DefinitionError(f"{self} is a generator", fix="stream with ToolCall.chunk()")
        signature = Signature(self.function, str(self))
        if not self._is_async:
            refuse_async_capabilities(signature)
        return signature

    @cached_property
    def _requirements(self) -> list[Dependency]:
        return self._signature.dependencies + self._also_needs

    @cached_property
    def _argument_classes(self) -> dict[type, str]:
        return {cls: arg.name for arg in self._signature.arguments for cls in arg.classes}

    @cached_property
    def _arguments(self) -> Arguments:
        return Arguments(self._signature.arguments, str(self))


def is_async(function: Callable[..., Any]) -> bool:
    """Whether it is a coroutine function, or a wrapper or partial of one."""
    return any(map(inspect.iscoroutinefunction, layers(function)))


def refuse_async_capabilities(signature: Signature) -> None:
    """A sync function would call their methods without awaiting them, and nothing would happen."""
    for dependency in signature.dependencies:
        if is_subclass(dependency.key, Capability) and any(
            inspect.iscoroutinefunction(member) or inspect.isasyncgenfunction(member)
            for _, member in inspect.getmembers(dependency.key)
        ):
            raise DefinitionError(
                f"{signature.owner} is sync, but parameter {dependency.name!r} has async methods",
                fix="make it async, or take the Context and use ctx.run_async()",
            )


@overload
def tool(function: Callable[Q, R], /, **options: Unpack[ToolOptions]) -> Tool[Q, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[Q, R]], Tool[Q, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Makes a `Tool` of a function, a method or a partial, sync or async.

    One that is made of another tool keeps that one's options, unless they are given anew.

    Keyword Args:
        name: The name that the model calls it by. The default is the function's.
        description: What the model is told. The default comes from the docstring.
        timeout: How long a call may take. The default is no limit.
        approval: Whether a call needs `approved=True`, or a predicate over its arguments.
        permission: A `"resource:action"` that the caller must hold to see the tool.
        read_only: Tells hosts that the tool changes nothing.
        sequential: Runs it alone among its context's calls.
        middleware: Runs around this tool alone, inside all other middleware.
    """
    if function is None:
        return lambda function: Tool(function, **options)
    return Tool(function, **options)
