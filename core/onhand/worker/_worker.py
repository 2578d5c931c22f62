"""`run_worker`: consumers and duties, in the background of a block."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial

import anyio
from anyio.abc import TaskGroup

from onhand import DefinitionError, Runtime, Toolset, Unavailable
from onhand.capabilities import Queue, QueueMessage, WorkerDuty
from onhand.toolkit import Duration, seconds
from onhand.worker._consumer import Consumer, check_concurrency
from onhand.worker._handling import handle, send_answer

LONG_POLL = 30
MAX_BATCH = 1000
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 30

logger = logging.getLogger("onhand.worker")


@asynccontextmanager
async def run_worker(
    runtime: Runtime,
    consumers: Iterable[Consumer] = (),
    *,
    concurrency: int = 10,
    grace: Duration = 25,
    duties: bool = True,
    deps: object = None,
) -> AsyncIterator[None]:
    """Handles all tenants' messages while the block lasts.

    Args:
        runtime: Where each message gets its context.
        consumers: Functions marked with `@consumer`.
        concurrency: How many messages may be in flight, over all consumers.
        grace: How long they may take to finish after the block. Then they go back to the queue.
        duties: Whether to run the scheduler, and every other service's `WorkerDuty`.
        deps: What the contexts have as `deps`.
    """
    patience = seconds(grace, "grace", allow_zero=True)
    intake = _Intake(runtime, check_concurrency(concurrency), deps)
    served = await _prepare(runtime, list(consumers), deps)
    services = await _services_with_duties(runtime) if duties else {}
    stopping = anyio.Event()
    failure = None
    async with anyio.create_task_group() as work, anyio.create_task_group() as polls:
        for name, service in services.items():
            duty = partial(service.run_duty, runtime, stopping)
            work.start_soon(_persist, f"The duty of {name}", duty, stopping)
        for consumer in served:
            poll = partial(intake.poll, consumer, work)
            polls.start_soon(_persist, f"Receiving for {consumer}", poll, stopping)
        try:
            yield
        except Exception as error:
            failure = error  # kept from the task groups, which would wrap it and skip the grace
        stopping.set()
        intake.closed = True
        polls.cancel_scope.cancel()
        work.cancel_scope.deadline = anyio.current_time() + patience
    if failure is not None:
        raise failure


class _Intake:
    """Leases only as many messages as there are free places, so that none waits on its lease."""

    def __init__(self, runtime: Runtime, concurrency: int, deps: object) -> None:
        self.closed = False
        self._runtime = runtime
        self._concurrency = concurrency
        self._deps = deps
        self._busy: Counter[Consumer] = Counter()
        self._suspect_running = False
        self._freed = anyio.Event()
        self._turn = anyio.Lock(fast_acquire=True)

    async def poll(self, consumer: Consumer, work: TaskGroup) -> None:
        """Serves the tenants in turn, so that one's backlog doesn't hold up the others."""
        queue = await self._runtime.require(Queue)
        while True:
            tenants = await queue.waiting_tenants(
                consumer.queue, LONG_POLL, subscriber=consumer.subscriber
            )
            for tenant in tenants:
                while self._busy[consumer] == consumer.concurrency:
                    await self._freed.wait()
                # Consumers queue up here for the worker's places, so each gets its share.
                async with self._turn:
                    while self._suspect_running or self._busy.total() == self._concurrency:
                        await self._freed.wait()
                    with anyio.CancelScope(shield=True):  # or a lease could go unnoticed
                        await self._take(consumer, queue.for_tenant(tenant), work)

    async def _take(self, consumer: Consumer, queue: Queue, work: TaskGroup) -> None:
        own_places = (consumer.concurrency or self._concurrency) - self._busy[consumer]
        places = min(own_places, self._concurrency - self._busy.total(), MAX_BATCH)
        asked_at = anyio.current_time()
        messages = await queue.receive_many(
            consumer.queue, places, 0, consumer.visibility, subscriber=consumer.subscriber
        )
        suspects = [message for message in messages if _is_suspect(message)]
        chosen = [] if self.closed else suspects[:1] or messages
        leases = {message.lease for message in chosen}
        for message in messages:
            if message.lease not in leases:
                await send_answer(self._runtime, message, message.release)
        for message in chosen:
            self._busy[consumer] += 1
            self._suspect_running = _is_suspect(message)
            work.start_soon(self._handle, consumer, message, asked_at)

    async def _handle(self, consumer: Consumer, message: QueueMessage, asked_at: float) -> None:
        try:
            await handle(self._runtime, consumer, message, asked_at, self._deps)
        except Exception:
            logger.exception("Can't handle %s for %s", message.id, consumer)
        finally:
            self._busy[consumer] -= 1
            if _is_suspect(message):
                self._suspect_running = False
            self._freed.set()
            self._freed = anyio.Event()


def _is_suspect(message: QueueMessage) -> bool:
    """Whether it may be what kills workers. Nothing starts beside such a message.

    All that a worker holds lapse together and come back together, so a message that kills would
    otherwise take the same bystanders with it each time, as far as the dead letters.
    """
    return message.lapses >= 2 or (message.lapses > 0 and message.attempts >= message.max_attempts)


async def _prepare(runtime: Runtime, consumers: list[Consumer], deps: object) -> Sequence[Consumer]:
    """The consumers, subscribed. One that could never run stops the worker from starting."""
    by_lane: dict[tuple[str, str | None], Consumer] = {}
    for consumer in consumers:
        if not isinstance(consumer, Consumer):
            raise DefinitionError(f"{consumer!r} is not a consumer", fix="mark it with @consumer")
        other = by_lane.setdefault((consumer.queue, consumer.subscriber), consumer)
        if other is not consumer:
            raise DefinitionError(
                f"{other} and {consumer} would split the messages of {consumer.queue!r}",
                fix="keep one, or give each a subscriber= of its own",
            )
        async with runtime.context(deps=deps, services={QueueMessage: object()}) as context:
            for why in Toolset([consumer._as_tool]).explain(context).values():
                raise Unavailable(why, subject=str(consumer))
        _ = consumer._takes_payload  # its DefinitionError belongs here, not in every attempt
    for name, subscriber in by_lane:
        queue = await runtime.require(Queue)
        if subscriber is not None:
            await queue.subscribe(name, subscriber, all_tenants=True)
    return list(by_lane.values())


async def _services_with_duties(runtime: Runtime) -> dict[str, WorkerDuty]:
    return {
        row.name: await runtime.require(row.key)
        for row in runtime.report().capabilities
        if WorkerDuty in getattr(row.key, "__mro__", ()) and runtime.has(row.key)
    }


async def _persist(what: str, work: Callable[[], Awaitable[None]], stopping: anyio.Event) -> None:
    """Does `work`, and after each failure does it again, so that an outage ends no worker."""
    pause = FIRST_PAUSE
    while not stopping.is_set():
        began = anyio.current_time()
        try:
            return await work()
        except Exception:
            logger.exception("%s failed, and will be tried again", what)
        if anyio.current_time() - began > LONGEST_PAUSE:
            pause = FIRST_PAUSE
        with anyio.move_on_after(pause):
            await stopping.wait()
        pause = min(2 * pause, LONGEST_PAUSE)
