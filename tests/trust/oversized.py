"""`python -m tests.trust.oversized` gives every service input far past its limits.

The process may take only 64 MiB more than it has once the input exists. It prints each outcome,
and on stderr the CPU time of the slowest.
"""

import resource
import struct
import sys
import time
from functools import partial
from io import BytesIO
from zlib import crc32

import anyio
import psutil

from onhand import Auth, ContextBuilder, DefinitionError, InvalidInput, Org, Tool, User, tool
from onhand import capabilities as c
from onhand.policies import ask_later
from onhand.toolkit import fit_schema, scale_image

HEADROOM = 64 * 2**20


@tool
async def echo(value: object = None): ...


@tool(approver=ask_later(60))
async def asking(value: str): ...


def anything(arguments): ...


from_schema = partial(Tool.from_schema, "anything", "Takes anything.", handler=anything)
schema_tool = from_schema({"type": "object"})


def nest(wrap, times):
    value = []
    for _ in range(times):
        value = wrap(value)
    return value


def doubling_schema(times):
    """A short schema that doubles with each reference that is written out."""
    definitions = {"0": {"type": "string"}}
    for n in range(1, times + 1):
        inner = {"$ref": f"#/$defs/{n - 1}", "description": "Half of it."}
        definitions[str(n)] = {"type": "object", "properties": {"a": inner, "b": inner}}
    return {**definitions[str(times)], "$defs": definitions}


