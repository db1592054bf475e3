"""A walk that ends with the database deleted, wherever each machine has got to."""

from tests.simulation.lab import MINUTE
from tests.simulation.promises import OWNER, Broken
from tests.simulation.walk import Walker


class LosingWalker(Walker):
    def converge(self):
        lab, promises = self._lab, self._promises
        lab.wait(1)  # or a command that has only just been given would outlive its daemon
        images = {each["id"] for each in lab.images() if each["state"] == "ready"}
        self._note("the database is lost")
        lab.kill_daemon()
        for path in lab.home.folder.glob("state.db*"):
            path.unlink()
        promises.forget_the_records()
        lab.start_daemon()
        lab.wait(10 * MINUTE)
        if not self._cloud.count("launch"):  # then the owner's one disk is another computer's
            lab.run(lab.daemon.recoveries.recover({}, take_over=True))

        promises.images = {id: files for id, files in promises.images.items() if id in images}
        for view in lab.views():
            lab.run(
                lab.daemon.policies.set_policy({}, view["name"], {"idle": "3m", "budget": "off"})
            )
        self._sweep()
        self._pass(MINUTE)
        for view in lab.views():
            wishes = promises.wishes[view["id"]]
            if wishes.files and not wishes.is_removed and view["state"] != "running":
                self._resume(view["name"], view["id"])
        self._remove_everything()

    def _sweep(self):
        """What had been written off, and no record now speaks for."""
        lab = self._lab
        found = lab.run(lab.daemon.recoveries.leftovers({}))["leftovers"]
        lab.run(lab.daemon.recoveries.sweep({}, [each["key"] for each in found]))
        if OWNER in self._cloud.things and "m0" not in {each["id"] for each in lab.views()}:
            raise Broken("a disk of this owner's was not recovered")
