"""A machine's whole life on each cloud, with that cloud's way of booting and of stopping."""

import pytest

from tests.real_vm.lab import PATIENCE_S, WHOLE_CHECKPOINT, lab_on

CLOUDS = {  # Each GPU comes with local disks.
    "aws": ("L4", "/opt/dlami/nvme", "DataSourceEc2"),
    "azure": ("T4", "/mnt", "DataSourceAzure"),
    "gcp": ("H100", "/mnt/scratch", "DataSourceGCE"),
}


def use_gpu(lab):
    lab.guest.peek("echo 90 >/run/gpu-use")
    machine = lab.gpud.machine
    lab.until(lambda: machine()["activity"] == "busy" and "GPU" in machine()["reason"])


@pytest.mark.parametrize("name", CLOUDS)
def test_up_work_idle_stop_resume_preemption_image_restore_and_rm(name, tmp_path):
    gpu, scratch, data_source = CLOUDS[name]
    with lab_on(name, tmp_path) as lab:
        gpud, cloud = lab.gpud, lab.cloud
        files = ["notes.txt", "/tmp/draft.txt", f"{scratch}/set.txt"]
        lab.up("--gpu", gpu)
        assert data_source in lab.guest.peek("cat /var/lib/cloud/instance/datasource")
        lab.until(lambda: lab.guest.run(f"mountpoint {scratch}").returncode == 0)
        lab.ssh(f"echo kept | sudo tee {' '.join(files)}")
        machine_id = lab.ssh("cat /etc/machine-id")

        use_gpu(lab)
        gpud("set", "lab", "--idle", "10s")
        gpud.kill_daemon()
        lab.guest.peek("echo 0 >/run/gpu-use")
        lab.until(lambda: cloud.running() == [False])
        gpud("daemon", "start")
        assert lab.wait_until_stopped()["reason"].startswith("idle for 10 seconds")

        lab.up("--idle", "30m")
        assert lab.ssh(f"cat {' '.join(files)}") == "kept\n" * len(files)
        assert lab.ssh("cat /etc/machine-id") == machine_id

        lab.train_in_tmux("preempted")
        use_gpu(lab)  # The trainers only sleep, which is no work.
        lab.preempt()
        lab.until(lambda: "stopped: the cloud preempted it" in lab.events())
        gpud.wait_for("running", timeout_s=PATIENCE_S)  # It was working, so it is restarted.
        assert lab.checkpoints("preempted") == [WHOLE_CHECKPOINT] * 2

        machine_id = lab.ssh("cat /etc/machine-id")
        gpud("image", "save", "lab", "saved", "--yes")
        gpud("rm", "lab", "--yes")
        lab.up("--gpu", gpu, "--image", "saved", name="copy")
        assert lab.ssh("cat notes.txt", "copy") == "kept\n"
        assert lab.ssh("cat /etc/machine-id", "copy") not in (machine_id, "")
        assert "gpud" in lab.guest.peek("journalctl --boot --unit gpud")

        gpud("rm", "copy", "--yes")
        gpud("image", "rm", "saved", "--yes")
        lab.until(lambda: cloud.leftovers() == [])
