"""Runs the `onhand` command in a process of its own.

Importing is most of a command's time, so that process is forked from one that has done it.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path

TIMEOUT = 120

_warm = multiprocessing.get_context("forkserver")
_warm.set_forkserver_preload(
    [
        *("onhand.cli", "anyio._backends._asyncio", "importlib_metadata", "pydantic_settings"),
        *(plugin.module for plugin in entry_points(group="onhand")),
        __name__,
    ]
)


def as_environment(settings):
    """Settings as `ONHAND_*` variables."""

    def flatten(prefix, value):
        if isinstance(value, dict):
            for key, item in value.items():
                yield from flatten(f"{prefix}{key.upper()}__", item)
        else:
            text = json.dumps(value) if isinstance(value, list | bool) else str(value)
            yield prefix.removesuffix("__"), text

    return dict(flatten("ONHAND_", settings or {}))


def onhand(*arguments, settings=None, input=None, text=True, **options):
    """The finished process. It fails the test if the user would have seen a traceback.

    With any other of `subprocess.run`'s options, it is started cold.
    """
    arguments, environment = list(map(str, arguments)), {**os.environ, **as_environment(settings)}
    data = input.encode() if isinstance(input, str) else input
    if options:
        command = [sys.executable, "-m", "onhand", *arguments]
        options = {"env": environment, "input": data, "timeout": TIMEOUT, **options}
        done = subprocess.run(command, capture_output=True, **options)
    else:
        done = _run_warm(arguments, environment, data or b"")
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    if text:
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def _run_warm(arguments, environment, data):
    def feed():
        with writer, suppress(BrokenPipeError), os.fdopen(os.dup(writer.fileno()), "wb") as pipe:
            pipe.write(data)

    reader, writer = _warm.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = _warm.Process(target=_main, args=(arguments, environment, reader, outputs))
        with reader:
            process.start()
        threading.Thread(target=feed, daemon=True).start()
        try:
            process.join(TIMEOUT)
            assert process.exitcode is not None, "the command did not end"
        finally:
            process.kill()
        return subprocess.CompletedProcess(
            arguments, process.exitcode, *(output.read_bytes() for output in outputs)
        )


def _main(arguments, environment, stdin, outputs):
    from onhand.cli import main

    os.environ.clear()
    os.environ.update(environment)
    os.dup2(stdin.fileno(), 0)
    for number, output in enumerate(outputs, 1):
        os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT), number)
    sys.stdin, sys.argv = os.fdopen(0, encoding="utf-8"), ["onhand", *arguments]
    main()
