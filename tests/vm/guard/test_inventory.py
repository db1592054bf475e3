"""Which files a machine counts as existing only on it. tests/real_vm has this on a real system."""

import os

import pytest

from gpud.vm.common.host import Host
from gpud.vm.guard.inventory.commands import answer


@pytest.fixture
def machine(tmp_path, monkeypatch):
    class Machine:
        host = Host(str(tmp_path), contained=True)

        def write(self, path, text="x"):
            file = tmp_path / path.replace("~", "home/ada").lstrip("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
            return file

        def ask(self, action, machine="m1", **more):
            usual = {"paths": [], "job": "", "discards": False}
            return answer(self.host, "ada", {"action": action, "machine": machine, **usual, **more})

        def listed(self, **more):
            return {path for path, _ in self.ask("list", **more)["files"]["largest"]}

    monkeypatch.setenv("HOME", str(tmp_path / "home/ada"))
    machine = Machine()
    machine.write("~/from-the-image")
    os.makedirs(machine.host.lasting(""))
    machine.ask("begin")
    return machine


def test_only_what_is_neither_the_systems_nor_rebuildable_counts(machine, tmp_path):
    counted = ["/opt/ml/model", "/var/lib/postgresql/1", "/usr/local/bin/mine", "/home/bob/x"]
    counted += ["~/work/.cache/embeddings", "~/venv/results.csv", "~/gpud-jobs/k/work/bin/tool"]
    counted += ["~/venv/lib/model.py", "~/venv/bin/mine", "~/gpud-jobs/k/bin/a"]
    machine.write("~/venv/lib/python3/site-packages/pip.dist-info/RECORD", "../../../bin/pip,,\n")
    left_out = ["/usr/lib/x", "/var/lib/dpkg/status", "/etc/hosts", "/var/log/syslog"]
    left_out += ["~/.cache/pip/x", "~/venv/pyvenv.cfg", "~/venv/bin/pip", "~/a/__pycache__/x"]
    left_out += ["~/.local/lib/python3/site-packages/x", "~/gpud-jobs/.environments/1/x"]
    for path in left_out:
        machine.write(path)
    assert machine.listed() == set()
    for count, path in enumerate(counted, 1):
        machine.write(path)
        assert machine.ask("list")["files"]["count"] == count, path


@pytest.mark.parametrize(
    ("tools", "persons"),
    [
        ("/tmp/pip-unpack-k2x_91ab/torch.whl", "/tmp/pip-freeze.txt"),
        ("/tmp/uv-5f1d0c7a9be34c21.lock", "/tmp/uv-maps/a.png"),
        ("/tmp/torchinductor_ada/fx/1", "/tmp/torchinductor_timings/1"),
        ("/dev/shm/sem.mp-x1y2z3ab", "/dev/shm/sem.npy"),
        ("/dev/shm/nccl-a8Xk2Q", "/dev/shm/nccl-report"),
        ("/dev/shm/cuda.shm.3e8.1f.1", "/dev/shm/cuda.log"),
        ("/dev/shm/torch_812_3401928_0", "/dev/shm/torch_2.pt"),
        ("/usr/local/cuda-12.8/bin/nvcc", "/usr/local/cuda-kernels/mine.cu"),
        ("/var/backups/dpkg.status.1.gz", "/var/backups/results.sql"),
    ],
)
def test_a_file_counts_though_its_name_begins_like_a_tools(machine, tools, persons):
    machine.write(tools)
    assert machine.listed() == set()
    machine.write(persons)
    assert machine.ask("list")["files"]["count"] == 1


def test_an_edit_that_keeps_its_size_and_time_counts(machine):
    before = (machine.write("~/from-the-image", "y")).stat()
    machine.ask("settle", until_ns=machine.ask("gather")["taken_ns"])
    assert machine.listed() == set()
    os.utime(machine.write("~/from-the-image", "z"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert machine.listed() == {"from-the-image"}


def test_a_file_written_while_others_come_home_is_listed_again(machine):
    machine.write("~/first")
    taken_ns = machine.ask("gather")["taken_ns"]
    machine.write("~/second")
    machine.ask("settle", until_ns=taken_ns)
    assert machine.listed() == {"second"}


def test_a_second_push_does_not_hide_what_a_job_added_to_its_data(machine):
    for pushed, added in (("set", "features"), ("more", None)):
        machine.ask("expect", paths=["data"])
        machine.write(f"~/data/{pushed}")
        machine.ask("close")
        if added:
            machine.write(f"~/data/{added}")
            assert machine.listed() == {"data/features"}
    assert "data/features" in machine.listed()


def test_a_link_comes_as_a_link_and_what_has_come_home_leaves_a_pools_data(machine):
    added = machine.write("~/gpud-jobs/data/1/added")
    best = machine.write("~/runs/100.pt").with_name("best.pt")
    best.symlink_to("100.pt")
    best.with_name("set").symlink_to(added.parent)
    found = machine.ask("gather")
    assert found["files"]["count"] == 3
    assert os.readlink(f"{found['gathered']}/home/runs/best.pt") == "100.pt"
    later = machine.write("~/gpud-jobs/data/1/later")
    machine.ask("settle", until_ns=found["taken_ns"], paths=["gpud-jobs/data"])
    assert (added.exists(), later.exists(), best.exists()) == (False, True, True)


def test_rm_discards_only_what_was_in_the_jobs_folder_when_it_ended(machine):
    machine.write("~/gpud-jobs/k/work/model")
    machine.write("~/notes")
    machine.write("/var/lib/gpud/jobs/k/unvisited", "[]")
    machine.write("/var/lib/gpud/jobs/k/record")
    assert not machine.ask("check_job", job="k")["was_visited"]
    machine.ask("list")  # which lets the clock tick
    machine.write("~/gpud-jobs/k/work/by-hand")
    assert machine.listed(job="k", discards=True) == {"notes", "gpud-jobs/k/work/by-hand"}
    assert machine.ask("check_job", job="k")["was_visited"]


@pytest.mark.parametrize(("moved", "kept"), [("week1", "old/model"), ("week1/model", "old")])
def test_rm_spares_an_older_file_that_the_job_moved_into_its_folder(machine, tmp_path, moved, kept):
    machine.write("~/week1/model")
    machine.ask("list")  # which lets the clock tick
    unpacked = machine.write("~/gpud-jobs/k/work/unpacked")
    os.utime(unpacked, (0, 0))
    machine.write("/var/lib/gpud/jobs/k/unvisited", "[]")
    machine.write("/var/lib/gpud/jobs/k/record")
    assert not machine.ask("check_job", job="k")["was_visited"]

    (tmp_path / "home/ada" / moved).rename(unpacked.with_name("old"))
    machine.write("/var/lib/gpud/jobs/k/record")
    assert machine.ask("check_job", job="k")["was_visited"]
    assert machine.listed(job="k", discards=True) == {f"gpud-jobs/k/work/{kept}"}


def test_rm_does_not_erase_a_folder_that_older_packages_were_moved_into(machine):
    packages = machine.write("~/v/site-packages/edited.py").parent
    machine.ask("list")  # which lets the clock tick
    packages.rename(machine.write("~/gpud-jobs/k/work/new").with_name("site-packages"))
    machine.write("/var/lib/gpud/jobs/k/unvisited", "[]")
    machine.write("/var/lib/gpud/jobs/k/record")
    assert machine.ask("check_job", job="k")["was_visited"]


@pytest.mark.parametrize("action", ["rename", "symlink_to"])
def test_an_earlier_jobs_cache_counts_once_it_is_moved_out_or_linked(machine, tmp_path, action):
    cached = machine.write("~/.cache/run/model").parent
    machine.write("~/notes")
    machine.ask("settle", until_ns=machine.ask("gather")["taken_ns"])
    assert machine.listed() == set()

    final = tmp_path / "home/ada/final"
    if action == "rename":
        cached.rename(final)
    else:
        final.symlink_to(cached / "model")
    assert machine.listed() == (
        {"final/model"} if action == "rename" else {"final", ".cache/run/model"}
    )
    machine.ask("settle", until_ns=machine.ask("gather")["taken_ns"])
    assert machine.listed() == set()


@pytest.mark.parametrize(
    "place", ["~/.cache/m", "~/v/site-packages/m", "~/c/lib/m", "/usr/share/m"]
)
@pytest.mark.parametrize("link", ["gpud-jobs/k/work/out/model", "model"])
def test_what_a_link_leads_to_counts_once_even_where_files_are_left_out(machine, place, link):
    machine.write("~/c/conda-meta/history")
    blob, weights = machine.write("~/.cache/blobs/1"), machine.write(f"{place}/weights")
    machine.write("~/.cache/blobs/unlinked")
    weights.with_name("blob").symlink_to(os.path.relpath(blob, weights.parent))
    weights.with_name("loop").symlink_to(".")
    path = machine.write(f"~/{link}")
    path.unlink()
    path.symlink_to(weights.parent)
    path.with_name("again").symlink_to(weights)
    found = machine.ask("gather", paths=["gpud-jobs/k/work/out"])
    assert found["files"]["count"] == (6 if link == "model" else 4)
    machine.ask("settle", until_ns=found["taken_ns"])
    blob.write_text("changed")
    assert machine.listed() == {".cache/blobs/1"}


def test_a_link_brings_in_neither_a_venvs_python_nor_the_running_system(machine, tmp_path):
    python = machine.write("~/.local/share/uv/python/bin/python")
    machine.write("~/venv/pyvenv.cfg")
    machine.write("~/venv/bin/activate").with_name("python").symlink_to(python)
    (tmp_path / "home/ada/run").symlink_to(machine.write("/run/gpud/secret").parent)
    (tmp_path / "home/ada/outside").symlink_to(os.path.dirname(pytest.__file__))
    assert machine.listed() == {"run", "outside"}


def test_scratch_files_that_are_not_back_yet_count(machine):
    machine.write("/var/lib/gpud/scratch/boot-1/%scratch/shard")
    machine.write("/run/gpud/boot", "boot-2")
    assert machine.ask("list")["files"]["count"] == 1
    machine.write("/run/gpud/scratch-restored")
    assert machine.listed() == set()


def test_a_baseline_is_set_once_and_says_nothing_of_another_machine(machine):
    machine.write("~/notes")
    machine.ask("begin")
    assert machine.listed() == {"notes"}
    with pytest.raises(OSError, match="no record"):
        machine.ask("list", machine="made-from-its-image")
