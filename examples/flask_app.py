"""A sync program: Flask's request threads share one runtime. It needs `pip install flask`."""

from flask import Flask, request

from onhand import Context, ContextBuilder, Runtime, Toolset, tool
from onhand.capabilities import KeyValue


@tool
def vote(option: str, ctx: Context) -> int:
    """Count a vote, and tell how many the option has."""
    kv = ctx.run_async(ctx.require, KeyValue)
    return int(ctx.run_async(kv.increment, "votes", option))


tools = Toolset([vote])


def create_app(runtime: Runtime) -> Flask:
    app = Flask(__name__)

    @app.post("/tools/<name>")
    def call_tool(name: str) -> tuple[dict[str, str], int]:
        with runtime.context() as ctx:
            result = tools.call_sync(ctx, name, request.get_data())
        return {"text": result.text}, 200 if result.ok else 400

    return app


if __name__ == "__main__":
    with ContextBuilder({"project": "examples"}).build_sync() as runtime:
        create_app(runtime).run()
