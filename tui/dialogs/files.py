"""The dialogs that sync a machine's files and save its disk as an image."""

import os
import shlex
import time
from functools import partial

from tui import styles
from tui.dialogs.dialog import Dialog, OnConfirm
from tui.fleet import Machine
from tui.paragraph import Paragraph
from tui.session import Session
from tui.subcommand import run_gpud


class SyncDialog(Dialog):
    def __init__(self, session: Session, machine: Machine) -> None:
        name = machine.name
        fields = {
            "From": ("", f"a folder, {name}:PATH or s3://BUCKET/PATH"),
            "To": (f"{name}:", "the same kinds"),
        }
        super().__init__(session, "Sync", f"Sync with {name}", machine, fields)

    def content(self) -> tuple[list[Paragraph], OnConfirm]:
        paragraphs = [Paragraph("Copies what is new or changed, and deletes nothing.")]
        if len(self.typed) < 2:
            return paragraphs, None
        ends = list(map(os.path.expanduser, self.typed.values()))  # No shell will expand the `~`.
        arguments = ["sync", *["--"] * any(end.startswith("-") for end in ends), *ends]
        paragraphs.append(Paragraph(shlex.join(["gpud", *arguments]), styles.COMMAND, "$ "))
        return paragraphs, partial(run_gpud, self.session, *arguments)


class SaveImageDialog(Dialog):
    def __init__(self, session: Session, machine: Machine) -> None:
        day = time.strftime("%m%d", time.localtime(session.fleet.clock()))
        fields = {"Image": (f"{machine.name}-{day}", "its name")}
        super().__init__(session, "Save", f"Save {machine.name} as an image", machine, fields)
        self._machine = machine

    def content(self) -> tuple[list[Paragraph], OnConfirm]:
        view = self._machine.view
        paragraphs = [
            Paragraph(f"Copies its {view['disk_gb']} GB disk, without rebooting it."),
            Paragraph("An image is billed until you delete it."),
        ]
        if not (image := self.typed.get("Image")):
            return paragraphs, None
        save = partial(self.client.save_image, view["name"], image)
        return paragraphs, partial(self.session.send, f"save {image}", save, then_show="images")
