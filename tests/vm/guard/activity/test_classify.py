"""Whose processes are whose on a real VM, from a /proc that the tests write."""

import os
import shutil

import pytest

from gpud.vm.common.host import Host
from gpud.vm.common.scratch_files import scratch_in_use
from gpud.vm.guard.activity.classify import Classifier
from gpud.vm.guard.activity.usage import Thresholds, UsageMeter
from gpud.vm.guard.activity.visits import VisitMeter
from gpud.vm.processes.proc_reader import ProcReader
from gpud.vm.processes.process import Process

SESSION = "/user.slice/user-1000.slice/session-4.scope"
GPUDS_SESSION = "/user.slice/user-1000.slice/session-2.scope"
TICKS = os.sysconf("SC_CLK_TCK")
FIRST_PID = 5_000_000  # above any real one, so that none is the test's own


class FakeVm:
    def __init__(self, root):
        self.root = root
        self.host = Host(str(root), contained=False)
        self.processes = {}
        self.write("proc/uptime", "5000.00 9000.00")
        self.write("var/lib/gpud/first-boot", "", modified=2000)
        self.init = self.add("/sbin/init", "/init.scope", parent=0)
        self.classifier = Classifier(self.host, ProcReader(self.host, f"{root}/proc"))

    def write(self, place, text, modified=None):
        (self.root / place).parent.mkdir(parents=True, exist_ok=True)
        (self.root / place).write_text(text)
        if modified:
            os.utime(self.root / place, (modified, modified))

    def add(self, command, cgroup, parent=FIRST_PID, uid=0, pts=None):
        pid = FIRST_PID + len(self.processes)
        words = command if isinstance(command, list) else command.split()
        self.processes[pid] = parent, 0 if pts is None else 136 << 8 | pts
        self.write(f"proc/{pid}/cmdline", "\0".join(words) + "\0")
        self.write(f"proc/{pid}/cgroup", f"0::{cgroup}\n")
        self.write(f"proc/{pid}/status", f"Name:\tx\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n")
        self.set_cpu(pid, 0)
        return pid

    def set_cpu(self, pid, own_s, children_s=0, reaped=0):
        parent, tty = self.processes[pid]
        times = f"{own_s * TICKS} 0 {children_s * TICKS} 0"
        stat = f"{pid} (a) b) S {parent} {pid} {pid} {tty} -1 0 0 {reaped} 0 0 {times} 20 0 1 0 100"
        self.write(f"proc/{pid}/stat", stat + " 0" * 30)

    def connect(self, cgroup=SESSION):
        listener = self.add(["sshd: /usr/sbin/sshd -D [listener]"], "/system.slice/ssh.service")
        monitor = self.add(["sshd: ubuntu [priv]"], cgroup, listener)
        return self.add(["sshd: ubuntu@notty"], cgroup, monitor, uid=1000)

    def work_when_spinning(self, *pids):
        for _ in range(3):  # enough for the reader to stop reading what is not the user's
            meter = UsageMeter(self.classifier.take().each, 0)
        for pid in pids:
            self.set_cpu(pid, 5)
        return meter.work(self.classifier.take().each, 5, Thresholds())


@pytest.fixture
def fake(tmp_path):
    """A Deep Learning AMI that nobody uses, with the daemon attached."""
    vm = FakeVm(tmp_path)
    vm.write("etc/systemd/system/dlami-agent.service", "", modified=1000)
    for unit in ("snap.amazon-ssm-agent.amazon-ssm-agent", "amazon-cloudwatch-agent", "gpud"):
        vm.write(f"etc/systemd/system/{unit}.service", "", modified=3000)
    for command, unit, uid in [
        ("/snap/amazon-ssm-agent/9/amazon-ssm-agent", "snap.amazon-ssm-agent.amazon-ssm-agent", 0),
        ("/opt/aws/bin/amazon-cloudwatch-agent", "amazon-cloudwatch-agent", 997),
        ("/opt/aws/dlami/bin/agent", "dlami-agent", 0),
        ("/usr/bin/nv-hostengine -n", "nvidia-dcgm", 0),
        ("/usr/bin/python3 /usr/bin/unattended-upgrade", "apt-daily-upgrade", 0),
        ("/usr/bin/fwupdmgr refresh", "fwupd-refresh", 62803),
        ("/usr/bin/dockerd -H fd://", "docker", 0),
        ("/usr/bin/containerd", "containerd", 0),
        ("/usr/bin/python3 -I -S /var/lib/gpud/gpud-failsafe.pyz serve", "gpud", 0),
    ]:
        vm.add(command, f"/system.slice/{unit}.service", uid=uid)
    manager_scope = "/user.slice/user-1000.slice/user@1000.service/init.scope"
    manager = vm.add("/usr/lib/systemd/systemd --user", manager_scope, uid=1000)
    vm.add("(sd-pam)", manager_scope, manager, uid=1000)
    sshd = vm.daemons_sshd = vm.connect(GPUDS_SESSION)
    sudo = vm.add("sudo -n /usr/local/bin/gpud-guard attach 0123", GPUDS_SESSION, sshd)
    vm.add(["sh", "-c", "read done", "gpud-guard", "attach", "0123"], GPUDS_SESSION, sudo)
    banner = vm.add("run-parts --lsbsysinit /etc/update-motd.d", GPUDS_SESSION, sshd - 1)
    vm.add("/usr/bin/python3 /usr/bin/landscape-sysinfo", GPUDS_SESSION, banner)
    return vm


