import shlex

import pytest

from gpud.vm.guard.activity.roles import role_of
from gpud.vm.processes.process import EDITOR, JUPYTER, KERNEL, VIEWER, WORK

CODE = "/home/ada/.vscode-server/cli/servers/Stable-0123/server"
ADDED = "/home/ada/.vscode-server/extensions"
IDEA = "/home/ada/.cache/JetBrains/RemoteDev/dist/5d97_pycharm-2025.2"
COMMANDS = {
    VIEWER: [
        "htop",
        "/usr/bin/nvtop",
        "nvidia-smi -l 1",
        "watch -n 0.5 -d nvidia-smi",
        "watch -n1 'nvidia-smi | grep MiB; df -h'",
        "sh -c 'watch nvidia-smi'",
        "tail -n 50 -F train.log",
        "journalctl -fu mine",
        "docker logs -f job",
        "less train.log",
        "/opt/conda/bin/python /opt/conda/bin/tensorboard --logdir runs",
        "python3 -m tensorboard.main",
        "/v/site-packages/tensorboard_data_server/bin/server --logdir=runs",
        "python3 /home/ada/.local/bin/nvitop",
        f"{CODE}/node {ADDED}/ms-python.vscode-pylance-2026.1.1/dist/server.bundle.js",
        f"{ADDED}/charliermarsh.ruff-2026.2/bundled/libs/bin/ruff server",
        f"{ADDED}/ms-python.python-2026.2/python-env-tools/bin/pet server",
        "/home/ada/.local/share/zed/languages/rust-analyzer/rust-analyzer",
    ],
    EDITOR: [
        "/home/ada/.vscode-server/code-0123 command-shell --on-port",
        f"sh {CODE}/bin/code-server --start-server",
        f"{CODE}/node --dns-result-order=ipv4first {CODE}/out/bootstrap-fork --type=extensionHost",
        "/home/ada/.cursor-server/bin/01/node /home/ada/.cursor-server/bin/01/out/server-main.js",
        "/usr/lib/code-server/lib/node /usr/lib/code-server --auth none",
        "/bin/bash /opt/conda/bin/code-server",
        "node /opt/conda/share/code-server/out/node/entry",
        ".zed_server/zed-remote-server-stable-0.218.5 proxy --identifier a",
        f"/bin/sh {IDEA}/bin/remote-dev-server.sh run /home/ada/project",
        f"{IDEA}/jbr/bin/java -Xmx2g com.intellij.idea.Main remoteDevHost",
    ],
    JUPYTER: ["python3 /v/bin/jupyter-lab --no-browser", "python -m notebook"],
    KERNEL: ["/v/bin/python -X frozen_modules=off -m ipykernel_launcher -f k.json"],
    WORK: [
        "vim notes.txt",
        "./top",
        "python top.py",
        "python tensorboard",
        "python scripts/notebook",
        "python train.py --logger tensorboard",
        "python /v/bin/jupyter-nbconvert --execute a.ipynb",
        "watch -n 600 python eval.py",
        "watch 'nvidia-smi; rsync -a runs backup:'",
        "watch 'cat $(./next)'",
        "watch -g ls checkpoints",
        "sh -c 'tail -f a.log; python train.py'",
        "sh -c 'sort big.txt'",
        "tail -c +100 big.bin",
        "tail --pid=42 -f /dev/null",
        "docker run --gpus all image",
        "ruff check .",
        "python /home/ada/.local/share/code-server/extensions/ms-python.debugpy/launcher",
        f"python {ADDED}/ms-python.debugpy-2026.6/bundled/libs/debugpy/launcher 5678 -- train.py",
        f"python {ADDED}/ms-python.python-2026.2/python_files/vscode_pytest/run_pytest_script.py",
        f"{CODE}/node {ADDED}/some.agent-1.0/cli.js",
        f"{CODE}/node /home/ada/job.js",
        f"python {IDEA}/plugins/python/helpers/pydev/pydevd.py --file train.py",
        f"{IDEA}/jbr/bin/java -cp build Train",
    ],
}


@pytest.mark.parametrize(
    ("command", "role"), [(command, role) for role in COMMANDS for command in COMMANDS[role]]
)
def test_what_a_command_is_for(command, role):
    assert role_of(tuple(shlex.split(command))) == role
