"""What is stored for a user who is acted for, which releases keep since 0.2.0."""

from onhand import Auth, Org, User
from onhand.capabilities import Approvals, KeyValue, OAuth, PerUser, Queue
from onhand.capabilities.oauth._account import StoredGrant
from tests.services.approvals import keep

ANN = Auth(User("ann", name="Änn"), Org("acting"))
# The token never expires, so nothing connects to these addresses.
HUB = {
    "client_id": "id",
    "authorize_url": "http://127.0.0.1/authorize",
    "token_url": "http://127.0.0.1/token",
}
SETTINGS = {"oauth": {"url": "http://127.0.0.1/oauth", "providers": {"hub": HUB}}}


async def write(runtime):
    async with runtime.context(auth=ANN, thread_id="chat") as ctx:
        await (await ctx.require(PerUser[KeyValue])).set("notes", "colour", "grün")
        await (await ctx.require(Queue)).publish("errands", 1, caller=ctx)
        assert (await keep.execute({"n": 1}, context=ctx)).error.kind == "awaiting_approval"
        oauth = await ctx.require(OAuth)
        grant = StoredGrant(oauth.clients["hub"].identity, "token", None, ["read"], 1, 1, None)
        await oauth._account("ann", "hub").save_grant(grant)


async def check(runtime):
    async with runtime.context(auth=ANN) as ctx:
        assert await (await ctx.require(PerUser[KeyValue])).get("notes", "colour") == "grün"
        assert await (await ctx.require(KeyValue)).get("notes", "colour") is None
        caller = (await (await ctx.require(Queue)).receive("errands")).caller
        assert (caller.auth, caller.thread_id) == (ANN, "chat")
        token = await (await ctx.require(OAuth)).access_token("ann", "hub", ["read"])
        assert token.get_secret_value() == "token"

    approvals = (await runtime.require(Approvals)).for_tenant(ANN.tenant)
    [request] = await approvals.list_requests()
    assert (request.state, request.user_id, request.arguments["n"]) == ("pending", "ann", 1)
    assert (await approvals.approve(request.id, by="boss")).state == "approved"
