"""What every service that stores tenants' data must do to keep them apart."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

import anyio
import pytest

from onhand import Auth, Context, Org, Runtime, User

__all__ = ["TenantConformance"]

# Pairs of these would meet in a store that joined, matched or folded names carelessly.
_AWKWARD_TENANTS = [
    "a",
    "A",
    "a ",
    "a:",
    "a:b",
    "a/b",
    "a%",
    "a_",
    "a*",
    "..",
    "None",
    "é",
    "e\u0301",
]


@pytest.mark.anyio
class TenantConformance(ABC):
    """Subclass it as `TestYourService`, with `capability`, `write` and `read`.

    Every context has the same thread id, so use the same names for all tenants too.
    """

    capability: ClassVar[Any]

    @abstractmethod
    async def write(self, service: Any, n: int) -> None:
        """Stores item number `n`."""

    @abstractmethod
    async def read(self, service: Any) -> Collection[int]:
        """The numbers of all the items that the service sees. It changes nothing."""

    async def _write_as(self, runtime: Runtime, n: int, **caller: Any) -> None:
        async with runtime.context(thread_id="test", **caller) as context:
            await self.write(await context.require(self.capability), n)

    async def _read_as(self, runtime: Runtime, **caller: Any) -> list[int]:
        async with runtime.context(thread_id="test", **caller) as context:
            return await self._read_in(context)

    async def _read_in(self, context: Context) -> list[int]:
        return sorted(await self.read(await context.require(self.capability)))

    async def test_each_tenant_sees_its_own_data_alone(self, onhand_runtime: Runtime) -> None:
        tenants = [None, *_AWKWARD_TENANTS]
        for n, tenant in enumerate(tenants):
            await self._write_as(onhand_runtime, n, tenant=tenant)
        for n, tenant in enumerate(tenants):
            assert await self._read_as(onhand_runtime, tenant=tenant) == [n]
        assert await self._read_as(onhand_runtime, tenant="newcomer") == []

    async def test_org_and_user_with_one_id_are_two_tenants(self, onhand_runtime: Runtime) -> None:
        alone, in_org = Auth(User("7")), Auth(User("7"), Org("7"))
        await self._write_as(onhand_runtime, 1, auth=alone)
        await self._write_as(onhand_runtime, 2, auth=in_org)
        assert await self._read_as(onhand_runtime, auth=alone) == [1]
        assert await self._read_as(onhand_runtime, auth=in_org) == [2]
        assert await self._read_as(onhand_runtime) == []

    async def test_tenants_at_work_together_stay_apart(self, onhand_runtime: Runtime) -> None:
        async def work(tenant: str, numbers: range) -> None:
            for n in numbers:
                await self._write_as(onhand_runtime, n, tenant=tenant)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(work, "red", range(0, 6, 2))
            tasks.start_soon(work, "blue", range(1, 6, 2))
        assert await self._read_as(onhand_runtime, tenant="red") == [0, 2, 4]
        assert await self._read_as(onhand_runtime, tenant="blue") == [1, 3, 5]

    async def test_crossing_over_leaves_the_view_as_it_was(self, onhand_runtime: Runtime) -> None:
        async with onhand_runtime.context(thread_id="test", tenant="red") as context:
            service = await context.require(self.capability)
            await self.write(service.shared, 1)
            await self.write(service.for_tenant("blue"), 2)
            await self.write(service, 3)
        for n, tenant in enumerate([None, "blue", "red"], 1):
            assert await self._read_as(onhand_runtime, tenant=tenant) == [n]

    async def test_child_keeps_the_tenant_unless_given_one(self, onhand_runtime: Runtime) -> None:
        await self._write_as(onhand_runtime, 1, tenant="red")
        await self._write_as(onhand_runtime, 2, tenant="blue")
        async with onhand_runtime.context(thread_id="test", tenant="red") as context:
            assert await self._read_in(context) == [1]
            async with context.child() as same, context.child(tenant="blue") as other:
                assert (await self._read_in(same), await self._read_in(other)) == ([1], [2])
            assert await self._read_in(context) == [1]
