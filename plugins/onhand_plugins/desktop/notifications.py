"""Notifications through each system's own program, which says so when it can't show one."""

import html
import os
import subprocess
import sys

import anyio

from onhand import ServiceError

APPLESCRIPT = """on run argv
display notification (item 2 of argv) with title (item 1 of argv)
end run"""

POWERSHELL = """$ErrorActionPreference = 'Stop'
Add-Type -AssemblyName System.Windows.Forms, System.Drawing
$icon = New-Object System.Windows.Forms.NotifyIcon
$icon.Icon = [System.Drawing.SystemIcons]::Information
$icon.Visible = $true
$icon.ShowBalloonTip(5000, $env:NOTIFY_TITLE, $env:NOTIFY_BODY + ' ', 'None')
Start-Sleep 1
$icon.Dispose()"""


async def notify(title: str, body: str) -> None:
    argv, env = _command(title, body)
    try:
        done = await anyio.run_process(
            argv, stdin=subprocess.DEVNULL, env={**os.environ, **env}, check=False
        )
    except FileNotFoundError:
        fix = "install libnotify's tools (libnotify-bin)" if argv[0] == "notify-send" else None
        raise ServiceError(f"can't notify: {argv[0]} is not on PATH", fix=fix) from None
    if done.returncode:
        raise ServiceError(f"can't notify: {done.stderr.decode(errors='replace').strip()}")


def _command(title: str, body: str) -> tuple[list[str], dict[str, str]]:
    """The arguments and variables to run. The text is never part of a script."""
    system: str = sys.platform
    if system == "darwin":
        return ["osascript", "-e", APPLESCRIPT, "--", title, body], {}
    if system == "win32":
        text = {"NOTIFY_TITLE": title, "NOTIFY_BODY": body}
        return ["powershell", "-NoProfile", "-NonInteractive", "-Command", POWERSHELL], text
    # In the body, notify-send reads backslash escapes and the server reads markup.
    plain = html.escape(body, quote=False).replace("\\", "\\\\")
    return ["notify-send", "--app-name=onhand", "--", title, plain], {}
