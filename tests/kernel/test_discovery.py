import sys
from types import SimpleNamespace

import pytest

from onhand import ContextBuilder, Misconfigured, hookimpl, hookspec, provides, tool
from tests.support.fakes import Cache, builder, plugin

pytestmark = pytest.mark.anyio

GOOD = """
from onhand import hookimpl, provides
from tests.support.fakes import Cache

@provides(Cache)
def memory() -> Cache:
    import sample_heavy
    return Cache()

@hookimpl
def onhand_providers():
    return [memory]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a distribution on the path whose entry point is in the group `sample`."""
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "sample_heavy.py").write_text("")

    def install(name, source, distribution=None):
        distribution = distribution or f"sample_{name}"
        (tmp_path / f"{distribution}.py").write_text(source)
        info = tmp_path / f"{distribution}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {distribution}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[sample]\n{name} = {distribution}\n")

    yield install
    for name in [name for name in sys.modules if name.startswith("sample_")]:
        del sys.modules[name]


def discovering(settings=None, **options):
    return ContextBuilder(settings, groups=["sample"], **options)


def states(runtime):
    return {plugin.name: (plugin.state, plugin.reason) for plugin in runtime.report().plugins}


async def test_broken_plugins_are_reported_and_the_good_one_works(install):
    install("good", GOOD)
    install("raises", "raise ValueError('oops')")
    install("exits", "import sys; sys.exit(3)")
    async with discovering().build() as runtime:
        assert isinstance(await runtime.require(Cache), Cache)
        assert states(runtime) == {
            "exits": ("failed", "SystemExit: 3"),
            "good": ("loaded", None),
            "raises": ("failed", "ValueError: oops"),
        }
        assert "failed (sample_raises 1.0): ValueError: oops" in str(runtime.report())


async def test_broken_plugin_that_is_configured_fails_the_build(install):
    install("raises", "raise ValueError('oops')")
    with pytest.raises(Misconfigured, match=r"'raises' of sample_raises 1\.0 .* oops"):
        async with discovering({"raises": {"url": "x"}}).build():
            pass


@pytest.mark.parametrize(
    "settings",
    [{"audit": {"max_text": -1}}, {"oauth": {"timeout": 0}}, {"checkpoints": {"keep": 0}}],
)
async def test_wrong_setting_that_a_hook_reads_is_not_blamed_on_its_plugin(settings):
    [section] = settings
    with pytest.raises(Misconfigured, match=rf"^wrong setting {section}\.") as raised:
        async with ContextBuilder(settings).build():
            pass
    assert "disable" not in str(raised.value)


async def test_heavy_module_is_imported_only_when_its_service_is_used(install):
    install("good", GOOD)
    async with discovering().build() as runtime:
        assert runtime.has(Cache)
        assert "sample_heavy" not in sys.modules
        await runtime.get(Cache)
        assert "sample_heavy" in sys.modules


async def test_plugin_both_installed_and_passed_is_registered_once(install):
    install("good", GOOD)
    async with discovering().plugin(__import__("sample_good")).build() as runtime:
        assert states(runtime) == {"good": ("loaded", None)}
        assert runtime.has(Cache)


async def test_passed_plugin_replaces_an_installed_one_of_its_name(install):
    install("good", GOOD)
    async with discovering().plugin(plugin(), name="good").build() as runtime:
        assert not runtime.has(Cache)


async def test_two_distributions_with_one_plugin_name_are_both_left_out(install):
    install("good", GOOD)
    install("good", GOOD, distribution="sample_other")
    async with discovering().build() as runtime:
        assert [plugin.state for plugin in runtime.report().plugins] == ["failed", "failed"]


@pytest.mark.parametrize("choice", [{"settings": {"disable": ["raises"]}}, {"only": ["good"]}])
async def test_disabled_plugin_is_never_imported(install, choice):
    install("good", GOOD)
    install("raises", "raise ValueError")
    async with discovering(**choice).build() as runtime:
        assert states(runtime) == {"good": ("loaded", None), "raises": ("disabled", None)}


