"""Jobs through the real commands, daemon, sync and guard."""

import json
import os
import shlex
import threading

import pytest

from gpud.clouds.sandbox import controls
from tests.support.clouds import gpud_on
from tests.support.waiting import eventually

# It writes a checkpoint only when told to, exits as if all were well, and ends on its third start.
TRAIN = """\
import os, pathlib, signal, sys, time
saved = pathlib.Path(os.environ["GPUD_CHECKPOINT_DIR"], "steps")
steps = saved.read_text() if saved.exists() else ""
steps += open("data/next").read() + os.environ["GPUD_ATTEMPT"]
signal.signal(signal.SIGTERM, lambda *_: (saved.write_text(steps), sys.exit(0)))
print("at", steps, flush=True)
if len(steps) < 6:
    time.sleep(600)
pathlib.Path("out/notes.txt").write_text(steps + os.environ.get("WORD", ""))
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "data").mkdir(parents=True)
    (folder / "data" / "next").write_text("+")
    (folder / "train.py").write_text(TRAIN)
    return folder


def train(gpud, project, gpu, *more):
    options = ("--gpu", gpu, "--output", "out", "--data", "data", *more)
    return gpud("run", *options, "--detach", "--yes", "--", "python3", "train.py", cwd=project)


def until_logged(gpud, text):
    log = ""
    with gpud.client.follow_job(1) as updates:
        for update in updates:
            if text in (log := log + update["log"]):
                return
    raise AssertionError((log, update["job"]))


def check_the_end(cloud, project, word=""):
    gpud = cloud.gpud
    assert "at +1+2+3\n" in gpud("logs", "1", "-f").stdout
    (job,) = gpud.json("jobs")
    assert (job["state"], job["exit_code"], job["attempts"]) == ("succeeded", 0, 3)
    assert job["cost"] > 0
    assert (project / "out" / "notes.txt").read_text() == f"+1+2+3{word}"
    assert (cloud.leftovers(), gpud.json("status")) == ([], [])
    files = [each for each in gpud.home.folder.rglob("*") if each.is_file()]
    assert [each for each in files if b"hush-hush" in each.read_bytes()] == []


@pytest.mark.parametrize("name", ["aws", "azure", "gcp"])
def test_a_job_that_is_preempted_twice_finishes_and_leaves_nothing(tmp_path, project, name):
    with gpud_on(tmp_path, name) as (cloud,):
        train(cloud.gpud, project, cloud.gpu, "--env", "WORD=hush-hush")
        for steps in ("+1", "+1+2"):
            until_logged(cloud.gpud, f"at {steps}\n")
            cloud.preempt()
        check_the_end(cloud, project, "hush-hush")


def test_the_same_holds_on_the_sandbox_with_the_daemon_killed_midway(tmp_path, project):
    with gpud_on(tmp_path, "sandbox", settings='idle.finished = "6s"') as (cloud,):
        gpud = cloud.gpud
        train(gpud, project, "L4")
        until_logged(gpud, "at +1\n")
        cloud.preempt()
        until_logged(gpud, "at +1+2\n")
        gpud.kill_daemon()
        cloud.preempt()
        eventually(lambda: cloud.running() == [False])
        controls.start_vm(gpud.sandbox, "job-1")
        # The guard runs it to its end and stops the machine, all with no daemon.
        eventually(lambda: list(gpud.sandbox.rglob("notes.txt")))
        eventually(lambda: cloud.running() == [False])
        check_the_end(cloud, project)


def test_run_passes_on_log_and_status_and_overwrites_no_result(tmp_path, project):
    (project / "out").mkdir()
    (project / "out" / "notes.txt").write_text("earlier")
    (project / ".gitignore").write_text("data/\n")
    script = "ls . out; cat sign; echo; seq 500000; echo later > out/notes.txt; exit 7"
    with gpud_on(tmp_path, "sandbox") as (cloud,):
        options = ("--output", "out", "--data", "data/next -> sign", "-y")
        ran = cloud.gpud("run", *options, "--", script, status=7, cwd=project)
        words = ran.stdout.split()
        assert words[:6] == [".:", "out", "sign", "train.py", "out:", "+"]
        assert words[6:] == list(map(str, range(1, 500_001))) and "its guard" not in ran.stderr
        assert (
            "job-1 is stopped, and is removed in 1d" in ran.stderr
            and "brought to" not in ran.stderr
        )
        assert cloud.running() == [False]
    results = {each.name: each.read_text() for each in (project / "out").iterdir()}
    assert results == {"notes.txt": "later\n", "notes.before-job-1.txt": "earlier"}


def test_a_job_that_powers_its_machine_off_runs_once_and_its_output_is_pulled(tmp_path, project):
    script = "echo ran >> best; ln -s ../best out/best; mkdir out/.git; sudo poweroff; sleep 60"
    with gpud_on(tmp_path, "sandbox") as (cloud,):
        ran = cloud.gpud(
            "run", "--output", "out", "--rm", "-y", "--", script, status=1, cwd=project
        )
        assert ".git in it is left out" in ran.stderr and cloud.running() == []
    assert (project / "out" / "best").read_text() == "ran\n"


def test_whatever_a_job_writes_is_pulled_brought_home_or_kept(tmp_path, project):
    script = (
        "echo 1 > a/one; echo 2 > b/two; echo model > model.pt; echo more > data/features.bin;"
        "echo last > $GPUD_CHECKPOINT_DIR/final.pt; echo mine > ~/notes; git init -q ~/repo;"
        "mkfifo a/pipe; ln -s model.pt best; echo draft > $TMPDIR/draft;"
        "mkdir ~/.cache; echo wheel > ~/.cache/x; echo same >> train.py; touch -r /bin/sh train.py"
    )
    with gpud_on(tmp_path, "sandbox") as (cloud,):
        gpud = cloud.gpud
        options = ("--output", "a", "--output", "b", "--data", "data", "-y")
        said = gpud("run", *options, "--", script, cwd=project).stderr
        (home,) = gpud.home.files.iterdir()
        assert f"brought to {home}" in said and cloud.leftovers() == []
        brought = {str(x.relative_to(home)) for x in home.rglob("*") if x.is_file()}
        (features,) = [each for each in brought if each.endswith("data/features.bin")]
        assert "home/repo/dot-git/HEAD" in brought
        assert {each for each in brought if "dot-git" not in each} == {
            *(
                "work/model.pt",
                "work/train.py",
                "checkpoints/final.pt",
                "home/notes",
                features,
                "work/best",
                "disk/tmp/draft",
            )
        }
        assert (home / "checkpoints/final.pt").read_text() == "last\n"
        assert [(project / x).read_text() for x in ("a/one", "b/two")] == ["1\n", "2\n"]

        script = "echo x > big; truncate -s 30G big; git init -q; echo '*' > .gpudignore"
        said = gpud("run", "-y", "--", script, cwd=project).stderr
        gpud.wait_for("parked", "job-2")
        assert "work/big (32.2 GB)" in gpud("sweep", "--yes").stdout
        advice = shlex.split(said.partition("To fetch them: `gpud ")[2].partition("`")[0])
        gpud(*advice, "--exclude", "big", cwd=tmp_path)
        assert list(tmp_path.glob("job-2/gpud-jobs/*/work/.git/HEAD"))
        assert "work/big" in gpud("rm", "job-2", "--yes").stderr


def test_a_large_folder_in_a_cache_that_an_output_links_to_keeps_the_disk(tmp_path, project):
    script = "mkdir -p ~/.cache/m; truncate -s 30G ~/.cache/m/big; ln -s ~/.cache/m res/model"
    with gpud_on(tmp_path, "sandbox") as (cloud,):
        said = cloud.gpud(
            "run", "--output", "res", "-y", "--", script, status=1, cwd=project
        ).stderr
        assert "Only job-1 has 1 file" in said and ".cache/m/big" in said
        assert f"/.cache/m {project}/res/model.files`" in said
        run = ("run", "--rm", "--output", "res", "-y", "--", "touch a res/b; ln -s .. res/up")
        said = cloud.gpud(*run, status=1, cwd=project).stderr
        assert "up in it is only a link" in said and "gpud sync" not in said


@pytest.mark.parametrize("on", [(), ("--on", "lab")])
def test_rm_discards_nothing_once_someone_has_been_on_the_machine(tmp_path, project, on):
    run = ("run", *on, "--rm", "--output", "out", "-y")
    with gpud_on(tmp_path, "sandbox") as (cloud,):
        gpud = cloud.gpud
        if on:
            gpud("up", "lab", "--yes")
        said = gpud(*run, "--", "touch junk out/a; sleep 1", cwd=project).stderr
        assert "junk" not in said and "--rm" not in said and "Its files are in" not in said

        gpud(
            *run,
            "--detach",
            "--",
            "touch out/b; until [ -e notes ]; do sleep .1; done",
            cwd=project,
        )
        eventually(lambda: any(x["state"] == "running" for x in gpud.client.jobs()), 60)
        gpud("daemon", "stop")  # The guard cannot tell the next visit from the daemon's return.
        gpud("ssh", "lab" if on else "job-2", "--", "cd gpud-jobs/*/work && echo mine > notes")
        eventually(lambda: all(x["is_settled"] for x in gpud.client.jobs()), 60)
        assert any("--rm discarded nothing" in str(x) for x in gpud.client.jobs())
        assert [x.read_text() for x in tmp_path.rglob("work/notes")] == ["mine\n"]


def test_what_a_job_adds_to_its_data_is_there_for_the_next(tmp_path, project):
    (project / "data" / "old").write_text("dropped at the source")
    with gpud_on(tmp_path, "sandbox") as (cloud,):
        gpud = cloud.gpud
        gpud("up", "lab", "--yes")
        run = ("run", "--on", "lab", "--data", "data", "-y", "--")
        gpud(*run, "mkdir data/made; echo 1 > data/made/features.bin", cwd=project)
        (project / "data" / "old").unlink()
        found = gpud(*run, "find data/ -type f | sort", cwd=project).stdout.split()
        assert found == ["data/made/features.bin", "data/next"]
        assert gpud.client.new_files("lab").startswith("1 file")

        gpud(*run, "echo edited > data/next", cwd=project)
        (project / "data" / "next").write_text("changed at the source")
        os.mkfifo(project / "data" / "pipe")
        said = gpud(*run, "true", cwd=project).stderr
        assert "is kept as" in said and "data/next.gpud-kept-" in said and "lacks pipe" in said


def test_twenty_jobs_on_a_pool_of_three_each_run_once_and_none_is_left(tmp_path, project):
    tally, sizes, is_over = tmp_path / "tally", set(), threading.Event()
    with gpud_on(tmp_path, "sandbox") as (cloud,):
        gpud = cloud.gpud

        def count():
            while not is_over.wait(0.05):
                sizes.add(len(controls.list_vms(gpud.sandbox)))

        counting = threading.Thread(target=count)
        counting.start()
        try:
            gpud("pool", "create", "sweep", "--gpu", "L4", "--max", "3", "--idle", "5s", "-y")
            script = f"echo $GPUD_JOB_ID | tee out/$GPUD_JOB_ID >> {tally}; sleep 2"
            run = ("run", "--pool", "sweep", "--output", "out", "--detach", "--json", "-y", "--")
            ids = [json.loads(gpud(*run, script, cwd=project).stdout)["id"] for _ in range(20)]
            eventually(lambda: all(each["is_settled"] for each in gpud.client.jobs()), 100, 0.5)
            eventually(lambda: cloud.running() == [])
        finally:
            is_over.set()
            counting.join()
        assert [each["state"] for each in gpud.json("jobs")] == ["succeeded"] * 20
    assert sorted(map(int, tally.read_text().split())) == ids
    assert sorted(int(each.read_text()) for each in (project / "out").iterdir()) == ids
    assert max(sizes) == 3


def test_removing_a_pool_spares_a_program_just_started_and_says_where_files_went(tmp_path, project):
    with gpud_on(tmp_path, "sandbox") as (cloud,):
        gpud = cloud.gpud
        gpud("pool", "create", "p", "--gpu", "L4", "--min", "2", "--max", "2", "-y")
        eventually(lambda: [x["state"] for x in gpud.client.status()] == ["running"] * 2, 60)
        gpud("sync", str(project / "train.py"), "p-1:notes")
        gpud("ssh", "p-2", "--", "nohup sleep 300 >/dev/null 2>&1 &")
        removed = gpud("pool", "rm", "p", "--yes", "--json")
        assert json.loads(removed.stdout)["kept"] == ["p-2"]
        assert "p-1: 1 other file" in removed.stderr and "home/notes" in removed.stderr
        assert gpud.machine("p-2")["state"] == "running"


def test_an_output_arrives_where_an_earlier_one_has_a_link_or_a_folder(tmp_path, project):
    run = ("run", "--output", "res", "-y", "--")
    with gpud_on(tmp_path, "sandbox") as (cloud,):
        cloud.gpud(*run, "cd res; mkdir a; echo 1 >a/x; ln -s a last; echo 1 >b", cwd=project)
        cloud.gpud(*run, "cd res; mkdir last; echo 2 >last/x; echo 2 >a; echo 2 >b", cwd=project)
        res = project / "res"
        files = {str(x.relative_to(res)): x.read_text() for x in res.rglob("[abx]*") if x.is_file()}
        earlier = dict.fromkeys(["a.before-job-2/x", "b.before-job-2"], "1\n")
        assert files == earlier | dict.fromkeys(["a", "b", "last/x"], "2\n")
        assert (res / "last.before-job-2").is_symlink() and not cloud.running()


def test_a_console_stop_just_after_a_preemption_stands(tmp_path, project):
    with gpud_on(tmp_path, "sandbox") as (cloud,):
        gpud = cloud.gpud
        gpud("run", "--detach", "-y", "--", "sleep 300", cwd=project)
        eventually(lambda: gpud.client.job(1)["attempts"] == 1, 60)
        cloud.preempt()
        eventually(lambda: gpud.client.job(1)["attempts"] == 2, 60)
        gpud("sandbox", "stop", "job-1")
        eventually(lambda: gpud.client.job(1)["state"] == "failed", 60)
        assert cloud.running() == [False]
