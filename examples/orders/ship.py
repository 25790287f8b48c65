"""Runs in the sandbox, which holds neither the database's password nor a way to the mail server."""

import sys

from thawbox_tools import call_tool

order = int(sys.argv[1])
rows = call_tool("ship_order", id=order)
if not rows:
    sys.exit(f"order {order} is not ready to be shipped")
call_tool(
    "email_customer",
    to=rows[0]["email"],
    subject=f"Order {order} is on its way",
    body="Thank you for your order.",
)
print(f"order {order} is shipped")
