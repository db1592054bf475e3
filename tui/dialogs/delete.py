"""The dialogs that delete a machine, a disk or an image. The user must type its name."""

from collections.abc import Callable
from functools import partial

from gpud.api import ImageView
from gpud.errors import GpudError
from tui import styles
from tui.dialogs.dialog import Dialog, OnConfirm, work_at_risk
from tui.fleet import Machine
from tui.paragraph import Paragraph
from tui.session import Session


class DeleteDialog(Dialog):
    def __init__(
        self,
        session: Session,
        name: str,
        what: str,
        loss: str,
        delete: Callable[[], object],
        machine: Machine | None = None,
    ) -> None:
        super().__init__(session, "Delete", f"Delete {what}?", machine, {"Name": ("", "")})
        self._name_to_type = name
        self._loss = loss
        self._delete = partial(session.send, f"delete {what}", delete)

    def content(self) -> tuple[list[Paragraph], OnConfirm]:
        paragraphs = [
            Paragraph(f"{self._loss} This cannot be undone.", f"bold {styles.BAD}"),
            Paragraph(f"To go ahead, type {self._name_to_type} above."),
        ]
        return paragraphs, self._delete if self.typed.get("Name") == self._name_to_type else None


class _DeleteMachineDialog(DeleteDialog):
    def content(self) -> tuple[list[Paragraph], OnConfirm]:
        assert self.machine
        paragraphs, on_confirm = super().content()
        return [*work_at_risk(self.machine.view, "Deleting it"), *paragraphs], on_confirm


def delete_machine(session: Session, machine: Machine) -> Dialog:
    name, size_gb = machine.name, machine.view["disk_gb"]
    loss = f"Its {f'{size_gb} GB ' if size_gb else ''}disk and every file on it will be deleted."
    if files := machine.view["kept_files"]:
        loss += f" Only it has {files}."
    remove = partial(session.client.remove, name)
    return _DeleteMachineDialog(session, name, name, loss, remove, machine)


def delete_old_disks(session: Session, machine: Machine) -> Dialog:
    name = machine.name
    loss = "Its copy could not be checked, so first make sure that your files are on the new disk."
    drop = partial(session.client.drop_old_disks, name)
    return DeleteDialog(session, name, f"the old disk of {name}", loss, drop, machine)


def delete_image(session: Session, image: ImageView) -> Dialog:
    client, name = session.client, image["name"]

    def remove() -> None:
        if all(each["id"] != image["id"] for each in client.images()):
            raise GpudError("It has been deleted or replaced meanwhile.")
        client.remove_image(name)

    loss = "The image, its copies and the snapshots behind them will be deleted."
    return DeleteDialog(session, name, f"the image {name}", loss, remove)
