"""`python -m tests.trust.writer FIRST` writes to every stored service until it is killed.

It prints the service and the number of each write, once that is acknowledged.
"""

import os
import sys
from itertools import count

import anyio

from onhand import ContextBuilder
from tests.services import SERVICES, SETTINGS
from tests.trust import checkpoints, joined

TENANT = "org:killed"
WRITERS = {**SERVICES, "joined": joined, "checkpoints": checkpoints}


async def main(first):
    async def keep_writing(name):
        for n in count(first):
            await WRITERS[name].write(ctx, n)
            os.write(1, f"{name} {n}\n".encode())

    async with ContextBuilder(SETTINGS).build() as runtime, runtime.context(tenant=TENANT) as ctx:
        async with anyio.create_task_group() as tasks:
            for name in WRITERS:
                tasks.start_soon(keep_writing, name)


if __name__ == "__main__":
    anyio.run(main, int(sys.argv[1]))