def png_header(side):
    """The start of a picture that claims to be `side` pixels wide and high."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", crc32(kind + data))

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"")


async def entered(manager):
    async with manager:
        pass


async def called(function, *arguments):
    function(*arguments)


async def entrances(runtime, ctx, huge, many):
    """The ways in for a JSON value, those for text, and those for bytes and long lists."""
    kv, thread, queue, streams, schedules, tasks, vectors, email, locks, keys, files, sandbox = [
        await ctx.require(capability)
        for capability in (
            *(c.KeyValue, c.Thread, c.Queue, c.Streams, c.Schedules, c.Tasks, c.Vectors),
            *(c.Email, c.Locks, c.Credentials, c.Workspace, c.Sandbox),
        )
    ]
    blobs, knowledge, secrets, quotas, approvals, audit, journal = [
        await ctx.require(capability)
        for capability in (
            *(c.Files, c.Knowledge, c.Secrets, c.Quotas, c.Approvals, c.Audit, c.Journal),
        )
    ]
    threads, checkpoints, browser, graphs, records, transcripts = [
        await ctx.require(capability)
        for capability in (
            *(c.Threads, c.Checkpoints, c.Browser, c.GraphCheckpoints, c.Records, c.Transcripts),
        )
    ]
    tenants, archive = await runtime.require(c.Tenants), await runtime.require(c.Archive)
    export = BytesIO()
    await archive.export_to(export)
    long_file = await blobs.put("long", bytes(256 * 2**20 + 1))
    for n in range(1000):
        await secrets.set(f"s{n}", "a value")
    state = c.GraphCheckpoint("t", "", "1", None, b"", b"")
    write = c.TaskWrite("", "1", 0, "channel", huge)
    picture = png_header(9000)
    stream, task = await streams.create("ns"), await tasks.create("task")
    binary = await streams.create("ns", kind="bytes")
    await vectors.upsert("ns", [c.VectorItem("k", embedding=[1])])

    async def publish_as(name):
        async with runtime.context(auth=Auth(User("u", name=name))) as caller:
            await (await caller.require(c.Queue)).publish("q", 1, caller=caller)

    def claim(**fields):
        return entered(journal.claim(c.Effect(**{"key": "k", "tool": "t", **fields})))

    async def call(arguments, tool=echo):
        if error := (await tool.execute(arguments, context=ctx)).error:
            raise (
                InvalidInput(error.message)
                if error.kind == "invalid_arguments"
                else error.exception
            )

    values = {
        "tool argument": lambda v: call({"value": v}),
        "schema tool's argument": lambda v: call({"value": v}, schema_tool),
        "schema": lambda v: called(from_schema, {"type": "object", "examples": v}),
        "journal arguments": lambda v: claim(arguments={"v": v}),
        "kv value": lambda v: kv.set("ns", "k", v),
        "thread value": lambda v: thread.state.set("k", {"v": v}),
        "thread item": lambda v: thread.state.push("list", v),
        "thread metadata": lambda v: thread.set_metadata({"v": v}),
        "queue payload": lambda v: queue.publish("q", v),
        "queue metadata": lambda v: queue.publish("q", 1, metadata={"v": v}),
        "stream chunk": lambda v: streams.append(stream.id, v),
        "stream metadata": lambda v: streams.create("ns", metadata={"v": v}),
        "schedule payload": lambda v: schedules.create("s", c.QueueDestination("q", v), every=60),
        "task metadata": lambda v: tasks.create("t", metadata={"v": v}),
        "vector metadata": lambda v: vectors.upsert("ns", [c.VectorItem("k", None, {"v": v}, [1])]),
        "vector filter": lambda v: vectors.search("ns", [1], where={"v": {"$in": v}}),
        "file metadata": lambda v: blobs.put("f", b"", metadata={"v": v}),
        "document metadata": lambda v: knowledge.put("d", "text", metadata={"v": v}),
    }
    texts = {
        "tool JSON": call,
        "kv key": lambda t: kv.get("ns", t),
        "thread key": thread.state.get,
        "queue name": queue.receive,
        "stream id": streams.get,
        "cron": lambda t: schedules.create("s", c.QueueDestination("q"), cron=t),
        "task title": tasks.create,
        "task comment": lambda t: tasks.comment(task.id, t),
        "task search": lambda t: tasks.list_tasks(c.TaskFilter(text=t)),
        "vector document": lambda t: vectors.upsert("ns", [c.VectorItem("k", t, embedding=[1])]),
        "email body": lambda t: email.send("a@example.com", "s", t),
        "email address": lambda t: email.send(t, "s"),
        "lock name": locks.get,
        "key name": lambda t: keys.shared.create_api_key(User("u"), Org("o"), name=t),
        "path": files.read_bytes,
        "command": sandbox.run,
        "stdin": lambda t: sandbox.run("true", stdin=t),
        "file name": lambda t: blobs.put(t, b""),
        "file id": blobs.get,
        "content type": lambda t: blobs.put("f", b"", content_type=t),
        "document": lambda t: knowledge.put("d", t),
        "document name": lambda t: knowledge.put(t, "text"),
        "document search": knowledge.search,
        "secret": lambda t: secrets.set("s", t),
        "secret name": secrets.get,
        "quota name": lambda t: quotas.take(t, limit=1, window=1),
        "request id": approvals.get,
        "audit filter": lambda t: audit.list_calls(tool=t),
        "journal id": lambda t: journal.resolve(t, None),
        "effect key": lambda t: claim(key=t),
        "effect fingerprint": lambda t: claim(fingerprint=t),
        "decision's note": lambda t: approvals.shared.approve("id", t),
        "decider": lambda t: approvals.shared.approve("id", by=t),
        "file prefix": blobs.list_files,
        "document prefix": knowledge.list_documents,
        "replaced secret": lambda t: secrets.replace("s", t),
        "scope": lambda t: called(c.OAuthToken, "provider", [t]),
        "queue caller": publish_as,
        "thread cursor": lambda t: threads.list_recent_threads(cursor=t),
        "checkpoint label": checkpoints.take,
        "checkpoint to compare": checkpoints.diff,
        "checkpoint to restore": checkpoints.restore,
        "checkpoint cursor": lambda t: checkpoints.list_checkpoints(cursor=t),
        "page's address": lambda t: entered(browser.open(t)),
        "graph's thread": lambda t: graphs.get(t, ""),
        "graph's namespace": lambda t: graphs.put(state._replace(namespace=t)),
        "record key": lambda t: records.get("ns", t),
        "transcript's project": lambda t: transcripts.load(t, "s", ""),
        "erased tenant": tenants.erase,
        "erased user": lambda t: tenants.erase("t", t),
        "skipped in an erasure": lambda t: tenants.erase("t", skip=[t]),
        "skipped in an export": lambda t: archive.export_to(BytesIO(), skip=[t]),
        "skipped in an import": lambda t: archive.import_from(BytesIO(export.getvalue()), skip=[t]),
    }
    others = {
        "task attachment": lambda: tasks.attach(task.id, "f", huge),
        "raw email": lambda: email.receive(huge),
        "email attachment": lambda: email.send(
            "a@example.com", "s", attachments=[c.EmailAttachment("f", huge)]
        ),
        "kv bytes": lambda: kv.set("ns", "k", huge),
        "queue bytes": lambda: queue.publish("q", huge),
        "embedding": lambda: vectors.upsert("ns", [c.VectorItem("k", embedding=many)]),
        "query vector": lambda: vectors.search("ns", many),
        "kv batch": lambda: kv.get_many("ns", many),
        "queue batch": lambda: queue.publish_many("q", many),
        "stream batch": lambda: streams.append_many(stream.id, many),
        "vector batch": lambda: vectors.upsert("ns", many),
        "thread batch": lambda: thread.state.extend("list", many),
        "task tags": lambda: tasks.create("t", tags=many),
        "recipients": lambda: email.send(many, "s"),
        "stream bytes": lambda: streams.append(binary.id, huge),
        "quota amount": lambda: quotas.take("q", 10**13, limit=1, window=1),
        "hits": lambda: knowledge.search("q", limit=101),
        "scopes": lambda: called(c.OAuthToken, "provider", many),
        "window": lambda: entered(browser.open(width=4001)),
        "pixels": lambda: called(scale_image, picture),
        "fitted schema": lambda: called(fit_schema, "t", doubling_schema(60), "anthropic-strict"),
        "graph's state": lambda: graphs.put(state._replace(data=huge)),
        "graph's write": lambda: graphs.put_writes("t", "", "1", [write]),
        "record": lambda: records.write([c.Record("ns", "k", huge)]),
        "transcript's entry": lambda: transcripts.append("p", "s", "", [(None, huge)]),
        "transcript's summary": lambda: transcripts.append(
            "p", "s", "", [(None, b"")], lambda _: huge
        ),
        "file past max_size": lambda: blobs.put("f", huge),
        "file to read whole": lambda: blobs.read_bytes(long_file.id),
        "one secret too many": lambda: secrets.set("another", "a value"),
        "approval's arguments": lambda: call({"value": "x" * 300_000}, asking),
    }
    return values, texts, others


async def outcome(attempt):
    try:
        await attempt()
    except (InvalidInput, DefinitionError) as error:
        return "refused" if len(str(error)) < 500 else "echoed"
    except Exception as error:
        return type(error).__name__
    return "accepted"


async def main():
    cycle = []
    cycle.append(cycle)
    inputs = {
        "long": "x" * 200_000_000,
        "wide": [0] * 20_000_000,
        "deep": nest(lambda inner: [inner], 100_000),
        "doubling": nest(lambda inner: [inner, inner], 60),
        "cyclic": cycle,
    }
    async with ContextBuilder().build() as runtime, runtime.context(thread_id="t") as ctx:
        values, texts, others = await entrances(runtime, ctx, bytes(300_000_000), inputs["wide"])
        cap = psutil.Process().memory_info().data + HEADROOM
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        attempts = others | {
            f"{name}, {kind}": partial(enter, inputs[kind])
            for name, enter in (values | texts).items()
            for kind in (inputs if name in values else ["long"])
        }
        times = {}
        for name, attempt in attempts.items():
            start = time.process_time()
            print(f"{name}: {await outcome(attempt)}")
            times[name] = time.process_time() - start
    slowest = max(times, key=times.get)
    print(f"slowest: {slowest}, {times[slowest]:.3f} s", file=sys.stderr)


if __name__ == "__main__":
    anyio.run(main)
