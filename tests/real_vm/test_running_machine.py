"""What needs a real system but no stop. The tests share one boot, and run in this order."""

import json
import subprocess
import time

import pytest

from tests.real_vm.image import LIBRARIES, PROJECT
from tests.real_vm.lab import lab_on
from tests.support.packages import project_text, write_wheel

pytestmark = pytest.mark.xdist_group("running")

RECIPE = """
[recipes.local]
apt = ["hello"]
pip = ["wheel"]
check = "hello && wheel version"
"""
SHARES_MEMORY = """
import os, time
from multiprocessing import shared_memory
block = shared_memory.SharedMemory("batch", create=True, size=16)
open(os.path.expanduser("~/sharing"), "w").close()
while not os.path.exists(os.path.expanduser("~/go")):
    time.sleep(0.5)
shared_memory.SharedMemory("batch").unlink()
"""
FAILSAFE_WAIT_S = 20
TCSH_LOGIN = """
cd /home/ubuntu && mkdir project && usermod --shell /usr/bin/tcsh ubuntu &&
printf '%s\\n' 'cd ~/project' 'echo hello' 'alias tell python -m utils' \
    'setenv PATH /opt/gpud/venv/bin:$PATH' >.tcshrc
"""
ENTERING_IMAGE = """
mkdir -p /tmp/image/bin && cd /tmp/image && mkdir -m 1777 tmp && cp /bin/busybox bin &&
for x in env sh sleep; do ln -s busybox bin/$x; done &&
tar -c . | docker import --change 'ENTRYPOINT ["env", "ENTERED=1"]' - entering
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with lab_on("aws", tmp_path_factory.mktemp("running"), RECIPE) as lab:
        lab.up("--gpu", "L4")
        yield lab


def test_neither_dockers_start_nor_the_user_managers_counts_as_use(lab):
    """Each is held in mid-start for several samples, which a slow boot does by chance."""
    lab.guest.peek(
        """
        cd /run/systemd/system
        for unit in docker.service user-runtime-dir@.service; do
            mkdir $unit.d && printf '[Service]\\nExecStartPre=/bin/sleep 12\\n' >$unit.d/slow.conf
        done
        useradd other && systemctl daemon-reload &&
        systemctl restart docker "user@$(id -u other)" && systemctl stop "user@$(id -u other)" &&
        rm -r docker.service.d user-runtime-dir@.service.d
        """
    )
    lab.until(lambda: lab.gpud.machine()["activity"] != "busy")
    assert "no work has been seen since it started" in lab.gpud.machine()["reason"]


def test_a_job_keeps_its_shared_memory_once_the_daemon_has_logged_out(lab, tmp_path):
    (tmp_path / "share.py").write_text(SHARES_MEMORY)
    job = ("--on", "lab", "--detach", "--yes", "--", "python", "share.py")
    number = lab.gpud("run", *job, cwd=tmp_path).stdout.strip()
    lab.until(lambda: lab.has("sharing"))
    assert "gpud-job-" in lab.guest.peek("cat /proc/$(pgrep -f 'share[.]py')/cgroup")

    lab.gpud("daemon", "stop")
    lab.until(lambda: not lab.guest.peek("loginctl list-sessions --no-legend"))
    time.sleep(20)  # logind clears up after a user 10 seconds after their last session.
    lab.guest.peek("touch /home/ubuntu/go")
    log = lab.gpud("logs", number, "--follow").stdout
    assert lab.gpud.json("jobs")[0]["state"] == "succeeded", log


def test_a_grown_disk_is_used_without_a_reboot(lab):
    def size_gib():
        return int(lab.guest.peek("df --output=size --block-size=1G / | tail -n 1"))

    before = size_gib()
    lab.gpud("set", "lab", "--disk", str(lab.gpud.machine()["disk_gb"] + 50), "--yes")
    lab.until(lambda: size_gib() >= before + 48)


def test_the_kernel_is_held_against_upgrades(lab):
    lab.until(lambda: "linux-image" in lab.guest.peek("apt-mark showhold"))


def test_a_recipe_installs_apt_and_pip_packages(lab):
    lab.up("--recipe", "local")
    assert lab.ssh("hello && command -v wheel") == "Hello, world!\n/opt/gpud/venv/bin/wheel\n"


def test_a_uv_project_runs_under_a_tcsh_that_changes_folder(lab, tmp_path):
    """The recipe's environment lends its pip, which fetches the real uv."""
    wheel = write_wheel(tmp_path, "utils", "open('out/whose', 'w').write('mine')")
    sources = f'[tool.uv.sources]\nutils = {{ path = "{wheel.name}" }}'
    (tmp_path / "pyproject.toml").write_text(project_text("own", "utils", more=sources))
    lab.guest.peek(TCSH_LOGIN)
    try:
        lab.gpud("run", "--on", "lab", "--output", "out", "--yes", "--", "tell", cwd=tmp_path)
    finally:
        lab.guest.peek("usermod --shell /bin/bash ubuntu")
    assert (tmp_path / "out/whose").read_text() == "mine"


