"""Two users of one tenant put marked data in every store. One is erased, and then the tenant."""

import io
import re
from contextlib import asynccontextmanager
from functools import partial

import pytest
import redis

from onhand import Auth, ContextBuilder, Org, Toolset, User, provides, tool
from onhand.capabilities import (
    Approvals,
    Archive,
    Audit,
    Credentials,
    Database,
    Embedder,
    Files,
    Journal,
    KeyValue,
    Knowledge,
    OAuth,
    PerUser,
    Queue,
    Streams,
    Tasks,
    Tenants,
    Thread,
    VectorItem,
    Vectors,
)
from onhand.policies import ask_later, once, rate_limit, spill
from onhand.toolkit import user_space
from tests.plugins.oauth.common import allow, query_of
from tests.services import SERVICES, SETTINGS
from tests.support.oauth_server import authorization_server
from tests.support.options import program

pytestmark = pytest.mark.anyio

TENANT = "org:acmemark"
# `use_everything` has these: they keep users apart by themselves, and refuse `PerUser`.
UNDIVIDED = {"approvals", "audit", "auth", "journal", "threads"}
SHARED = {"email", "tasks", "workspace"}
DIVIDED = {name: service for name, service in SERVICES.items() if name not in UNDIVIDED}


class Letters(Embedder):
    model = "letters"

    async def compute_embeddings(self, texts, *, is_query):
        return [[1.0, float(len(text))] for text in texts]


@provides(Embedder, name="letters")
def letters() -> Embedder:
    return Letters()


class Privately:
    """A context whose services are the caller's own."""

    def __init__(self, ctx):
        self._ctx = ctx
        self.tenant = ctx.auth.user.id  # The email module makes an address of it.

    async def require(self, service):
        return await self._ctx.require(PerUser[service])


@tool(middleware=[rate_limit(5, window=600), once("order")])
async def pay(order: int, note: str) -> str:
    return f"paid, {note}"


@tool(approver=ask_later(3600))
async def risky(note: str) -> None: ...


@tool(around=[spill(200)])
async def recite(text: str) -> str:
    return text * 100


@pytest.fixture
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def acting_as(runtime, mark, org="acmemark"):
    auth = Auth(User(f"{mark}-id", name=mark), Org(org))
    async with runtime.context(auth=auth, thread_id=f"{mark}-chat") as ctx:
        yield ctx


async def use_everything(runtime, ctx, mark, n):
    own = Privately(ctx)
    for service in DIVIDED.values():
        await service.write(own, n)
    await (await own.require(KeyValue)).set(mark, mark, mark)
    await (await own.require(Vectors)).upsert(mark, [VectorItem(mark, mark)])
    await (await own.require(Files)).put(mark, mark.encode())
    text = f"# Grün\n\nItem code{n}x of {mark}."
    await (await own.require(Knowledge)).put(f"{n}.md", text, metadata={"n": n})
    streams = await own.require(Streams)
    await streams.append_many((await streams.create(mark)).id, [mark])
    await (await ctx.require(Thread)).state.push(mark, mark)
    await (await ctx.require(Queue)).publish("jobs", mark, caller=ctx)
    await (await ctx.require(Credentials)).create_api_key(ctx.auth.user, ctx.auth.org, name=mark)
    oauth = await ctx.require(OAuth)
    link = await oauth.create_link(ctx.auth.user.id, "hub")
    page = await oauth.authorization_url(ctx.auth.user.id, "hub", query_of(link)["link"])
    back = query_of(await allow(page))
    await oauth.complete(ctx.auth.user.id, "hub", back["state"], back["code"])
    await use_every_tool(runtime, ctx, mark, n)


