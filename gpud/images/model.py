"""Defines and stores the record of a named image and its copies."""

import msgspec
from msgspec import Struct

from gpud.clouds.interface import Image
from gpud.clouds.tags import Tags
from gpud.machines.model import Copy, Machine, Place, count_billed
from gpud.store.backlog import BackloggedDatabase
from pricing.offers import Fees

IMAGE_PREFIX = "i"  # An image's id begins with this, which tells its tags from a machine's.


class Source(Struct, frozen=True, kw_only=True):
    """The disk that an image is made of."""

    machine_id: str
    disk_id: str
    disk_token: str = ""
    place: Place
    facts: Image
    fees: Fees


class SavedImage(Struct, kw_only=True):
    id: str
    name: str
    owner: str
    created_at: float
    machine: str  # This names the machine that the image comes from.
    source: Source | None = None  # This is None while the builder machine is still being set up.
    recipe_digest: str | None = None
    is_automatic: bool = False  # A policy saved the image, and may also delete it.
    copies: dict[str, Copy] = {}  # The keys are regions, and the source's has the original.
    dropped: dict[str, str] = {}  # This maps the token of each copy to be deleted to its region.
    unlisted: dict[str, float] = {}  # When each copy was last requested, until it is listed.
    failure: str | None = None
    removing: bool = False

    @property
    def original(self) -> Image | None:
        """The copy in the source's region, or None until the cloud reports it complete."""
        copy = self.copies.get(self.source.place.region) if self.source else None
        return copy.ready_image if copy else None

    @property
    def is_under_way(self) -> bool:
        return not (self.original or self.failure or self.removing)

    @property
    def cost_per_hour(self) -> float:
        if self.source is None:
            return 0
        size_gb = self.source.facts.size_gb or 0
        return count_billed(self.copies) * self.source.fees.snapshot_per_hour(size_gb)

    def is_of(self, machine: Machine) -> bool:
        return self.source is not None and self.source.machine_id == machine.id

    def tags(self, token: str) -> Tags:
        return Tags(
            owner=self.owner, machine_id=self.id, machine_name=self.name, generation=0, token=token
        )


class ImageTable:
    def __init__(self, db: BackloggedDatabase) -> None:
        self._db = db

    def everything(self) -> list[SavedImage]:
        rows = self._db.execute("SELECT record FROM images")
        return [msgspec.json.decode(record, type=SavedImage) for (record,) in rows]

    def save(self, image: SavedImage) -> None:
        with self._db.atomic("hold" if image.removing else "fail"):
            record = msgspec.json.encode(image).decode()
            self._db.execute("REPLACE INTO images VALUES (?, ?)", [image.id, record])

    def forget(self, image: SavedImage) -> None:
        self._db.execute("DELETE FROM images WHERE id = ?", [image.id])
