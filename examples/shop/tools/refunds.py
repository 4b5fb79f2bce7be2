from callwarden_sandbox import Context, ToolError, tool


@tool(risk="high", sources=["shop"], limits={"cpu_seconds": 5})
def refund_order(order_id: str, amount: float, ctx: Context) -> dict[str, str | float]:
    """Refund a delivered order, in whole or in part.

    Args:
        order_id: An order id, such as A1001.
        amount: In euros.
    """
    # A real tool would call the payment provider here, and pass ctx.idempotency_key on.
    return {"order_id": order_id, "refunded": amount, "reference": ctx.call_id}


@refund_order.rule
def within_the_order(order_id: str, amount: float, ctx: Context) -> None:
    if amount <= 0:
        raise ToolError("The amount must be above 0.", field="amount")
    orders = ctx.query("SELECT status, total FROM orders WHERE order_id = :id", {"id": order_id})
    if not orders or orders[0]["status"] != "delivered":
        raise ToolError(f"There is no delivered order {order_id}.", field="order_id")
    if amount > float(orders[0]["total"]):
        raise ToolError(f"The amount must be at most {orders[0]['total']}.", field="amount")