async def use_every_tool(runtime, ctx, mark, n):
    tools = Toolset([*runtime.tools, pay, risky, recite])
    unused = {tool.name for tool in runtime.tools}

    async def use(name, **arguments):
        unused.discard(name)
        result = await tools.call(ctx, name, arguments)
        assert result.ok, result.text
        return result

    waiting = await tools.call(ctx, "risky", {"note": mark})
    assert waiting.error.kind == "awaiting_approval"
    await use("check_approval", id=waiting.text.split()[-1])
    await use("pay", order=n, note=mark)

    await use("remember", text=f"{mark} is mistaken")
    await use("forget", memory_id=(await use("recall", query=mark)).output[0]["id"])
    await use("remember", text=f"I am {mark}")
    await use("search_knowledge", query=mark)
    await use("todo_write", todos=[{"id": "1", "content": mark}])
    await use("todo_read")
    await use("recite", text=mark)
    await use("read_result", id=(await spilled(ctx)).id)

    await use("create_task", title=f"shared by {mark}", tags=[str(n)])
    await use("list_tasks", text=mark)
    task_id = (await use("claim_task", tags=[str(n)])).output["id"]
    await use("get_task", task_id=task_id)
    await use("update_task", task_id=task_id, description=mark)
    await use("comment_on_task", task_id=task_id, text=mark)
    unused.discard("send_email")
    mail = {"to": ["out@example.com"], "subject": mark, "text": mark}
    assert (await tools.call(ctx, "send_email", mail, approved=True)).ok

    await use("write_file", file_path=f"{n}.txt", content=mark)
    await use("read_file", file_path=f"{n}.txt")
    await use("edit_file", file_path=f"{n}.txt", old_string=mark, new_string=f"by {mark}")
    await use("glob", pattern="*.txt")
    await use("grep", pattern=mark)
    started = await use("bash", command=f"echo {mark}; sleep 600", background=True)
    job_id = re.search(r"job_\w+", started.text)[0]
    await use("job_output", job_id=job_id)
    await use("job_stop", job_id=job_id)
    assert unused == {"check_page", "read_page", "screenshot_page"}  # A page is never stored.


async def spilled(ctx):
    [info] = await (await ctx.require(PerUser[Files])).list_files(prefix="spill/")
    return info


async def check_sees_only_own(runtime, ctx, mark, n):
    for name, service in DIVIDED.items():
        assert await service.read(Privately(ctx)) == {n}, name
    for name in ("kv", "vector", "stream", "files", "secrets"):
        assert await DIVIDED[name].read(ctx) == set(), name
    recalled = await runtime.tools.call(ctx, "recall", {"query": "who am I"})
    assert [memory["text"] for memory in recalled.output] == [f"I am {mark}"]
    assert (await runtime.tools.call(ctx, "todo_read")).text == f"1. [pending] {mark} (medium)"
    assert len(await (await ctx.require(OAuth)).list_accounts(ctx.auth.user.id)) == 1
    rest = await runtime.tools.call(ctx, "read_result", {"id": (await spilled(ctx)).id})
    assert mark * 2 in rest.text
    assert await (await ctx.require(Thread)).state.last(mark, 5) == [mark]
    requests = await (await ctx.require(Approvals)).list_requests()
    assert [request.arguments for request in requests] == [{"note": mark}]


async def places_of(runtime, settings, objects, mark):
    """The stores in which any table, Redis key, object or workspace file has the mark."""

    def in_tables(db):
        owners = dict(db.all("SELECT name, owner FROM onhand_tables"))
        marked = [t for t in db.table_names() if mark in repr(db.all(f'SELECT * FROM "{t}"'))]
        return {owners[table] for table in marked}

    places = await (await runtime.require(Database)).read(in_tables)
    if "redis" in settings:
        with redis.Redis.from_url(settings["redis"]["url"]) as client:
            readers = {
                b"string": client.get,
                b"hash": client.hgetall,
                b"zset": lambda key: client.zrange(key, 0, -1),
                b"stream": client.xrange,
            }
            for key in client.scan_iter(f"onhand:{{{settings['project']}}}:*"):
                if mark in repr([key, readers[client.type(key)](key)]):
                    places.add(key)
    places |= {name for name, data in objects().items() if mark in repr([name, data])}
    files = settings["workspace"]["root"].rglob("*.txt")
    return places | {"workspace" for file in files if mark in file.read_text()}


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with authorization_server("https://app.example/oauth") as server:
        yield {"url": server.callbacks, "providers": {"hub": server.provider}}


