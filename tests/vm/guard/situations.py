"""Things that happen on GPU machines, acted out by real processes. bench/idle.py scores them too.

Each is a generator of phases. The sensor samples each phase for a moment, and a fake clock then
stretches it to its length.
"""

import socket
from typing import NamedTuple

from tests.support.needs import program
from tests.vm.guard.slow_programs import DATABASE, INSERT, LISTEN, Api, repeating
from tests.vm.guard.stage import EDITOR, say

NIGHT = 8 * 60


class Phase(NamedTuple):
    minutes: float
    reason: str  # what the guard should say of it
    is_work: bool = True  # whether a stop in it, or before it, ends something wanted
    every_s: float = 0  # how often its work shows, if that is not in every sample


SLOW = "python3 collect.py is making slow progress"
ENDED = Phase(NIGHT, "work has ended", is_work=False)
LOGGED_IN = Phase(NIGHT, "someone is logged in but quiet", is_work=False)


def _train(stage, gpu=0):
    stage.gpu(97, stage.start_job("train.py"))
    yield Phase(120, f"python3 train.py is using GPU {gpu}")
    stage.end_job()


def training_in_a_detached_tmux(stage):
    yield from _train(stage)
    yield ENDED


def training_with_a_forgotten_login(stage):
    stage.log_in()
    yield from _train(stage)
    yield LOGGED_IN


def training_with_monitors_left_running(stage):
    for monitor in ([program("watch"), "-n", "1", "nvidia-smi"], [program("top")]):
        stage.tmux("new-session", "-d", " ".join(monitor))
    stage.vm.start(["tail", "-f", stage.vm.write("train.log", "")])
    yield from _train(stage)
    yield ENDED


def one_busy_gpu_of_eight(stage):
    yield from _train(stage, gpu=7)
    yield ENDED


def cpu_work(stage):
    stage.start_job("prepare.py", "while True: pass")
    yield Phase(120, "python3 prepare.py is using the CPU")
    stage.end_job()
    yield ENDED


def a_download(stage):
    server = stage.enter_context(socket.create_server(("127.0.0.1", 0)))
    source = f"import socket\npeer = socket.create_connection({server.getsockname()})\n"
    stage.start_job("fetch.py", source + "while peer.recv(65536): pass")
    peer = stage.enter_context(server.accept()[0])
    stage.keep_doing(lambda: peer.sendall(bytes(16384)))
    yield Phase(120, "python3 fetch.py is using the network")
    stage.end_job()
    yield ENDED


def a_long_disk_wait(stage):
    # The parent of a vfork waits as it would for a disk, and this child blocks before its exec.
    blocked = '[(os.POSIX_SPAWN_OPEN, 0, "never", os.O_RDONLY, 0)]'
    spawn = f'os.posix_spawn("/bin/true", ["true"], os.environ, file_actions={blocked})'
    stage.start_job("load.py", f'import os; os.mkfifo("never"); {spawn}')
    yield Phase(120, "python3 load.py is waiting for a disk")
    stage.end_job()
    yield ENDED


def a_gpu_burst_every_ten_minutes(stage):
    """The bursts fall between the single queries."""
    stage.gpu(0, stage.start_job("serve.py"))
    for _ in range(4):
        yield Phase(10, "python3 serve.py still holds GPU memory")
        end = stage.keep_doing(stage.burst)
        yield Phase(0.1, "python3 serve.py is using GPU 0")
        end()
    stage.end_job()
    yield ENDED


def a_job_on_a_gpu_that_reads_n_a(stage):
    stage.gpu("[N/A]", stage.start_job("train.py"))
    yield Phase(180, "the GPU cannot be read (GPU 0 does not report its use)")
    stage.end_job()
    stage.gpu("[N/A]")
    yield ENDED


def a_job_that_outlives_a_driver_update(stage):
    mismatch = "Failed to initialize NVML: Driver/library version mismatch"
    stage.start_job("train.py")
    stage.vm.write("gpus.csv", mismatch)
    yield Phase(180, f"the GPU cannot be read ({mismatch})")
    stage.end_job()
    stage.vm.write("gpus.csv", mismatch)
    yield ENDED


def typing_in_tmux_then_walking_away(stage):
    stage.tmux("new-session", "-d", "/bin/sh", "-i")
    terminal = stage.log_in()
    terminal.type("tmux -S tmux.sock attach\n")
    stage.settle(lambda _: stage.tmux("list-clients"))
    yield Phase(29, LOGGED_IN.reason)
    end = stage.keep_doing(lambda: terminal.type(" ") or terminal.screen())
    yield Phase(60, "someone is typing")
    end()
    yield LOGGED_IN


