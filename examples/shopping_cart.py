"""The least that a tool can ask for: a parameter named `context` is a dict that tools share."""

from typing import Any

import anyio

from onhand import Context, ToolError, Toolset, tool

PRICES = {"tea": 4.5, "mug": 9.0}


@tool
def add_to_cart(item: str, context: dict[str, Any], quantity: int = 1) -> str:
    """Put an item in the cart."""
    if item not in PRICES:
        raise ToolError(f"We sell only {', '.join(PRICES)}.")
    context.setdefault("cart", []).append((item, quantity))
    return f"Added {quantity} {item}"


@tool(read_only=True)
def cart_total(context: dict[str, Any]) -> float:
    """Tell what the cart costs."""
    return sum(PRICES[item] * int(quantity) for item, quantity in context.get("cart", []))


async def main() -> None:
    tools, ctx = Toolset([add_to_cart, cart_total]), Context[None]()
    for arguments in '{"item": "tea", "quantity": 2}', '{"item": "cake"}', '{"item": "mug"}':
        print((await tools.call(ctx, "add_to_cart", arguments)).text)
    print("Total:", (await tools.call(ctx, "cart_total")).text)


if __name__ == "__main__":
    anyio.run(main)
