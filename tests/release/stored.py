"""`python -m tests.release.stored VERSION` keeps what this version writes, for later ones."""

import gzip
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio

from onhand import ContextBuilder
from tests.release import acting, messages
from tests.services import SERVICES, SETTINGS
from tests.support.cli import onhand
from tests.support.postgres import programs_folder, running_postgres

FOLDER = Path(__file__).with_name("stored")
CONTENTS = {None: {1, 2}, "org:acme": {3}, "user:grün": {4}}


async def fill(settings):
    async with ContextBuilder(settings | acting.SETTINGS).build() as runtime:
        await acting.write(runtime)
        await messages.write(runtime)
        for tenant, numbers in CONTENTS.items():
            async with runtime.context(tenant=tenant) as ctx:
                for service in SERVICES.values():
                    for n in numbers:
                        await service.write(ctx, n)


def dump_postgresql(target):
    """The whole database as plain SQL, without what only psql or the newest servers take."""
    with running_postgres() as server, tempfile.TemporaryDirectory() as folder:
        anyio.run(fill, {"data_dir": folder, "database": {"url": server.url}, **SETTINGS})
        command = [programs_folder() / "pg_dump", "--inserts", "--no-owner", server.url]
        dump = subprocess.run(command, capture_output=True, check=True).stdout
    dump = re.sub(rb"(?m)^(\\(un)?restrict|SET transaction_timeout) .*\n", b"", dump)
    (target / "postgresql.sql.gz").write_bytes(gzip.compress(dump, mtime=0))


def keep(version):
    target = FOLDER / version
    target.mkdir(parents=True)  # what a release wrote is never written again
    with tempfile.TemporaryDirectory() as folder:
        settings = {"data_dir": folder, **SETTINGS}
        anyio.run(fill, settings)
        assert onhand("export", Path(folder, "export"), settings=settings).returncode == 0
        for name in "default.sqlite3", "export":
            data = Path(folder, name).read_bytes()
            (target / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))
    dump_postgresql(target)
    (target / "services.json").write_text(json.dumps(sorted(SERVICES)) + "\n")


if __name__ == "__main__":
    keep(sys.argv[1])
