"""Checkpoints of the workspace, in the form of a module of tests.services.

A tenant keeps at most 1,000 of them, so the numbers are spread over many tenants.
"""

from itertools import count

from onhand.capabilities import Checkpoints, Workspace

BATCH = 200_000  # The kill test's numbers leap by 10,000 a round, so this is 20 rounds.


def settings(root):
    root.mkdir()
    return {"workspace": {"root": root, "tenants": "separate"}, "checkpoints": {"keep": 1000}}


async def write(ctx, n):
    async with ctx.child(tenant=f"org:batch {n // BATCH}") as own:
        await (await own.require(Workspace)).write_text("number", f"grün {n}")
        await (await own.require(Checkpoints)).take(str(n))


async def read(ctx):
    numbers = set()
    for batch in count():
        async with ctx.child(tenant=f"org:batch {batch}") as own:
            workspace, checkpoints = await own.require(Workspace), await own.require(Checkpoints)
            saved = await checkpoints.list_checkpoints(limit=1000)
            if not saved:
                return numbers
            await workspace.write_text("number", "")
            for each in saved:
                assert f"\n-grün {each.label}\n" in (await checkpoints.diff(each.id)).patch
                numbers.add(int(each.label))
