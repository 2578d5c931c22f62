"""The worker's duty: fire what is due, and deliver what is pending."""

import logging
from functools import partial

import anyio
from anyio.abc import TaskGroup

from onhand import LimitExceeded, Runtime
from onhand.capabilities import Database, Queue
from onhand_plugins.schedule.deliveries import Attempt, Courier
from onhand_plugins.schedule.firing import Firing
from onhand_plugins.schedule.settings import ScheduleSettings
from onhand_plugins.schedule.tables import DELIVERIES_CHANNEL, SCHEDULES_CHANNEL

RETRY_PAUSE = 5

logger = logging.getLogger("onhand.schedule")


class Scheduler:
    """One of any number that share a database. None of them leads."""

    def __init__(
        self, database: Database, queue: Queue | None, settings: ScheduleSettings, runtime: Runtime
    ) -> None:
        self._database = database
        self._queue = queue
        self._settings = settings
        self._courier = Courier(database, runtime, settings)
        self._slots = anyio.Semaphore(settings.concurrency)
        self._resting: dict[tuple[str, str], float] = {}

    async def run(self, stopping: anyio.Event) -> None:
        try:
            async with anyio.create_task_group() as attempts, anyio.create_task_group() as loops:
                loops.start_soon(self._keep_firing)
                loops.start_soon(self._keep_delivering, attempts)
                await stopping.wait()
                loops.cancel_scope.cancel()
        finally:
            await self._courier.threads.close()

    async def _keep_firing(self) -> None:
        sql = "SELECT tenant, name FROM onhand_schedules WHERE next_run_at <= {now}"
        async with self._database.watch(SCHEDULES_CHANNEL) as watcher:
            while True:
                pause = await self._seconds_until("onhand_schedules", "next_run_at")
                if pause == 0:
                    due = await self._database.read(
                        lambda db: db.all(f"{sql} ORDER BY next_run_at")
                    )
                    if any([await self._fire(tenant, name) for tenant, name in due]):
                        continue
                await watcher.wait(pause or None)

    async def _fire(self, tenant: str, name: str) -> bool:
        """Whether it went well. A schedule that fails here rests, and holds up no other."""
        if self._resting.get((tenant, name), 0) > anyio.current_time():
            return False
        firing = Firing(tenant, self._queue, self._settings)
        try:
            await self._database.write(partial(firing.fire_due, name=name))
        except LimitExceeded as error:
            logger.warning("Can't fire yet: %s", error)
        except Exception:
            logger.exception("Can't fire the schedule %r", name)
        else:
            self._resting.pop((tenant, name), None)
            return True
        self._resting[tenant, name] = anyio.current_time() + RETRY_PAUSE
        return False

    async def _keep_delivering(self, attempts: TaskGroup) -> None:
        async with self._database.watch(DELIVERIES_CHANNEL) as watcher:
            while True:
                pause = await self._seconds_until("onhand_schedule_deliveries", "due_at")
                if pause != 0 or not await self._start_attempt(attempts):
                    await watcher.wait(pause or None)

    async def _start_attempt(self, attempts: TaskGroup) -> bool:
        await self._slots.acquire()
        attempt = None
        with anyio.CancelScope(shield=True):  # a claim that nobody hears of would cost an attempt
            try:
                attempt = await self._database.write(self._courier.claim)
            except Exception:
                logger.exception("Can't claim a schedule's delivery")
        if attempt is None:
            self._slots.release()
            return False
        attempts.start_soon(self._deliver, attempt)
        return True

    async def _deliver(self, attempt: Attempt) -> None:
        try:
            await self._courier.deliver(attempt)
        finally:
            self._slots.release()

    async def _seconds_until(self, table: str, column: str) -> float | None:
        """How long it is to the earliest time in a column: 0 if it has come, `None` if unknown."""
        sql = f"SELECT MIN({column}) - {{now}} FROM {table} WHERE {column} IS NOT NULL"
        try:
            left: float | None = await self._database.read(lambda db: db.value(sql), quick=True)
        except Exception:
            # Attempts that are under way don't need the database, so they are not ended for this.
            logger.exception("Can't read the schedules")
            await anyio.sleep(RETRY_PAUSE)
            return None
        return None if left is None else max(left, 0)
