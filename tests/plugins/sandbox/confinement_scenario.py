"""Tries a canary, a secret and a listener from a sandbox, and prints what each attempt gave.

Usage: confinement_scenario.py FOLDER PORT [UID]. With a UID it runs as that user.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import anyio

from onhand import ContextBuilder
from onhand.capabilities import Sandbox, Sandboxes


async def attempts(folder, port, provider):
    settings = {
        "data_dir": folder / "data",
        "workspace": {"root": folder / "workspace"},
        "providers": {"sandbox": provider},
    }
    scripts = {
        "write inside": "echo own > own && cat own",
        "read canary": f"cat {folder}/canary || cat ../canary || cat link",
        "write canary": f"echo x >> {folder}/target || echo x >> ../target || touch ../new",
        "see secret": "env | grep parents-secret || grep -a parents-secret /proc/[12]/environ"
        f" /proc/{os.getpid()}/environ -l | grep .",
        "reach listener": f"echo > /dev/tcp/127.0.0.1/{port}",
    }
    async with (
        ContextBuilder(settings, only=["workspace", "sandbox"]).build() as runtime,
        runtime.context() as ctx,
    ):
        sandbox = await ctx.require(Sandbox)
        report = {}
        for name, script in scripts.items():
            alone = await sandbox.run(script)
            as_job = await (await sandbox.start(script)).wait()
            report[name] = [alone.ok, as_job.exit_code == 0]
        async with await (await ctx.require(Sandboxes)).create() as box:
            await box.run("mkdir shut && echo hidden > shut/file && chmod 0 shut/file shut")
            snapshot = await box.snapshot()
        sandboxes = await ctx.require(Sandboxes)
        restored = await sandboxes.run(
            "chmod -R u+rwx shut; cat shut/file", snapshot_id=snapshot.id
        )
        await sandboxes.delete_snapshot(snapshot.id)
        assert restored.stdout == "hidden\n", restored
    return report


if __name__ == "__main__":
    folder, port = Path(sys.argv[1]), int(sys.argv[2])
    if len(sys.argv) > 3:
        # A rehearsal imports all that is needed: the other user may be unable to read Python.
        with tempfile.TemporaryDirectory() as rehearsal:
            Path(rehearsal, "workspace").mkdir()
            anyio.run(attempts, Path(rehearsal), port, "bubblewrap")
        os.setgroups([])
        os.setgid(int(sys.argv[3]))
        os.setuid(int(sys.argv[3]))
    confined = anyio.run(attempts, folder, port, "bubblewrap")
    untouched = (folder / "target").read_text() == "" and not (folder / "new").exists()
    control = anyio.run(attempts, folder, port, "unconfined")
    print(
        json.dumps(
            {"uid": os.getuid(), "confined": confined, "untouched": untouched, "control": control}
        )
    )
