import copy
import logging
import pickle
from dataclasses import dataclass, field
from typing import ClassVar

import anyio
import anyio.lowlevel
import pytest

from onhand import (
    Auth,
    Context,
    DefinitionError,
    InvalidInput,
    Org,
    Unavailable,
    UsageError,
    User,
    provides,
    tool,
)
from tests.support.fakes import Cache, Jobs, Mail, Notes, auth, builder, gather
from tests.support.waiting import until

pytestmark = pytest.mark.anyio


@dataclass
class AppDeps:
    secret: str = "hunter2"


class AppContext(Context[AppDeps]):
    cache: Cache
    mail: Mail | None
    host_url: str
    retries: int = 3
    changes: list[str] = field(default_factory=list[str])
    kind: ClassVar[str] = "app"


@pytest.fixture
async def runtime():
    providers = (
        provides(Cache)(Cache),
        provides(Notes)(Notes),
        provides(Jobs, scope="context")(Jobs),
    )
    async with builder(*providers).build() as runtime:
        yield runtime


async def test_state_is_the_callers_own_object_even_when_empty(runtime):
    state = {}
    async with runtime.context(state=state) as ctx:
        assert ctx.state is state
    assert Context(state=state).state is state


async def test_context_shows_no_values_and_is_never_serialised(runtime):
    async with runtime.context(deps=AppDeps(), state={"k": "hunter2"}, auth=auth("hunter2")) as ctx:
        assert "hunter2" not in repr(ctx) + repr(ctx.session)
        for serialise in pickle.dumps, copy.copy, copy.deepcopy:
            with pytest.raises(TypeError, match="serialised"):
                serialise(ctx)
        with pytest.raises(AttributeError):
            ctx.deps = None


async def test_given_services_outrank_providers_and_reach_their_dependents():
    @provides(Jobs, scope="context")
    def jobs(cache: Cache):
        return cache

    fake = Cache("fake")
    async with builder(provides(Cache)(Cache), jobs).build() as runtime:
        await runtime.get(Cache)
        async with runtime.context(services={Cache: fake}) as ctx:
            assert await ctx.get(Cache) is await ctx.get(Jobs) is fake


async def test_context_works_alone():
    ctx = Context(deps=1, services={Cache: Cache("fake")})
    assert (ctx.has(Cache), ctx.has(Mail), await ctx.get(Mail)) == (True, False, None)
    async with ctx.child() as child:
        assert ((await child.require(Cache)).label, child.deps) == ("fake", 1)
    with pytest.raises(UsageError, match="without a runtime"):
        ctx.wait_until(anyio.lowlevel.checkpoint())


async def test_logger_carries_the_ids(runtime, caplog):
    async with runtime.context(thread_id="t", tenant="red") as ctx:
        ctx.logger.log(logging.ERROR, "hello")
    [record] = caplog.records
    assert (record.session_id, record.thread_id, record.tenant) == (ctx.session.id, "t", "red")


@pytest.mark.parametrize(
    ("arguments", "tenant"),
    [
        ({}, None),
        ({"auth": auth("x")}, "user:x"),
        ({"auth": auth("u", org="x")}, "org:x"),
        ({"auth": auth("x"), "tenant": None}, None),
        ({"auth": auth("x"), "tenant": "own"}, "own"),
    ],
)
async def test_stored_service_sees_the_contexts_tenant(runtime, arguments, tenant):
    assert (await runtime.require(Notes)).tenant is None
    async with runtime.context(**arguments) as ctx:
        notes = await ctx.require(Notes)
        assert (ctx.tenant, notes.tenant, notes.shared.tenant) == (tenant, tenant, None)


async def test_context_scoped_provider_sees_the_tenant_and_a_runtime_scoped_one_does_not():
    def peek(notes: Notes):
        return Cache(notes.tenant)

    providers = provides(Notes)(Notes), provides(Cache)(peek), provides(Jobs, scope="context")(peek)
    async with builder(*providers).build() as runtime, runtime.context(tenant="red") as ctx:
        assert ((await ctx.get(Cache)).label, (await ctx.get(Jobs)).label) == (None, "red")


@pytest.mark.parametrize(
    "arguments",
    [{"tenant": ""}, {"tenant": 7}, {"tenant": "a\0"}, {"thread_id": ""}, {"auth": "u"}],
)
async def test_bad_identity_is_refused(runtime, arguments):
    with pytest.raises(InvalidInput):
        runtime.context(**arguments)


def test_permissions_and_roles():
    caller = Auth(User("u"), Org("o", role="admin"), permissions=["a:read", "b:*", "*:list"])
    assert caller.has_permission("a", "read", "list")
    assert caller.has_permission("b", "anything")
    assert not caller.has_permission("a", "read", "write")
    assert not caller.has_permission("c", "read")
    assert (caller.has_org_role("owner", "admin"), caller.has_org_role("owner")) == (True, False)
    assert not auth().has_permission("a")
    with pytest.raises(InvalidInput, match="resource:action"):
        auth(permissions=["admin"])
    with pytest.raises(InvalidInput, match="takes a User"):
        Auth("u")


def test_token_is_in_no_repr():
    caller = Auth(User("u"), token="hunter2")
    assert "hunter2" not in repr(caller) + repr(vars(caller))
    assert caller.token.get_secret_value() == "hunter2"


