"""`python -m tests.release.stored VERSION` keeps what this version writes, for later ones."""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import anyio

from onhand import ContextBuilder
from tests.services import SERVICES, SETTINGS
from tests.support.cli import onhand

FOLDER = Path(__file__).with_name("stored")
CONTENTS = {None: {1, 2}, "org:acme": {3}, "user:grün": {4}}


async def fill(settings):
    async with ContextBuilder(settings).build() as runtime:
        for tenant, numbers in CONTENTS.items():
            async with runtime.context(tenant=tenant) as ctx:
                for service in SERVICES.values():
                    for n in numbers:
                        await service.write(ctx, n)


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
    (target / "services.json").write_text(json.dumps(sorted(SERVICES)) + "\n")


if __name__ == "__main__":
    keep(sys.argv[1])