async def test_unknown_name_in_only_gets_the_nearest_spelling(install):
    install("good", GOOD)
    with pytest.raises(Misconfigured, match="did you mean 'good'"):
        async with discovering(only=["god"]).build():
            pass


async def _async_hook():
    return []


def _fail(runtime):
    raise ValueError("at start")


@pytest.mark.parametrize(
    ("hooks", "reason"),
    [
        ({"onhand_tool": hookimpl(lambda: ())}, "did you mean 'onhand_tools'"),
        ({"onhand_tools": lambda: ()}, "add @onhand.hookimpl"),
        ({"onhand_tools": hookimpl(_async_hook)}, "is async"),
        ({"onhand_tools": hookimpl(lambda settings: [])}, "settings"),
        ({"onhand_tools": hookimpl(lambda: 1 / 0)}, "ZeroDivisionError"),
        ({"onhand_tools": hookimpl(lambda: 7)}, "return a list"),
        ({"onhand_tools": hookimpl(lambda: [tool(name="t")(lambda *a: 0)])}, "'a'"),
        ({"onhand_middleware": hookimpl(lambda: ["x"])}, "not middleware"),
        ({"onhand_started": hookimpl(_fail)}, "at start"),
    ],
)
async def test_plugin_with_a_bad_hook_is_left_out_whole(hooks, reason):
    offer = hookimpl(lambda: [provides(Cache)(Cache)])
    bad = SimpleNamespace(onhand_providers=offer, **hooks)
    async with builder().plugin(bad, "bad").plugin(plugin(), "good").build() as runtime:
        assert not runtime.has(Cache)
        assert reason in states(runtime)["bad"][1]
        assert states(runtime)["good"] == ("loaded", None)


async def test_started_hook_can_add_listeners():
    seen = []

    class Listening:
        @hookimpl
        def onhand_started(self, runtime):
            runtime.on("session.*", lambda event: seen.append(event.type))

    async with builder().plugin(Listening()).build() as runtime, runtime.context():
        pass
    assert seen == ["session.started", "session.completed"]


async def test_framework_calls_its_own_hooks():
    class Specs:
        @hookspec
        def greeting(self, name): ...

    class Greeter:
        @hookimpl
        def greeting(self, name):
            return f"hello {name}"

    async with builder().hookspecs(Specs).plugin(Greeter()).build() as runtime:
        assert runtime.hook.greeting(name="x") == ["hello x"]
    async with builder().plugin(Greeter()).build() as runtime:
        assert states(runtime) == {"Greeter": ("loaded", None)}


async def test_tools_are_selected_by_name_or_plugin():
    a, b, c = (tool(name=name)(lambda: 0) for name in "abc")
    made = builder().plugin(plugin(tools=[a, b]), "one").plugin(plugin(tools=[c]), "two")
    async with made.build() as runtime:
        assert list(runtime.tools.select(plugin="one")) == [a, b]
        assert list(runtime.tools.select("a", plugin="two")) == [a, c]
        with pytest.raises(LookupError, match="did you mean 'one'"):
            runtime.tools.select(plugin="ones")


async def test_plugin_without_hooks_gets_a_warning(caplog):
    async with ContextBuilder(discover=False).plugin(object(), "idle").build():
        assert "'idle' has no @onhand.hookimpl hook" in caplog.text


async def test_version_that_another_hides_on_the_path_is_passed_over(install, tmp_path):
    install("good", GOOD)
    hidden = tmp_path / "later" / "sample_good-0.9.dist-info"
    hidden.mkdir(parents=True)
    (hidden / "METADATA").write_text("Name: sample-good\nVersion: 0.9\n")
    (hidden / "entry_points.txt").write_text("[sample]\ngood = sample_good.old\n")
    sys.path.append(str(hidden.parent))  # `install` has the path restored
    async with discovering().build() as runtime:
        assert states(runtime) == {"good": ("loaded", None)}
