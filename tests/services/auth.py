from onhand import Org, User
from onhand.capabilities import Credentials
from onhand.toolkit import every_item

CENTURY = 99 * 365 * 24 * 3600


def owner(tenant):
    """A user and an org for whom `tenant` may issue keys."""
    kind, _, name = (tenant or "org:key owners").partition(":")
    if kind == "user":
        return User(name, name="grün"), None
    return User("someone", name="grün"), Org(name)


async def credentials_of(ctx):
    credentials = await ctx.require(Credentials)
    return credentials if ctx.tenant else credentials.shared


async def write(ctx, n):
    credentials = await credentials_of(ctx)
    permissions = [f"item:{n}"]
    await credentials.create_api_key(
        *owner(ctx.tenant), name=str(n), permissions=permissions, ttl=CENTURY
    )


async def read(ctx):
    credentials = await credentials_of(ctx)
    numbers = set()
    async for key in every_item(lambda cursor: credentials.list_credentials(cursor=cursor)):
        assert (key.user.name, key.permissions) == ("grün", (f"item:{key.name}",))
        assert (key.expires_at.year > 2100, key.revoked_at) == (True, None)
        numbers.add(int(key.name))
    return numbers
