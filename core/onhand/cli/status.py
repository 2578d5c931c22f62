"""`onhand status`: what is assembled, and what is absent and why."""

import typer
from rich.text import Text

from onhand import CapabilityStatus, PluginStatus, Runtime
from onhand.cli._commands import AsJson, command
from onhand.cli._output import console, plain, print_json, print_table

app = typer.Typer()


@command(app)
async def status(runtime: Runtime, as_json: AsJson = False) -> None:
    """Show every plugin and capability: its provider, or why it is absent and the fix."""
    report = runtime.report()
    if as_json:
        return print_json(report.to_dict())
    out = console()
    for label, value in (
        ("Project", report.project),
        ("Data", report.data_dir),
        ("Config", report.config),
    ):
        out.print(plain(f"{label:8}", "bold") + plain(value or "none"))
    out.print()
    print_table(("Capability", "Provider", "Notes"), map(_capability_row, report.capabilities))
    out.print()
    print_table(("Plugin", "From", "State"), map(_plugin_row, report.plugins))


def _capability_row(capability: CapabilityStatus) -> tuple[object, ...]:
    if not capability.available:
        fix = plain(f"\nFix: {capability.fix}", "dim") if capability.fix else Text()
        return capability.name, plain("absent", "yellow"), plain(capability.reason) + fix
    notes = [
        capability.detail,
        "decided per context" if capability.per_context else None,
        f"wrapped by {', '.join(capability.decorators)}" if capability.decorators else None,
    ]
    return capability.name, plain(capability.provider, "green"), "; ".join(filter(None, notes))


def _plugin_row(plugin: PluginStatus) -> tuple[object, ...]:
    color = {"loaded": "green", "disabled": "dim", "failed": "red"}[plugin.state]
    reason = f": {plugin.reason}" if plugin.reason else ""
    return (
        plugin.name,
        plugin.distribution or "the application",
        plain(plugin.state + reason, color),
    )
