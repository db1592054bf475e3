"""The saved images."""

from collections.abc import Iterator
from functools import partial

from gpud.api import ImageView
from gpud.util.durations import format_duration
from tui import tones
from tui.actions import Commands, key_of
from tui.dialogs.deleting import delete_image
from tui.dialogs.plans import LaunchDialog
from tui.fetch import Fetch
from tui.fleet import ANY_EVENT, ORDERED
from tui.listing import Cell, Column, Listing, number
from tui.paragraph import Block, Paragraph, fact
from tui.session import Session
from tui.views.view import View
from tui.words import MISSING

EVERY_S = 2  # it asks no cloud, and not every step of a copy is an event
_TONES = {"ready": tones.GOOD, "failed": tones.BAD}


class ImagesView(View[ImageView]):
    scope = "image"
    legend = (("$/MONTH", "At most: a cloud bills only the blocks in use"),)

    def __init__(self, session: Session) -> None:
        columns: list[Column[ImageView]] = [
            Column("NAME", lambda image: image["name"], least=16),
            Column("STATE", _state),
            Column("CLOUD", lambda image: image["cloud"] or MISSING, drop=2),
            Column("REGIONS", _regions, least=12, drop=3),
            number("GB", lambda image: image["size_gb"], drop=1),
            number("$/MONTH", lambda image: image["cost_per_month"], ".2f"),
            Column("AGE", self._age, lambda image: -image["created_at"], is_number=True, drop=4),
        ]
        super().__init__(session, Listing(columns, lambda image: image["id"]))
        self._images = Fetch(session, self.client.images, EVERY_S, after=(ANY_EVENT, ORDERED))

    def refresh(self) -> list[Paragraph]:
        images = self._images()
        self.listing.fill(images or ())
        if images == [] and not self._images.error:
            key = key_of("machine.save_image")
            return [Paragraph(f"No images yet. In Machines, {key} saves a machine's disk as one.")]
        return self._images.standing("images")

    def title(self, row: ImageView) -> str:
        return row["name"]

    def details(self, row: ImageView, height: int) -> Iterator[Block]:
        if row["failure"]:
            yield fact("Failure", row["failure"], tones.BAD)
        yield fact("From", f"{row['machine']}, {self._age(row)} ago")
        yield fact("Regions", _regions(row))
        driver = " ".join(filter(None, [row["driver"], row["driver_version"]])) or "not known"
        yield fact("Boots", f"on {row['arch'] or MISSING}; driver: {driver}")
        monthly, copy = row["cost_per_month"], row["copy_cost"]
        yield fact("Cost", f"up to ${monthly:.2f} a month; ${copy:.2f} to copy to another region")

    def commands(self, row: ImageView | None) -> Commands:
        commands: Commands = {}
        if row and row["state"] == "ready":
            fields = {"Image": row["name"]}
            commands["image.launch"] = partial(self.session.open, LaunchDialog, fields)
        if row and row["state"] != "removing":
            commands["image.remove"] = partial(self.session.open, delete_image, row)
        return commands

    def _age(self, image: ImageView) -> str:
        return format_duration(self.fleet.clock() - image["created_at"])


def _state(image: ImageView) -> Cell:
    return image["state"], _TONES.get(image["state"], tones.CHANGING)


def _regions(image: ImageView) -> str:
    copying = [f"{region} (copying)" for region in image["copying"]]
    deleting = [f"{region} (deleting)" for region in image["deleting"]]
    return ", ".join([*image["regions"], *copying, *deleting]) or MISSING
