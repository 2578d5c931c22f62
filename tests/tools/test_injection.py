from __future__ import annotations

from dataclasses import dataclass
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated, Any, Optional, Protocol, TypedDict
from unittest.mock import Mock

import anyio
import pytest
from pydantic import BaseModel

from onhand import (
    Auth,
    Context,
    CoreSettings,
    DefinitionError,
    Inject,
    ToolCall,
    Toolset,
    User,
    tool,
)
from tests.support.fakes import Cache, Jobs, auth, builder, gather

if TYPE_CHECKING:
    from onhand import Context as Ctx

pytestmark = pytest.mark.anyio


class AppState:
    secret = "hunter2"


@dataclass
class Client:
    url: str = ""


class Order(BaseModel):
    buyer: Auth


@dataclass
class Wrapper:
    orders: list[Order]


class Special(Context[AppState]):
    pass


class Closable(Protocol):
    def close(self): ...


class Options(TypedDict):
    size: int


def properties(made):
    return list(made.parameters["properties"])


async def test_string_annotations_are_resolved():
    @tool
    async def stock(sku: str, c: Context):
        return c

    ctx = Context()
    assert properties(stock) == ["sku"]
    assert (await stock.execute({"sku": "k"}, context=ctx)).output is ctx


def test_annotation_that_cannot_be_resolved_is_never_a_string_argument():
    from onhand import Context as Local

    async def type_checking_only(ctx: Ctx): ...
    async def imported_inside(ctx: Local): ...

    for function in type_checking_only, imported_inside:
        with pytest.raises(DefinitionError, match=r"of parameter 'ctx'.*module level"):
            Toolset([function])


async def test_result_annotation_need_not_resolve():
    async def fine() -> Ctx: ...

    assert (await Toolset([fine]).call(Context(), "fine")).ok
    assert tool(fine).output_schema is None


class Shelf:
    def __init__(self, side):
        self.side = side

    def count(self, sku: str):
        return f"{self.side} {sku}"

    @tool(name="look")
    async def decorated(self, sku: str):
        return f"{self.side} {sku}"


@pytest.mark.parametrize("pick", [lambda shelf: tool(shelf.count), lambda shelf: shelf.decorated])
async def test_each_method_answers_for_its_own_object(pick):
    north, south = pick(Shelf("n")), pick(Shelf("s"))
    assert properties(north) == ["sku"]
    results = [await t.execute({"sku": "k"}, context=Context()) for t in (north, south)]
    assert [result.text for result in results] == ["n k", "s k"]


async def test_partials_bound_arguments_are_hidden_and_fixed():
    def convert(scale: int, amount: int, unit: str = "g"):
        """Converts."""
        return f"{amount * scale} {unit}"

    made = tool(partial(convert, 2, unit="kg"))
    assert (made.name, made.description, properties(made)) == ("convert", "Converts.", ["amount"])
    assert (await made.execute({"amount": 2}, context=Context())).text == "4 kg"
    sneaky = await made.execute({"amount": 2, "unit": "lb"}, context=Context())
    assert sneaky.error.kind == "invalid_arguments"


async def test_decorated_functions_callable_objects_and_positional_only_parameters_work():
    async def inner(n: int, ctx: Context, /):
        return n

    @wraps(inner)
    def wrapper(*args, **kwargs):
        return inner(*args, **kwargs)

    class Doubler:
        async def __call__(self, n: int):
            return n

    for made in tool(wrapper), tool(Doubler(), name="d"):
        assert (await made.execute({"n": "3"}, context=Context())).output == 3
    assert await tool(inner)(5, None) == 5


async def a(q: Optional[Jobs] = None):  # noqa: UP045
    return [q]


async def b(q: Jobs | None):
    return [q]


async def c(q: Annotated[Jobs | None, "doc"] = None):
    return [q]


async def d(q: Annotated[Jobs, "doc"] | None = None):
    return [q]


async def e(q: Inject[Jobs] | None = None):
    return [q]


@pytest.mark.parametrize("function", [a, b, c, d, e])
async def test_optional_service_is_hidden_from_the_model_and_may_be_none(function):
    made, jobs = tool(function), Jobs()
    assert properties(made) == []
    assert (await made.execute(context=Context())).output == [None]
    assert (await made.execute(context=Context(services={Jobs: jobs}))).output == [jobs]


async def in_list(x: list[Cache]): ...
async def in_union(x: Cache | str): ...
async def in_dict(x: dict[str, Inject[Client]]): ...
async def in_model(x: Order): ...
async def deep_in_dataclass(x: Wrapper | None = None): ...
async def any_number(**x: int): ...
def sync_with_async_service(x: Jobs): ...


@pytest.mark.parametrize(
    "function",
    [in_list, in_union, in_dict, in_model, deep_in_dataclass, any_number, sync_with_async_service],
)
def test_wrong_definition_names_the_parameter(function):
    with pytest.raises(DefinitionError, match="parameter 'x'"):
        Toolset([function])


