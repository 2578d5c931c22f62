from onhand.capabilities import Email
from onhand.toolkit import every_item

SETTINGS = {"providers": {"email": "outbox"}}


async def write(ctx, n):
    email = await ctx.require(Email)
    address = f"{(ctx.tenant or '').encode().hex()}.in@example.com".lstrip(".")
    await email.create_address(address)
    await email.send("out@example.com", "grün", idempotency_key=str(n))
    await email.receive(f"From: a@example.com\nTo: {address}\nSubject: {n}\n\ngrün {n}".encode())


async def read(ctx):
    email, numbers = await ctx.require(Email), set()
    async for info in every_item(lambda cursor: email.list_messages(cursor=cursor)):
        if info.direction == "in":
            assert (await email.get(info.id)).text == f"grün {info.subject}"
            numbers.add(int(info.subject))
    return numbers
