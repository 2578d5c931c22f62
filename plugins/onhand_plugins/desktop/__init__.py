"""The `desktop` plugin: the user's graphical session, and a preview of a web page in Chromium."""

import os
import sys
from collections.abc import AsyncIterator
from importlib.util import find_spec

from onhand import Capability, Context, Provider, Unavailable, hookimpl, provides
from onhand.capabilities import Desktop
from onhand_plugins.desktop.settings import DesktopSettings


class GraphicalSession(Capability, name="_desktop_session"):
    """The one desktop of a runtime, before it is known whose request wants it."""

    def __init__(self, desktop: Desktop) -> None:
        self.desktop = desktop


def in_graphical_session() -> None:
    if sys.platform in ("darwin", "win32"):
        if "SSH_CONNECTION" in os.environ:
            raise Unavailable("a session over SSH has no screen")
    elif not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise Unavailable(
            "there is no graphical session: neither DISPLAY nor WAYLAND_DISPLAY is set"
        )
    for package in "mss", "playwright", "pyperclip":
        if find_spec(package) is None:
            raise Unavailable(f"the {package} package is missing", fix='pip install ".[desktop]"')


def for_the_machines_user(ctx: Context, settings: DesktopSettings) -> None:
    if ctx.tenant is not None and not settings.allow_tenants:
        raise Unavailable(
            "the screen and the clipboard are this machine's, and the context has a tenant",
            fix="set desktop.allow_tenants if every caller may use them",
        )


def features(settings: DesktopSettings) -> str:
    preview = f", and a preview of {settings.preview_url}" if settings.preview_url else ""
    return f"notifications, screenshots and the clipboard{preview}"


@provides(GraphicalSession, name="local", priority=-100, when=in_graphical_session)
async def graphical_session(settings: DesktopSettings) -> AsyncIterator[GraphicalSession]:
    """Keeps the preview's browser until the runtime closes."""
    from onhand_plugins.desktop.local import LocalDesktop

    desktop = LocalDesktop(settings)
    try:
        yield GraphicalSession(desktop)
    finally:
        await desktop.close()


@provides(
    Desktop,
    name="local",
    scope="context",
    priority=-100,
    when=for_the_machines_user,
    describe=features,
)
def on_this_machine(session: GraphicalSession) -> Desktop:
    return session.desktop


@hookimpl
def onhand_providers() -> list[Provider]:
    return [graphical_session, on_this_machine]
