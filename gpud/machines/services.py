"""The parts of the daemon that a machine's steps use."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct, field

from gpud.api import EventView
from gpud.clouds.errors import CloudError
from gpud.clouds.interface import Image
from gpud.errors import GpudError
from gpud.home import Home
from gpud.images.controller import Images
from gpud.machines.listings import Listings
from gpud.machines.model import Event, Machine
from gpud.offers.market import Market
from gpud.remote.challenge import Send
from gpud.remote.connection import Target
from gpud.remote.link import GuardLink, LinkEvent
from gpud.runtime.accounts import Accounts
from gpud.runtime.clock import Clock
from gpud.runtime.events import Topic
from gpud.runtime.record_loop import Tasks
from gpud.runtime.settings_source import SettingsSource
from gpud.runtime.timers import Timers
from gpud.settings import Settings
from gpud.store.database import Store
from pricing.offers import Offer

if TYPE_CHECKING:
    from gpud.machines.handle import MachineHandle

REVIEW = "review"  # This names the timer of `daemon/review.py`.


class Services(Struct, kw_only=True):
    home: Home
    config: SettingsSource
    clock: Clock
    store: Store
    accounts: Accounts
    listings: Listings
    market: Market
    images: Images
    found_images: dict[tuple[str, str, str], tuple[float, Image | CloudError]] = {}
    public_key: str
    open_link: Callable[[Target, Callable[[LinkEvent], None]], GuardLink]
    # This returns a host key that the VM has proven.
    challenge: Callable[[Target, str, Send], Awaitable[str | None]]
    # This says why a machine may not start on an offer.
    budget_objection: Callable[[Machine, Offer], str | None]
    # These two say why a machine that was lost with the database may still turn up.
    unfinished_search: Callable[[str | None], str | None]
    awaits_listings: Callable[[], bool]
    timers: Timers
    tasks: Tasks
    committed: Topic[["MachineHandle"]] = field(default_factory=Topic)
    # This gives the name of the machine that clients should see anew, and any new events.
    changed: Topic[[str | None, Sequence[EventView]]] = field(default_factory=Topic)
    accessed: Topic[[str]] = field(default_factory=Topic)  # A client is logging in to that machine.
    stop_asked: Topic[[str]] = field(default_factory=Topic)  # A person asked to stop that machine.

    def settings(self) -> Settings:
        return self.config.last_good

    def announce(self, event: Event) -> None:
        """Records an event that is about no one machine."""
        self.changed.publish(None, self.store.record(None, [event], self.clock()))

    def review_within(self, seconds: float) -> None:
        self.timers.run_within(REVIEW, seconds)

    def require_all_found(self, cloud: str | None) -> None:
        """A machine that has not been found yet could otherwise get a second instance."""
        if why := self.unfinished_search(cloud):
            raise GpudError(why)