def test_the_systems_chores_its_agents_and_gpud_itself_count_for_nothing(fake):
    assert fake.work_when_spinning(*fake.processes) is None
    assert fake.classifier.take() == ([], [], [])


@pytest.mark.parametrize(
    ("cgroup", "uid"),
    [
        pytest.param(SESSION, 0, id="left running by sudo"),
        pytest.param("/system.slice/docker-3f2a.scope", 0, id="docker"),
        pytest.param("/docker/3f2a", 0, id="docker with cgroupfs"),
        pytest.param("/user.slice/user@1000.service/docker.service", 1000, id="rootless docker"),
        pytest.param("/machine.slice/libpod-3f2a.scope", 0, id="podman"),
        pytest.param("/system.slice/cron.service", 1000, id="the user's cron job"),
        pytest.param("/system.slice/mine.service", 0, id="a service that the user added"),
        pytest.param("/system.slice/system-job.slice/job@3.service", 0, id="or a template"),
        pytest.param("/system.slice/run-u7.service", 0, id="systemd-run"),
    ],
)
def test_the_users_work_counts_however_it_was_started(fake, cgroup, uid):
    for unit in (
        "etc/systemd/system/mine",
        "etc/systemd/system/job@",
        "run/systemd/transient/run-u7",
    ):
        fake.write(f"{unit}.service", "", modified=3000)
    job = fake.add("/opt/venv/bin/python -u /srv/train.py --token secret", cgroup, uid=uid)
    assert fake.work_when_spinning(job) == "python train.py is using the CPU"


def test_a_process_that_is_halfway_through_starting_is_left_for_the_next_sample(fake):
    starting = fake.add("gpud-guard", GPUDS_SESSION)
    fake.write(f"proc/{starting}/cmdline", "")
    assert fake.classifier.take().each == []


MANAGER = "/user.slice/user-1000.slice/user@1000.service"


@pytest.mark.parametrize(
    ("command", "cgroup"),
    [
        ("/usr/sbin/iptables --wait -t nat -L", "/system.slice/docker.service"),
        ("runc --version", "/system.slice/containerd.service"),
        ("systemd-user-runtime-dir start", MANAGER.replace("user@", "user-runtime-dir@")),
        ("/usr/lib/systemd/user-generators/systemd-xdg-autostart", f"{MANAGER}/init.scope"),
        ("systemd-tmpfiles --user", f"{MANAGER}/app.slice/systemd-tmpfiles-setup.service"),
        ("systemctl --user set-environment", f"{MANAGER}/app.slice/dbus.socket"),
    ],
)
def test_the_helpers_of_docker_and_of_a_user_manager_are_the_systems(fake, command, cgroup):
    fake.add(command, cgroup)
    assert fake.classifier.take() == ([], [], [])


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("/system.slice/containerd.service", "/system.slice/docker-3f2a.scope"),
        (f"{MANAGER}/init.scope", f"{MANAGER}/app.slice/train.service"),
    ],
)
def test_work_counts_once_it_has_left_the_helper_that_started_it(fake, first, then):
    job = fake.add("python train.py", first)
    assert fake.classifier.take().each == []
    fake.write(f"proc/{job}/cgroup", f"0::{then}\n")
    assert fake.work_when_spinning(job) == "python train.py is using the CPU"


def test_the_container_engine_counts_during_a_pull(fake):
    fake.add("docker pull pytorch/pytorch", SESSION, fake.connect(), uid=1000)
    engine = next(process for process in fake.classifier.take().each if process.name == "dockerd")
    assert fake.work_when_spinning(engine.pid) == "dockerd is using the CPU"


