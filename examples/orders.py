"""Tools on the application's own typed object. Their tests need a mock and no runtime."""

from dataclasses import dataclass
from typing import Protocol

from onhand import Context, ToolError, Toolset, tool


class OrderStore(Protocol):
    async def status(self, customer: str, order_id: int) -> str | None: ...
    async def cancel(self, customer: str, order_id: int) -> None: ...


@dataclass
class AppState:
    customer: str
    orders: OrderStore


@tool(read_only=True)
async def order_status(order_id: int, ctx: Context[AppState]) -> str:
    """Tell where one of the customer's orders is."""
    status = await ctx.deps.orders.status(ctx.deps.customer, order_id)
    if status is None:
        raise ToolError(f"This customer has no order {order_id}.")
    return status


@tool
async def cancel_order(order_id: int, ctx: Context[AppState]) -> str:
    """Cancel an order that has not been shipped."""
    if await order_status(order_id, ctx) == "shipped":  # a tool is still a plain function
        raise ToolError(f"Order {order_id} has been shipped.")
    await ctx.deps.orders.cancel(ctx.deps.customer, order_id)
    return f"Cancelled order {order_id}"


tools = Toolset([order_status, cancel_order])
