"""The notes as an MCP server on stdio. In this folder, a command does the same:

onhand serve --app notes:builder --tools notes:tools
"""

import anyio
from notes import builder, tools

from onhand.integrations.mcp import as_server, serve_stdio


async def main() -> None:
    async with builder.build() as runtime:
        await serve_stdio(as_server(tools, runtime, name="notes"))


if __name__ == "__main__":
    anyio.run(main)