def test_other_wrong_definitions_are_refused():
    async def generator():
        yield

    for make, words in [
        (lambda: Toolset([generator]), "is a generator"),
        (lambda: Toolset([Shelf.count]), "without its object"),
        (lambda: Toolset([a]) + Toolset([a]), "two tools are named 'a'"),
        (lambda: tool(lambda: 0), "pass name="),
        (lambda: tool("name"), "not a function"),
        (lambda: tool(a, permission="admin"), "resource:action"),
        (lambda: tool(a, timeout=0), "more than 0"),
    ]:
        with pytest.raises(DefinitionError, match=words):
            make()


async def test_model_cannot_reach_an_injected_parameter():
    seen = []

    @tool
    async def buy(sku: str, auth: Auth):
        seen.append(auth.user.id)

    ctx = Context(auth=auth("u1"))
    refused = await buy.execute('{"sku": "k", "auth": "u2"}', context=ctx)
    await buy.execute('{"sku": "k"}', context=ctx)
    assert (refused.error.kind, seen) == ("invalid_arguments", ["u1"])
    assert (await buy.execute('{"sku": "k"}', context=Context())).error.kind == "unavailable"


async def test_argument_with_the_class_of_deps_or_a_service_hides_the_tool():
    async def takes_deps(state: AppState): ...
    async def takes_service(client: Client | None = None): ...

    tools = Toolset([takes_deps, takes_service])
    async with builder().value(Client, Client()).build() as runtime:
        async with runtime.context(deps=AppState()) as ctx:
            assert tools.schemas(ctx) == []
            assert [("Inject" in why) for why in tools.explain(ctx).values()] == [True, True]
            assert (await tools.call(ctx, "takes_service")).error.kind == "unavailable"
    with pytest.raises(DefinitionError, match=r"'state'.*Inject"):
        tools.schemas(Context())


async def test_everything_injectable_arrives():
    @tool
    async def everything(
        client: Inject[Client], settings: CoreSettings, call: ToolCall, auth: Auth | None, context
    ):
        context["got"] = client, settings.project, call.id, call.tool, call.arguments, auth

    client = Client()
    async with builder().value(Client, client).build() as runtime, runtime.context() as ctx:
        await everything.execute(context=ctx, call_id="c1")
    assert ctx.state["got"] == (client, "default", "c1", everything, {}, None)


def test_name_context_is_the_state_only_as_a_dict():
    def typed(context: dict[str, Any]): ...
    def text(context: str): ...

    assert (properties(tool(typed)), properties(tool(text))) == ([], ["context"])


async def plain(ctx: Context): ...
async def with_deps(ctx: Context[AppState]): ...
async def subclass(ctx: Special): ...
async def union(ctx: Context[Client | Options]): ...
async def protocol(ctx: Context[Closable]): ...


@pytest.mark.parametrize(
    ("ctx", "expected"),
    [
        (lambda: Context(), [plain]),
        (lambda: Context(deps=Mock(spec=AppState)), [plain, with_deps, protocol]),
        (lambda: Special(deps=AppState()), [plain, with_deps, subclass, protocol]),
        (lambda: Special(deps={"size": 1}), [plain, union, protocol]),
    ],
)
def test_tool_is_hidden_where_class_or_deps_do_not_fit(ctx, expected):
    tools = Toolset([plain, with_deps, subclass, union, protocol])
    assert [made.function for made in tools.available(ctx())] == expected


async def test_interleaved_contexts_each_see_their_own():
    @tool
    async def whose(ctx: Context, context: dict):
        await anyio.sleep(0.001)
        return ctx.deps, context["color"]

    contexts = [Context(deps=color, state={"color": color}) for color in ["red", "blue"] * 10]
    results = await gather(*(whose.execute(context=ctx) for ctx in contexts))
    assert [result.output for result in results] == [("red", "red"), ("blue", "blue")] * 10


def decorate(function):
    return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@pytest.mark.parametrize("remake", [lambda t: tool(t, name="pay"), partial, decorate])
async def test_tool_made_of_another_keeps_its_guards(remake):
    @tool(name="pay", approval=True, permission="orders:refund")
    async def refund(amount: int): ...

    tools, allowed = Toolset([remake(refund)]), Context(auth=auth(permissions=["orders:*"]))
    kinds = [
        (await tools.call(ctx, "pay", {"amount": 1})).error.kind for ctx in (Context(), allowed)
    ]
    assert kinds == ["unavailable", "needs_approval"]


def test_bound_arguments_stay_hidden_behind_any_wrapper():
    def query(token: str, text: str): ...

    for function in decorate(partial(query, token="x")), wraps(query)(partial(query, "x")):
        assert properties(tool(function)) == ["text"]


def test_model_cannot_be_asked_for_the_caller():
    def whoami(user: User): ...

    with pytest.raises(DefinitionError, match="take auth: Auth"):
        Toolset([whoami])