def test_a_container_leaves_its_files_on_the_disk_and_not_its_variables(lab, tmp_path):
    lab.guest.peek(ENTERING_IMAGE)
    command = "echo 1 >/tmp/model; echo $ENTERED ${#TOKEN} >../checkpoints/told; exec sleep 600"
    job = ("--on", "lab", "--docker", "entering", "--env", "TOKEN=hunter2", "--detach", "--yes")
    number = lab.gpud("run", *job, "--", command, cwd=tmp_path).stdout.strip()
    told = "cat /home/ubuntu/gpud-jobs/*/checkpoints/told"
    assert lab.until(lambda: lab.guest.run(told).stdout) == "1 7\n"
    stores = "/var/lib/docker /var/lib/containerd /var/lib/gpud /var/log /home/ubuntu/gpud-jobs"
    # The guest's agent writes each command to the journal, so the pattern must not match itself.
    found = lab.guest.run(f"grep -rls -D skip --exclude-dir=.environments 'hunte[r]2' {stores}")
    assert found.stdout == ""
    assert lab.guest.peek("grep -rlF GPUD_JOB_ID /var/lib/docker/containers")
    lab.gpud("cancel", number, "--yes")
    kept = lab.guest.peek("cd /home/*/gpud-jobs/*/container && find . -type f && docker ps -aq")
    assert kept == "./tmp/model\n"


def test_the_user_manager_runs_an_installed_daemon_and_restarts_it(lab):
    def gpud(words):
        return lab.ssh(f"GPUD_HOME=~/home ~/tools/bin/python -P -m gpud {words} || true")

    def daemon_pid():
        return json.loads(gpud("daemon status --json"))["pid"]

    source = ["tar", "-C", PROJECT, "-c", "gpud", "pricing", "config.toml"]
    with subprocess.Popen(source, stdout=subprocess.PIPE) as tar:
        lab.gpud("ssh", "lab", "--", "mkdir source && tar -C source -x", stdin=tar.stdout)
    lab.ssh(
        "/usr/bin/python3 -m venv --without-pip tools && "
        f"printf '%s\\n' ~/source {LIBRARIES} >tools/lib/python3.11/site-packages/gpud.pth"
    )
    gpud("init --sandbox")
    assert "The daemon is starting" in gpud("daemon install")
    first = lab.until(daemon_pid)
    assert "/user@1000.service/" in lab.guest.peek(f"cat /proc/{first}/cgroup")
    lab.ssh(f"kill -9 {first}")
    lab.until(lambda: daemon_pid() not in (None, first))
    assert "Removed" in gpud("daemon uninstall")
    assert daemon_pid() is None


def test_with_no_guard_short_busy_children_typing_and_a_hold_each_keep_it_up(lab):
    guest, gpud = lab.guest, lab.gpud

    def stays_up(meanwhile=lambda: None):
        deadline = time.monotonic() + FAILSAFE_WAIT_S + 15
        while time.monotonic() < deadline:
            meanwhile()
            time.sleep(1)
            assert "gpud-farewell" not in guest.console().decode()

    lab.ssh("tmux new -d -s held 'gpud hold -- sleep 3600' && tmux new -d -s typed cat")
    lab.until(lambda: "held" in gpud.machine()["reason"])
    gpud("daemon", "stop")
    guest.peek(
        f"""
        sed -i 's/\\(failsafe_wait_s": \\)1800/\\1{FAILSAFE_WAIT_S}/' /run/gpud/launch.json
        rm /var/lib/gpud/gpud-guard.pyz && systemctl restart gpud
        """
    )
    stays_up()

    as_user = "setpriv --reuid=ubuntu --regid=ubuntu --clear-groups"
    loop = "while :; do timeout 0.3 yes >/dev/null; done"
    guest.peek(f"{as_user} tmux new -d -s loop '{loop}' \\; kill-session -t held")
    stays_up()

    guest.peek(f"{as_user} tmux kill-session -t loop")
    stays_up(lambda: guest.run(f"{as_user} tmux send-keys -t typed a Enter"))

    lab.until(lambda: lab.cloud.running() == [False])
    gpud("daemon", "start")
    assert "fail-safe" in lab.wait_until_stopped()["reason"]
