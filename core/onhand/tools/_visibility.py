"""Whether a context offers a tool to the model."""

from typing import TYPE_CHECKING, Any

from onhand._kernel.availability import first_missing
from onhand._kernel.errors import Unavailable

if TYPE_CHECKING:
    from onhand._kernel.context import Context
    from onhand.tools._tool import Tool


def why_hidden(tool: "Tool", context: "Context[Any]") -> Unavailable | None:
    """Why the tool is hidden and refused in this context, if it is."""
    if context._visible_tools is None:
        context._visible_tools = set()
    elif tool in context._visible_tools:
        return None
    obstacle = _obstacle(tool, context)
    if obstacle is None:
        context._visible_tools.add(tool)  # nothing that decided it can change
    return obstacle


def _obstacle(tool: "Tool", context: "Context[Any]") -> Unavailable | None:
    if tool._permission and not (context.auth and context.auth.has_permission(*tool._permission)):
        return Unavailable(f"needs the permission {tool.permission!r}")
    for cls, parameter in tool._argument_classes.items():
        # Left as it is, the model would be asked to make up the application's own object.
        is_deps = cls in type(context.deps).__mro__
        if is_deps or cls in context._given or cls in context._host.graph.provided:
            return Unavailable(
                f"its parameter {parameter!r} has the class of "
                f"{'the deps' if is_deps else 'a service'}, but no Inject",
                f"take ctx: Context[{cls.__name__}], and read ctx.deps"
                if is_deps
                else f"annotate it as Inject[{cls.__name__}]",
            )
    return first_missing(tool._requirements, context)
