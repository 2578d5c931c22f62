"""One load of the page, in a profile of its own, and the errors that it gives."""

import asyncio
import time
from dataclasses import replace
from typing import Any, Literal

from playwright.async_api import BrowserContext, ConsoleMessage, Request, Response, WebError

from onhand.capabilities import DesktopPreviewError
from onhand_plugins.desktop.browser import BLOCKED

MAX_ERRORS = 100
MAX_CHARACTERS = 2000
LONGEST_WAIT = 10  # times `settle`, for a page that is never quiet
BLOCKED_HINT = "blocked, as its origin is not in desktop.allowed_origins"
TOO_MANY = DesktopPreviewError("console", f"errors past the first {MAX_ERRORS} were left out")


class Visit:
    def __init__(self, profile: BrowserContext) -> None:
        self.profile = profile
        self._errors: dict[DesktopPreviewError, DesktopPreviewError] = {}
        self._syntax_errors: dict[str, tuple[str, int]] = {}
        self._reported: set[DesktopPreviewError] = set()
        self._loading: set[Request] = set()
        self._last_activity = time.monotonic()
        profile.on("weberror", self._on_exception)
        profile.on("console", self._on_console)
        profile.on("request", self._on_request)
        profile.on("response", self._on_response)
        profile.on("requestfinished", self._on_done)
        profile.on("requestfailed", self._on_failure)

    async def load(self, url: str, settle: float) -> None:
        """Opens the page, and waits until it has been quiet for `settle` seconds."""
        page = await self.profile.new_page()
        page.on("crash", lambda _: self._add("exception", "the page crashed", None))
        debugger = await self.profile.new_cdp_session(page)
        debugger.on("Runtime.exceptionThrown", self._on_thrown)
        await debugger.send("Runtime.enable")
        await page.goto(url, timeout=0)
        self._last_activity = time.monotonic()
        give_up = self._last_activity + settle * LONGEST_WAIT
        while (now := time.monotonic()) < give_up:
            if not self._loading and now - self._last_activity >= settle:
                break
            await asyncio.sleep(0.02)
        # Its answer comes after all that the page has logged so far, however busy the machine.
        await page.wait_for_function("true", timeout=0, polling=20)

    def report(self) -> list[DesktopPreviewError]:
        self._reported = set(self._errors)
        return [self._located(error) for error in self._errors.values()]

    def unreported(self) -> list[DesktopPreviewError]:
        late = (error for error in self._errors.values() if error not in self._reported)
        return [replace(self._located(error), late=True) for error in late]

    def _located(self, error: DesktopPreviewError) -> DesktopPreviewError:
        """Playwright takes an exception's place from its stack, and a syntax error has none."""
        if error.url or error.message not in self._syntax_errors:
            return error
        url, line = self._syntax_errors[error.message]
        return replace(error, url=url, line=line)

    def _add(
        self,
        kind: Literal["exception", "console", "request"],
        message: str,
        url: str | None,
        line_from_zero: int | None = None,
    ) -> None:
        line = line_from_zero + 1 if url and line_from_zero is not None else None
        error = DesktopPreviewError(
            kind, _bounded(message), _place(url, kind) if url else None, line
        )
        if error not in self._errors and len(self._errors) >= MAX_ERRORS:
            error = TOO_MANY
        known = self._errors.get(error)
        self._errors[error] = error if known is None else replace(known, count=known.count + 1)

    def _on_exception(self, event: WebError) -> None:
        error, place = event.error, event.location
        message = ": ".join(filter(None, [error.name, error.message]))
        self._add("exception", message, place.get("url"), place.get("line"))

    def _on_thrown(self, event: dict[str, Any]) -> None:
        details = event["exceptionDetails"]
        message = details.get("exception", {}).get("description", "").partition("\n")[0]
        is_wanted = message.startswith("SyntaxError") and details.get("url")
        if is_wanted and len(self._syntax_errors) < MAX_ERRORS:
            place = _place(details["url"], "exception"), details["lineNumber"] + 1
            self._syntax_errors.setdefault(_bounded(message), place)

    def _on_console(self, message: ConsoleMessage) -> None:
        # Chromium logs failed requests itself, but with less to say than we have.
        is_echo = message.text.startswith("Failed to load resource:") and not message.args
        if message.type in ("error", "assert") and not is_echo:
            text = message.text.replace(BLOCKED, BLOCKED_HINT)
            self._add("console", text, message.location["url"], message.location["lineNumber"])

    def _on_request(self, request: Request) -> None:
        if request.resource_type != "eventsource":  # it stays open by design
            self._loading.add(request)
        self._last_activity = time.monotonic()

    def _on_response(self, response: Response) -> None:
        if response.status >= 400 and not response.url.endswith("/favicon.ico"):
            self._add("request", f"{response.request.method} gave {response.status}", response.url)

    def _on_done(self, request: Request) -> None:
        self._loading.discard(request)
        self._last_activity = time.monotonic()

    def _on_failure(self, request: Request) -> None:
        self._on_done(request)
        if request.failure != "net::ERR_ABORTED":  # the page lost interest, or had a bad status
            why = BLOCKED_HINT if request.failure == BLOCKED else request.failure
            self._add("request", f"{request.method} failed: {why}", request.url)


def _place(url: str, kind: str) -> str:
    """A script's address without its query, which dev servers change at every edit."""
    return _bounded(url if kind == "request" else url.partition("?")[0])


def _bounded(text: str) -> str:
    text = text.encode(errors="replace").decode()  # JavaScript allows lone surrogates
    extra = len(text) - MAX_CHARACTERS
    return f"{text[:MAX_CHARACTERS]} [{extra:,} characters left out]" if extra > 0 else text
