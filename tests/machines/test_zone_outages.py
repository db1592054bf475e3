"""A cloud that lists a region but for one zone."""

from gpud.clouds.errors import PartlyListed
from tests.simulation.lab import HOUR, MINUTE


def cut_off(monkeypatch, cloud, zone, hidden=None):
    """`hidden` is the machine that lies in that zone."""

    def partly(listing):
        def call(region, owner):
            found = [each for each in listing(region, owner) if each.tags.machine_name != hidden]
            raise PartlyListed(f"{zone} cannot be reached.", found, frozenset([zone]))

        return call

    for name in ("instances", "resources"):
        monkeypatch.setattr(cloud, name, partly(getattr(cloud, name)))


def test_a_machine_in_another_zone_stops_starts_and_ends_its_billing(lab, monkeypatch):
    lab.up()
    cut_off(monkeypatch, lab.cloud, "elsewhere")
    lab.ask("stop")
    lab.wait_for("stopped")
    lab.up()
    lab.ask("remove")
    lab.wait(10 * MINUTE)
    assert not lab.cloud.live and "elsewhere cannot be reached" in lab.view()["alert"]
    monkeypatch.undo()
    lab.wait_until(lambda: not lab.views())


def test_a_machine_in_that_zone_is_not_taken_for_gone(lab, monkeypatch):
    lab.up()
    lab.ask("stop")
    lab.wait_for("stopped")
    zone = lab.view()["zone"]
    cut_off(monkeypatch, lab.cloud, zone, hidden="lab")
    lab.wait(2 * HOUR)
    assert f"{zone} cannot be reached" in lab.view()["alert"] and not lab.messages("disk")
    monkeypatch.undo()
    lab.up()
    assert len(lab.messages("launched")) == 1
