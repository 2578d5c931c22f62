"""Real `onhand worker` processes, and waiting for what they do."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.cli import as_environment


class WorkerProcesses:
    """Starts workers that share a log. Leaving the block kills those that are left."""

    def __init__(self, settings, folder, *arguments):
        self.log = folder / "workers.log"
        self.running = []
        self._command = [sys.executable, "-m", "onhand", "worker", *arguments]
        self._environment = {**os.environ, **as_environment(settings), "TEST_FOLDER": str(folder)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.running:
            process.kill()
            process.wait()

    def start(self):
        with self.log.open("a") as log:
            process = subprocess.Popen(
                self._command, env=self._environment, cwd=Path(__file__).parents[2], stderr=log
            )
        self.running.append(process)
        return process

    def keep(self, count):
        """Replaces the workers that have died."""
        self.running = [process for process in self.running if process.poll() is None]
        while len(self.running) < count:
            self.start()

    def started(self):
        """How many have come as far as working."""
        return self.log.read_text().count("Working on")
