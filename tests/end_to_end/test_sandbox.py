"""What is the same on every cloud, through the real commands and guard, on the sandbox."""

import csv
import json
import shutil
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from gpud.clouds.sandbox.disk import INIT_PIPE
from gpud.remote.command import run_command
from tests.emulators.azure.fixtures import azure  # noqa: F401
from tests.support.homes import SANDBOX
from tests.support.needs import reference_file
from tests.support.waiting import eventually


def run(gpud, command, name="lab"):
    return run_command(gpud.client.access(name), command)


def disk_of(gpud):
    return Path(gpud.json("sandbox", "ls")[0]["root"])


@pytest.fixture
def web():
    """Serves `web.pages` by the start of their path, and keeps what is posted in `web.posts`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page = next((v for k, v in server.pages.items() if self.path.startswith(k)), None)
            self.send_response(200 if page else 404)
            self.end_headers()
            self.wfile.write(page or b"")

        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    socketserver.TCPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.posts = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_scenario_7_a_warning_comes_first_a_hold_expires_and_the_reason_is_kept(
    gpud, web, tmp_path
):
    told = tmp_path / "told"
    notify = f"notify.webhook = '{web.url}'\nnotify.command = 'echo $GPUD_KIND >> {told}'\n"
    gpud.configure(notify + SANDBOX)
    gpud("up", "lab", "--idle", "16s", "--yes")
    assert "about to stop" in eventually(lambda: gpud.machine()["warning"])
    assert gpud.json("hold", "lab", "3s")["hold_s"]
    assert "held" in gpud("why", "lab").stdout.splitlines()[0]
    gpud("set", "lab", "--idle", "4s")
    assert gpud.wait_for("stopped")["reason"].startswith("idle for 4")
    eventually(lambda: told.exists() and {"warning", "stopped"} <= set(told.read_text().split()))
    assert {post["machine"] for post in web.posts} == {"lab"}


def test_scenario_6_scratch_files_are_saved_and_put_back_or_grow_the_disk_or_block_the_stop(gpud):
    assert "/scratch" in gpud("up", "lab", "--gpu", "A10G", "--cpus", "16", "--yes").stdout
    run(gpud, 'head -c 5000000 /dev/zero > "$GPUD_ROOT/scratch/results"')
    (disk_of(gpud) / "run/disk-free-bytes").write_text("1000")
    assert gpud.json("stop", "lab", "--yes")["disk_gb"] == 110
    gpud("up", "lab", "--yes")
    eventually(lambda: run(gpud, 'cat "$GPUD_ROOT/scratch/results" | wc -c').strip() == "5000000")
    run(gpud, 'head -c 5000000 /dev/zero > "$GPUD_ROOT/scratch/more"')
    (disk_of(gpud) / "run/disk-free-bytes").write_text(str(-(10**12)))  # too dear to grow unasked
    assert "--discard-scratch" in gpud("stop", "lab", "--yes", status=1).stderr
    assert gpud.json("set", "lab", "--disk", "1200", "--yes")
    assert gpud.json("stop", "lab", "--yes")["disk_gb"] == 1200


def test_a_guard_that_is_destroyed_is_put_back_so_that_a_budget_stops_and_saves(gpud):
    gpud("up", "lab", "--gpu", "A10G", "--cpus", "16", "--idle", "off", "--yes")
    root = disk_of(gpud)
    run(gpud, 'echo kept > "$GPUD_ROOT/scratch/results"')
    gpud("set", "lab", "--unknown", "10s")  # for a short warning
    for each in ("usr/local/bin/gpud-guard", "etc/systemd/system/gpud.service"):
        (root / each).unlink()
    shutil.rmtree(root / "var/lib/gpud")
    (root / INIT_PIPE).write_text("stop gpud.service\n")
    eventually(lambda: "unprotected" in (gpud.machine()["alert"] or ""))
    gpud("set", "lab", "--budget", "0")
    assert "budget" in gpud.wait_for("stopped", timeout_s=100)["reason"]
    assert [each.read_text() for each in root.rglob("results")] == ["kept\n"]


def test_a_budget_stops_a_working_machine_with_the_daemon_off_and_refuses_a_start(gpud, web):
    gpud.configure(f"notify.webhook = '{web.url}'\nbudget.day = 0.0005\n{SANDBOX}")
    gpud("up", "lab", "--gpu", "L4", "--idle", "6s", "--yes")
    gpud("sandbox", "gpu", "lab", "90")
    eventually(lambda: "budget" in (gpud.machine()["stop_reason"] or ""))
    gpud.kill_daemon()
    eventually(lambda: gpud.json("sandbox", "ls")[0]["state"] == "stopped", every_s=0.5)
    assert "daily budget" in gpud.machine()["reason"]
    assert "Nothing is left of the daily budget" in gpud("up", "lab", "--yes", status=1).stderr
    eventually(lambda: any(post["kind"] == "budget" for post in web.posts))
    (row,) = csv.DictReader(gpud("cost", "--by", "cloud", "--csv").stdout.splitlines())
    assert (row["cloud"], float(row["total"]) >= 0.0005) == ("sandbox", True)
    assert "of the daily budget" in gpud("cost").stdout


def test_when_quota_blocks_everything_the_proposed_request_unblocks_it(gpud):
    gpud.configure(SANDBOX + 'regions = ["sim-east"]')
    gpud("sandbox", "quota", "sim-east", "0")
    error = gpud("up", "lab", "--gpu", "L4", "--yes", status=1).stderr
    assert "--gpu none" in error
    assert "FAIL  sandbox quota" in gpud("doctor", status=1).stdout
    gpud(*error.split("`")[1].split()[1:], "--yes")
    eventually(lambda: "Granted" in gpud("quota").stdout, every_s=0.5)
    gpud("up", "lab", "--gpu", "L4", "--yes")


def test_with_no_account_offers_come_from_public_prices_with_their_source(gpud, web, azure):  # noqa: F811
    web.pages["/aws"] = reference_file("prices/aws_skypilot_catalog_excerpt.csv").read_bytes()
    urls = f"catalog_url = '{web.url}/{{cloud}}'\nazure_url = '{azure.settings().prices_url}'"
    gpud.configure(f"[public_prices]\n{urls}")
    result = gpud("offers", "--json")
    sources = {each["cloud"]: each["source"] for each in json.loads(result.stdout)}
    assert (sources.keys(), "catalog" in sources["aws"]) == ({"aws", "azure"}, True)
    assert "gcp prices could not be read" in result.stderr
    assert "over 1d" in gpud("offers", "--gpu", "L4", "--history", "--parts", "--by", "perf").stdout


def test_a_recipe_builds_an_image_once_installing_a_driver_and_its_builder_always_goes(gpud):
    recipes = (
        '[recipes.env]\nbase = "ubuntu"\napt = ["git"]\nscript = "echo made | tee ~/made"\n'
        'check = "nvidia-smi"\n[recipes.broken]\nscript = "echo oh no; exit 3"\n'
    )
    gpud.configure(SANDBOX + recipes)
    assert "made" in gpud("image", "build", "env", "--gpu", "L4", "--yes").stderr
    assert "has not changed" in gpud("image", "build", "env").stderr
    assert "oh no" in gpud("image", "build", "broken", "--yes", status=1).stderr
    assert gpud.json("sandbox", "ls") == gpud.json("status") == []
    assert {each["name"]: each["driver"] for each in gpud.json("image", "ls")}["env"] == "standard"
    assert gpud.json("up", "lab", "--image", "env", "--yes")["gpus"]
    assert run(gpud, "cat made") == "made"


def test_scenario_28_a_set_up_that_fails_is_never_ready_and_its_machine_is_stopped(gpud):
    gpud.configure(SANDBOX + '[recipes.broken]\ncheck = "echo no CUDA device; false"')
    assert "no CUDA device" in gpud("up", "lab", "--recipe", "broken", "--yes", status=1).stderr
    assert gpud.wait_for("stopped")["disk_gb"] == 100
    bare = gpud.json("up", "bare", "--image", "ubuntu", "--driver", "none", "--yes")
    assert not any(gpu["memory_total_mib"] for gpu in bare["gpus"])


def test_code_is_pushed_after_a_start_and_results_pulled_before_a_stop(gpud, tmp_path):
    (tmp_path / "code").mkdir()
    for name in ("train.py", "edited.py"):
        (tmp_path / "code" / name).write_text("one\n")
    gpud("up", "lab", "--push", "code", "--pull", "results -> out", "--yes", cwd=tmp_path)
    run(gpud, "mkdir results; cp code/train.py results/; echo mine > code/edited.py")
    run(gpud, "mkdir -p results/deep/.Git; touch results/deep/.Git/config")
    gpud("stop", "lab", "--yes")
    assert not list(tmp_path.glob("out/**/config"))
    assert (tmp_path / "out/train.py").read_text() == "one\n"
    assert "may not have been pulled" in gpud.machine()["alert"]  # Its .git is only there.

    for name in ("train.py", "edited.py"):
        (tmp_path / "code" / name).write_text("second\n")
    assert "edited.py" in gpud("up", "lab", "--yes").stderr
    assert run(gpud, "cat code/train.py code/edited.py") == "second\nmine"


def test_results_are_pulled_before_a_removal_which_a_failed_pull_refuses(gpud, tmp_path):
    gpud("up", "lab", "--pull", "results -> out", "--yes", cwd=tmp_path)
    assert "nothing at lab:results" in gpud("rm", "lab", "--yes", status=1).stderr
    run(gpud, "mkdir results big; truncate -s 2G big/set; ln -s ../big results/link")
    assert "The pull left out link" in gpud("rm", "lab", "--yes", status=1).stderr
    shutil.rmtree(tmp_path / "out")
    run(gpud, "rm results/link; mkfifo results/pipe; echo last > results/model.pt")
    (tmp_path / "out").write_text("a file in the way")
    assert "--pull off" in gpud("rm", "lab", "--yes", status=1).stderr
    (tmp_path / "out").unlink()
    assert "synced lab:results" in gpud("rm", "lab", "--yes").stderr
    assert (tmp_path / "out/model.pt").read_text() == "last\n"


def test_rm_is_refused_after_a_stop_that_missed_its_pull(gpud, tmp_path):
    gpud("up", "lab", "--pull", "results -> out", "--yes", cwd=tmp_path)
    run(gpud, "mkdir results; echo last > results/model.pt")
    gpud.kill_daemon()
    gpud("sandbox", "stop", gpud.json("sandbox", "ls")[0]["id"])
    gpud("daemon", "start")
    gpud.wait_for("stopped")
    assert "may not have been pulled" in gpud("status").stderr
    assert "`gpud up lab`" in gpud("rm", "lab", "--yes", status=1).stderr
    gpud("up", "lab", "--yes")
    gpud("rm", "lab", "--yes")
    assert (tmp_path / "out/model.pt").read_text() == "last\n"


def test_a_checkpoint_that_a_stop_brings_holds_off_rm_until_it_is_pulled(gpud, tmp_path):
    gpud("up", "lab", "--pull", "results -> out", "--yes", cwd=tmp_path)
    train = "trap 'echo last >results/model.pt; exit' TERM; while :; do sleep 600 & wait; done"
    run(gpud, f'mkdir results; nohup sh -c "{train}" >/dev/null 2>&1 &')
    gpud("stop", "lab", "--yes")
    assert "--pull off" in gpud("rm", "lab", "--yes", status=1).stderr
    gpud("up", "lab", "--yes")
    eventually((tmp_path / "out/model.pt").exists)


def test_rm_is_refused_if_a_pull_was_set_after_the_stop(gpud, tmp_path):
    gpud("up", "lab", "--yes")
    gpud("stop", "lab", "--yes")
    gpud("set", "lab", "--pull", "results -> out", cwd=tmp_path)
    assert "--pull off" in gpud("rm", "lab", "--yes", status=1).stderr
    gpud("set", "lab", "--pull", "off")
    gpud("rm", "lab", "--yes")


@pytest.mark.parametrize("ending", ["stop", "preempt", "delete --yes"])
def test_rm_is_refused_after_a_boot_that_the_daemon_never_saw(gpud, tmp_path, ending):
    gpud("up", "lab", "--pull", "results -> out", "--yes", cwd=tmp_path)
    run(gpud, "mkdir results")
    gpud("stop", "lab", "--yes")
    assert gpud.machine()["alert"] is None
    gpud.kill_daemon()
    for action, states in [("start", {"running"}), (ending, {"stopped", "gone"})]:
        gpud("sandbox", *action.split(), "lab")
        eventually(lambda ok=states: all(x["state"] in ok for x in gpud.json("sandbox", "ls")))
    assert "--pull off" in gpud("rm", "lab", "--yes", status=1).stderr


def test_results_are_pulled_before_an_idle_stop_which_still_comes(gpud, tmp_path):
    gpud("up", "lab", "--pull", f"results -> {tmp_path}/out", "--yes")
    run(gpud, "mkdir results; echo 1 > results/loss")
    gpud("set", "lab", "--idle", "3s")
    gpud.wait_for("stopped")
    assert (tmp_path / "out/loss").read_text() == "1\n"


def test_scenario_4_a_guard_that_cannot_stop_its_machine_is_shown_as_unprotected(gpud):
    gpud("up", "lab", "--idle", "30s", "--yes")
    (disk_of(gpud) / "usr/sbin/poweroff").unlink()
    eventually(lambda: gpud.machine()["alert"])
    assert "unprotected" in gpud("status").stderr
    assert gpud.machine()["guarded"] is False


def test_an_image_of_a_running_machine_has_its_current_scratch_files(gpud):
    with_scratch, results = (
        ("--gpu", "A10G", "--cpus", "16", "--yes"),
        '"$GPUD_ROOT/scratch/results"',
    )
    gpud("up", "lab", *with_scratch)
    run(gpud, f"echo old > {results}")
    gpud("stop", "lab", "--yes")
    gpud("up", "lab", "--yes")
    run(gpud, f'echo new > {results}; echo 0 > "$GPUD_ROOT/run/disk-free-bytes"')
    assert "Stop it first" in gpud("image", "save", "lab", "saved", "--yes", status=1).stderr
    run(gpud, 'rm "$GPUD_ROOT/run/disk-free-bytes"')
    gpud("image", "save", "lab", "saved", "--yes")
    gpud("rm", "lab", "--yes")
    assert "Saved images cost up to $" in gpud("status").stderr
    gpud("up", "lab", "--image", "saved", *with_scratch)
    assert run(gpud, f"cat {results}") == "new"


def test_rm_names_the_new_files_of_a_machine_that_was_pushed_to(gpud, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/rows").write_text("1")
    gpud("up", "lab", "--push", "set", "--yes", cwd=tmp_path)
    run(gpud, "seq 1000 > notes")
    assert "notes" in gpud.client.new_files("lab")
