"""The preview's browser, on its own thread: Playwright needs asyncio, and we may be on trio."""

import asyncio
import contextvars
import threading
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

import anyio
from playwright.async_api import Browser, Error

from onhand import ServiceError, UsageError
from onhand.capabilities import DesktopPreviewError
from onhand.toolkit import Loop
from onhand_plugins.desktop.browser import BLOCKED, first_line, open_browser
from onhand_plugins.desktop.settings import DesktopSettings
from onhand_plugins.desktop.visit import BLOCKED_HINT, Visit

T = TypeVar("T")


class Preview:
    """The public methods are for the runtime's loop. The others run on the browser's."""

    def __init__(self, url: str, settings: DesktopSettings) -> None:
        self._url = url
        self._settings = settings
        self._browser: Browser | None = None
        self._visit: Visit | None = None
        self._opened = AsyncExitStack()
        self._turn = asyncio.Lock()
        self._closing = False
        self._closed = asyncio.Event()
        self._deadline: asyncio.Timeout | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="onhand preview", daemon=True)
        self._thread.start()

    async def check(self, reload: bool) -> list[DesktopPreviewError]:
        return await self._on_thread(self._check(reload))

    async def close(self) -> None:
        try:
            await self._on_thread(self._shut_down())
        finally:
            self._loop.call_soon_threadsafe(self._closed.set)
        await anyio.to_thread.run_sync(self._thread.join)

    async def _on_thread(self, work: Coroutine[Any, Any, T]) -> T:
        """If the caller is cancelled the work goes on, so that no browser is left half started."""
        loop, done = Loop(), anyio.Event()
        # Without the caller's contextvars, one of which may say that this is trio.
        future = contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)
        future.add_done_callback(lambda _: loop.call_soon(done.set))
        await done.wait()
        return future.result()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closed.wait())

    async def _check(self, reload: bool) -> list[DesktopPreviewError]:
        async with self._turn:
            if not reload and self._visit is not None:
                return self._visit.report()
            late = [] if self._visit is None else self._visit.unreported()
            self._visit = await self._load()
            errors = self._visit.report()
            return errors + [error for error in late if error not in errors]

    async def _load(self) -> Visit:
        await self._leave()
        browser = await self._running_browser()
        if self._closing:
            raise UsageError("the runtime has shut down")
        try:
            async with asyncio.timeout(self._settings.timeout) as self._deadline:
                self._visit = Visit(await browser.new_context(accept_downloads=False))
                await self._visit.load(self._url, self._settings.settle)
                return self._visit
        except TimeoutError:
            why = "it did not load and answer in time"
            fix = "look for an endless loop, or raise desktop.timeout"
        except Error as error:
            why = first_line(error).removesuffix(f" at {self._url}")
            fix = "start its server, and expose its port if it runs in a sandbox"
            if why == BLOCKED:
                why, fix = f"it redirects to an address that is {BLOCKED_HINT}", "list that origin"
        finally:
            self._deadline = None
        await self._leave()
        raise ServiceError(f"can't load the preview {self._url}: {why}", fix=fix)

    async def _running_browser(self) -> Browser:
        if self._browser is None or not self._browser.is_connected():
            self._browser = None
            await self._opened.aclose()
            self._browser = await self._opened.enter_async_context(open_browser(self._settings))
        return self._browser

    async def _leave(self) -> None:
        visit, self._visit = self._visit, None
        if visit is not None:
            with suppress(Error):  # the browser may have died
                await visit.profile.close()

    async def _shut_down(self) -> None:
        self._closing = True
        if self._deadline is not None and not self._deadline.expired():
            self._deadline.reschedule(0)
        async with self._turn:
            await self._opened.aclose()
