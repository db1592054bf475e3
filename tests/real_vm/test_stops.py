"""What programs and files get at each kind of stop. Each test stops one machine, and resumes it."""

import pytest

from tests.real_vm.lab import WHOLE_CHECKPOINT, lab_on

pytestmark = pytest.mark.xdist_group("stops")

SCRATCH = "/opt/dlami/nvme"
BUSYBOX_IMAGE = """
mkdir -p image/bin && cp /bin/busybox image/bin
for x in sh sleep; do ln -s busybox image/bin/$x; done &&
tar -C image -c . | docker import - busybox
"""
# Docker's engine kills its containers 10 seconds into its own shutdown.
SLOW_CHECKPOINT = """
trap 'sleep 20; echo saved >$GPUD_CHECKPOINT_DIR/last; exit' TERM
echo >$GPUD_CHECKPOINT_DIR/ready
while :; do sleep 1; done
"""
# The last two write through mounts, which a shutdown also takes down.
OTHER_WAYS = """
set -e
systemd-run --user --same-dir bash run.sh button-user-unit
sudo systemd-run --same-dir bash run.sh button-system-unit
mkdir fuse bound && bindfs --no-allow-other . fuse && sudo mount -o bind,nofail . bound
for mount in fuse bound; do
    nohup python3 train.py button-$mount $mount/button-$mount.checkpoint >/dev/null 2>&1 &
done
"""
# An instance with no scratch disk leaves its files here, on the lasting disk.
COVERED_FILE = f"""
unshare --mount sh -c 'umount -l {SCRATCH} && cd {SCRATCH} &&
mkdir .old && echo hidden >.old/set.txt && chown -R ubuntu .old'
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with lab_on("aws", tmp_path_factory.mktemp("stops")) as lab:
        lab.up("--gpu", "L4", "--market", "on-demand")
        yield lab


@pytest.fixture
def lab(machine):
    machine.up()
    return machine


def test_a_stop_with_no_scratch_to_save_gives_programs_in_tmux_their_time(lab):
    lab.gpud("set", "lab", "--scratch", "disposable")
    lab.train_in_tmux("asked")
    lab.gpud("stop", "lab", "--yes")
    lab.gpud("set", "lab", "--unset", "scratch")
    lab.up()
    assert lab.checkpoints("asked") == [WHOLE_CHECKPOINT] * 2


def test_the_power_button_gives_a_docker_job_and_every_kind_of_program_their_time(lab, tmp_path):
    lab.ssh(BUSYBOX_IMAGE)
    job = ("--on", "lab", "--docker", "busybox", "--detach", "--yes", "--", SLOW_CHECKPOINT)
    lab.gpud("run", *job, cwd=tmp_path)
    lab.train_in_tmux("button")
    lab.ssh(OTHER_WAYS)
    lab.until(lambda: lab.guest.peek("ls /home/ubuntu/button-*.ready | wc -l") == "6\n")
    lab.until(lambda: lab.has("gpud-jobs/*/checkpoints/ready"))

    instance = lab.instance
    lab.emulator.console(instance.region, "StopInstances", InstanceIds=[instance.id])
    lab.wait_until_stopped()
    lab.gpud("park", "lab", "--yes")
    lab.up()
    lab.until(lambda: not lab.gpud.machine()["old_disks"])  # The shutdown has left its marker.
    assert lab.ssh("cat gpud-jobs/*/checkpoints/last || true") == "saved\n"
    assert lab.checkpoints("button") == [WHOLE_CHECKPOINT] * 6


def test_scratch_is_saved_around_a_users_fuse_mount_and_gains_the_files_that_it_covered(lab):
    lab.ssh(
        f"mkdir -p source '{SCRATCH}/my mount' && echo kept >{SCRATCH}/notes.txt && "
        f"echo >source/elsewhere && bindfs --no-allow-other source '{SCRATCH}/my mount'"
    )
    lab.guest.peek(COVERED_FILE)
    assert "Permission denied" in lab.guest.run(f"stat '{SCRATCH}/my mount'").stderr
    lab.train_in_tmux("scratch")
    lab.gpud("stop", "lab", "--yes")
    assert lab.cloud.running() == [False]
    lab.up()
    lab.until(lambda: lab.has(f"{SCRATCH}/notes.txt"))
    assert lab.ssh(f"cd {SCRATCH} && cat notes.txt && find . -name elsewhere || true") == "kept\n"
    assert lab.ssh(f"cat {SCRATCH}/.old/set.txt && stat -c %U {SCRATCH}/.old") == "hidden\nubuntu\n"
    assert lab.checkpoints("scratch") == [WHOLE_CHECKPOINT] * 2


def test_the_guard_finishes_a_stop_whose_daemon_died(lab):
    lab.gpud("set", "lab", "--idle", "off", "--before-stop", "touch hooked; sleep 5")
    lab.train_in_tmux("orphan")
    with lab.gpud.spawn("stop", "lab", "--yes") as stopping:
        lab.until(lambda: lab.has("hooked"))
        stopping.kill()
    lab.gpud.kill_daemon()
    lab.until(lambda: lab.cloud.running() == [False])
    lab.up()
    assert lab.checkpoints("orphan") == [WHOLE_CHECKPOINT] * 2
