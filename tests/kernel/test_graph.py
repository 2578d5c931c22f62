import json
from contextlib import asynccontextmanager
from itertools import permutations

import pytest

from onhand import (
    Auth,
    Capability,
    Context,
    DefinitionError,
    Misconfigured,
    ServiceError,
    Unavailable,
    decorates,
    provides,
)
from tests.support.fakes import Cache, Jobs, Mail, Notes, auth, builder, plugin

pytestmark = pytest.mark.anyio


@provides(Cache)
def cache() -> Cache:
    return Cache()


@provides(Jobs)
def jobs(cache: Cache) -> Jobs:
    return Jobs()


@provides(Mail)
def mail(jobs: Jobs) -> Mail:
    return Mail()


def labelled(label, **options):
    return provides(Cache, name=label, **options)(lambda: Cache(label))


def refuse():
    raise Unavailable("no key", fix="set one")


async def build_error(made, error):
    with pytest.raises(error) as caught:
        async with made.build():
            pass
    return str(caught.value)


@pytest.mark.parametrize("order", list(permutations([cache, jobs, mail])))
async def test_order_of_installation_never_matters(order):
    whole, partial = builder(), builder()
    for index, provider in enumerate(order):
        whole.plugin(plugin([provider]), str(index))
        if provider is not cache:
            partial.plugin(plugin([provider]), str(index))
    async with whole.build() as runtime:
        assert isinstance(await runtime.get(Mail), Mail)
    async with partial.build() as runtime:
        assert (await runtime.get(Mail), await runtime.get(Jobs)) == (None, None)
        with pytest.raises(Unavailable) as caught:
            await runtime.require(Mail)
    assert str(caught.value).startswith(
        "mail is unavailable: needs jobs, which needs cache, which is absent: no plugin provides it"
    )


async def test_report_gives_provider_or_reason_and_fix():
    @provides(Notes)
    def notes() -> Notes:
        """Kept in memory."""

    async with builder(labelled("a", when=refuse), notes).build() as runtime:
        report = runtime.report()
    rows = {row["name"]: row for row in json.loads(json.dumps(report.to_dict()))["capabilities"]}
    assert (rows["cache"]["reason"], rows["cache"]["fix"]) == ("no key", "set one")
    assert (rows["notes"]["provider"], rows["notes"]["detail"]) == ("notes", "Kept in memory")
    assert "cache  absent: no key. Fix: set one" in str(report)


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (lambda: builder(labelled("low", priority=-100), labelled("high")), "high"),
        (lambda: builder(labelled("low", priority=-100), labelled("high", when=refuse)), "low"),
        (lambda: builder(labelled("a"), labelled("b")).use(Cache, "b"), "b"),
        (lambda: builder(labelled("a"), labelled("b"), providers={"cache": "b"}), "b"),
        (lambda: builder(labelled("a", priority=None)).use(Cache, "a"), "a"),
        (lambda: builder(labelled("a", priority=None)), None),
        (lambda: builder(labelled("a", priority=9)).value(Cache, Cache("mine")), "mine"),
        (lambda: builder(labelled("a")).without(Cache), None),
    ],
)
async def test_choice_of_provider(made, expected):
    async with made().build() as runtime:
        assert getattr(await runtime.get(Cache), "label", None) == expected


async def test_tie_names_both_and_the_setting():
    message = await build_error(builder(labelled("a"), labelled("b")), Misconfigured)
    assert "'a' and 'b'" in message
    assert 'cache = "a" under [providers]' in message


async def test_tie_of_like_named_providers_is_settled_with_the_plugins_name():
    def made():
        one, two = (provides(Cache, name="x")(lambda n=n: Cache(n)) for n in (1, 2))
        return builder().plugin(plugin([one]), "one").plugin(plugin([two]), "two")

    assert "'one.x' and 'two.x'" in await build_error(made(), Misconfigured)
    async with made().use(Cache, "two.x").build() as runtime:
        assert (await runtime.require(Cache)).label == 2


async def test_named_provider_must_exist_and_be_available():
    made = builder(labelled("redis", when=refuse), labelled("memory"))
    assert "no key. Fix: set one" in await build_error(made.use(Cache, "redis"), Misconfigured)
    assert "did you mean 'redis'" in await build_error(made.use(Cache, "reds"), Misconfigured)
    wrong = builder(cache, providers={"cach": "x"})
    assert "did you mean 'cache'" in await build_error(wrong, Misconfigured)


async def test_misconfigured_backend_never_falls_back():
    def broken():
        raise Misconfigured("its extra is missing")

    made = builder(labelled("low", priority=-100), labelled("asked", when=broken))
    assert await build_error(made, Misconfigured) == "its extra is missing"


async def _async_when():
    pass


