import json
import struct
import subprocess
import sys

import anyio
import pytest

from onhand import ContextBuilder, InvalidInput, Misconfigured, ServiceError, Unavailable
from onhand.capabilities import Desktop
from tests.support.display import SCREEN
from tests.support.options import program

pytestmark = pytest.mark.anyio


def build(**settings):
    return ContextBuilder({"desktop": settings}, only=["desktop"]).build()


async def test_without_a_graphical_session_there_is_no_desktop(monkeypatch):
    for name in "DISPLAY", "WAYLAND_DISPLAY":
        monkeypatch.delenv(name, raising=False)
    async with build(preview_url="http://localhost:3000") as runtime, runtime.context() as ctx:
        with pytest.raises(Unavailable, match="no graphical session"):
            await ctx.require(Desktop)


async def test_without_the_extra_the_fix_is_named(display, monkeypatch):
    monkeypatch.setitem(sys.modules, "mss", None)
    async with build() as runtime, runtime.context() as ctx:
        with pytest.raises(Unavailable, match=r"mss .*\.\[desktop\]"):
            await ctx.require(Desktop)


@pytest.mark.parametrize("allowed", [False, True])
async def test_tenant_gets_the_desktop_only_if_the_settings_say_so(display, allowed):
    async with build(allow_tenants=allowed) as runtime:
        async with runtime.context(tenant="customer") as ctx:
            assert ctx.has(Desktop) is allowed
        async with runtime.context() as ctx:
            assert ctx.has(Desktop)


@pytest.mark.parametrize(
    "settings",
    [
        {"preview_url": "file:///tmp/index.html"},
        {"preview_url": "localhost:3000"},
        {"preview_url": "http://me:hush@localhost"},
        {"allowed_origins": ["https://*.example.com"]},
        {"allowed_origins": ["https://a.example;b.example"]},
        {"allowed_origins": ["https://example.com/only/this"]},
    ],
)
async def test_address_that_is_not_one_web_origin_is_refused(display, settings):
    with pytest.raises(Misconfigured, match=next(iter(settings))) as refusal:
        async with build(**settings):
            pass
    assert "hush" not in str(refusal.value)


async def test_notification_arrives_as_plain_text(open_desktop, notification_server):
    async with open_desktop() as desktop:
        await desktop.notify("--help é", r"<b>a & b</b> C:\new")
        with pytest.raises(InvalidInput, match="title"):
            await desktop.notify("")
    subprocess.run(["dunstctl", "close-all"], check=True)
    [[shown]] = json.loads(subprocess.check_output(["dunstctl", "history"]))["data"]
    assert shown["summary"]["data"] == "--help é"
    assert shown["body"]["data"] == r"&lt;b&gt;a &amp; b&lt;/b&gt; C:\new"


async def test_notification_that_nobody_can_show_is_an_error(open_desktop):
    program("notify-send", install="libnotify-bin")
    async with open_desktop() as desktop:
        with pytest.raises(ServiceError, match="can't notify"):
            await desktop.notify("Saved")


async def test_screenshot_is_a_png_of_the_screen(open_desktop, monkeypatch):
    async with open_desktop() as desktop:
        image = await desktop.screenshot()
        assert (image.media_type, image.data[:4]) == ("image/png", b"\x89PNG")
        assert struct.unpack(">II", image.data[16:24]) == SCREEN
        monkeypatch.setenv("XDG_SESSION_TYPE", "wayland")
        with pytest.raises(ServiceError, match="Wayland"):
            await desktop.screenshot()


async def test_clipboard_holds_text_for_other_programs(open_desktop):
    paste = [program("xclip", install="xclip"), "-selection", "clipboard", "-out"]
    async with open_desktop() as desktop:
        for text in "é 日本\r\n-x", "":
            await desktop.write_clipboard(text)
            with anyio.fail_after(60):
                while await desktop.read_clipboard() != text:  # noqa: ASYNC110
                    await anyio.sleep(0.01)
            assert subprocess.check_output(paste) == text.encode()


async def test_without_a_preview_there_are_no_errors(open_desktop):
    async with open_desktop(browser="never-started") as desktop:
        assert (desktop.preview_url, await desktop.check_for_errors()) == (None, [])