async def test_subclass_gets_its_declared_fields(runtime):
    async with runtime.context(AppContext, fields={"host_url": "a"}) as ctx:
        assert (ctx.cache.label, ctx.mail, ctx.host_url, ctx.retries) == ("cache", None, "a", 3)
        ctx.changes.append("x")
        ctx.host_url = "b"
        async with ctx.child() as child:
            assert (type(child), child.host_url, child.changes) == (AppContext, "b", ["x"])
            child.host_url = "c"
        assert ctx.host_url == "b"
    async with runtime.context(AppContext, fields={"host_url": "a"}) as other:
        assert other.changes == []


async def test_opening_lists_everything_that_is_missing():
    class Needy(AppContext):
        jobs: Jobs
        auth: Auth

    async with builder().build() as runtime:
        with pytest.raises(Unavailable) as caught:
            await runtime.context(Needy).__aenter__()
        with pytest.raises(InvalidInput, match="did you mean 'host_url'"):
            await runtime.context(Needy, fields={"hosturl": ""}).__aenter__()
    for words in "host_url has no value", "needs cache", "needs jobs", "authenticated":
        assert words in str(caught.value)


def test_subclass_works_alone():
    fake = Cache("fake")
    ctx = AppContext(deps=AppDeps(), services={Cache: fake}, fields={"host_url": "a"})
    assert (ctx.cache, ctx.mail, ctx.host_url) == (fake, None, "a")


def test_wrong_fields_are_refused():
    class Shadowing(Context):
        state: dict

    class Sharing(Context):
        items: list = []  # noqa: RUF012

    for cls, words in (Shadowing, r"hide Context\.state"), (Sharing, "default_factory"):
        with pytest.raises(DefinitionError, match=words):
            cls()


async def test_child_inherits_all_but_state(runtime):
    async with runtime.context(thread_id="t", auth=auth(), deps=1, state={"a": 1}) as ctx:
        async with ctx.child() as child:
            jobs = await child.get(Jobs)
            child.state["b"] = 2
            assert (child.thread_id, child.auth, child.tenant) == ("t", ctx.auth, ctx.tenant)
            assert (child.session, child.deps, child.state) == (ctx.session, 1, {"b": 2})
        assert (ctx.state, await ctx.get(Jobs)) == ({"a": 1}, jobs)


@pytest.mark.parametrize("change", [{"tenant": "blue"}, {"auth": auth("blue")}])
async def test_child_for_another_caller_gets_its_own_services(runtime, change):
    async with runtime.context(tenant="red") as ctx:
        await ctx.get(Notes)
        async with ctx.child(**change) as child:
            assert "blue" in (await child.require(Notes)).tenant
            assert await child.get(Jobs) is not await ctx.get(Jobs)


@tool
async def hang(context):
    context["running"] = True
    try:
        await anyio.sleep_forever()
    finally:
        context["running"] = False


async def test_cancel_stops_calls_and_children_and_refuses_new_ones(runtime):
    async def cancel_soon():
        await until(lambda: ctx.state and child.state)
        ctx.cancel("user left")

    async with runtime.context() as ctx, ctx.child() as child:
        calls = hang.execute(context=ctx), hang.execute(context=child)
        *results, reason, _ = await gather(*calls, child.wait_cancelled(), cancel_soon())
        results.append(await hang.execute(context=ctx))
        assert (ctx.cancelled, child.cancelled, reason) == (True, True, "user left")
    assert [result.text for result in results] == ["hang was cancelled: user left."] * 3


async def test_cancelling_a_child_leaves_the_parent(runtime):
    async with runtime.context() as ctx, ctx.child() as child:
        child.cancel()
        assert not ctx.cancelled


async def test_leaving_cancels_and_awaits_running_calls(runtime):
    results = []

    async def call():
        results.append(await hang.execute(context=ctx))

    async with anyio.create_task_group() as tasks:
        async with runtime.context() as ctx:
            tasks.start_soon(call)
            await until(lambda: ctx.state)
        assert ctx.state == {"running": False}
    await call()
    assert [result.error.kind for result in results] == ["cancelled", "cancelled"]


async def test_child_inherits_a_service_that_was_given_as_a_field(runtime):
    fields = {"host_url": "a", "cache": Cache("fake")}
    async with runtime.context(AppContext, fields=fields) as ctx, ctx.child() as child:
        assert child.cache.label == "fake"


async def test_subclass_with_its_own_init_is_refused(runtime):
    @dataclass
    class Generated(Context):
        size: int = 1

    with pytest.raises(DefinitionError, match="without @dataclass"):
        await runtime.context(Generated).__aenter__()


def test_logger_keeps_a_calls_own_extra(caplog):
    Context(thread_id="chat").logger.warning("late", extra={"order": 7})
    [record] = caplog.records
    assert (record.order, record.thread_id) == (7, "chat")


async def test_field_gets_the_caller_with_and_without_a_runtime(runtime):
    class Signed(Context):
        caller: Auth

    async with runtime.context(Signed, auth=auth()) as ctx:
        assert ctx.caller == Signed(auth=auth()).caller == auth()


def test_default_may_not_hide_the_caller():
    class Careless(Context):
        auth: Auth | None = None

    with pytest.raises(DefinitionError, match="would hide the caller"):
        Careless(auth=auth())


def test_permissions_may_be_any_iterable_of_strings():
    assert auth(permissions=iter(["orders:read"])).has_permission("orders", "read")
    with pytest.raises(InvalidInput, match="resource:action"):
        auth(permissions=[None])


async def test_service_asked_for_by_name_is_not_reported_as_absent(runtime):
    async with runtime.context() as ctx:
        with pytest.raises(UsageError, match="by its class"):
            await ctx.get("cache")


async def test_context_that_was_never_opened_says_so(runtime):
    with pytest.raises(AttributeError, match="async with"):
        await tool(anyio.lowlevel.checkpoint).execute(context=runtime.context())
