"""The methods that plan and ask for a machine."""

from collections.abc import Mapping

from msgspec.structs import replace

from gpud import api
from gpud.errors import GpudError, suggestion
from gpud.machines import intents, planning
from gpud.machines.boot_source import origin_of
from gpud.machines.handle import Tracked
from gpud.machines.reconciler import Reconciler
from gpud.machines.rpc.machines import catch_up
from gpud.machines.up_request import Drafter
from gpud.machines.views import machine_view, plan_view
from gpud.util.logins import redacted

# What `up` can change in a machine's record.
_ASKED = (
    *("requirements", "free_disk_gb", "data", "rank_by", "policy", "policy_name", "own_policy"),
    *("image", "cuda", "recipe", "wants_driver", "scheduled_until"),
)

Login = Mapping[str, str]


class LaunchApi:
    def __init__(self, drafter: Drafter, reconciler: Reconciler) -> None:
        self._drafter = drafter
        self._reconciler = reconciler
        self._world = reconciler.world

    async def plan(self, login: Login, name: str, options: api.UpOptions) -> api.Plan:
        world = self._world
        if tracked := self._reconciler.get(name):
            await catch_up([tracked])
        ask = self._drafter.draft(name, options)
        notes: list[str] = []
        wish = ask.wish
        if ask.tracked and ask.is_resume:
            proposal = await planning.propose_resume(ask.tracked, ask.wish.requirements.max_price)
        else:
            accounts, notes = await planning.open_accounts(world, list(ask.wish.clouds), login)
            origin = origin_of(world, ask.draft)
            wish = origin.shape(replace(wish, clouds=tuple(accounts)))
            proposal = await planning.propose_launch(world, wish, origin, accounts)
            if ask.draft.was_ready:
                notes.append("Its earlier disk is gone, so it starts with none of its files.")
            others = [each.machine.name for each in self._reconciler.everything()]
            if near := suggestion(name, [other for other in others if other != name], 0.7):
                notes.append(f"This is a new machine.{near}")
        if proposal.action != "none" and (no := world.budget_objection(ask.draft, proposal.offer)):
            raise GpudError(no)
        return plan_view(world, ask.draft, wish, proposal, notes)

    async def up(
        self, login: Login, name: str, options: api.UpOptions, price: float, may_create: bool = True
    ) -> api.MachineView:
        ask = self._drafter.draft(name, options)
        accounts: dict[str, str] = {}
        if not ask.is_resume:
            if not may_create:
                raise GpudError(f"{name} has just been removed. Run `gpud up` again for a new one.")
            accounts, _ = await planning.open_accounts(self._world, list(ask.wish.clouds), login)
            ask = self._drafter.draft(name, options)  # another client may have been quicker

        tracked = ask.tracked or Tracked(ask.draft, self._world)
        intents.require_startable(tracked)
        machine = tracked.machine
        transfers = machine.policy.push, machine.policy.pull
        if ask.tracked is None or transfers != (ask.draft.policy.push, ask.draft.policy.pull):
            machine.sync_login = redacted(login)
        for field in _ASKED:
            setattr(machine, field, getattr(ask.draft, field))
        if ask.is_resume and (place := machine.place_to_watch or machine.place):
            accounts = {place.cloud: place.account}
        if options.get("repin"):
            machine.host_keys = ()
        intents.ask_up(tracked, accounts, price, ask.wait_s)
        if ask.tracked is None:
            self._reconciler.track(tracked)
        return machine_view(tracked)
