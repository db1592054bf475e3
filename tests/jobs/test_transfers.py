import json
import subprocess
import sys

from gpud.vm.jobs import output_check


def test_an_output_is_made_to_stand_alone_or_what_it_lacks_is_named(tmp_path):
    out, data, far, huge = (tmp_path / name for name in ("out", "data", "far", "huge"))
    for folder in (out / "step9" / ".git", data, far, huge):
        folder.mkdir(parents=True)
    (far / "best.pt").write_text("weights")
    with (huge / "all.pt").open("wb") as file:
        file.truncate(2 * 10**9)
    links = {"best.pt": far / "best.pt", "last": out / "step9", "set": data, "gone": far / "x"}
    for name, target in {**links, "far": far, "huge": huge, "top": tmp_path}.items():
        (out / name).symlink_to(target)

    found = json.loads(subprocess.check_output([sys.executable, output_check.__file__, out, data]))
    (far / "best.pt").unlink()
    assert [(out / name).read_text() for name in ("best.pt", "far/best.pt")] == ["weights"] * 2
    assert str((out / "last").readlink()) == "step9"
    assert sorted(found["links"]) == [["huge", str(huge)], ["top", str(tmp_path)]]
    assert (found["files"], found["has_git"], found["broken_links"]) == (2, True, ["gone"])


def test_the_links_in_a_linked_folder_still_lead_to_their_files(tmp_path):
    out, snapshot, blobs = (tmp_path / name for name in ("out", "snapshot", "blobs"))
    for folder in (out, snapshot, blobs):
        folder.mkdir()
    (blobs / "1").write_text("weights")
    (snapshot / "model.bin").symlink_to("../blobs/1")
    (snapshot / "all").symlink_to("../blobs")
    (blobs / "back").symlink_to("../snapshot")
    (out / "model").symlink_to(snapshot)
    found = output_check.check_output(str(out), str(tmp_path / "data"))
    (blobs / "1").unlink()
    assert (out / "model/all/back/model.bin").read_text() == "weights"
    assert (found["links"], found["broken_links"]) == ([], [])
