"""The Images view."""

from collections.abc import Iterator
from functools import partial

from gpud.api import ImageView
from gpud.util.durations import format_duration
from gpud.util.wording import monthly
from tui import styles
from tui.actions import Commands, key_of
from tui.dialogs.delete import delete_image
from tui.dialogs.plans import LaunchDialog
from tui.fetch import Fetch
from tui.fleet import ANY_EVENT, REQUEST_DONE
from tui.formatting import MISSING
from tui.paragraph import Block, Paragraph, labelled
from tui.session import Session
from tui.table_model import Cell, Column, TableModel, number
from tui.views.view import View

EVERY_S = 2  # Some steps of a copy raise no event, and polling is cheap as it asks no cloud.
_STYLES = {"ready": styles.GOOD, "failed": styles.BAD}


class ImagesView(View[ImageView]):
    scope = "image"
    legend = (("$/MONTH", "At most: a cloud bills only the blocks in use"),)

    def __init__(self, session: Session) -> None:
        columns: list[Column[ImageView]] = [
            Column("NAME", lambda image: image["name"], min_width=16),
            Column("STATE", _state),
            Column("CLOUD", lambda image: image["cloud"] or MISSING, drop_order=2),
            Column("REGIONS", _regions, min_width=12, drop_order=3),
            number("GB", lambda image: image["size_gb"], drop_order=1),
            number("$/MONTH", lambda image: image["cost_per_month"], ".2f"),
            Column(
                "AGE", self._age, lambda image: -image["created_at"], is_number=True, drop_order=4
            ),
        ]
        super().__init__(session, TableModel(columns, lambda image: image["id"]))
        self._images = Fetch(session, self.client.images, EVERY_S, after=(ANY_EVENT, REQUEST_DONE))

    def refresh(self) -> list[Paragraph]:
        images = self._images()
        self.model.fill(images or ())
        if images == [] and not self._images.error:
            key = key_of("machine.save_image")
            return [Paragraph(f"No images yet. In Machines, {key} saves a machine's disk as one.")]
        return self._images.status_lines("images")

    def title(self, row: ImageView) -> str:
        return row["name"]

    def details(self, row: ImageView, height: int) -> Iterator[Block]:
        if row["failure"]:
            yield labelled("Failure", row["failure"], styles.BAD)
        yield labelled("From", f"{row['machine']}, {self._age(row)} ago")
        yield labelled("Regions", _regions(row))
        driver = " ".join(filter(None, [row["driver"], row["driver_version"]])) or "not known"
        yield labelled("Boots", f"on {row['arch'] or MISSING}; driver: {driver}")
        storage, copy = monthly(row["cost_per_month"]), row["copy_cost"]
        yield labelled("Cost", f"up to {storage}; ${copy:.2f} to copy to another region")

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
    return image["state"], _STYLES.get(image["state"], styles.CHANGING)


def _regions(image: ImageView) -> str:
    copying = [f"{region} (copying)" for region in image["copying"]]
    deleting = [f"{region} (deleting)" for region in image["deleting"]]
    return ", ".join([*image["regions"], *copying, *deleting]) or MISSING
