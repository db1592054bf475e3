"""The TUI on a pseudo-terminal. Its machines and jobs are made up; a real daemon has offers."""

import fcntl
import itertools
import json
import os
import pty
import random
import select
import statistics
import struct
import subprocess
import sys
import termios
import threading
import time

MACHINES = 200
OFFERS = 26_000
JOBS = 1000
LOG_LINES_PER_S = 1000
JOB_CHANGES_EVERY_S = 5
UPDATES_PER_S = 40
REST_S = 15
KEYS = 40
STARTS = 5
QUIET_S = 0.05


def name_of(number):
    return f"lab-{number:03}"


def serve():
    """The TUI, with every other machine counting down, and every reading a new one."""
    from gpud.client import Client
    from tests.cli.job_views import ended, job, pool, queued
    from tests.tui.fakes import FakeClient, busy, event, gpu, idle
    from tui.app import run

    def machine(number):
        if number % 2:
            return idle(name_of(number), stops_in_s=random.uniform(100, 600))
        return busy(name_of(number), gpus=[gpu(random.uniform(1, 100))])

    def feed():
        for number in itertools.cycle(range(MACHINES)):
            time.sleep(1 / UPDATES_PER_S)
            if client.watches:
                client.send(machine(number))
            if client.followings and not client.followings[-1].is_closed:
                lines = range(LOG_LINES_PER_S // UPDATES_PER_S)
                client.write_log("".join(log_line() for _ in lines))
                if number % (UPDATES_PER_S * JOB_CHANGES_EVERY_S) == 0:
                    client.send(events=[event(number, None, "a job has started", "job")])

    def log_line():
        return f"\x1b[32mINFO\x1b[0m step {time.time_ns()}: loss {random.random()}, lr 0.0003\n"

    def invented_job(id):
        kind = job if id > JOBS - 100 else queued if id > JOBS - 300 else ended
        return kind(id, command=f"python train.py --seed {id}", cost=random.random())

    client = FakeClient(*map(machine, range(MACHINES)))
    jobs_as_sent = json.dumps([*map(invented_job, range(1, JOBS + 1))])
    client.jobs, client.pool_list = lambda: json.loads(jobs_as_sent), [pool("tune")]
    real = Client()
    client.offers, client.quotas = real.offers, real.quotas
    threading.Thread(target=feed, daemon=True).start()
    run(client, None)


class Terminal:
    def __init__(self, columns, rows, environment):
        self.fd, inner = pty.openpty()
        fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.process = subprocess.Popen(
            [sys.executable, "-c", f"import {__spec__.name} as it; it.serve()"],
            stdin=inner,
            stdout=inner,
            stderr=inner,
            env={**environment, "TERM": "xterm-256color", "COLUMNS": "", "LINES": ""},
        )
        os.close(inner)

    def read(self):
        assert select.select([self.fd], [], [], 30)[0], "the TUI drew nothing for 30 s"
        return os.read(self.fd, 65536)

    def seconds_until(self, text, keys=b""):
        began, observed = time.perf_counter(), b""
        os.write(self.fd, keys)
        while text.encode() not in observed:
            observed += self.read()
        return time.perf_counter() - began

    def rest(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if select.select([self.fd], [], [], left)[0]:
                os.read(self.fd, 65536)

    def ms_until_drawn(self, key):
        """To the last byte that a key causes. The median of many leaves out the ticks."""
        self.rest(0.13)
        began = time.perf_counter()
        os.write(self.fd, key)
        while True:
            self.read()
            drawn = time.perf_counter()
            if not select.select([self.fd], [], [], QUIET_S)[0]:
                return (drawn - began) * 1000

    def percent_at_rest(self):
        import psutil

        self.rest(2)
        process = psutil.Process(self.process.pid)
        process.cpu_percent()
        self.rest(REST_S)
        return process.cpu_percent()

    def quit(self):
        began = time.perf_counter()
        self.seconds_until("disks included", b"q")
        self.process.wait()
        os.close(self.fd)
        return time.perf_counter() - began


def measure():
    # Not imported in the process that is measured.
    from bench.measuring import fresh_gpud
    from tests.emulators.aws.emulator import AwsEmulator

    with AwsEmulator() as aws, fresh_gpud("[clouds.aws]", aws.login) as gpud:
        aws.catalog.grow_to(OFFERS)
        count = len(gpud.json("offers", "--market", "any"))
        yield from _measure(80, 24, gpud.environment, count)
        yield from _measure(120, 40, gpud.environment, count)


def _measure(columns, rows, environment, offers):
    from bench.measuring import Row, at_most

    def a_key(what, keys):
        median = statistics.median(terminal.ms_until_drawn(key.encode()) for key in keys)
        return at_most(f"{title}: {what}", median, 50, " ms", 0)

    title = f"TUI at {columns}×{rows}, {MACHINES} machines and {offers:,} offers"
    paints = []
    for count in range(STARTS):
        terminal = Terminal(columns, rows, environment)
        paints.append(terminal.seconds_until(name_of(5)))
        if count < STARTS - 1:
            terminal.quit()
    try:
        yield at_most(f"{title}: first paint", statistics.median(paints), 0.6, " s")
        first = terminal.seconds_until("TOTAL", b"2")
        every = first + terminal.seconds_until(f"{offers:,} of")
        yield Row(f"{title}: the first offers, and all", f"{first:.2f} s, {every:.2f} s")
        yield at_most(f"{title}: at rest, on offers", terminal.percent_at_rest(), 3, "%", 1)
        yield a_key("a key that moves among offers", "j" * KEYS)
        yield a_key("a key that sorts them", "o" * 16)
        os.write(terminal.fd, b"/")
        yield a_key("a key that filters them", ("l4 us spot" + "\x7f" * 10) * 2)
        os.write(terminal.fd, b"\r")
        terminal.rest(0.5)
        yield a_key("a key that changes view", "12" * 10 + "1")
        yield at_most(f"{title}: at rest, on machines", terminal.percent_at_rest(), 3, "%", 1)
        yield a_key("a key that moves among machines", "j" * KEYS)
        title = f"TUI at {columns}×{rows}, {JOBS:,} jobs and {LOG_LINES_PER_S:,} log lines a second"
        terminal.seconds_until("lr 0.0003", b"7")
        yield at_most(f"{title}: at rest", terminal.percent_at_rest(), 3, "%", 1)
        yield a_key("a key that moves among jobs", "j" * KEYS)
        yield a_key("a key that sorts them", "o" * 16)
        os.write(terminal.fd, b"/")
        yield a_key("a key that filters them", ("run seed 9" + "\x7f" * 10) * 2)
        os.write(terminal.fd, b"\r\r")
        yield at_most(f"{title}: at rest, on the log alone", terminal.percent_at_rest(), 3, "%", 1)
        yield a_key("a key that scrolls the log", "k" * KEYS)
        terminal.quit()
    finally:
        terminal.process.kill()
