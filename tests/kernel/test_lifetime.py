import asyncio
import contextvars
import os
from collections.abc import AsyncIterator

import anyio
import pytest
from pydantic import SecretStr

from onhand import (
    ContextCancelled,
    ServiceError,
    Settings,
    ToolCall,
    ToolError,
    UsageError,
    provides,
    tool,
)
from tests.support.fakes import Cache, Jobs, Mail, builder, gather
from tests.support.waiting import until

pytestmark = pytest.mark.anyio

variable = contextvars.ContextVar("variable", default="unset")


def logging_provider(key, log, scope="runtime"):
    @provides(key, scope=scope)
    async def logged() -> AsyncIterator[object]:
        log.append(f"open {key.__name__}")
        try:
            yield key()
        except BaseException as error:
            log.append(f"roll back {key.__name__}: {type(error).__name__}")
            raise
        await anyio.sleep(0.001)
        log.append(f"close {key.__name__}")

    return logged


async def test_five_requests_open_a_runtime_service_once_and_a_context_service_five_times():
    log = []
    made = builder(logging_provider(Cache, log), logging_provider(Jobs, log, "context"))
    async with made.build() as runtime:
        assert log == []
        for _ in range(5):
            async with runtime.context() as ctx:
                await gather(ctx.get(Cache), ctx.get(Cache))
                await gather(ctx.get(Jobs), ctx.get(Jobs))
    assert log == ["open Cache", *["open Jobs", "close Jobs"] * 5, "close Cache"]


@pytest.mark.parametrize("scope", ["runtime", "context"])
async def test_service_with_a_task_group_starts_in_a_child_task_and_closes_cleanly(scope):
    log = []

    @provides(Jobs, scope=scope)
    async def with_tasks(cache: Cache) -> AsyncIterator[Jobs]:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.sleep_forever)
            yield Jobs()
            tasks.cancel_scope.cancel()
        log.append("close Jobs")

    made = builder(logging_provider(Cache, log, scope), with_tasks)
    async with made.build() as runtime, runtime.context() as ctx:
        await gather(ctx.require(Jobs))
    assert log == ["open Cache", "close Jobs", "close Cache"]


@pytest.mark.parametrize("style", ["coroutine", "generator"])
async def test_of_100_callers_the_first_is_cancelled_and_99_get_one_service(style):
    starts, go, got = [], anyio.Event(), []

    async def coroutine():
        starts.append(1)
        await go.wait()
        return Cache()

    async def generator():
        yield await coroutine()

    async def ask(scope):
        with scope:
            got.append(await runtime.require(Cache))

    async with builder(provides(Cache)(locals()[style])).build() as runtime:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask, first := anyio.CancelScope())
            await until(lambda: starts)
            for _ in range(99):
                tasks.start_soon(ask, anyio.CancelScope())
            first.cancel()
            await anyio.wait_all_tasks_blocked()
            go.set()
    assert (len(starts), len(got), len(set(got))) == (1, 99, 1)


@pytest.mark.parametrize("scope", ["runtime", "context"])
async def test_generator_never_sees_its_first_callers_variables(scope):
    @provides(Cache, scope=scope)
    async def peeking():
        yield Cache(variable.get())

    async with builder(peeking).build() as runtime, runtime.context() as ctx:
        token = variable.set("caller's")
        assert (await ctx.require(Cache)).label == "unset"
        variable.reset(token)


async def test_failed_start_raises_even_for_optional_use_and_is_tried_again():
    tries = []

    @provides(Cache)
    async def flaky() -> Cache:
        tries.append(1)
        if len(tries) == 1:
            raise OSError("refused")
        return Cache()

    async with builder(flaky).build() as runtime:
        with pytest.raises(ServiceError, match="'flaky' failed to start: OSError: refused") as e:
            await runtime.get(Cache)
        assert isinstance(e.value.__cause__, OSError)
        assert await runtime.get(Cache)


async def test_start_error_hides_the_secrets_of_its_settings():
    class Vault(Settings, section="vault"):
        url: SecretStr

    @provides(Cache)
    def leaking(settings: Vault) -> Cache:
        raise OSError(f"can't reach {settings.url.get_secret_value()}")

    async with builder(leaking, vault={"url": "db://hunter2"}).build() as runtime:
        with pytest.raises(ServiceError, match=r"can't reach \*+$"):
            await runtime.get(Cache)


async def test_factory_that_gives_none_has_failed():
    async with builder(provides(Cache)(lambda: None)).build() as runtime:
        with pytest.raises(ServiceError, match="gave None"):
            await runtime.get(Cache)


async def test_start_and_stop_have_time_limits():
    log = []

    @provides(Jobs)
    async def never_starts():
        await anyio.sleep_forever()

    @provides(Mail)
    async def never_stops(cache: Cache):
        yield Mail()
        await anyio.sleep_forever()

    providers = logging_provider(Cache, log), never_starts, never_stops
    with pytest.raises(ServiceError, match=r"'never_stops' failed to stop: .*stop_timeout"):  # noqa: PT012
        async with builder(*providers, start_timeout=0.3, stop_timeout=0.3).build() as runtime:
            await runtime.get(Mail)
            with pytest.raises(ServiceError, match="start_timeout"):
                await runtime.get(Jobs)
    assert log == ["open Cache", "close Cache"]


