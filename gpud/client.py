"""The typed client of the daemon. Every command imports it, so it loads little."""

# A reply is JSON, whose type the daemon's method of the same name guarantees.
# mypy: no-warn-return-any

from gpud import api
from gpud.transport import Transport, Watch

__all__ = ["Client", "Watch"]


class Client(Transport):
    """The daemon's methods. It starts the daemon when it is needed, and is safe across threads."""

    def offers(
        self,
        filters: api.Filters,
        limit: int | None = None,
        hurry: bool = False,
        history: bool = False,
    ) -> api.OfferList:
        """Matching offers, best first. With `hurry`, a first read of prices may be incomplete."""
        return self._call("offers", filters=filters, limit=limit, hurry=hurry, history=history)

    def offers_as_json(self, filters: api.Filters, history: bool = False) -> tuple[str, list[str]]:
        """Returns every match as JSON text, and the notes. That spares parsing thousands."""
        text, notes = self._call("offers_as_json", filters=filters, history=history)
        return text, notes

    def quotas(self, filters: api.Filters) -> api.QuotaList:
        return self._call("quotas", filters=filters)

    def request_quota(
        self, filters: api.Filters, machines: int = 1, file: bool = False
    ) -> api.QuotaPlan:
        """Plans the quota increases for `machines` more of the best match. `file` requests them."""
        return self._call("request_quota", filters=filters, machines=machines, file=file)

    def examine(self, filters: api.Filters) -> list[api.FindingView]:
        """Check each cloud's login, permissions, quota, network and image. Spends nothing."""
        return self._call("examine", filters=filters)

    def plan(self, name: str, options: api.UpOptions) -> api.Plan:
        """What `up` would do and cost. Changes nothing."""
        return self._call("plan", name=name, options=options)

    def up(self, name: str, options: api.UpOptions, plan: api.Plan) -> api.MachineView:
        """Ask for the machine at the prices in `plan`. Returns at once; `watch` shows the rest."""
        price, may_create = plan["offer"]["price_per_hour"], plan["action"] == "create"
        return self._call("up", name=name, options=options, price=price, may_create=may_create)

    def cancel(self, name: str) -> api.MachineView | None:
        """Call off an `up`. A machine that was never used is removed; any other is stopped."""
        return self._call("cancel", name=name)

    def stop(self, name: str, force: bool = False) -> api.MachineView:
        """Stop a machine. With `force`, it stops even if its scratch files cannot be saved."""
        return self._call("stop", name=name, force=force)

    def plan_move(self, name: str, options: api.MoveOptions) -> api.Plan:
        return self._call("plan_move", name=name, options=options)

    def move(self, name: str, options: api.MoveOptions, plan: api.Plan) -> api.MachineView:
        price = plan["offer"]["price_per_hour"]
        return self._call("move", name=name, options=options, price=price)

    def park(self, name: str) -> api.MachineView:
        return self._call("park", name=name)

    def drop_old_disks(self, name: str) -> api.MachineView:
        """Delete the disks that were kept because their copy could not be checked."""
        return self._call("drop_old_disks", name=name)

    def images(self) -> list[api.ImageView]:
        return self._call("images")

    def save_image(self, name: str, image: str) -> api.ImageView:
        """Start saving a machine's disk as an image. `images` shows when it is ready."""
        return self._call("save_image", name=name, image=image)

    def built_image(self, recipe: str, image: str) -> api.ImageView | None:
        """The image, if the recipe as it stands has made it or is making it."""
        return self._call("built_image", recipe=recipe, image=image)

    def build_image(self, image: str, options: api.UpOptions, plan: api.Plan) -> api.ImageView:
        """Build an image from the recipe in `options`, on the machine that `plan` describes."""
        agreed = {"builder": plan["name"], "price": plan["offer"]["price_per_hour"]}
        return self._call("build_image", image=image, options=options, **agreed)

    def copy_image(self, image: str, region: str) -> api.ImageView:
        return self._call("copy_image", image=image, region=region)

    def remove_image(self, image: str, region: str | None = None) -> api.ImageView:
        return self._call("remove_image", image=image, region=region)

    def set_policy(
        self, name: str, changes: dict[str, str | None], policy: str | None = None
    ) -> api.PolicyView:
        """Set policy keys, or with None unset them. `policy` names one in the settings."""
        return self._call("set_policy", name=name, changes=changes, policy=policy)

    def hold(self, name: str, duration: str) -> api.MachineView:
        """Keep a machine up for this long, or with "off" end the hold."""
        return self._call("hold", name=name, duration=duration)

    def grow_disk(self, name: str, size_gb: int) -> api.MachineView:
        return self._call("grow_disk", name=name, size_gb=size_gb)

    def disconnect_guard(self, name: str) -> None:
        """Disconnect from a machine's guard until it next stops, as if this computer were off."""
        self._call("disconnect_guard", name=name)

    def cost(
        self, by: api.CostGrouping = "machine", days: int | None = None, name: str | None = None
    ) -> api.CostReport:
        """This month's spending, or that of the last `days`."""
        return self._call("cost", by=by, days=days, name=name)

    def count_transfer(self, name: str, dollars: float) -> None:
        """Add a cloud's fee for files that left a region to a machine's spending."""
        self._call("count_transfer", name=name, dollars=dollars)

    def overview(self) -> api.Overview:
        """Each cloud's login and prices, and what has been spent. Cheap enough to poll."""
        return self._call("overview")

    def history(self, name: str, since: float = 0) -> list[api.MinuteView]:
        """The machine's activity over the last week, as its guard recorded it."""
        return self._call("history", name=name, since=since)

    def machine(self, name: str) -> api.MachineView:
        """One machine's view. Unlike `status`, this works while the settings have a mistake."""
        return self._call("machine", name=name)

    def remove(self, name: str) -> api.MachineView:
        """Delete the machine and its disk."""
        return self._call("remove", name=name)

    def new_files(self, name: str) -> str | None:
        """Describe the files that were written on a machine, if that can be told at once."""
        return self._call("new_files", name=name)

    def status(self, name: str | None = None) -> list[api.MachineView]:
        return self._call("status", name=name)

    def why(self, name: str) -> api.Explanation:
        return self._call("why", name=name)

    def events(self, name: str | None = None, limit: int = 50) -> list[api.EventView]:
        """The latest events, oldest first."""
        return self._call("events", name=name, limit=limit)

    def access(self, name: str) -> api.Access:
        """How to reach a running machine over SSH. It wakes nothing."""
        return self._call("access", name=name)

    def wake(self, name: str, plan: api.Plan) -> api.MachineView | None:
        """Start a machine within the price last accepted for it. None if `plan` exceeds that."""
        price = plan["offer"]["price_per_hour"]
        return self._call("wake", name=name, price=price)

    def report_refused_connection(self, name: str) -> None:
        """Tell the user, once for each stop, that a program tried to reach a stopped machine."""
        self._call("report_refused_connection", name=name)

    def write_ssh_config(self) -> None:
        """Bring `home.ssh_config` up to date with an edit of the user's own SSH config."""
        self._call("write_ssh_config")

    def watch(self, name: str | None = None, after_event: int = 0) -> Watch[api.Update]:
        """The state of every machine, or of one, and then each change.

        With `after_event`, the first update also holds the events since that one.
        """
        return self._stream("watch", name=name, after_event=after_event)

    def plan_job(self, options: api.JobOptions) -> api.JobPlan:
        """What `submit` would do and cost. Changes nothing."""
        return self._call("plan_job", options=options)

    def submit(self, options: api.JobOptions, plan: api.JobPlan) -> api.JobView:
        """Queue a job. It returns once the folder is copied, so later edits do not reach it."""
        return self._call("submit", options=options, price=plan["price"])

    def jobs(self, limit: int = 1000) -> list[api.JobView]:
        """Every unsettled job, and the latest `limit` settled ones, oldest first."""
        return self._call("jobs", limit=limit)

    def job(self, id: int) -> api.JobView:
        return self._call("job", id=id)

    def follow_job(
        self, id: int, offset: int = 0, node: int = 0, until_settled: bool = True
    ) -> Watch[api.JobUpdate]:
        """Stream a job's state and one node's log. A negative offset counts from the end."""
        return self._stream(
            "follow_job", id=id, offset=offset, node=node, until_settled=until_settled
        )

    def cancel_job(self, id: int) -> api.JobView:
        return self._call("cancel_job", id=id)

    def plan_pool(self, name: str, options: api.PoolOptions) -> api.JobPlan:
        return self._call("plan_pool", name=name, options=options)

    def create_pool(self, name: str, options: api.PoolOptions, plan: api.JobPlan) -> api.PoolView:
        """Create a pool, or give an existing one any new `min`, `max` or `idle`."""
        return self._call("create_pool", name=name, options=options, price=plan["price"])

    def pools(self) -> list[api.PoolView]:
        return self._call("pools")

    def remove_pool(self, name: str) -> list[str]:
        """Remove a pool that has no jobs. Returns the machines kept as they may hold results."""
        return self._call("remove_pool", name=name)

    def notices(self) -> list[str]:
        """Warnings about this computer, such as that it only watches, or has lost its records."""
        return self._call("notices")

    def recover(self, take_over: bool = False, skip_unread: bool = False) -> api.Recovered:
        """Make a record of every machine and image in the clouds that has none."""
        return self._call("recover", take_over=take_over, skip_unread=skip_unread)

    def leftovers(self) -> api.Sweep:
        return self._call("leftovers")

    def sweep(self, keys: list[str]) -> api.Swept:
        """Delete these leftovers, if a fresh listing shows that nothing needs them."""
        return self._call("sweep", keys=keys)

    def plan_adoption(self, options: api.AdoptOptions) -> api.AdoptionPlan:
        return self._call("plan_adoption", options=options)

    def begin_adoption(self, options: api.AdoptOptions) -> api.Entrance:
        """Tag the VM. Follow with `finish_adoption`, or undo it with `release`."""
        return self._call("begin_adoption", options=options)

    def finish_adoption(self, name: str, host_keys: list[str]) -> api.MachineView:
        """Install the VM's guard. `host_keys` are used only if its cloud gave none."""
        return self._call("finish_adoption", name=name, host_keys=host_keys)

    def release(self, name: str, force: bool = False) -> list[str]:
        """Give an adopted machine back. Returns lines on what had to be left on it."""
        return self._call("release", name=name, force=force)
