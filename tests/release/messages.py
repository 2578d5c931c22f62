"""Messages that are leased, delayed and dead. This module uses only what 0.1.0 had.

Run as a script, it leaves them in the project that the environment names.
"""

import anyio

from onhand import ContextBuilder
from onhand.capabilities import Queue

TENANT = "org:unfinished"
CENTURY = 99 * 365 * 24 * 3600


async def write(runtime):
    queue = (await runtime.require(Queue)).for_tenant(TENANT)
    await queue.publish("jobs", "rejected")
    await (await queue.receive("jobs")).reject("kein Glück")
    await queue.publish("jobs", "held")
    await queue.receive("jobs", visibility=CENTURY)
    await queue.publish("jobs", "later", delay=CENTURY)


async def check(runtime):
    queue = (await runtime.require(Queue)).for_tenant(TENANT)
    found = {m.payload: (m.state, m.attempts, m.reason) for m in await queue.list_messages("jobs")}
    assert found == {
        "rejected": ("dead", 1, "kein Glück"),
        "held": ("leased", 1, None),
        "later": ("delayed", 0, None),
    }
    assert await queue.receive("jobs") is None
    assert await queue.replay_dead_letters("jobs") == 1
    assert (await queue.receive("jobs")).payload == "rejected"


async def main():
    async with ContextBuilder().build() as runtime:
        await write(runtime)


if __name__ == "__main__":
    anyio.run(main)
