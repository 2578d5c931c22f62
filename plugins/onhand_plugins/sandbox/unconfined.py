"""Commands as ordinary child processes, in a process group that ends with them."""

import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from onhand.capabilities import SandboxCommand
from onhand_plugins.sandbox.launcher import Launcher, ReadOnlyPaths
from onhand_plugins.sandbox.process import Process

# Leaves a watcher in the group, which kills it when the pipe closes, as it does when we die.
WATCHED = '(trap "" TERM; { read _ <"$0"; kill -KILL 0; } >/dev/null 2>&1 &); exec "$@"'
INHERITED = ("HOME", "LOGNAME", "PATH", "TMPDIR", "USER")


class Unconfined(Launcher):
    confined = False

    @asynccontextmanager
    async def launch(
        self, command: SandboxCommand, read_only: ReadOnlyPaths | None, *, is_job: bool
    ) -> AsyncIterator[Process]:
        cwd = self.working_folder(command.cwd, self.folder)
        own = {name: os.environ[name] for name in INHERITED if name in os.environ}
        theirs, ours = os.pipe()
        try:
            argv = ["/bin/sh", "-c", WATCHED, str(Path("/dev/fd", str(theirs)))]
            env = self.environment(command, **own)
            process = Group([*argv, *self.shell(command)], command, env, [theirs], cwd)
            try:
                yield process
            finally:
                await process.close()
        finally:
            os.close(theirs)
            os.close(ours)


class Group(Process):
    _killed = False

    async def wait(self) -> None:
        alone = anyio.CapacityLimiter(1)  # jobs must not use up the threads that others share
        await anyio.to_thread.run_sync(self._popen.wait, abandon_on_cancel=True, limiter=alone)

    async def terminate(self) -> None:
        if not self._killed:
            self._signal_group(signal.SIGTERM)

    def kill(self) -> None:
        # Until this kill the watcher keeps the group's id from being used again.
        if not self._killed:
            self._killed = True
            self._signal_group(signal.SIGKILL)
