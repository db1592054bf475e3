import os

from tests.vm.jobs.machine import CHECKPOINTS

DOCKER = """
echo "$*" >>"$root/docker.log"
case $1 in
image) [ "$3" != -- ] && echo '["env", "ENTERED=1"]' ;;
pull) [ "$4" != absent ] || { echo "manifest unknown" >&2; exit 1; } ;;
ps) [ ! -e "$root/container" ] || echo c0ffee ;;
rm) rm "$root/container" ;;
diff) printf '%s\\n' 'C /tmp' 'A /tmp/run' 'A /tmp/run/model.pt' 'A /tmp/torchinductor_root' \\
    'C /opt' 'A /in' 'A /in/mount' 'A /in/mount/work' ;;
inspect) echo '[{"Destination": "/in/mount"}]' ;;
cp) path=$root/inside${2#*:}; /bin/tar -C "${path%/*}" -c "${path##*/}" ;;
run) : >"$root/container"
    for word; do case $word in --volume=*:ro) file=${word#*=} ;; esac; done
    while [ "$1" != -- ]; do shift; done; shift 2
    load=$2; shift 3; unset TOKEN; exec /bin/sh -c "$load" "${file%%:*}" "$@" ;;
esac
"""


def test_a_job_runs_in_its_image_and_leaves_no_container(machine):
    root, work = machine.vm.root, machine.folder() / "work"
    machine.vm.stand_in("bin/docker", DOCKER)
    (root / "tools/env").symlink_to("/usr/bin/env")
    machine.vm.write("data/a", "")
    for path in ("tmp/run/model.pt", "tmp/torchinductor_root/a", "opt/lib", "in/mount/work/a"):
        machine.vm.write(f"inside/{path}", "weights")
    machine.write("requirements.txt", "not-for-a-container")
    machine.write("train.py", CHECKPOINTS)
    command = "echo $ENTERED $TOKEN >token; python3 -S train.py"
    env = {"TOKEN": "it's hunter2", "NVIDIA_DRIVER_CAPABILITIES": "all"}
    machine.start(command, docker="lab/torch", env=env, links={"d": "data"})
    machine.ready()
    machine.ask("interrupt")
    log, kept = machine.ended().log, machine.folder() / "container"
    assert log.startswith(b"gpud: pulling lab/torch\nready\nsaving on SIGTERM\nsaved\ngpud: the")
    copies = {path: path.read_text() for path in kept.rglob("*") if path.is_file()}
    assert copies == {kept / "tmp/run/model.pt": "weights"}

    calls = (root / "docker.log").read_text()
    [run] = [call for call in calls.splitlines() if call.startswith("run ")]
    for option in (
        *("--init", "--gpus=all", "--ipc=host", "--entrypoint=/bin/sh"),
        *("--env=NVIDIA_DRIVER_CAPABILITIES", "--env=GPUD_CHECKPOINT_DIR"),
        *(f"--volume={root}/{name}:{root}/{name}" for name in ("gpud-jobs", "data")),
        *(f"--user={os.getuid()}:{os.getgid()}", f"--workdir={work}"),
    ):
        assert f" {option} " in run
    assert run.endswith(f" env ENTERED=1 /bin/sh -c {command}") and "--network" not in run
    assert (work / "token").read_text() == "1 it's hunter2\n"
    assert "hunter2" not in calls and "--env=TOKEN" not in calls
    assert not (root / "run/gpud/job-files/k").exists()
    assert calls.endswith("rm --force c0ffee\n")


def test_a_missing_docker_or_image_fails_the_job_with_the_cause(machine):
    assert "this machine has no docker" in machine.run("true", docker="absent").phase
    machine.vm.stand_in("bin/docker", DOCKER)
    job = machine.run("true", docker="absent", attempt=2, retries=3)
    assert (job.state, job.attempts) == ("failed", 2)
    assert job.phase == "absent could not be pulled: manifest unknown"