@pytest.mark.parametrize("when", [lambda: False, lambda: True, lambda: 1 / 0, _async_when])
async def test_when_returns_none_or_refuses(when):
    message = await build_error(builder(labelled("a", when=when)), DefinitionError)
    assert "`when` of cache provider 'a'" in message


async def test_lazy_when_is_asked_once_and_only_when_needed():
    asked = []
    async with builder(labelled("a", when=lambda: asked.append(1), lazy=True)).build() as runtime:
        assert asked == []
        assert (runtime.report().capabilities[0].available, runtime.has(Cache)) == (True, True)
    assert asked == [1]


async def test_inner_service_is_in_no_report_or_reason():
    class Inner(Capability, name="_inner"): ...

    @provides(Cache)
    def outer(inner: Inner): ...

    async with builder(provides(Inner, when=refuse)(Inner), outer).build() as runtime:
        assert [(row.name, row.reason) for row in runtime.report().capabilities] == [
            ("cache", "no key")
        ]


async def test_cycle_shows_its_path():
    @provides(Cache)
    def circular(mail: Mail | None) -> Cache: ...

    message = await build_error(builder(circular, jobs, mail), DefinitionError)
    assert "cache -> mail -> jobs -> cache" in message


async def test_need_of_a_shorter_lived_service_shows_its_path():
    message = await build_error(builder(labelled("a", scope="context"), jobs), DefinitionError)
    assert "jobs -> cache" in message


async def test_wrong_factories_are_refused():
    def takes_context(ctx: Context): ...
    def takes_plain(size: int): ...

    @asynccontextmanager
    async def managed():
        yield

    for factory, words in (takes_context, "'ctx'"), (takes_plain, "'size'"), (managed, "bare"):
        assert words in await build_error(builder(provides(Cache)(factory)), DefinitionError)


async def test_require_starts_at_build_or_lists_what_is_missing():
    @provides(Cache)
    def failing() -> Cache:
        raise OSError("down")

    assert "OSError: down" in await build_error(builder(failing).require(Cache), ServiceError)
    message = await build_error(builder().require(Jobs, Mail), Unavailable)
    assert "jobs is required" in message
    assert "mail is required" in message


async def test_provider_that_needs_auth_is_decided_per_context():
    @provides(Cache, scope="context")
    def personal(auth: Auth) -> Cache:
        return Cache(auth.user.id)

    @provides(Jobs, scope="context")
    def dependent(cache: Cache) -> Jobs:
        return Jobs()

    async with builder(personal, dependent).build() as runtime:
        assert not runtime.has(Cache)
        async with runtime.context(auth=auth("ann")) as ctx:
            assert (await ctx.require(Cache)).label == "ann"
            assert ctx.has(Jobs)
        async with runtime.context() as ctx:
            with pytest.raises(Unavailable, match="needs cache, which needs an authenticated"):
                await ctx.require(Jobs)


async def test_context_that_a_provider_refuses_gets_the_next_one():
    def threaded(ctx: Context):
        if ctx.thread_id is None:
            refuse()

    made = builder(labelled("own", scope="context", when=threaded), labelled("low", priority=-1))
    async with made.build() as runtime:
        for thread_id, label in (None, "low"), ("t", "own"), (None, "low"):
            async with runtime.context(thread_id=thread_id) as ctx:
                assert (await ctx.require(Cache)).label == label


async def test_decorators_wrap_by_scope_and_runtime_users_get_it_bare():
    @decorates(Cache)
    def counted(inner: Cache) -> Cache:
        return Cache(f"counted({inner.label})")

    @decorates(Cache, scope="context")
    def audited(inner: Cache, ctx: Context, jobs: Jobs) -> Cache:
        return Cache(f"audited({inner.label})")

    @decorates(Cache)
    def lacking(inner: Cache, mail: Mail) -> Cache: ...

    async with builder(audited, counted, lacking, cache, jobs).build() as runtime:
        assert (await runtime.require(Cache)).label == "counted(cache)"
        async with runtime.context() as ctx:
            assert (await ctx.require(Cache)).label == "audited(counted(cache))"
            assert await ctx.require(Cache) is await ctx.require(Cache)


async def test_cycle_through_a_decorator_is_refused():
    @decorates(Cache)
    def publishing(inner: Cache, jobs: Jobs) -> Cache: ...

    message = await build_error(builder(cache, jobs, publishing), DefinitionError)
    assert "jobs" in message
    assert "cache" in message


async def test_decorator_of_a_stored_service_wraps_each_tenants_view():
    @decorates(Notes)
    def tagged(inner: Notes) -> Notes:
        return Notes(f"wrapped {inner.tenant}")

    async with builder(provides(Notes)(Notes), tagged).build() as runtime:
        for tenant in None, "red", "blue":
            async with runtime.context(tenant=tenant) as ctx:
                assert (await ctx.require(Notes)).tenant == f"wrapped {tenant}"
