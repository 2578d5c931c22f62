"""Each kv backend against a plain dict, over seeded random sequences of operations."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from pydantic_core import to_json

from onhand import Conflict, ContextBuilder, InvalidInput
from onhand.capabilities import FOREVER, KeyValue

HOUR = 3600
NAMESPACES = ["a", "a\x01", "a:é"]
KEYS = ["k", "k\x01", "k%", "K", "é\U0010ffff"]

places = st.tuples(st.sampled_from(["red", "red2"]), st.sampled_from(NAMESPACES))
keys = st.sampled_from(KEYS)
fragments = st.sampled_from(["", "k", "%", "é", "é\U0010ffff"])
ttls = st.sampled_from([None, FOREVER, HOUR, 2 * HOUR])
numbers = st.integers(-3, 3) | st.sampled_from([0.5, 7.0, 2**53 + 1, 2**63 - 1, -(2**63), 2**70])
values = numbers | st.sampled_from([None, True, "7", "é\0", b"7", b"", [1], {"a": {}}])


@dataclass
class Item:
    value: object
    ttl: float | None


def typed(value):
    return type(value), value


def size_of(value):
    return len(value if isinstance(value, bytes) else to_json(value))


def ttl_of(info):
    left = info.expires_at and info.expires_at - datetime.now(UTC)
    return left and round(left / timedelta(hours=1)) * HOUR


class KvMachine(RuleBasedStateMachine):
    """A place is a tenant and a namespace. Each run has tenants of its own."""

    def __init__(self, ctx):
        super().__init__()
        self.ctx, self.kv, self.run_id = ctx, ctx.run_async(ctx.require, KeyValue), uuid4().hex
        self.spaces, self.default_ttls = {}, {}

    def call(self, method, place, *arguments, **options):
        tenant, *namespace = place
        view = self.kv.for_tenant(self.run_id + tenant)
        return self.ctx.run_async(getattr(view, method), *namespace, *arguments, **options)

    def space(self, place):
        return self.spaces.setdefault(place, {})

    def item(self, place, value, ttl):
        return Item(value, None if ttl == FOREVER else ttl or self.default_ttls.get(place))

    @rule(place=places, batch=st.dictionaries(keys, values, min_size=1), ttl=ttls)
    def set(self, place, batch, ttl):
        self.call("set_many", place, batch, ttl)
        self.space(place).update({key: self.item(place, v, ttl) for key, v in batch.items()})

    @rule(place=places, key=keys, value=values, ttl=ttls)
    def add(self, place, key, value, ttl):
        assert self.call("add", place, key, value, ttl) == (key not in self.space(place))
        self.space(place).setdefault(key, self.item(place, value, ttl))

    @rule(place=places, key=keys, by=numbers, ttl=ttls)
    def increment(self, place, key, by, ttl):
        item = self.space(place).setdefault(key, self.item(place, 0, ttl))
        if type(item.value) in (int, float):
            item.value += by
            assert typed(self.call("increment", place, key, by, ttl=ttl)) == typed(item.value)
        else:
            with pytest.raises(InvalidInput):
                self.call("increment", place, key, by, ttl=ttl)

    @rule(place=places, key=keys, ttl=ttls)
    def update(self, place, key, ttl):
        item = self.space(place).setdefault(key, self.item(place, None, ttl))
        item.value = type(item.value).__name__
        assert self.call("update", place, key, lambda v: type(v).__name__, ttl=ttl) == item.value

    @rule(place=places, key=keys, value=values, ttl=ttls)
    def compare_and_set_twice(self, place, key, value, ttl):
        entry = self.call("get_entry", place, key)
        swap = partial(self.call, "compare_and_set", place, key, version=entry and entry.version)
        assert swap(value, ttl=ttl) > (entry.version if entry else 0)
        self.space(place)[key] = self.item(place, value, ttl)
        with pytest.raises(Conflict):
            swap("stale")

    @rule(place=places, key=keys, ttl=ttls)
    def touch(self, place, key, ttl):
        item = self.space(place).get(key)
        assert self.call("touch", place, key, ttl) == (item is not None)
        if item:
            self.space(place)[key] = self.item(place, item.value, ttl)

    @rule(place=places, key=keys, sweep=st.booleans())
    def expire(self, place, key, sweep):
        self.call("set", place, key, 1, 0.001)
        time.sleep(0.015)
        self.space(place).pop(key, None)
        if sweep:
            self.ctx.run_async(self.kv.sweep)

    @rule(place=places, doomed=st.lists(keys, max_size=3))
    def delete(self, place, doomed):
        existed = [self.space(place).pop(key) for key in set(doomed) if key in self.space(place)]
        assert self.call("delete_many", place, doomed) == len(existed)

    @rule(place=places, ttl=st.sampled_from([None, 3 * HOUR]))
    def configure(self, place, ttl):
        self.call("configure_namespace", place, default_ttl=ttl)
        self.default_ttls[place] = ttl

    @rule(place=places)
    def delete_namespace(self, place):
        assert self.call("delete_namespace", place) == len(self.spaces.pop(place, {}))
        self.default_ttls.pop(place, None)

    @rule(place=places, prefix=fragments, contains=fragments, limit=st.integers(1, 3))
    def list_keys(self, place, prefix, contains, limit):
        found = self.all_pages("list_keys", place, prefix, contains=contains, limit=limit)
        assert [(info.key, info.size, ttl_of(info)) for info in found] == [
            (key, size_of(item.value), item.ttl)
            for key, item in sorted(self.space(place).items())
            if key.startswith(prefix) and contains in key
        ]

    @rule(place=places)
    def read_all(self, place):
        items = self.space(place)
        found = self.call("get_many", place, KEYS)
        assert {k: typed(v) for k, v in found.items()} == {
            key: typed(item.value) for key, item in items.items()
        }
        stats, size = self.call("stats", place), sum(size_of(i.value) for i in items.values())
        assert (stats.count, stats.size) == (len(items), size)
        assert stats.default_ttl == self.default_ttls.get(place)

    @rule(place=places, limit=st.integers(1, 3))
    def list_namespaces(self, place, limit):
        own = [(place[0], name) for name in NAMESPACES]
        used = [each[1] for each in own if self.space(each) or self.default_ttls.get(each)]
        assert self.all_pages("list_namespaces", place[:1], limit=limit) == used

    def teardown(self):
        for place in list(self.spaces):
            self.read_all(place)
            self.list_keys(place, "", "", 10)

    def all_pages(self, *arguments, **options):
        page = self.call(*arguments, **options)
        items = list(page)
        while page.cursor is not None:
            items += (page := self.call(*arguments, **options, cursor=page.cursor))
        return items


@pytest.mark.load
def test_backend_behaves_as_a_plain_model(backend_settings, size):
    seeded = settings(
        max_examples=size(8, 150),
        stateful_step_count=50,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with ContextBuilder(backend_settings).build_sync() as runtime, runtime.context() as ctx:
        run_state_machine_as_test(lambda: KvMachine(ctx), settings=seeded)
