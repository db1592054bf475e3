import json
import subprocess
import sys

from gpud.jobs import output_on_vm


def test_an_output_is_made_to_stand_alone_or_its_stray_is_named(tmp_path):
    out, data, far = (tmp_path / name for name in ("out", "data", "far"))

    def stray():
        command = [sys.executable, output_on_vm.__file__, out, data]
        return json.loads(subprocess.check_output(command))["stray"]

    for folder in (out / "step9", data, far):
        folder.mkdir(parents=True)
    (far / "best.pt").write_text("weights")
    links = {"best.pt": far / "best.pt", "last": out / "step9", "set": data, "gone": far / "x"}
    for name, target in links.items():
        (out / name).symlink_to(target)
    assert stray() is None
    (far / "best.pt").unlink()
    assert ((out / "best.pt").read_text(), str((out / "last").readlink())) == ("weights", "step9")
    (out / "step9" / ".git").mkdir()
    assert stray().startswith("step9/.git is left out")
    (out / "all").symlink_to(far)
    assert stray() == "all is a link that leads out of it"
