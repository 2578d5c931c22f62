"""The hooks that a plugin may implement. All are synchronous."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from onhand._kernel.providers import Provider
    from onhand._kernel.runtime import Runtime
    from onhand.tools import Middleware, Tool

hookspec = pluggy.HookspecMarker("onhand")
hookimpl = pluggy.HookimplMarker("onhand")


@hookspec
def onhand_providers() -> "Sequence[Provider] | None":
    """The providers and decorators that the plugin offers."""


@hookspec
def onhand_tools() -> "Sequence[Tool] | None":
    """The tools that the plugin adds to `runtime.tools`."""


@hookspec
def onhand_middleware() -> "Sequence[Middleware] | None":
    """Middleware around every tool call in the runtime."""


@hookspec
def onhand_started(runtime: "Runtime") -> None:
    """Called once the runtime is built, for the plugin to add its listeners."""
