"""What the user hears when only slow progress keeps a machine up."""

from __future__ import annotations

from gpud.vm.common.text import spell
from gpud.vm.guard.orders import Orders, amount


def slow_work_alert(program: str, orders: Orders) -> str:
    price = amount(orders.fields.get("price"))
    cost = f"at ${price:.2f} an hour, or ${price * 24:.2f} a day" if price else "and is billed"
    return (
        f"It stays up {cost}, because {program} is making slow progress. Nothing else has worked "
        f"for over {spell(orders.waits.holding_s or 0)}. If that is not work, end it or run "
        f"`gpud set {orders.text('machine') or 'NAME'} --ignore progress`."
    )
