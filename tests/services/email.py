from onhand.capabilities import Email
from onhand.toolkit import every_item

SETTINGS = {"providers": {"email": "outbox"}}


async def write(ctx, n):
    email = await ctx.require(Email)
    address = f"{(ctx.tenant or '').encode().hex()}.in@example.com".lstrip(".")
    await email.create_address(address)
    await email.send("out@example.com", str(n), f"grün {n}", idempotency_key=str(n))
    await email.receive(f"From: a@example.com\nTo: {address}\nSubject: {n}\n\ngrün {n}".encode())


async def read(ctx):
    email, numbers = await ctx.require(Email), {"in": set(), "out": set()}
    async for info in every_item(lambda cursor: email.list_messages(cursor=cursor)):
        assert (await email.get(info.id)).text.strip() == f"grün {info.subject}"
        numbers[info.direction].add(int(info.subject))
    assert numbers["in"] <= numbers["out"]
    return numbers["in"]
