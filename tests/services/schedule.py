from datetime import UTC, datetime

from onhand.capabilities import SandboxDestination, Schedules
from onhand.toolkit import every_item

FAR = datetime(2100, 1, 1, tzinfo=UTC)


async def write(ctx, n):
    schedules = await ctx.require(Schedules)
    await schedules.create(str(n), SandboxDestination(f"echo grün {n}"), at=FAR)
    await schedules.run_now(str(n))


async def read(ctx):
    schedules = await ctx.require(Schedules)
    numbers = set()
    async for schedule in every_item(lambda cursor: schedules.list_schedules(cursor=cursor)):
        assert schedule.destinations == (SandboxDestination(f"echo grün {schedule.name}"),)
        assert schedule.next_run_at == FAR
        if schedule.last_run_at is not None:  # the second of the two writes
            deliveries = await schedules.list_deliveries(schedule.name)
            assert deliveries.items[0].scheduled_at == schedule.last_run_at
            numbers.add(int(schedule.name))
    return numbers
