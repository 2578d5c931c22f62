from onhand.capabilities import TaskActor, TaskFilter, Tasks
from onhand.toolkit import every_item

AGENT = TaskActor("agent", "writer")


async def write(ctx, n):
    tasks = await ctx.require(Tasks)
    first = await tasks.create(f"before {n}")
    task = await tasks.create(
        f"grün {n}", creator=AGENT, parent_id=first.id, depends_on=[first.id], metadata={"n": n}
    )
    await tasks.comment(task.id, f"comment {n}", author=AGENT)
    await tasks.attach(task.id, "file", b"\0%d" % n)
    await tasks.update(task.id, tags=["whole"])  # last, because a kill may come between these


async def read(ctx):
    tasks = await ctx.require(Tasks)
    numbers = set()
    whole = TaskFilter(tags=["whole"])
    async for task in every_item(lambda cursor: tasks.list_tasks(whole, cursor=cursor)):
        n = task.metadata["n"]
        assert (task.title, task.creator) == (f"grün {n}", AGENT)
        assert task.blocked_by == (task.parent_id,)
        assert [comment.body for comment in await tasks.list_comments(task.id)] == [f"comment {n}"]
        [file] = await tasks.list_attachments(task.id)
        assert await tasks.read_attachment(file.id) == b"\0%d" % n
        assert len(await tasks.list_changes(task.id)) == 4
        numbers.add(n)
    return numbers