def test_shells_and_agents_hold_nothing_and_a_shell_with_no_terminal_is_a_login_too(fake):
    shell = fake.add("-bash", SESSION, fake.connect(), uid=1000, pts=3)
    fake.add("-bash", SESSION, fake.add("sudo -i", SESSION, shell))
    fake.add("ssh-agent -s", SESSION, uid=1000)
    editor = fake.add("bash", SESSION, fake.connect(), uid=1000)
    snapshot = fake.classifier.take()
    assert snapshot.programs == []
    assert {(x.pid, x.terminal) for x in snapshot.logins} == {(shell, "/dev/pts/3"), (editor, None)}


@pytest.mark.parametrize(
    "command",
    [["bash", "-c", "python train.py; gpud-guard attach 1"], ["tmux", "new", "gpud-guard install"]],
)
def test_mentioning_gpud_does_not_hide_the_users_work(fake, command):
    job = fake.add("python train.py", SESSION, fake.add(command, SESSION))
    assert fake.work_when_spinning(job) == "python train.py is using the CPU"


def test_the_past_work_of_a_program_that_ends_is_not_counted_again(fake):
    shell = fake.add("-bash", SESSION, uid=1000)
    job = fake.add("python train.py", SESSION, fake.add("bash run.sh", SESSION, shell))
    fake.set_cpu(job, 900)
    meter = UsageMeter(fake.classifier.take().each, 0)
    for pid in (job, job - 1):
        shutil.rmtree(fake.root / f"proc/{pid}")
    fake.set_cpu(shell, 0, children_s=900)
    assert meter.work(fake.classifier.take().each, 5, Thresholds()) is None


def test_a_container_is_known_by_its_control_group_even_if_it_only_waits(fake):
    waiting = fake.add("tail -f /dev/null", "/system.slice/docker-3f2a.scope")
    fake.add("tail -f train.log", SESSION)
    for _ in range(2):
        assert [each.pid for each in fake.classifier.take().each if each.in_container] == [waiting]


def test_what_vs_code_leaves_running_holds_nothing(fake):
    server = "/home/ada/.vscode-server/cli/servers/Stable-0123/server"
    script = fake.add("bash", SESSION, fake.connect())
    fake.add("sleep 180", SESSION, script)
    host = fake.add(f"{server}/node {server}/out/bootstrap-fork --type=ptyHost", SESSION, script)
    shell = fake.add(f"/bin/bash --init-file {server}/out/integration.sh", SESSION, host, pts=1)
    assert fake.classifier.take().programs == []
    waiting = fake.add("sleep 180", SESSION, shell)
    assert [program.pid for program in fake.classifier.take().programs] == [waiting]


def test_short_ssh_commands_are_visits_unless_they_are_gpuds_or_a_strangers(fake):
    def is_a_visit(sshd, reaped):
        fake.set_cpu(sshd, 0, reaped=reaped)
        fake.classifier.take()
        return meter.was_visited(fake.classifier.ssh_processes)

    shared = fake.connect()
    listener = shared - 2
    for _ in range(3):
        fake.classifier.take()
    meter = VisitMeter(fake.host, fake.classifier.ssh_processes)
    assert not is_a_visit(listener, 100)  # nobody authenticated
    fake.write("run/systemd/sessions/9", "")
    assert is_a_visit(listener, 200)
    assert is_a_visit(shared, 100)
    assert not is_a_visit(shared, 100)
    assert not is_a_visit(fake.daemons_sshd, 100)


@pytest.mark.parametrize(("cpu_s", "is_work"), [(0.2, False), (0.3, True)])
def test_a_twentieth_of_a_core_is_the_line(cpu_s, is_work):
    editor = Process(10, 1, "0", ("node", "server.js"))
    work = UsageMeter([editor], 0).work([editor._replace(cpu_s=cpu_s)], 5, Thresholds())
    assert bool(work) is is_work


@pytest.mark.parametrize(
    ("words", "label"),
    [
        (["python3.12", "-m", "ipykernel_launcher", "-f", "k"], "python3.12 ipykernel_launcher"),
        (["bash", "-lc", "TOKEN=secret ./run"], "bash"),
        (["node", "--eval", "login('secret')"], "node"),
        (["curl", "https://user:secret@host/"], "curl"),
        (["tmux: server (/tmp/tmux-1000/default)"], "tmux"),
    ],
)
def test_a_label_names_the_program_and_none_of_its_secrets(words, label):
    assert Process(10, 1, "0", tuple(words)).label == label


def test_a_scratch_folder_with_no_disk_mounted_on_it_loses_nothing(fake):
    fake.write("opt/dlami/nvme/model.pt", "weights")
    assert scratch_in_use(fake.host, ["/opt/dlami/nvme"]) is None