@pytest.mark.pgvector
async def test_erasing_a_user_and_then_the_tenant(backend_settings, provider, tmp_path):
    await walk(backend_settings | {"oauth": provider}, dict, tmp_path)


async def test_erasing_them_with_files_in_s3(s3_settings, s3_server, provider, tmp_path):
    objects = partial(s3_server.objects, s3_settings["project"])
    await walk(s3_settings | {"oauth": provider}, objects, tmp_path)


async def walk(stores, objects, tmp_path):
    program("bwrap", install="bubblewrap")
    settings = {
        **SETTINGS,
        **stores,
        "workspace": {"root": tmp_path / "work", "tenants": "separate"},
        "vector": {"memory_scope": "user"},
    }
    async with ContextBuilder(settings).provide(letters).build() as runtime:
        people = ("annmark", 1), ("bobmark", 2)
        for step in use_everything, check_sees_only_own:
            for mark, n in people:
                async with acting_as(runtime, mark) as ctx:
                    await step(runtime, ctx, mark, n)
        async with acting_as(runtime, "eve", org="acmemar") as ctx:
            await use_everything(runtime, ctx, "eve", 3)
        tenants = await runtime.require(Tenants)
        assert await tenants.list_tenants() == ["org:acmemar", TENANT]

        counts = await tenants.export_to(anns := io.BytesIO(), TENANT, "annmark-id")
        assert b"bobmark" not in anns.getvalue()
        assert all(counts[name] for name in ("kv", "stream", "threads", "queue", "onhand.audit"))

        before = await places_of(runtime, settings, objects, "annmark")
        plan = await tenants.erase(TENANT, "annmark-id", dry_run=True)
        assert await places_of(runtime, settings, objects, "annmark") == before
        done = await tenants.erase(TENANT, "annmark-id")
        assert (done.deleted, done.blanked) == (plan.deleted, plan.blanked)
        assert set(done.blanked) == {"onhand.audit", "onhand.journal"}
        assert await places_of(runtime, settings, objects, "annmark") == SHARED
        assert set(plan.left_alone) >= SHARED
        assert not (await tenants.erase(TENANT, "annmark-id")).deleted
        await (await runtime.require(Archive)).export_to(
            rest := io.BytesIO(), skip=["email", "tasks"]
        )
        assert b"annmark" not in rest.getvalue()

        async with acting_as(runtime, "bobmark") as ctx:
            await check_sees_only_own(runtime, ctx, "bobmark", 2)
            assert "already done" in (await pay.execute({"order": 1, "note": ""}, context=ctx)).text
            entries = await (await ctx.require(Journal)).list_entries("done")
            assert {entry.user_id for entry in entries} == {None, "bobmark-id"}
            calls = await (await ctx.require(Audit)).list_calls(tool="risky")
            assert [call.arguments for call in calls] == [{"note": "bobmark"}, None]

        await tenants.erase(TENANT)
        for mark in ("annmark", "bobmark", "acmemark"):
            assert await places_of(runtime, settings, objects, mark) == set()
        assert await tenants.list_tenants() == ["org:acmemar"]
        async with acting_as(runtime, "eve", org="acmemar") as ctx:
            await check_sees_only_own(runtime, ctx, "eve", 3)

    elsewhere = {**SETTINGS, "data_dir": tmp_path / "elsewhere"}
    async with ContextBuilder(elsewhere).build() as runtime:
        anns.seek(0)
        await (await runtime.require(Archive)).import_from(anns)
        space = user_space(TENANT, "annmark-id")
        kv = (await runtime.require(KeyValue)).for_tenant(space)
        assert await kv.get("annmark", "annmark") == "annmark"
        assert not (await (await runtime.require(Tasks)).for_tenant(TENANT).list_tasks()).items
