"""Built-in orders: `@order.` in gin."""
