"""Counts what is spent on confirmed running time, and on disks, addresses and images."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from gpud.images.model import SavedImage
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Copy, Machine
from gpud.machines.rates import kept_rates, running_rates
from gpud.machines.services import Services
from gpud.money.calendar import day_of, split_by_day
from gpud.money.model import Amounts, Gap, LedgerTables, Meter
from gpud.remote.messages import Minute
from gpud.runtime.clock import Correction

UNWATCHED_S = 5 * 60  # A longer time between two confirmations is checked against the guard.
GAPS_KEPT = 50
MINUTES_KEPT_S = 7 * 86400
GUARD_HISTORY_S = 28 * 86400  # The guard keeps this much history, so it covers older gaps in part.
RECOUNTED_S = 31 * 86400


class Ledger:
    def __init__(self, services: Services) -> None:
        self.tables = LedgerTables(services.store.db)
        self._services = services
        self._meters = self.tables.meters()

    def update(self, machines: Iterable[MachineHandle]) -> None:
        """Counts the time up to now at the old rates, and then switches to the current rates."""
        with self._transaction():
            for handle in machines:
                self._update(handle)

    def update_images(self, images: Iterable[SavedImage]) -> None:
        now = self._services.clock()
        with self._transaction():
            for image in images:
                if (source := image.source) is None:
                    continue
                name, cloud = f"image {image.name}", source.place.cloud
                new = Meter(name=name, cloud=cloud, began_at=now, kept_until=now)
                # A recovered image's copies were paid for earlier.
                new.copies_paid = [copy.token for copy in image.copies.values()]
                meter = self._meters.setdefault(image.id, new)
                self._count(image.id, meter, meter.kept, meter.kept_until, now)
                meter.kept = Amounts(images=image.cost_per_hour)
                meter.kept_until = max(now, meter.kept_until)
                fee = (source.facts.size_gb or 0) * source.fees.between_regions_gb
                self._count_copies(image.id, meter, image.copies, source.place.region, fee)
                self._store(image.id, meter, is_gone=not self._services.images.has(image))

    def correct(self, correction: Correction) -> None:
        """Subtracts the cost of time that never passed, and redates each meter."""
        with self._transaction():
            for record_id, meter in self._meters.items():
                self._correct(record_id, meter, correction)
                self.tables.save_meter(record_id, meter)
            if not correction.was_always_wrong:
                self.tables.drop_after(self._day(correction.now))

    def count_transfer(self, machine: Machine, dollars: float) -> None:
        if meter := self._meters.get(machine.id):
            day = self._day(self._services.clock())
            self.tables.add(day, machine.id, meter, Amounts(transfer=dollars))

    def minutes_until(self, machine: Machine) -> float | None:
        meter = self._meters.get(machine.id)
        return meter.minutes_until if meter else None

    def add_history(self, machine: Machine, minutes: Sequence[Minute]) -> bool:
        """Stores rows of the guard's history, and returns False if none of them was new."""
        meter, now = self._meters.get(machine.id), self._services.clock()
        if meter is None:
            return False
        new = []
        with self._transaction():
            for minute in minutes:
                if meter.minutes_until + 1 <= minute.at <= now:
                    meter.minutes_until = minute.at
                    new.append(minute)
                    idle_h = max(minute.seconds - minute.busy_s, 0) / 3600
                    idle = Amounts(idle=meter.running.compute * idle_h)
                    self.tables.add(self._day(minute.at), machine.id, meter, idle)
            if new:
                self.tables.add_minutes(machine.id, new)
                recorded_until = new[-1].at + new[-1].seconds
                for gap in [each for each in meter.gaps if each.ended_at <= recorded_until]:
                    self._settle(machine.id, meter, gap)
                self.tables.save_meter(machine.id, meter)
        return bool(new)

    def prune(self) -> None:
        """Deletes old history, except for rows that an unsettled gap still needs."""
        now = self._services.clock()
        gaps = [gap.began_at - 3600 for meter in self._meters.values() for gap in meter.gaps]
        self.tables.prune(max(min([now - MINUTES_KEPT_S, *gaps]), now - GUARD_HISTORY_S))

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """A failed transaction also rolls the meters back, so the same time is counted later."""
        try:
            with self.tables.db.atomic():
                yield
                if self._meters:  # The next daemon must know which clock the meters went by.
                    self._services.clock.save()
        except Exception:
            self._meters = self.tables.meters()
            raise

    def _update(self, handle: MachineHandle) -> None:
        machine, now = handle.machine, self._services.clock()
        meter = self._meters.get(machine.id)
        if meter is None:
            # A machine that is recovered may have only a disk, or only its parked copy.
            place = machine.disk.place if machine.disk else machine.instance and machine.place
            if not place:
                return
            meter = Meter(name=machine.name, cloud=place.cloud, began_at=now, kept_until=now)
            if machine.disk:  # A recovered machine's copies were paid for earlier.
                meter.copies_paid = [copy.token for copy in machine.disk.copies.values()]
            self._meters[machine.id] = meter
        self._count(machine.id, meter, meter.kept, meter.kept_until, now)
        meter.kept, meter.kept_until = kept_rates(machine), max(now, meter.kept_until)
        if (disk := machine.disk) and machine.launch.fees:
            fee = (disk.size_gb or 0) * machine.launch.fees.between_regions_gb
            self._count_copies(machine.id, meter, disk.copies, disk.place.region, fee)
        if machine.instance and meter.instance != machine.instance.tags.token:
            self._begin_instance(machine, meter)
        self._count_running(handle, meter, now)
        self._store(machine.id, meter, is_gone=handle.is_forgotten)

    def _store(self, record_id: str, meter: Meter, is_gone: bool) -> None:
        if is_gone:
            del self._meters[record_id]
            self.tables.close_meter(record_id)
        else:
            self.tables.save_meter(record_id, meter)

    def _day(self, instant: float) -> str:
        return day_of(instant, self._services.settings().zone()).isoformat()

    def _correct(self, record_id: str, meter: Meter, correction: Correction) -> None:
        def rewind(hourly: Amounts, began_at: float, counted_until: float) -> float:
            """Returns the time from which to go on counting."""
            if correction.was_always_wrong:  # A constant error left each span's length right.
                return correction.of(counted_until)
            is_misdated = began_at >= correction.wrong_since
            wrong_from = began_at if is_misdated else max(began_at, correction.now)
            self._count(record_id, meter, hourly.times(-1), wrong_from, counted_until)
            return correction.of(began_at) if is_misdated else min(counted_until, correction.now)

        meter.kept_until = rewind(meter.kept, meter.began_at, meter.kept_until)
        if meter.running_until is not None:
            meter.running_until = rewind(meter.running, meter.run_began_at, meter.running_until)
        elif meter.gaps:
            rewind(meter.gaps[-1].rates, meter.gaps[-1].began_at, meter.gaps[-1].counted_until)
        meter.began_at = correction.of(meter.began_at)
        meter.run_began_at = correction.of(meter.run_began_at)
        meter.stopped_until = meter.stopped_until and correction.of(meter.stopped_until)
        now = correction.now
        meter.gaps = [
            Gap(gap.began_at, min(gap.ended_at, now), min(gap.counted_until, now), gap.rates)
            for gap in meter.gaps
            if gap.began_at < min(now, correction.wrong_since)
        ]

    def _count_copies(
        self, record_id: str, meter: Meter, copies: dict[str, Copy], home: str, fee: float
    ) -> None:
        """Counts the one-off fee for each new copy in another region."""
        paid = [x.token for region, x in copies.items() if region != home and x.ready_image]
        if new := set(paid) - set(meter.copies_paid):
            day = self._day(self._services.clock())
            self.tables.add(day, record_id, meter, Amounts(images=fee * len(new)))
        meter.copies_paid = paid

    def _begin_instance(self, machine: Machine, meter: Meter) -> None:
        assert machine.instance and machine.place
        meter.instance, meter.cloud = machine.instance.tags.token, machine.place.cloud
        meter.running_until, meter.running = machine.launch.sent_at, running_rates(machine)
        meter.run_began_at, meter.has_run, meter.gaps = machine.launch.sent_at, False, []
        if machine.unread:  # The machine was recovered, and its guard knows how long it ran before.
            began_at = machine.launch.sent_at - RECOUNTED_S
            self._add_gap(meter, began_at, machine.launch.sent_at, counted_until=began_at)

    def _count_running(self, handle: MachineHandle, meter: Meter, now: float) -> None:
        machine, observed = handle.machine, handle.observed
        instance = None if handle.is_forgotten else machine.instance
        state = instance.state if instance else "gone"
        is_starting = state == "starting" or (state == "stopped" and machine.launch.start_called_at)
        if not (is_starting or (instance and instance.is_billed)):
            if meter.running_until is not None:
                self._end_run(machine, meter, meter.running_until, now)
            meter.stopped_until = max(observed.listed_at, meter.stopped_until or 0)
            return
        if meter.running_until is None:
            meter.running_until, meter.running = now, running_rates(machine)
            meter.run_began_at = now
            if not is_starting and meter.stopped_until:  # Someone else started it, unwatched.
                self._add_gap(meter, meter.stopped_until, now, counted_until=meter.stopped_until)
        confirmed_at = max(observed.listed_at, observed.reported_at)
        if not is_starting and confirmed_at > meter.running_until:
            self._count(machine.id, meter, meter.running, meter.running_until, confirmed_at)
            self._add_gap(meter, meter.running_until, confirmed_at, counted_until=confirmed_at)
            meter.running_until, meter.has_run = confirmed_at, True
            meter.running = running_rates(machine)

    def _end_run(self, machine: Machine, meter: Meter, counted_until: float, now: float) -> None:
        """Counts the end of a run. A launch or a start that never booted costs nothing."""
        ended_at = counted_until
        stopped_at = machine.status.stopped_at
        if machine.instance and machine.instance.state == "stopping":
            stopped_at = machine.instance.stopped_at
        if stopped_at and stopped_at > counted_until:
            ended_at = min(stopped_at, now)
        elif meter.has_run and now - counted_until < UNWATCHED_S:
            ended_at = now
        self._count(machine.id, meter, meter.running, counted_until, ended_at)
        self._add_gap(meter, counted_until, now, counted_until=ended_at)
        meter.running_until, meter.has_run = None, False

    def _add_gap(
        self, meter: Meter, began_at: float, ended_at: float, counted_until: float
    ) -> None:
        if ended_at - began_at > UNWATCHED_S:
            gap = Gap(began_at, ended_at, counted_until, meter.running)
            meter.gaps = [*meter.gaps, gap][-GAPS_KEPT:]

    def _settle(self, record_id: str, meter: Meter, gap: Gap) -> None:
        """Replaces a gap's assumed running time with the guard's history, if that covers any."""
        meter.gaps.remove(gap)
        spans = [
            (max(minute.at, gap.began_at), min(minute.at + minute.seconds, gap.ended_at))
            for minute in self.tables.minutes(record_id, gap.began_at - 3600)
            if minute.at < gap.ended_at and minute.at + minute.seconds > gap.began_at
        ]
        if spans and gap.began_at > self._services.clock() - GUARD_HISTORY_S:
            self._count(record_id, meter, gap.rates.times(-1), gap.began_at, gap.counted_until)
        counted_until = gap.began_at
        for began_at, ended_at in spans:
            self._count(record_id, meter, gap.rates, max(began_at, counted_until), ended_at)
            counted_until = max(counted_until, ended_at)

    def _count(
        self, record_id: str, meter: Meter, hourly: Amounts, began_at: float, ended_at: float
    ) -> None:
        if hourly != Amounts():
            for day, seconds in split_by_day(began_at, ended_at, self._services.settings().zone()):
                self.tables.add(day, record_id, meter, hourly.times(seconds / 3600))
