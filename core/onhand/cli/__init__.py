"""The `onhand` command."""

import logging
import sys
import warnings

import typer

from onhand import OnhandError
from onhand.cli import kv, status, tools
from onhand.toolkit import summarize

app = typer.Typer(
    help="See and operate the services that onhand gives your tools.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group in (status, tools, kv):
    app.add_typer(group.app)


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info[1] if record.exc_info else None
        cause = f": {summarize(error)}" if error else ""
        return f"{record.levelname.lower()}: {record.getMessage()}{cause}"


def main() -> None:
    """Runs the command. A user's mistake gives one line on stderr and the exit code 1."""
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logger = logging.getLogger("onhand")
    logger.addHandler(handler)
    logger.propagate = False
    warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
    try:
        app()
    except OnhandError as error:
        sys.exit(f"error: {summarize(error)}")
