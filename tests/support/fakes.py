"""Stand-in capabilities and plugins for the kernel's tests."""

from types import SimpleNamespace

import anyio

from onhand import Auth, Capability, ContextBuilder, Org, TenantScoped, User, hookimpl


class Cache(Capability, name="cache"):
    def __init__(self, label="cache"):
        self.label = label


class Jobs(Capability, name="jobs"):
    async def publish(self):
        pass


class Mail(Capability, name="mail"):
    pass


class Notes(Capability, TenantScoped, name="notes"):
    def __init__(self, tenant=None):
        self.tenant = tenant

    def for_tenant(self, tenant):
        return Notes(tenant)


def builder(*providers, **settings):
    """A builder that sees no installed plugin."""
    made = ContextBuilder(settings, discover=False)
    for provider in providers:
        made.provide(provider)
    return made


def plugin(providers=(), tools=(), middleware=()):
    return SimpleNamespace(
        onhand_providers=hookimpl(lambda: list(providers)),
        onhand_tools=hookimpl(lambda: list(tools)),
        onhand_middleware=hookimpl(lambda: list(middleware)),
    )


def auth(user="u1", org=None, permissions=()):
    return Auth(User(user), Org(org) if org else None, permissions=permissions)


async def gather(*awaitables):
    """`asyncio.gather` for both backends. They begin in the order given."""
    results = [None] * len(awaitables)

    async def collect(index, awaitable, *, task_status):
        task_status.started()
        results[index] = await awaitable

    async with anyio.create_task_group() as tasks:
        for index, awaitable in enumerate(awaitables):
            await tasks.start(collect, index, awaitable)
    return results