async def test_stop_error_is_raised_unless_the_block_failed_too():
    @provides(Cache, scope="context")
    async def bad_commit():
        try:
            yield Cache()
        finally:
            raise OSError("commit")

    async def use(failure):
        async with runtime.context() as ctx:
            await ctx.get(Cache)
            if failure:
                raise failure

    async with builder(bad_commit).build() as runtime:
        with pytest.raises(ServiceError, match="failed to stop: OSError: commit"):
            await use(None)
        with pytest.raises(KeyError) as caught:
            await use(KeyError())
        assert "commit" in caught.value.__notes__[0]


async def test_generator_gets_its_contexts_exception_but_cannot_swallow_it():
    seen = []

    @provides(Cache, scope="context")
    def swallowing():
        try:
            yield Cache()
        except KeyError as error:
            seen.append(error)

    failure = KeyError()
    with pytest.raises(KeyError):  # noqa: PT012
        async with builder(swallowing).build() as runtime, runtime.context() as ctx:
            await ctx.get(Cache)
            raise failure
    assert seen == [failure]


async def test_outside_cancellation_still_stops_everything_in_order():
    log = []
    made = builder(logging_provider(Cache, log), logging_provider(Jobs, log, "context"))
    with anyio.CancelScope() as scope:
        async with made.build() as runtime, runtime.context() as ctx:
            await ctx.get(Cache)
            await ctx.get(Jobs)
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught
    assert log[2:] == [f"roll back Jobs: {ContextCancelled.__name__}", "close Cache"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_repeated_native_cancellation_still_stops_everything_in_order():
    log = []

    async def program():
        made = builder(*(logging_provider(key, log) for key in (Cache, Mail)))
        made.provide(logging_provider(Jobs, log, "context"))
        async with made.build() as runtime, runtime.context() as ctx:
            for key in Cache, Mail, Jobs:
                await ctx.get(key)
            await anyio.sleep_forever()

    task = asyncio.create_task(program())
    await until(lambda: len(log) == 3)
    await anyio.wait_all_tasks_blocked()
    while task.cancel():  # noqa: ASYNC110
        await asyncio.sleep(0)
    assert log[3:] == ["roll back Jobs: ContextCancelled", "close Mail", "close Cache"]


async def test_call_scoped_service_commits_or_rolls_back_with_its_call():
    log = []

    @tool(timeout=0.3)
    async def work(how: str, cache: Cache):
        if how == "fail":
            raise ToolError("no")
        if how == "hang":
            await anyio.sleep_forever()

    async with builder(logging_provider(Cache, log, "call")).build() as runtime:
        async with runtime.context() as ctx:
            assert not ctx.has(Cache)
            results = [await work.execute({"how": h}, context=ctx) for h in ("ok", "fail", "hang")]
    assert [result.error and result.error.kind for result in results] == [None, "failed", "timeout"]
    assert log[1:4:2] == ["close Cache", "roll back Cache: ToolError"]
    assert log[5].startswith("roll back Cache: Cancel")


async def test_failed_commit_of_a_call_scoped_service_fails_the_call():
    @provides(Cache, scope="call")
    async def bad_commit(call: ToolCall):
        yield Cache(call.id)
        raise OSError

    @tool
    async def work(cache: Cache):
        assert cache.label == "c1"

    async with builder(bad_commit).build() as runtime, runtime.context() as ctx:
        result = await work.execute(context=ctx, call_id="c1")
    assert "failed to stop" in str(result.error.exception)


async def test_service_whose_task_crashes_is_started_again(caplog):
    crash = anyio.Event()

    async def background():
        await crash.wait()
        raise OSError("lost")

    @provides(Cache)
    async def fragile():
        async with anyio.create_task_group() as tasks:
            if not crash.is_set():
                tasks.start_soon(background)
            yield Cache()

    async with builder(fragile).build() as runtime:
        first = await runtime.get(Cache)
        crash.set()
        await until(lambda: "ended by itself" in caplog.text)
        assert await runtime.get(Cache) is not first


async def test_shutdown_hooks_run_last_first_while_services_are_open():
    log = []

    async def uses_service():
        async with runtime.context() as ctx:
            log.append((await ctx.require(Cache)).label)

    with pytest.raises(ServiceError, match="shutdown hook failed: ZeroDivisionError"):  # noqa: PT012
        async with builder(logging_provider(Cache, log)).build() as runtime:
            runtime.on_shutdown(lambda: log.append("first"))
            runtime.on_shutdown(lambda: 1 / 0)
            runtime.on_shutdown(uses_service)
            runtime.on_shutdown(lambda: log.append("removed"))()
    assert log == ["open Cache", "cache", "first", "close Cache"]


async def test_shutdown_ends_contexts_that_other_tasks_have_open():
    log, results = [], []

    @tool
    async def hang(jobs: Jobs):
        log.append("running")
        await anyio.sleep_forever()

    async def request(runtime):
        async with runtime.context() as ctx:
            results.append(await hang.execute(context=ctx))

    async with anyio.create_task_group() as tasks:
        async with builder(logging_provider(Jobs, log, "context")).build() as runtime:
            tasks.start_soon(request, runtime)
            await until(lambda: "running" in log)
        assert log[-1] == "roll back Jobs: ContextCancelled"
    assert "shutting down" in results[0].text


async def test_closed_runtime_and_context_refuse_use():
    async with builder(provides(Cache)(Cache)).build() as runtime:
        async with runtime.context() as ctx:
            await ctx.get(Cache)
        with pytest.raises(UsageError, match="has closed"):
            await ctx.get(Cache)
    with pytest.raises(UsageError, match="shut down"):
        await runtime.context().__aenter__()


async def test_runtime_refuses_another_event_loop():
    async with builder().build() as runtime:
        with pytest.raises(UsageError, match="another event loop"):
            await anyio.to_thread.run_sync(contextvars.Context().run, anyio.run, runtime.get, Cache)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_runtime_refuses_another_process():
    with builder().build_sync() as runtime:
        if (child := os.fork()) == 0:
            try:
                runtime.context().__enter__()
            except UsageError as error:
                os._exit(7 if "another process" in str(error) else 1)
            finally:
                os._exit(2)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


async def test_users_of_a_crashed_service_are_started_again_too(caplog):
    crash = anyio.Event()

    @provides(Cache)
    async def fragile():
        async with anyio.create_task_group() as tasks:
            if not crash.is_set():
                tasks.start_soon(fail_after, crash)
            yield Cache()

    async def fail_after(event):
        await event.wait()
        raise OSError

    @provides(Jobs)
    def user(cache: Cache):
        return [cache]

    async with builder(fragile, user).build() as runtime:
        [dead] = await runtime.get(Jobs)
        crash.set()
        await until(lambda: "ended by itself" in caplog.text)
        assert await runtime.get(Jobs) == [await runtime.get(Cache)] != [dead]


async def test_service_is_not_started_in_a_context_that_closed_meanwhile():
    go, log = anyio.Event(), []

    @provides(Cache)
    async def slow():
        await go.wait()
        return Cache()

    @provides(Jobs, scope="context")
    async def late(cache: Cache):
        log.append("opened")
        yield Jobs()

    async def ask():
        with pytest.raises(UsageError, match="has closed"):
            await ctx.get(Jobs)

    async with builder(slow, late).build() as runtime, anyio.create_task_group() as tasks:
        async with runtime.context() as ctx:
            tasks.start_soon(ask)
            await anyio.wait_all_tasks_blocked()
        go.set()
    assert log == []


async def test_async_listener_does_not_put_off_a_commit_and_still_gets_services():
    log, go = [], anyio.Event()

    async def listener(event):
        await go.wait()
        log.append((await event.context.require(Cache)).label)

    async with builder(
        provides(Cache)(Cache), logging_provider(Jobs, log, "context")
    ).build() as runtime:
        runtime.on("session.completed", listener)
        async with runtime.context() as ctx:
            await ctx.get(Jobs)
        assert log == ["open Jobs", "close Jobs"]
        go.set()
    assert log[2:] == ["cache"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_awaiting_something_cancelled_fails_only_that_work():
    cancelled, errors = asyncio.Future(), []
    cancelled.cancel()

    @provides(Cache)
    async def unlucky():
        await cancelled

    async with builder(unlucky).build() as runtime, runtime.context() as ctx:
        ctx.on("background.error", lambda event: errors.append(event.data) or cancelled)
        ctx.wait_until(cancelled)
        with pytest.raises(ServiceError, match="CancelledError"):
            await ctx.get(Cache)
        await anyio.wait_all_tasks_blocked()
    assert errors == [{"error": "CancelledError"}]


async def test_shutdown_goes_on_after_a_hook_that_awaited_something_cancelled():
    log = []

    async def hook():
        raise asyncio.CancelledError

    with pytest.raises(ServiceError, match="shutdown hook failed: CancelledError"):  # noqa: PT012
        async with builder(logging_provider(Cache, log)).build() as runtime:
            await runtime.get(Cache)
            runtime.on_shutdown(hook)
    assert log == ["open Cache", "close Cache"]


def test_stop_errors_do_not_hide_the_failure_of_a_sync_program():
    def program(failure):
        with builder().build_sync() as runtime:
            runtime.on_shutdown(lambda: 1 / 0)
            runtime.on_shutdown(lambda: [][0])
            if failure:
                raise failure

    with pytest.raises(ServiceError, match=r"IndexError.*ZeroDivisionError"):
        program(None)
    with pytest.raises(KeyError, match="ZeroDivisionError"):  # in a note
        program(KeyError())