def editing_remotely_then_walking_away(stage):
    """A stand-in at the path of VS Code's server, with its keep-alives."""
    address = stage.start_server(EDITOR)
    window, keys = stage.connect(address), stage.connect(address)
    stage.keep_doing(lambda: say(window, 13), every_s=1)
    end = stage.keep_doing(lambda: say(keys, 150))
    yield Phase(120, "someone is working in an editor")
    end()
    yield LOGGED_IN


def a_cell_that_waits_then_a_notebook_left_holding_the_gpu(stage):
    stage.start_kernel()
    stage.gpu(0, stage.job.pid)
    stage.kernel.execute("import os, time\nwhile not os.path.exists('done'): time.sleep(0.2)")
    yield Phase(180, "a Jupyter kernel is running a cell")
    stage.vm.write("done", "")
    yield Phase(NIGHT, "a Jupyter kernel still holds GPU memory", is_work=False)


def a_server_that_is_used_then_left(stage):
    client = stage.connect(stage.start_server("api.py"))
    end = stage.keep_doing(lambda: say(client, 80))
    yield Phase(180, "python3 api.py is answering requests")
    end()
    yield Phase(NIGHT, "python3 api.py is quiet but still running", is_work=False)


def _slow_script(stage, step, setup=""):
    port = stage.enter_context(Api()).port
    # It hurries here, and must not pass a threshold that it would stay under at its real pace.
    stage.sensor.set_policy({"cpu_percent": 100, "disk_kib_s": 10_000})
    stage.start_job("collect.py", repeating(step, setup, port))
    stage.sees(SLOW)


def one_request_a_second_appended_to_a_file(stage):
    _slow_script(stage, "open('answers', 'ab').write(ask())")
    yield Phase(300, SLOW)
    stage.end_job()
    yield ENDED


def one_request_a_minute_kept_in_sqlite(stage):
    _slow_script(stage, INSERT, DATABASE)
    yield Phase(300, SLOW, every_s=60)
    stage.end_job()
    yield ENDED


def one_new_file_every_five_minutes(stage):
    _slow_script(stage, "open(f'part-{n}', 'w').write('done')")
    yield Phase(300, SLOW, every_s=300)
    stage.end_job()
    yield ENDED


def a_slow_read_through_a_data_set(stage):
    stage.vm.write("set", "x" * 1_000_000)
    _slow_script(stage, "data.read(500)", "data = open('set', 'rb', buffering=0)")
    yield Phase(300, SLOW)
    stage.end_job()
    yield ENDED


def a_server_that_only_logs_a_heartbeat(stage):
    step = "print(time.ctime(), 'Running: 0 reqs, 0.0 tokens/s', file=log, flush=True)"
    stage.start_job("api.py", repeating(step, f"{LISTEN}; log = open('api.log', 'a')"))
    stage.wait_for_lines("api.log")
    yield Phase(NIGHT, "python3 api.py is quiet but still running", is_work=False)


def a_kernel_that_only_logs_a_heartbeat(stage):
    stage.start_kernel()
    source = repeating("open('beats', 'a').write(f'heartbeat {n} {time.time()}\\n')")
    thread = f"threading.Thread(target=exec, args=[{source!r}, {{}}], daemon=True)"
    stage.kernel.execute(f"import threading; {thread}.start()", reply=True)
    stage.wait_for_lines("beats")
    yield Phase(NIGHT, "a Jupyter kernel is quiet but still running", is_work=False)


# With the minutes from the end of the work to the stop, under the default policy.
JOBS_THAT_END = {
    training_in_a_detached_tmux: 10,
    training_with_a_forgotten_login: 30,
    training_with_monitors_left_running: 10,
    one_busy_gpu_of_eight: 10,
    cpu_work: 10,
    a_download: 10,
    a_long_disk_wait: 10,
    a_gpu_burst_every_ten_minutes: 10,
    a_job_on_a_gpu_that_reads_n_a: 10,
    a_job_that_outlives_a_driver_update: 10,
    one_request_a_second_appended_to_a_file: 10,
    one_request_a_minute_kept_in_sqlite: 10,
    one_new_file_every_five_minutes: 10,
    a_slow_read_through_a_data_set: 10,
}
THINGS_LEFT_OPEN = {
    typing_in_tmux_then_walking_away: 30,
    editing_remotely_then_walking_away: 30,
    a_cell_that_waits_then_a_notebook_left_holding_the_gpu: 120,
    a_server_that_is_used_then_left: 120,
    a_server_that_only_logs_a_heartbeat: 120,
    a_kernel_that_only_logs_a_heartbeat: 120,
}
SITUATIONS = JOBS_THAT_END | THINGS_LEFT_OPEN


def paced(phase, sample, at_s):
    """The programs here hurry. Between two steps at their real pace, they are only running."""
    is_between = phase.every_s and at_s % phase.every_s
    return sample._replace(work=None, slow_program=None) if is_between else sample


def gpu_count(situation):
    return 8 if situation is one_busy_gpu_of_eight else 1
